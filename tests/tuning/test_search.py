"""The search, on scores whose maximum is known."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlopt.tuning.search import coordinate_search
from mtlopt.tuning.trials import Scored, best_of, cross_validate


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.floats(-12, 12), min_size=1, max_size=4))
def test_it_finds_the_maximum_of_a_quadratic_from_far_away(centre):
    def score(weights):
        return -sum((math.log(w) - c) ** 2 for w, c in zip(weights.values(), centre, strict=True))

    best = coordinate_search(score, {f"w{j}": 1.0 for j in range(len(centre))}, lambda: 1e-3)
    assert np.log(list(best.values())) == pytest.approx(centre, abs=0.15)


@pytest.mark.parametrize("start", [1e-5, 1e5])
def test_it_crosses_a_plateau_to_a_narrow_peak(start):
    def score(weights):
        x = math.log(weights["a"]) * math.copysign(1, start - 1)
        return 0.0 if x > 2 else max(4 - x * x, -1.0)

    assert coordinate_search(score, {"a": start}, lambda: 1e-3)["a"] == pytest.approx(1, rel=0.1)


def test_a_level_score_leaves_the_start_alone():
    assert coordinate_search(lambda weights: 1.0, {"a": 3.0, "b": 5.0}, lambda: 0.0) == {
        "a": 3.0,
        "b": 5.0,
    }


class QuadraticFold:
    """A fold whose best weight is exp(centre), at a level of its own."""

    def __init__(self, centre, n_rows):
        self.centre, self.test, self.calls = centre, range(n_rows), 0

    def __call__(self, points, start):
        self.calls += len(points)
        scores = [self.centre / 10 - (math.log(p["a"]) - self.centre) ** 2 for p in points]
        return Scored(scores, [0.0] * len(points))


@pytest.mark.parametrize("n_rows", [100, 1000])
def test_screening_skips_folds_but_its_winner_ran_them_all(n_rows):
    centres = [5.0, 6.2, 5.4, 6.0, 5.9]
    folds = [QuadraticFold(centre, n_rows) for centre in centres]
    trials = cross_validate(folds, [[{}]], {"a": 1.0})
    best = best_of(trials)
    assert math.log(best.point["a"]) == pytest.approx(np.mean(centres), abs=0.1)
    assert sum(fold.calls for fold in folds) == sum(t.folds for t in trials) < 5 * len(trials)
    assert best.mean == pytest.approx(np.mean([f([best.point], None).scores for f in folds]))
    assert best.mean == max(trial.mean for trial in trials)
