"""Random effects on Dask choose about the prior that they do on the same rows in memory."""

import numpy as np
import pytest

from mtlopt import formulations as F
from tests.partitioned.frames import in_memory, on_dask, passes, table


@pytest.mark.parametrize(
    ("kind", "unit"), [("logistic", 1), ("squared_hinge", 1), ("poisson", 1), ("poisson", 123.4)]
)
def test_classes_and_counts(kind, unit):
    frame = table(kind, 2000, tasks=8).assign(o=np.linspace(-0.2, 0.2, 2000))
    frame = frame.assign(x0=100 * frame.x0 + 1e4, x3=frame.shop % 2, y=unit * frame.y)
    data = on_dask(frame, 2, offset="o")
    ours = F.random_effects(data, loss=kind)
    rows = F.random_effects(in_memory(frame), loss=kind, offset=frame.o)
    mine, theirs = ours.solve(), rows.solve()
    assert mine.status == "optimal"
    assert passes(data) <= 12
    scores = [each.decision_function(frame, frame.shop) for each in (mine, theirs)]
    # Laplace's correction takes the samples' skew for 0. The scores' own standard error is 0.1.
    assert np.sqrt(np.mean((scores[0] - scores[1]) ** 2)) < 0.01
    if kind != "squared_hinge":
        found, wanted = (x.coefficient_intervals()[["lower", "upper"]] for x in (ours, rows))
        assert (abs(found - wanted).max(axis=1) < 0.03 * (wanted.upper - wanted.lower)).all()


def test_hubers_outliers_need_the_rows():
    with pytest.raises(ValueError, match="finds the outliers"):
        F.random_effects(on_dask(table("huber")), loss="huber")
