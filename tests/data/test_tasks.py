import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from mtlopt.arrays import dense
from mtlopt.data.derived import filled_from

X = np.arange(8.0).reshape(4, 2)
y = np.array([1.0, 2.0, 3.0, 4.0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1, np.nan]] * 4}, "X contains NaN at row 0, column 1"),
        ({"X": sp.csr_array([[0, 1]] * 3 + [[np.inf, 0]])}, "infinite value at row 3, column 0"),
        ({"X": np.empty((0, 2)), "y": []}, "X is empty"),
        ({"X": y}, "X must be 2-D"),
        ({"X": [["a", "b"]] * 4}, "X must hold real numbers"),
        ({"X": X + 1j}, "complex"),
        ({"y": y[:3]}, "y has 3 rows, but X has 4"),
        ({"y": [1, np.nan, 3, 4]}, "y contains NaN at row 1"),
        ({"y": ["a", None, "b", "a"]}, "y is missing at row 1"),
        ({"y": X, "task": [0, 0, 1, 1]}, "y must be a vector when task is given"),
        ({"y": X * np.nan}, "every target is NaN"),
        ({"y": X, "names": ["a", "a"]}, "names must be 2 distinct"),
        ({"task": [0, 1]}, "task has 2 entries"),
        ({"task": [0.5, 1, 1, 1]}, "non-integer number 0.5"),
        ({"task": [0, 1, np.nan, 1]}, "task is missing at row 2"),
        ({"task": np.array([1, "a", 1, 1], dtype=object)}, "cannot be sorted"),
        ({"sample_weight": [1, -1, 1, 1]}, "negative at row 1"),
        ({"sample_weight": [0, 0, 0, 0]}, "zero for every row"),
        ({"sample_weight": [1, 1]}, "sample_weight has shape"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mo.Tasks(**{"X": X, "y": y} | arguments)


def test_tasks_are_sorted_and_may_have_no_rows():
    data = mo.Tasks(X, y, task=["b", "d", "b", "a"], names=["c"])
    assert data.names == ("a", "b", "c", "d")
    assert data.task.tolist() == [1, 3, 1, 0]
    assert data.take([1]).names == data.names


def test_stacking_a_shared_design_skips_unobserved_targets():
    Y = pd.DataFrame({"z": [1, np.nan, 3, 4], "a": [5, 6, np.nan, np.nan]})
    data = mo.Tasks(X, Y).stacked()
    assert data.names == ("z", "a")
    assert data.y.tolist() == [1, 3, 4, 5, 6]
    assert np.array_equal(data.X, X[[0, 2, 3, 0, 1]])


def test_standardizing_matches_scikit_learn_and_keeps_a_constant_column():
    rng = np.random.default_rng(0)
    raw = np.column_stack([1e6 + rng.random(30), 1e-6 * rng.random(30), np.full(30, 0.1)])
    weights = rng.integers(0, 4, 30)
    data = mo.Tasks(raw, raw[:, 0], sample_weight=weights).standardized()
    expected = StandardScaler().fit(np.repeat(raw, weights, axis=0)).transform(raw)
    assert np.allclose(data.X[:, :2], expected[:, :2], atol=1e-7)
    assert (data.X[:, 2] == 0.1).all()
    assert np.array_equal(data.schema.features(raw), data.X)


def test_standardized_sparse_data_stays_sparse():
    raw = sp.random_array((40, 5), density=0.3, random_state=0).toarray()
    raw[:, 0] += 1e8
    data = mo.Tasks(sp.csr_array(raw), raw[:, 1]).standardized()
    assert data.X.nnz == np.count_nonzero(raw)
    assert np.allclose(dense(data.X), raw / raw.std(axis=0), rtol=1e-6)
    assert np.array_equal(data.schema.features(raw), dense(data.X))


def offspring(data):
    copies = copy.copy(data), copy.deepcopy(data), pickle.loads(pickle.dumps(data))
    return data, data.take([2, 0]), data.stacked(), data.standardized(), *copies


@pytest.mark.parametrize("form", [np.array, sp.csr_array, sp.csc_matrix, pd.DataFrame])
@pytest.mark.parametrize("targets", [y, X])
def test_tasks_cannot_be_changed(form, targets):
    for data in offspring(mo.Tasks(form(X), targets)):
        for name in ("X", "y", "task", "sample_weight", "observed", "summarized", "other"):
            with pytest.raises(AttributeError, match="cannot be changed"):
                setattr(data, name, None)
            with pytest.raises(AttributeError, match="cannot be changed"):
                delattr(data, name)
        parts = [data.X.data, data.X.indices, data.X.indptr] if sp.issparse(data.X) else [data.X]
        for array in (*parts, data.y, data.sample_weight, data.observed, data.task):
            assert array is None or not array.flags.writeable


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_sparse_matrix_cannot_be_rebuilt_in_place_but_its_copies_can():
    rows = mo.Tasks(sp.csr_array(X), y).X
    for change in (
        lambda M: setattr(M, "data", np.log1p(M.data)),
        lambda M: M.__setitem__((0, 0), 9),
        lambda M: M.resize(4, 3),
        lambda M: M.__imul__(2),
    ):
        with pytest.raises(ValueError, match="read-only"):
            change(rows)
        change(rows.copy())
        change(copy.deepcopy(rows))
    assert np.array_equal(rows.toarray(), X)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_callers_arrays_stay_the_callers(form):
    rows, targets, task, weights = form(X), y.copy(), np.array([0, 0, 1, 1]), np.ones(4)
    data = mo.Tasks(rows, targets, task, sample_weight=weights)
    for array in (rows.data if sp.issparse(rows) else rows, targets, task, weights):
        array[:] = 7
    assert np.array_equal(dense(data.X), X) and np.array_equal(data.y, y)
    assert (data.task.tolist(), data.sample_weight.tolist()) == ([0, 0, 1, 1], [1, 1, 1, 1])


@pytest.mark.parametrize(("weights", "unit"), [([0, 500, 1500, 500], 500), ([2, 3, 0, 7], 4)])
def test_a_fold_keeps_the_weight_that_counts_as_one_row(weights, unit):
    assert mo.Tasks(X, y, sample_weight=weights).take([3]).weight_unit == unit


def test_a_plain_function_is_a_step():
    data = mo.Tasks(X, y).transformed(lambda rows: np.hstack([rows, np.sqrt(rows)])).standardized()
    assert data.feature_names == ("f0", "f1", "f2", "f3")
    assert np.allclose(data.schema.features(X[2:]), data.X[2:])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda rows: rows - rows.mean(axis=0), "other rows beside it"),
        (lambda rows: rows / rows.std(axis=0), "other rows beside it"),
        (lambda rows: rows.cumsum(axis=0), "other rows beside it"),
        (lambda rows: rows[1:], "4 rows into 3"),
        (StandardScaler().fit(X), "pass its transform"),
    ],
)
def test_a_step_that_new_rows_could_not_repeat_is_refused(step, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mo.Tasks(X, y).transformed(step)


@pytest.mark.parametrize("n_kinds", [2, 1200], ids=["dense", "sparse"])
def test_missing_values_are_filled_from_the_rows_given(tmp_path, n_kinds):
    rows = ["2,b,0", ",b,1", "6,,2", "1,a,3", "900,a,4", ",a,5", "3,,6"]
    rows += [f"5,k{k},0" for k in range(n_kinds)]
    (path := tmp_path / "a.csv").write_text("\n".join(["x,kind,y", *rows]))
    data = mo.read(path, "y", missing="mean", categorical="kind")
    fold = filled_from(data, [0, 1, 2, 3])
    assert sp.issparse(fold.X) == (n_kinds > 2)
    assert np.allclose(dense(fold.X[:7, :1]).ravel(), [2, 3, 6, 1, 900, 3, 3])
    assert dense(fold.X[[2, 6]][:, 1:3]).tolist() == [[0, 1], [0, 1]]
    assert [column.fill for column in fold.schema.encoding] == [pytest.approx(3), "b"]
    scaled = data.standardized()
    later = filled_from(scaled.take(np.arange(6, -1, -1)), [3, 4, 5, 6])
    assert np.allclose(dense(later.X), dense(scaled.schema.steps[0](fold.X[6::-1])))
