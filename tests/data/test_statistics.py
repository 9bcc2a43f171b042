import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks


def statistics(data, means=True):
    pairs = [(data.X[data.task == t], data.y[data.task == t]) for t in range(data.n_tasks)]
    sums = {
        "XtX": [X.T @ X for X, _ in pairs],
        "Xty": [X.T @ y for X, y in pairs],
        "yty": [y @ y for _, y in pairs],
    }
    extra = {
        "counts": [len(y) for _, y in pairs],
        "X_sums": [X.sum(axis=0) for X, _ in pairs],
        "y_sums": [y.sum() for _, y in pairs],
    }
    return sums | extra if means else sums


def losses(data, W, b):
    residuals = data.y - np.einsum("ij,ji->i", data.X, W[:, data.task]) - b[data.task]
    return np.bincount(data.task, data.sample_weight * residuals**2, data.n_tasks)


def as_frame(data):
    return (
        pd.DataFrame(data.X).add_prefix("x").assign(y=data.y, site=np.array(data.names)[data.task])
    )


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 20), st.booleans())
def test_stand_ins_give_every_model_the_same_loss(seed, n_rows, means):
    rng = np.random.default_rng(seed)
    units = np.array([1e-6, 1, 1e6, 1, 1])
    X = rng.standard_normal((n_rows, 5)) * [1, 1, 1, 0, 0] + [0, 3, 0, 0.1, 0]
    data = mo.Tasks(
        X * units, rng.standard_normal(n_rows), rng.integers(3, size=n_rows), names=range(4)
    )
    W, b = rng.standard_normal((5, 4)) / units[:, None], means * rng.standard_normal(4)
    summarized = mo.Tasks.from_statistics(**statistics(data, means))
    assert np.allclose(losses(summarized, W, b), losses(data, W, b), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("intercept", [False, True])
def test_statistics_give_the_in_memory_optimum(intercept):
    data = related_tasks(3, 30, 4)
    summarized = mo.Tasks.from_statistics(**statistics(data, intercept), names=["c", "a", "b"])
    ours, rows = (
        F.low_rank_row_sparse(d, 8, 5, intercept=intercept).solve(1e-9) for d in (summarized, data)
    )
    assert ours.objective == pytest.approx(rows.objective, rel=1e-8)
    assert np.allclose(ours.predict(data.X, "c"), rows.predict(data.X, 0), atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"XtX": np.eye(2)}, "a d x d matrix for each task"),
        ({"Xty": [[1, 1, 1]]}, r"Xty must have shape \(1, 2\)"),
        ({"XtX": [[[1, 0.5], [0, 1]]]}, "not symmetric"),
        ({"yty": [0.1]}, "not positive semidefinite"),
        ({"yty": [np.nan]}, "yty contains NaN"),
        ({"counts": [5]}, "all three or none"),
        ({"counts": [0], "X_sums": [[0, 0]], "y_sums": [0]}, r"counts\[0\] is 0"),
        ({"names": ["a", "b"]}, "names must be 1 distinct"),
        ({"feature_names": ["a"]}, "feature_names must be 2 distinct"),
    ],
)
def test_bad_statistics_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        mo.Tasks.from_statistics(**{"XtX": [np.eye(2)], "Xty": [[1, 1]], "yty": [3]} | change)


@pytest.mark.parametrize(
    "use",
    [
        lambda data: F.tsk(data, rules=2),
        mo.Tasks.standardized,
        lambda data: data.take([0]),
        lambda data: mo.Problem(mo.huber_loss(data, mo.Block("W"), 1.0)),
        lambda data: F.low_rank_row_sparse(data, 1, 1, intercept=True),
    ],
)
def test_what_needs_the_rows_is_refused(use):
    with pytest.raises(ValueError, match=r"statistics|count and sums"):
        use(mo.Tasks.from_statistics(**statistics(related_tasks(), means=False)))


def test_partitions_far_from_the_origin_lose_no_digits():
    dd = pytest.importorskip("dask.dataframe")
    data = related_tasks(2, 60, 3)
    frame = as_frame(data).assign(site=lambda f: f.site.map({0: "a", 1: "b"}))
    frame["x0"] += 1e8  # its variance is below the rounding of X'X
    frame = dd.from_pandas(frame.assign(keep=np.arange(120) >= 10), npartitions=12)
    summarized = mo.Tasks.from_dask(frame[frame.keep], "y", "site", ignore="keep")
    expected = losses(data.take(np.arange(10, 120)), np.ones((3, 2)), np.zeros(2))
    assert np.allclose(losses(summarized, np.ones((3, 2)), np.full(2, -1e8)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1, np.nan]}, "'x' is missing or infinite at row 0 of partition 1"),
        ({"x": ["1.5", "2,5"]}, "'x' holds numbers as text"),
        ({"x": pd.to_datetime(["2020-01-01"] * 2)}, "'x' are not numeric"),
        ({"t": [None, "a"]}, "task is missing at row 0 of partition 0"),
        ({"t": [0.5, 1]}, "non-integer"),
    ],
)
def test_bad_partitions_are_named(change, message):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"x": [1, 2], "y": [1, 2], "t": [0, 1]} | change)
    with pytest.raises(ValueError, match=message):
        mo.Tasks.from_dask(dd.from_pandas(frame, npartitions=2), "y", "t")
