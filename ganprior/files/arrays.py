"""Matrices, measurements and kernels, from NumPy, MATLAB, PyTorch and text files.

No reader runs pickled code. Each lists a file's arrays with their shapes, so that one that is too
large is refused before it is read.
"""

import math
import pickle
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import torch
from torch import Tensor

from ganprior.errors import InputError, first_line, unknown_name

MATLAB_NUMBERS = "double", "single", "logical", "sparse", "int", "uint"
# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells and not comments.
COMMENT = re.compile(r"%|#(?![A-Z/]{2})")
NAME = re.compile(r"(?!(nan?|n/a|none|null|inf(inity)?)$)[^\W\d_]", re.IGNORECASE)
ONE_NUMBER = re.compile(r"\s*[+-]?\d+(,\d+)?(e[+-]?\d+)?\s*", re.IGNORECASE)
QUOTED_COMMA = re.compile(r'"[+-]?[\d.]+,\d')


class Stored(NamedTuple):
    """An array in a file, before it is read."""

    shape: tuple[int, ...]
    read: Callable[[], Any]


def split_name(path: Path) -> tuple[Path, str | None]:
    """`data.mat:A` names the array A in data.mat."""
    file, _, name = path.name.rpartition(":")
    if Path(file).suffix.lower() in SUFFIXES and not path.exists():
        return path.with_name(file), name
    return path, None


def read_array(
    path: Path, axes: tuple[int, ...], largest: int, may_be_complex: bool = False
) -> Tensor:
    """A file's array of finite numbers, in single precision.

    Args:
        path: A file with one array, or `file:name` for one of several.
        axes: The numbers of axes that the array may have.
        largest: The most entries that it may have.
    """
    file, name = split_name(path)
    if file.suffix.lower() not in READERS:
        raise InputError(f"{file} is not an array file: use {', '.join(READERS)}")
    try:
        stored = _choose(file, READERS[file.suffix.lower()](file), name)
        if math.prod(stored.shape) > largest:
            raise InputError(f"{path} has over {largest:,} entries: {stored.shape}")
        array = stored.read()
    except InputError:
        raise
    except pickle.UnpicklingError as error:
        raise InputError(f"cannot read {file}: it holds more than tensors") from error
    except Exception as error:  # On a damaged file, these parsers raise errors of every kind.
        raise InputError(f"cannot read {file}: {first_line(error)}") from error
    if (
        array.ndim not in axes
        or array.size == 0
        or array.dtype.kind not in "biuf" + "c" * may_be_complex
    ):
        wanted = " or ".join(map(str, axes))
        raise InputError(
            f"{path} must hold {'' if may_be_complex else 'real '}numbers on {wanted} axes, "
            f"not {array.dtype} {array.shape}"
        )
    single = np.complex64 if array.dtype.kind == "c" else np.float32
    with np.errstate(over="ignore"):
        values = torch.from_numpy(np.array(array, single, order="C"))
    if not values.sum().isfinite():
        raise InputError(f"{path} holds NaN or infinite values")
    return values


def _choose(file: Path, arrays: dict[str, Stored], name: str | None) -> Stored:
    if not arrays:
        raise InputError(f"{file} holds no array of numbers")
    if name is None and len(arrays) > 1:
        listed = ", ".join(f"{each} {stored.shape}" for each, stored in arrays.items())
        raise InputError(
            f"{file} holds several arrays: {listed}; name one, as in {file}:{next(iter(arrays))}"
        )
    if name is not None and name not in arrays:
        raise unknown_name(f"array in {file}", name, arrays)
    return arrays[name or next(iter(arrays))]


def _npy(file: Path) -> dict[str, Stored]:
    array = np.lib.format.open_memmap(file, mode="r")
    return {file.stem: Stored(array.shape, lambda: array)}


def _npz(file: Path) -> dict[str, Stored]:
    def read(name: str) -> np.ndarray:
        with np.load(file) as archive:
            return archive[name]

    shapes = {}
    with ZipFile(file) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                np.lib.format.read_magic(stream)
                shapes[member.removesuffix(".npy")] = np.lib.format.read_array_header_1_0(stream)[0]
    if {"format", "shape", "data"} <= shapes.keys():  # The parts of one SciPy sparse matrix.
        from scipy.sparse import load_npz

        shape = tuple(read("shape").tolist())
        return {file.stem: Stored(shape, lambda: load_npz(file).toarray())}
    return {name: Stored(shape, partial(read, name)) for name, shape in shapes.items()}


def _mat(file: Path) -> dict[str, Stored]:
    from scipy.io import loadmat, matlab, whosmat
    from scipy.sparse import issparse

    def read(name: str) -> np.ndarray:
        array = loadmat(file, variable_names=[name])[name]
        return array.toarray() if issparse(array) else array

    if matlab.matfile_version(file)[0] == 2:
        return _mat_7_3(file)
    return {
        name: Stored(shape, partial(read, name))
        for name, shape, kind in whosmat(file)
        if kind.startswith(MATLAB_NUMBERS)
    }


