"""A row budget beside a ridge, against the enumeration of its supports."""

from fractions import Fraction
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.core.partition import node_of
from mtlopt.core.problem import program_of
from mtlopt.sums.proof.supports import on_part

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.InterceptWarning")

W = mo.Block("W")


def least_cost(X, Y, weights, ridges, support, intercept):
    columns = np.column_stack([X[:, support], intercept * np.ones(len(X))])
    rows = np.eye(len(support), len(support) + 1) * np.sqrt(ridges[support, None])
    A = np.vstack([columns * np.sqrt(weights[:, None]), rows])
    B = np.vstack([Y * np.sqrt(weights[:, None]), np.zeros((len(support), Y.shape[1]))])
    return np.sum((A @ np.linalg.lstsq(A, B)[0] - B) ** 2)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 2, 3, 9]),
    st.sampled_from([1e-3, 1.0, 100.0]),
    st.booleans(),
    st.booleans(),
)
def test_it_proves_the_best_support(seed, T, k, ridge, intercept, is_sparse):
    rng, (n, d) = np.random.default_rng(seed), (12, 7)
    X = (rng.normal(size=(n, d)) + rng.normal(size=(n, 1))) * (rng.random((n, d)) < 0.8)
    X[:, 0], X[:, 1] = 0.0, X[:, 2]
    Y, weights, ridges = 2 + rng.normal(size=(n, T)), rng.uniform(1, 3, n), rng.uniform(1, 3, d)
    data = mo.Tasks(sp.csr_array(X) if is_sparse else X, Y, sample_weight=weights)
    objective = 2 * mo.squared_loss(data, W, intercept=intercept)
    problem = mo.Problem(objective + ridge * mo.ridge(W, weights=ridges), [mo.at_most_rows(W, k)])
    solution = problem.solve(1e-9)
    supports = map(list, combinations(range(d), min(k, d)))
    optimum = min(least_cost(X, Y, 2 * weights, ridge * ridges, s, intercept) for s in supports)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, rel=1e-9))


@pytest.mark.parametrize("kind", ["row_sparse", "huber"])
def test_beside_other_terms_the_certificate_is_rechecked(kind, tmp_path):
    rng = np.random.default_rng(0)
    X, Y, V = rng.normal(size=(10, 5)), rng.normal(size=(10, 2)), cp.Variable((2, 2))
    columns, data = cp.Parameter((10, 2)), mo.Tasks(X, Y)
    if kind == "huber":
        objective, cost = mo.huber_loss(data, W, delta=1.0), cp.sum(cp.huber(columns @ V - Y))
    else:
        objective = mo.squared_loss(data, W) + mo.row_sparse(W)
        cost = cp.sum_squares(columns @ V - Y) + cp.sum(cp.norm(V, axis=1))
    model, optima = cp.Problem(cp.Minimize(cost + 3 * cp.sum_squares(V))), []
    for support in combinations(range(5), 2):
        columns.value = X[:, support]
        optima.append(model.solve("CLARABEL"))
    solution = mo.Problem(objective + 3 * mo.ridge(W), [mo.at_most_rows(W, 2)]).solve()
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(min(optima)))
    solution.save_certificate(tmp_path / "proof.npz")
    rechecked = mo.recheck(tmp_path / "proof.npz")
    assert rechecked.bound == pytest.approx(solution.bound, rel=1e-9)


def test_a_part_s_conjugate_is_its_costliest_support_s():
    rng = np.random.default_rng(0)
    ridges, y = rng.uniform(1, 3, 6), rng.normal(size=(6, 2))
    objective = mo.squared_loss(mo.Tasks(np.eye(6), y), W) + mo.ridge(W, weights=ridges)
    form = program_of(mo.Problem(objective, [mo.at_most_rows(W, 3)])).form
    part = on_part(form, node_of(np.array([4]), np.array([0, 1, 2, 5]), 2))
    conjugate = part.summands[1].function.conjugate_within(y, np.zeros(y.shape))
    costs = [sum(Fraction(v) ** 2 for v in y[j]) / 4 / Fraction(ridges[j]) for j in range(6)]
    exact = costs[4] + max(costs[i] + costs[j] for i, j in combinations([0, 1, 2, 5], 2))
    assert exact <= conjugate.upper <= exact * (1 + 1e-13)


def test_it_proves_a_planted_support_among_many_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 600))
    y = X[:, ::100].sum(axis=1) + rng.normal(size=200)
    objective = mo.squared_loss(mo.Tasks(X, y), W) + 40 * mo.ridge(W)
    solution = mo.Problem(objective, [mo.at_most_rows(W, 6)]).solve()
    assert solution.status == "optimal"
    assert np.flatnonzero(solution["W"]).tolist() == list(range(0, 600, 100))


def test_targets_of_zero_are_fitted_exactly():
    objective = mo.squared_loss(mo.Tasks(np.eye(4), np.zeros(4)), W) + mo.ridge(W)
    solution = mo.Problem(objective, [mo.at_most_rows(W, 2)]).solve()
    assert (solution.status, solution.objective) == ("optimal", 0)
