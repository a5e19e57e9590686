from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from ganprior import InputError
from ganprior.files.arrays import read_array

A = np.array([[0.5, 0, -1.25], [0, 2e-3, 300]])


def save_mat_7_3(path, **variables):
    """As MATLAB lays it out: its own header, and then HDF5 with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if scipy.sparse.issparse(value):
                node = file.create_group(name)
                node.update(data=value.data, ir=value.indices, jc=value.indptr)
                node.attrs["MATLAB_sparse"] = value.shape[0]
            else:
                node = file.create_dataset(name, data=value.T)
            node.attrs["MATLAB_class"] = np.bytes_("char" if value.dtype == "u2" else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def text(content):
    return lambda path: path.write_bytes(content.encode())


SAVED = {
    "plain.npy": lambda path: np.save(path, A),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(A.astype(">f8"))),
    "packed.npz": lambda path: np.savez_compressed(path, A=A),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(A)),
    "version-4.mat": lambda path: scipy.io.savemat(path, {"A": A}, format="4"),
    "with-a-note.MAT": lambda path: scipy.io.savemat(path, {"A": A, "note": "mine"}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"A": scipy.sparse.csc_array(A)}),
    "version-7.3.mat": lambda path: save_mat_7_3(path, A=A, note=np.ones((1, 4), "u2")),
    "sparse-7.3.mat": lambda path: save_mat_7_3(path, A=scipy.sparse.csc_array(A)),
    "parameter.pt": lambda path: torch.save(torch.tensor(A, requires_grad=True), path),
    "in-a-dict.pt": lambda path: torch.save({"A": torch.tensor(A).to_sparse(), "m": 2}, path),
    "numpy.csv": lambda path: np.savetxt(path, A, header="my matrix"),
    "commas.csv": text("0.5, 0, -1.25\n0, 2e-3, 300"),
    "excel.csv": text("\ufeff0,5;0;-1,25;\r\n0;2E-03;300;\r\n;;;\r\n"),
    "tabs.tsv": text("0.5\t0\t-1.25\n\n0\t0.002\t300\n"),
    "from-r.csv": text('"","V1","V2","V3"\n"1",0.5,0,-1.25\n"2",0,0.002,300\n'),
    "named.csv": text("a,b,c\n0.5,0,-1.25\n0,0.002,300\n"),
    "pandas-with-index.csv": text(",0,1,2\n0,0.5,0.0,-1.25\n1,0.0,0.002,300.0\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_matrix(name, tmp_path):
    SAVED[name](tmp_path / name)
    assert torch.equal(read_array(tmp_path / name, (2,), 6), torch.tensor(A).float())
    with pytest.raises(InputError, match="has over 5 entries"):
        read_array(tmp_path / name, (2,), 5)


@pytest.mark.parametrize(
    ("content", "message", "mended", "values"),
    [
        (
            "0,1,2\n1.5,2,1",
            "line 1 .* column numbers",
            "0.0,1,2\n1.5,2,1",
            [[0, 1, 2], [1.5, 2, 1]],
        ),
        ("0,1,2\n1,2,1", "line 1 .* column numbers", "1,2,1", [[1, 2, 1]]),
        ("# y\n0\n0.5\n1.5", "line 2 .* column numbers", "0.5\n1.5", [[0.5], [1.5]]),
        (",0,1\n4,5,6", "line 1 .* empty cell", "3,0,1\n4,5,6", [[3, 0, 1], [4, 5, 6]]),
        ("1,2,3\n,,\n4,5,6", "line 2 .* empty cell", "1,2,3\n\n4,5,6", [[1, 2, 3], [4, 5, 6]]),
        ("1\t2\n\t\n4\t5", "line 2 .* empty cell", "1\t2\n4\t5\n\t", [[1, 2], [4, 5]]),
        ("1.5\n\n2.5", "line 2 .* empty cell", "1.5\n2.5\n\n", [[1.5], [2.5]]),
        ("0,5\n-1,25", "line 1 .* decimal comma", "0;5\n-1;25", [[0, 5], [-1, 25]]),
        ("y\n2\n1,5E-1\n3", "line 3 .* decimal comma", "y\n2\n1.5", [[2], [1.5]]),
        ('"0,5","1,5"', "line 1 .* decimal comma", '"0,5";"1,5"', [[0.5, 1.5]]),
    ],
)
def test_ambiguous_text_is_refused_at_its_line(content, message, mended, values, tmp_path):
    (path := tmp_path / "k.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_array(path, (2,), 9)
    path.write_text(mended)
    assert read_array(path, (2,), 9).tolist() == values


def test_the_labels_of_a_pandas_series_are_left_out(tmp_path):
    (tmp_path / "y.csv").write_text(",0\n0,7\n1,8\n")
    assert read_array(tmp_path / "y.csv", (2,), 6).tolist() == [[7], [8]]


SEVERAL = {
    "both.npz": lambda path: np.savez(path, A=A, y=A[:1]),
    "both.mat": lambda path: scipy.io.savemat(path, {"A": A, "y": A[:1]}),
    "both-7.3.mat": lambda path: save_mat_7_3(path, A=A, y=A[:1]),
    "both.pt": lambda path: torch.save({"A": torch.tensor(A), "y": torch.tensor(A[:1])}, path),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_arrays_are_listed_and_one_can_be_named(name, tmp_path):
    SEVERAL[name](tmp_path / name)
    with pytest.raises(InputError, match=rf"A \(2, 3\), y \(1, 3\); name one, as in .*{name}:A"):
        read_array(tmp_path / name, (2,), 6)
    assert read_array(tmp_path / f"{name}:y", (2,), 6).tolist() == A[:1].tolist()
    with pytest.raises(InputError, match="'B'; choose from A, y"):
        read_array(tmp_path / f"{name}:B", (2,), 6)


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("mark"),)


BAD = {
    "code.npy": (lambda path: np.save(path, np.array([LeavesAMark()])), "Python objects"),
    "code.npz": (lambda path: np.savez(path, A=np.array([LeavesAMark()])), "Object arrays"),
    "code.pt": (lambda path: torch.save(LeavesAMark(), path), "more than tensors"),
    "complex.mat": (lambda path: scipy.io.savemat(path, {"A": 1j * A}), "real numbers"),
    "vast.npy": (lambda path: np.save(path, 1e300 * A), "NaN or infinite"),
    "ragged.csv": (text("1,2,3\n4,5\n"), "number of columns"),
    "gap.csv": (text("1,2,3\n4,,6\n"), "line 2 .* empty cell"),
    "gap-in-the-corner.csv": (text(",0.2,0.3\n4,5,6\n"), "line 1 .* empty cell"),
    "missing-in-r.csv": (text("NA\n0.5\n"), "could not convert string 'NA'"),
    "failed-formula.csv": (text("1,2.5\n#DIV/0!,4\n"), "could not convert string '#DIV/0!'"),
    "not-available.csv": (text("1 #N/A\n3 #N/A\n"), "could not convert string '#N/A'"),
    "nan.csv": (text("nan,nan\n4,6\n"), "NaN or infinite"),
    "utf-16.csv": (lambda path: path.write_text("1,2\n3,4\n", "utf-16"), "save it as UTF-8"),
    "empty.csv": (text("\n"), "no array"),
    "cut.mat": (text("MATLAB 5.0"), "cannot read"),
    "cut.npz": (text("PK"), "cannot read"),
    "absent.npy": (lambda path: None, "No such file"),
    "sheet.xlsx": (text("PK"), "not an array file"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_one_line_and_runs_no_code(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save, message = BAD[name]
    save(tmp_path / name)
    with pytest.raises(InputError, match=message) as raised:
        read_array(Path(name), (1, 2), 6)
    assert name in str(raised.value) and "\n" not in str(raised.value)
    assert not Path("mark").exists()
