import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import mtlopt as mo
from mtlopt.arrays import dense
from mtlopt.data.readers import read_inputs, read_points

ARFF_HEADER = r"""% a comment
@RELATION 'a test'
@attribute id string
@attribute 'it\'s a \%' integer
@attribute	"smokes often"	{YES, NO}
@attribute level {5, 2}
@attribute first {YES, NO}
@attribute second {0,1}
@data
"""
XML = '<labels xmlns="http://mulan.sourceforge.net/labels">{}</labels>'


def cells(*items):
    array = np.empty((1, len(items)), dtype=object)
    for t, item in enumerate(items):
        array[0, t] = item
    return array


@pytest.mark.parametrize(
    "rows",
    ["a,1.5,YES,5,NO,1\n% gap\nb,0,NO,2,YES,?\n", "{0 a,1 1.5,4 NO,5 1}\n{0 b,2 NO,3 2,5 ?}\n"],
)
def test_arff_with_mulan_labels(tmp_path, rows):
    path = tmp_path / "x-train.arff"
    path.write_text(ARFF_HEADER + rows)
    (tmp_path / "a.xml").write_text(XML.format('<label name="other"/>'))
    (tmp_path / "x.xml").write_text(
        XML.format('<label name="second"><label name="first"/></label>')
    )
    data = mo.read(path, ignore="id")
    assert data.names == ("first", "second")
    assert data.feature_names == (
        "it's a %",
        "smokes often=NO",
        "smokes often=YES",
        "level=2",
        "level=5",
    )
    assert sp.issparse(data.X) == rows.startswith("{")
    assert dense(data.X).tolist() == [[1.5, 0, 1, 0, 1], [0, 1, 0, 1, 0]]
    assert np.array_equal(data.y, [[0, 1], [1, np.nan]], equal_nan=True)
    assert mo.read(path, "first", ignore=["id", -1]).y.tolist() == ["NO", "YES"]


@pytest.mark.parametrize("form", [np.asarray, sp.csc_matrix])
def test_matlab_cells(tmp_path, form):
    X = np.array([[200, 0], [3, 250]], dtype=np.uint8)
    content = {
        "A": cells(form(X * 1.0), np.zeros((0, 0)), form(X[:1])),
        "b": cells(np.array([[0, 1]], dtype=np.uint8), np.zeros((0, 0)), np.uint8([[1]])),
    }
    scipy.io.savemat(path := tmp_path / "cells.mat", content)
    data = mo.read(path, features="A", target="b")
    assert (data.names, data.task.tolist()) == ((0, 1, 2), [0, 0, 2])
    assert dense(data.X).tolist() == [[200, 0], [3, 250], [200, 0]]
    assert (2 * data.y - 1).tolist() == [-1, 1, 1]
    with pytest.raises(ValueError, match="pass features= with one of its variables: 'A', 'b'"):
        mo.read(path)


def test_npz(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=np.eye(3), y=["u", "v", "u"], site=[7, 5, 7], Y2=np.ones((2, 3)))
    data = mo.read(path, task="site")
    assert (data.names, data.y.tolist()) == ((5, 7), ["u", "v", "u"])
    assert read_inputs(path, data.schema)[1].tolist() == [7, 5, 7]
    with pytest.raises(ValueError, match=r"Y2 has shape \(2, 3\)"):
        mo.read(path, "Y2")
    np.savez(path, X=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        mo.read(path)


def test_libsvm_columns_never_shift(tmp_path):
    (tmp_path / "a").write_text("+1 2:0.5\n-1 3:2\n")
    (tmp_path / "b").write_text("-1 2:4\n")
    data = mo.read(tmp_path)
    assert dense(data.X).tolist() == [[0, 0.5, 0], [0, 0, 2], [0, 4, 0]]
    assert dense(read_inputs(tmp_path / "b", data.schema)[0]).tolist() == [[0, 4, 0]]
    (tmp_path / "c").write_text("1 qid:4 0:1\n2 qid:3 1:1\n")
    with pytest.raises(ValueError, match="zero_based=True"):
        mo.read(tmp_path / "c")
    assert mo.read(tmp_path / "c", task="qid", zero_based=True).names == (3, 4)


@pytest.mark.parametrize("suffix", ["mat", "npz", "arff", "svm", "xlsx", "parquet"])
@pytest.mark.parametrize("content", [b"", b"not what it says\n" * 20])
def test_foreign_files_are_refused(tmp_path, suffix, content):
    (path := tmp_path / f"data.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read .*data.{suffix}"):
        mo.read(path)


@pytest.mark.parametrize(
    ("file", "arguments", "shape"),
    [
        ("school/school.mat", {}, (139, 15362, 28)),
        (
            "parkinsons/parkinsons_updrs.data",
            {"target": "total_UPDRS", "task": "subject#", "ignore": 4},
            (42, 5875, 19),
        ),
        ("landmine/LandmineData.mat", {}, (29, 14820, 9)),
        ("newsgroup", {}, (2, 3702, 2000)),
        ("emotions/emotions.arff", {}, (6, 593, 72)),
        ("emotions/emotions-train.arff", {}, (6, 391, 72)),
        ("emotions/emotions-test.arff", {}, (6, 202, 72)),
        ("medical/medical.arff", {}, (45, 978, 1449)),
        ("enron/enron.arff", {}, (53, 1702, 1001)),
        ("enb/enb.arff", {"target": (-2, -1)}, (2, 768, 8)),
        ("scpf/scpf.arff", {"target": range(-3, 0), "missing": "mean"}, (3, 1137, 23)),
        ("colon/colon.mat", {}, (1, 62, 2000)),
        ("lung_small/lung_small.mat", {}, (1, 73, 325)),
        ("warpAR10P/warpAR10P.mat", {}, (1, 130, 2400)),
        ("ionosphere/ionosphere.data", {"target": -1}, (1, 351, 34)),
        ("heart_scale/heart_scale", {}, (1, 270, 13)),
    ],
)
def test_public_files_have_their_published_shapes(data_folder, file, arguments, shape):
    data = mo.read(data_folder / file, **arguments)
    assert (data.n_tasks, data.n_rows, data.n_features) == shape
    assert data.X.dtype == np.float64


def test_sparse_labels_stay_with_their_names(data_folder):
    lines = (data_folder / "enron/enron.arff").read_text().splitlines()
    names = [line.split()[1] for line in lines if line.startswith("@attribute")]
    rows = [line.strip("{}").split(",") for line in lines if line.startswith("{")]
    data = mo.read(data_folder / "enron/enron.arff")
    ours = np.array([*data.feature_names, *data.names])
    for entries, row in zip(rows, np.hstack([dense(data.X), data.y]), strict=True):
        assert set(ours[row == 1]) == {names[int(entry.split()[0])] for entry in entries}


def test_missing_values_are_located(data_folder):
    with pytest.raises(ValueError, match=r"'source=city_initiated'.*line 31.*missing='mean'"):
        mo.read(data_folder / "scpf/scpf.arff", target=[-3, -2, -1])


def test_public_point_sets(data_folder):
    for row in pd.read_table(data_folder / "miniball/expected.tsv").itertuples():
        assert read_points(data_folder / "miniball" / row.file).shape == (row.n, row.d)


def test_parquet_keeps_categories_of_numbers(tmp_path):
    pytest.importorskip("pyarrow")
    region = pd.Categorical([3, 1, 20] * 4)
    pd.DataFrame({"region": region, "y": np.arange(12.0)}).to_parquet(
        path := tmp_path / "a.parquet"
    )
    assert sorted(mo.read(path, target="y").feature_names) == ["region=1", "region=20", "region=3"]
