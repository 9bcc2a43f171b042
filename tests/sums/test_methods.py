"""A method runs alone, under its own options; "auto" gives several their turns."""

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks
from mtlopt.sums.methods import auto
from mtlopt.sums.methods.consensus import Consensus
from tests.sums.random_language import random_sum

W = mo.Block("W")
DATA = related_tasks(4, 20, 6)
LASSO = F.multi_task_lasso(DATA, 5, intercept=True)
RELEASED = ["working_set", "covariance", "splitting", "interior_point", "alm"]


@pytest.mark.parametrize("method", [*RELEASED, "admm", "coordinate_descent", "semismooth_newton"])
def test_each_method_alone_certifies_and_makes_every_record(method):
    solution = LASSO.solve(method=method)
    assert method in LASSO.methods
    assert solution.status == "optimal"
    assert {record.method for record in solution.history} == {solution.method} == {method}
    assert solution.objective == pytest.approx(LASSO.to_cvxpy().solve("CLARABEL"), rel=2e-6)


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("admm", "iterations"),
        ("coordinate_descent", "passes"),
        ("interior_point", "steps"),
        ("semismooth_newton", "rounds"),
    ],
)
def test_a_method_alone_stops_at_its_own_limit(method, option):
    with pytest.warns(mo.LimitWarning, match=f"{method} stopped at 2 {option}"):
        stopped = LASSO.solve(method=method, **{option: 2})
    assert stopped.bound <= LASSO.solve().objective < stopped.objective
    with pytest.raises(ValueError, match=f"{option} must be a positive integer"):
        LASSO.solve(method=method, **{option: 0.5})


@pytest.fixture
def iterates(monkeypatch):
    """Each x + u that ADMM has started an iteration from."""
    seen, update = [], Consensus.z_update
    monkeypatch.setattr(
        Consensus, "z_update", lambda self, v, out: seen.append(v.copy()) or update(self, v, out)
    )
    return seen


def test_a_later_turn_of_admm_resumes_where_the_last_one_ended(iterates, monkeypatch):
    monkeypatch.setattr(auto, "_FIRST_ITERATIONS", 3)
    problem = mo.Problem(mo.squared_loss(DATA, W) + 9 * mo.nuclear(W) + mo.owl(W, np.ones(6)))
    problem.solve(method="admm", iterations=8, warn=False)
    assert problem.solve().status == "optimal"
    assert np.array(iterates[:8]) == pytest.approx(np.array(iterates[8:16]), abs=1e-9)


def test_an_option_beats_the_budget_of_every_turn(iterates, monkeypatch):
    monkeypatch.setattr(auto, "_FIRST_ITERATIONS", 3)
    solution = F.trace_norm(DATA, 20).solve(iterations=5)
    assert len(iterates) == 5
    assert [solution.history[0].method, solution.method] == ["admm", "interior_point"]
    assert solution.status == "optimal"


def test_a_basis_of_the_free_directions_that_the_check_rejects_is_not_kept():
    assert random_sum(338).problem().solve(max_iter=12).status == "optimal"
