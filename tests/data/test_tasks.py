import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from mtlopt.arrays import dense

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
