"""The same generated rows in memory and in Dask's partitions."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mtlopt as mo

dd = pytest.importorskip("dask.dataframe")

W = mo.Block("W")
LOSSES = ["logistic", "poisson", "huber", "squared_hinge"]
FEATURES = ["x0", "x1", "x2"]


def loss_of(kind):
    return getattr(mo, f"{kind}_loss")


def table(kind, n=400, tasks=3, seed=0):
    rng = np.random.default_rng(seed)
    X, task = rng.standard_normal((n, 3)), rng.integers(tasks, size=n)
    slopes = np.array([0.8, -0.5, 0.0]) + 0.3 * rng.standard_normal((tasks, 3))
    f = np.sum(X * slopes[task], axis=1) + 0.4 * rng.standard_normal(tasks)[task]
    if kind in ("logistic", "squared_hinge"):
        y = (rng.random(n) < expit(f)).astype(int)
    else:
        y = rng.poisson(np.exp(f)) if kind == "poisson" else f + rng.standard_t(3, n)
    return pd.DataFrame(X, columns=FEATURES).assign(y=y, shop=task)


def in_memory(frame, **options):
    return mo.Tasks(frame.filter(regex="^x"), frame.y, frame.shop, **options)


def on_dask(frame, partitions=2, **options):
    return mo.Tasks.from_dask(dd.from_pandas(frame, npartitions=partitions), "y", "shop", **options)


def passes(data):
    return data.survey.partitions.passes


def assert_same_optimum(ours, rows, tol=1e-6):
    """Each one's bound is below the other's objective, and the two are within `tol`."""
    assert ours.status == "optimal", ours.reason
    assert ours.bound <= rows.objective
    assert rows.bound <= ours.objective
    assert ours.objective == pytest.approx(rows.objective, rel=tol)
