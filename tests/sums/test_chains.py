"""A chain of tasks follows time, never the alphabet."""

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F

RNG = np.random.default_rng(0)
X, Y, TASK = RNG.normal(size=(18, 2)), RNG.normal(size=18), np.arange(18) % 3


@pytest.mark.parametrize("build", [F.temporal, F.fused_temporal])
@pytest.mark.parametrize(
    "labels", [["week 2", "week 9", "week 10"], ["2019-12", "2020-2", "2020-10"], ["9", "10", "11"]]
)
def test_numbered_text_is_chained_by_its_numbers(build, labels):
    named, numbered = (build(mo.Tasks(X, Y, task), 5) for task in (np.array(labels)[TASK], TASK))
    assert named.solve().objective == pytest.approx(numbered.solve().objective, rel=2e-6)


@pytest.mark.parametrize(
    "labels",
    [
        ["low", "mid", "high"],
        ["12/2019", "01/2020", "02/2020"],
        ["0.5", "0.25", "0.125"],
        ["-1", "-2", "3"],
        ["2 days", "1 week", "1 month"],
    ],
)
def test_other_text_is_refused(labels):
    with pytest.raises(ValueError, match="order in time is unknown"):
        F.temporal(mo.Tasks(X, Y, np.array(labels)[TASK]))