def _mat_7_3(file: Path) -> dict[str, Stored]:
    """HDF5, in which MATLAB stores an array transposed, and a sparse one as a group of parts."""
    import h5py
    from scipy.sparse import csc_array

    def shape_of(node: Any) -> tuple[int, ...]:
        if isinstance(node, h5py.Dataset):
            return node.shape[::-1]
        return int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1

    def read(name: str) -> np.ndarray:
        with h5py.File(file) as variables:
            if isinstance(node := variables[name], h5py.Dataset):
                values = node[()].T
                return values["real"] + 1j * values["imag"] if values.dtype.names else values
            parts = tuple(node[part][()] for part in ("data", "ir", "jc"))
            return csc_array(parts, shape_of(node)).toarray()

    with h5py.File(file) as variables:
        return {
            name: Stored(shape_of(node), partial(read, name))
            for name, node in variables.items()
            if np.bytes_(node.attrs.get("MATLAB_class", "")).decode().startswith(MATLAB_NUMBERS)
        }


def _pt(file: Path) -> dict[str, Stored]:
    def read(tensor: Tensor) -> np.ndarray:
        dense = tensor.detach().to_dense()
        return (dense.float() if dense.is_floating_point() else dense).numpy()

    content = torch.load(file, map_location="cpu", weights_only=True)
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    named = content if isinstance(content, dict) else {file.stem: content}
    return {
        str(name): Stored(tuple(tensor.shape), partial(read, tensor))
        for name, tensor in named.items()
        if torch.is_tensor(tensor)
    }


def _text(file: Path) -> dict[str, Stored]:
    """A row a line. Beside semicolons or tabs, a comma is a decimal mark."""
    text = file.read_text("utf-8-sig", errors="replace")
    if "\0" in text:  # UTF-16 has one in every digit.
        raise InputError(f"{file} is UTF-16, or not text: save it as UTF-8")
    lines = {n: line for n, line in enumerate(text.splitlines(), 1) if not COMMENT.match(line)}
    if not (filled := [n for n, line in lines.items() if line.strip(' \t,;"')]):
        return {}
    last = lines[filled[-1]]
    separator = next((mark for mark in ";\t," if mark in last), None)
    # In a file of one column, a blank line is an empty cell.
    one_column = len(last.split(separator)) == 1
    rows = _without_labels(
        {
            n: line.replace('"', "").rstrip().rstrip(separator)
            for n, line in lines.items()
            if n <= filled[-1] and (one_column or line.strip(" "))
        },
        separator,
    )
    gap = re.compile(rf"(^|{separator}) *({separator}|$)" if separator else r"^\s*$")
    maybe_one_column = all(map(ONE_NUMBER.fullmatch, rows.values()))
    for n, row in rows.items():
        if gap.search(row):
            raise InputError(
                f"line {n} of {file} has an empty cell: fill it in, or delete the line"
            )
        if (
            separator in (",", None)
            and "," in row
            and (maybe_one_column or QUOTED_COMMA.search(lines[n]))
        ):
            raise InputError(
                f"line {n} of {file} may have a decimal comma: "
                "write decimal points, or put semicolons between the columns"
            )
        if n == filled[0] < filled[-1] and _counts_up(row.split(separator)):
            raise InputError(
                f"line {n} of {file} may be pandas' column numbers: "
                "delete it, or if it is data, write 0 as 0.0"
            )
    body = [row.replace(",", ".") if separator in (";", "\t") else row for row in rows.values()]
    read = partial(np.loadtxt, body, delimiter=separator, comments=None, ndmin=2)
    return {file.stem: Stored((len(body), len(body[0].split(separator))), read)}


def _without_labels(rows: dict[int, str], separator: str | None) -> dict[int, str]:
    """Without a first line of column names, nor the row names that an empty corner announces."""
    body = dict(rows)
    corner, *names = body.pop(min(rows)).split(separator) or [""]
    named = all(NAME.match(name.strip()) for name in names)
    if body and named and NAME.match(corner.strip()):
        return body
    if body and names and not corner.strip():
        labels, _, rest = zip(
            *(row.partition(separator or " ") for row in body.values()), strict=True
        )
        if named or (_counts_up(names) and _counts_up(labels)):
            return dict(zip(body, rest, strict=True))
    return rows


def _counts_up(cells: Sequence[str]) -> bool:
    """0, 1, 2 and so on, as pandas labels rows and columns."""
    return all(cell.strip() == str(n) for n, cell in enumerate(cells))


READERS: dict[str, Callable[[Path], dict[str, Stored]]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _mat,
    ".pt": _pt,
    ".csv": _text,
    ".tsv": _text,
}
SUFFIXES = frozenset(READERS)
