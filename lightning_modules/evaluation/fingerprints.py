"""Digests of everything that a stored result depends on, so that a stale one is never reused."""

import ast
import hashlib
import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from torch import Tensor, nn

import ganprior
import lightning_modules
from ganprior.files.images import list_files
from ganprior.importing import imported, is_import_path

# With these, code may reach a function whose name it does not spell.
LOOKUPS = {"globals", "vars", "getattr", "__getattr__", "__dict__", "eval", "exec"}


def fingerprint(*inputs: Any) -> str:
    """Of the package's source and the `inputs`.

    Args:
        inputs: Plain values, arrays, networks, and lists and mappings of these. A `Path` stands
            for the content of its file or folder.
    """
    return _digest([package_digest(), *inputs])


def plain_digest(*inputs: Any) -> str:
    """Of the `inputs` alone."""
    return _digest(inputs)


@cache
def package_digest() -> str:
    """Cached, since the code that runs is the code that was there at the start."""
    folders = [Path(package.__path__[0]) for package in (ganprior, lightning_modules)]
    return _digest([sorted(folder.rglob("*.py")) for folder in folders])


def named_files(setting: Any) -> list[Path]:
    """The files and folders that any text in a setting names, such as a mask."""
    if isinstance(setting, Mapping):
        return named_files(list(setting.values()))
    if isinstance(setting, list | tuple):
        return [file for each in setting for file in named_files(each)]
    # Unlike Path's methods, these take any text: too long to be a name, or `~` and no user.
    path = os.path.expanduser(setting) if isinstance(setting, str) else ""  # noqa: PTH111
    named = os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113
    # `.`, `/` and the like are vast, and change as the run writes its own files.
    return [Path(path)] if named and not Path.cwd().is_relative_to(Path(path).resolve()) else []


def defining_files(kind: str, names: Iterable[str]) -> list[Path]:
    """For each import path, the module that it names and the one that defines its target."""
    parts = []
    for path in filter(is_import_path, names):
        target = imported(kind, path)
        holder = resolve_name(path.partition(":")[0] if ":" in path else path.rpartition(".")[0])
        parts += [holder, target, getattr(target, "func", target)]  # That of a `partial`.
    return named_files([getattr(inspect.getmodule(part), "__file__", None) for part in parts])


def defining_code(kind: str, name: str) -> list[str | Path]:
    """The code in its `defining_files`, without comments and the functions that nothing names.

    So a file may gain another solver or a metric, and the results of this one still stand.
    """
    if not (files := list(dict.fromkeys(defining_files(kind, [name])))):
        return []
    try:
        nodes = [node for file in files for node in ast.parse(file.read_bytes()).body]
    except SyntaxError, ValueError:  # A compiled module.
        return list(files)
    code = [(_defined_function(node), ast.unparse(node)) for node in nodes]
    target = imported(kind, name)
    roots = f"{name} {getattr(getattr(target, 'func', target), '__qualname__', '')}"
    named: set[str | None] = {None}
    while True:
        kept = [text for function, text in code if function in named]
        words = set(re.findall(r"\w+", " ".join([roots, *kept])))
        if words & LOOKUPS:
            return [text for _, text in code]
        if words <= named:
            return list(kept)
        named |= words


def _defined_function(node: ast.stmt) -> str | None:
    """The function that a statement defines or describes, if it has no other effect."""
    match node:
        case ast.FunctionDef(name=name, decorator_list=[]):
            return name
        case ast.Assign([ast.Attribute(ast.Name(name), "higher_is_better")], ast.Constant()):
            return name
    return None


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(hashlib.sha256(piece).digest())
    return digest.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    match value:
        case Path() if value.is_dir():
            files = filter(Path.is_file, chain(*list_files(value)))
            yield from _pieces({str(file.relative_to(value)): file for file in files})
        case Path():
            yield value.read_bytes()
        case nn.Module():
            yield from _pieces(value.state_dict())
        case Tensor():
            yield from _pieces(value.numpy(force=True))
        case np.ndarray():
            yield f"{value.dtype} {value.shape}".encode()
            yield np.ascontiguousarray(value).data
        case Mapping():
            yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
        case list() | tuple():
            yield f"{len(value)} items".encode()
            for each in value:
                yield from _pieces(each)
        case _:
            yield ascii(value).encode()
