"""A sum is refused as infeasible or unbounded only along a ray that the check accepts."""

from dataclasses import replace

import numpy as np
import pytest

import mtlopt as mo
from mtlopt.core.problem import program_of
from mtlopt.sums import repair as sums
from mtlopt.sums.feasibility import attainment
from mtlopt.sums.proof.rays import asymptotic, is_descent, never_rising, proof_of_conflict
from mtlopt.sums.proof.witness import Witness

W, B = mo.Block("W"), mo.Block("B", shape=(2, 1))
X = np.random.default_rng(3).normal(size=(40, 2))
FIT = mo.squared_loss(mo.Tasks(X, X[:, 0]), W)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_constraints_that_conflict_in_any_unit(unit):
    for constraints in (
        [unit <= W, W.sum() <= unit],
        [W[0] - W[1] >= unit, W[1] - W[0] >= 0],
        [unit <= W, mo.nuclear_ball(W, unit)],
    ):
        with pytest.raises(mo.InfeasibleError, match="conflict"):
            mo.Problem(FIT, constraints)


@pytest.mark.parametrize("tilt", [1e-6, 1e-10, 1e-13])
def test_constraints_that_meet_far_away_are_not_refused(tilt):
    problem = mo.Problem(FIT, [W[0] - W[1] >= 1, (1 + tilt) * W[1] - W[0] >= 0])
    solution = problem.solve(max_iter=12, warn=False)
    assert solution.bound <= solution.objective and solution["W"].min() > 0.9 / tilt
    ones = {s.name: -np.ones(s.argument.shape) for s in program_of(problem).form.summands}
    for sign in 1, -1:
        ray = Witness({}, {name: sign * y for name, y in ones.items()}, widths=ones)
        assert not proof_of_conflict(program_of(problem).form, ray)


def test_without_a_checked_ray_a_conflict_is_a_suspicion(monkeypatch):
    monkeypatch.setattr(sums, "proof_of_conflict", lambda form, ray: None)
    problem = mo.Problem(FIT, [W >= 1, W.sum() <= 1])
    with np.errstate(all="ignore"):
        solution = problem.solve(max_iter=2, warn=False)
    assert solution.status != "optimal" and solution.objective == np.inf
    assert "seem to conflict, but no ray proves it" in solution.reason


def test_without_a_checked_ray_separable_classes_are_a_suspicion(monkeypatch):
    loss = mo.logistic_loss(mo.Tasks(X, X[:, 0] > 0), W)
    with pytest.raises(mo.UnboundedError, match="can be separated"):
        mo.Problem(loss)
    monkeypatch.setattr(attainment, "is_descent", lambda form, ray: False)
    solution = mo.Problem(loss).solve(max_iter=2, warn=False)
    assert solution.status != "optimal" and "seems to have no minimum" in solution.reason


def test_a_linear_term_can_give_separable_classes_a_minimum():
    column = np.abs(X[:, :1]) * np.sign(X[:, 1:])
    loss = mo.logistic_loss(mo.Tasks(column, X[:, 1] > 0), W)
    assert mo.Problem(loss + mo.inner([[0.5]], W)).solve().status == "optimal"


@pytest.mark.parametrize("slope, falls", [(0.999999, False), (1.0, False), (1.000001, True)])
def test_the_slope_at_infinity_decides(slope, falls):
    problem = mo.Problem(mo.l1(B) + mo.inner([[-slope], [0]], B))
    ray = Witness({"B": np.array([[1e200], [0]])})
    assert is_descent(asymptotic(program_of(problem).form), ray) == falls


def test_a_direction_that_one_row_resists_is_no_ray():
    labels = np.append(X[:-1, 0] > 0, X[-1, 0] < 0)
    data = mo.Tasks(np.vstack([X[:-1], 1e-12 * X[-1:]]), labels)
    form = program_of(mo.Problem(mo.logistic_loss(data, W) + mo.ridge(W))).form
    form = replace(form, summands=form.summands[:1])
    directions, ray = never_rising(form, form.summands[0]), {"W": np.array([[1.0], [0]])}
    anchors = {s.name: s.function.project(s.argument(ray)) for s in directions.summands}
    assert not is_descent(directions, Witness(ray, anchors=anchors))


@pytest.mark.parametrize("count", [5, 6, 7])
def test_interpolation_by_raw_powers_is_not_called_infeasible(count):
    C, targets = mo.Block("C", shape=(count, 1)), (np.arange(count) % 3)[:, None]
    problem = mo.Problem(mo.ridge(C), [np.vander(2001.0 + np.arange(count)) @ C == targets])
    assert program_of(problem).repair.feasibility.constraints


def test_two_sides_of_one_weighted_sum_conflict():
    total = np.array([[0.3, -1.7]]) @ W
    with pytest.raises(mo.InfeasibleError, match="conflict"):
        mo.Problem(FIT, [total >= 1, 3 * total <= 2])
