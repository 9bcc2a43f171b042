"""An answer's constraints are judged entry by entry, and its projection excuses nothing."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

import mtlopt as mo
from mtlopt import formulations as F

V, E, W = map(mo.Block, "VEW")
# Orthogonal columns, so that clipping the least squares fit gives the constrained one.
Q = np.linalg.qr(np.random.default_rng(1).normal(size=(40, 4)))[0]
X, NOISE = Q[:, :3], Q[:, 3]
both_families = pytest.mark.parametrize("family", ["sum", "cvxpy"])


def least_squares(family, X, y, constraints):
    if family == "sum":
        return mo.Problem(mo.squared_loss(mo.Tasks(X, y), W), constraints(W))
    w = cp.Variable((X.shape[1], 1), name="W")
    objective = cp.Minimize(cp.sum_squares(X @ w - y[:, None]))
    return mo.from_cvxpy(cp.Problem(objective, constraints(w)))


def verdict(problem, answer):
    return mo.verify(problem, np.reshape(answer, (-1, 1))).verdict


def nonnegative(w):
    return [w >= 0]


def simplex(w):
    return [w >= 0, w.sum(axis=0) == 1]


@both_families
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(-3, 3), min_size=3, max_size=3), st.integers(-9, 9))
def test_units_hide_no_negative_entry_and_condemn_no_dust(family, powers, overall):
    units, fit = 10.0 ** np.array(powers), np.array([2.0, -1, 0.5])
    problem = least_squares(family, X * units, 10.0**overall * (X @ fit + NOISE), nonnegative)
    scale = 10.0**overall / units
    assert verdict(problem, scale * fit) == "fail"
    assert verdict(problem, scale * [2, -1e-11, 0.5]) == "pass"


@both_families
@pytest.mark.parametrize("length", [1e8, 1e15, 1e-9, 1e-17])
def test_a_negative_entry_fails_on_a_column_of_any_length(family, length):
    problem = least_squares(family, X * [1, length, 1], X @ [2, -1, 0.5] + NOISE, nonnegative)
    assert verdict(problem, [2, 0, 0.5]) == "pass"
    assert verdict(problem, [2, -min(1 / length, 3), 0.5]) == "fail"


@both_families
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_dust_passes_where_the_whole_answer_is_zero(family, unit):
    y = unit * (NOISE - X.sum(axis=1))
    assert not nnls(X, y)[0].any()
    problem = least_squares(family, X, y, nonnegative)
    assert verdict(problem, unit * np.array([-5e-11, 1e-12, 3e-10])) == "pass"
    assert verdict(problem, unit * np.array([-5e-4, 0, 5e-4])) == "fail"


@both_families
@pytest.mark.parametrize("answer", [[0.6, 0.4, 1.3], [0.6, 0.4, 1e-4], [0.7, 0.3001, -1e-4]])
def test_a_column_of_noise_loosens_no_budget(family, answer):
    fit = np.array([answer[0], 1 - answer[0], 0])
    problem = least_squares(family, X * [1, 1, 1e-17], X @ fit + 10 * NOISE, simplex)
    assert verdict(problem, fit) == "pass"
    assert verdict(problem, answer) == "fail"


@both_families
def test_a_flat_objective_loosens_no_constraint(family):
    y = X @ [1, 0, 0] + 1e8 * NOISE
    assert verdict(least_squares(family, X, y, simplex), [1.5, -0.5, 0]) == "fail"
    assert verdict(least_squares(family, X, y, lambda w: [w <= 1e-3]), [2e-3, -1e3, 0]) == "fail"


@both_families
def test_a_huge_number_for_no_bound_excuses_nothing(family):
    y = X @ [2, -1, 0.5] + NOISE
    problem = least_squares(family, X, y, lambda w: [w[1] >= 0, w[0] <= w[2] + 1e20])
    assert verdict(problem, [2, 0, 0.5]) == "pass"
    assert verdict(problem, [2, -1, 0.5]) == verdict(problem, [-40, 3, 700]) == "fail"


@both_families
def test_a_miss_that_is_small_beside_its_terms_fails_by_what_it_gains(family):
    y = X @ [1e7 - 1, 0, 0] + NOISE
    problem = least_squares(family, X, y, lambda w: [w[0] >= 1e7])
    assert verdict(problem, [1e7, 0, 0]) == "pass"
    report = mo.verify(problem, np.array([[1e7 - 1], [0], [0]]))
    assert report.verdict == "fail" and "gains a relative 0.5" in report.diagnosis
    # This one gains nothing, and is worse than its projection.
    assert verdict(problem, [1e7 - 4, 0, 0]) == "fail"


def test_a_small_ball_is_not_taken_for_dust():
    y, x = X.sum(axis=1), cp.Variable(3, name="x")
    model = cp.Problem(cp.Minimize(cp.sum_squares(X @ x - y)), [cp.norm(x) <= 1e-12])
    ball = mo.Problem(mo.squared_loss(mo.Tasks(X, y), W), [mo.nuclear_ball(W, 1e-12)])
    for problem in (mo.from_cvxpy(model), ball):
        assert verdict(problem, np.full(3, 1e-12 / np.sqrt(3))) == "pass"
        assert verdict(problem, np.full(3, 1e-10)) == "fail"


def test_a_sum_of_blocks_is_not_excused_by_a_split_nearby():
    data = mo.Tasks(X * [1, 1e8, 1], X @ [2, -1, 0.5] + NOISE)
    problem = mo.Problem(mo.squared_loss(data, V + E) + mo.l1(V) + mo.l1(E), [V >= 0, E >= 0])
    assert verdict(problem, [1.5, -1e-20, 0]) == "pass"
    assert verdict(problem, [1.5, -1e-8, 0]) == "fail"


def test_a_row_on_a_long_column_counts_against_a_budget():
    data = mo.Tasks(X * [1, 1e8, 1], X @ [2, -1, 0] + NOISE)
    problem = mo.Problem(mo.squared_loss(data, W), [mo.at_most_rows(W, 1)])
    assert verdict(problem, [2, 0, 0]) == "pass"
    assert verdict(problem, [2, -1e-8, 0]) == "fail"


def test_a_dual_weight_is_judged_by_its_own_bound_and_row():
    points, labels = np.array([[1.0], [-1], [1e8], [0.1]]), np.array([1, -1, 1, 1])
    data = mo.Tasks(points, labels, sample_weight=[1, 1, 1, 1e-8])
    problem = F.rmtl(data, C=10, structure=[[1]], bias="none")
    best = np.array([0.5, 0.5 - 1e-8, 0, 1e-7])
    assert mo.verify(problem, best).verdict == "pass"
    assert mo.verify(problem, best + np.array([0, 0, -1e-8, 0])).verdict == "fail"
    assert mo.verify(problem, best + np.array([0, 0, 0, 1e-7])).verdict == "fail"


def test_a_feasible_answer_that_beats_a_bound_with_aliased_columns_is_not_failed():
    twins = np.c_[np.ones(4), 1 + 2.0**-52 * np.array([0, 0, 1, 1])]
    x, y = cp.Variable(2, name="x"), np.array([0.25, -0.25, 1.25, 0.75])
    problem = mo.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(twins @ x - y))))
    assert len(problem.solve().aliased) == 1
    report = mo.verify(problem, [-(2.0**52), 2.0**52])
    assert report.verdict == "inconclusive" and "fixed at 0" in report.diagnosis


@pytest.mark.parametrize("dust", [0.0, 1e-12])
def test_a_feasible_answer_that_beats_our_bound_is_never_failed(dust, monkeypatch):
    problem, solve = least_squares("sum", X, X[:, 0] - X[:, 1], nonnegative), mo.Problem.solve

    def wrong(*arguments, **options):
        return replace(solve(*arguments, **options), objective=3.0, bound=3.0)

    monkeypatch.setattr(mo.Problem, "solve", wrong)
    assert verdict(problem, [1, -dust, 0]) == "inconclusive"
    assert verdict(problem, [1, -1, 0]) == "fail"
