"""Of one row or column, the k-support norm is that of a vector."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest

import mtlopt as mo

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 5))
Y = X @ [[3, 1], [-2, 1], [0.2, 0], [0, 1], [0, 0]] + 0.3 * RNG.normal(size=(20, 2))
W = mo.Block("W")


def by_groups(v, k):
    """The least sum of l2 norms of pieces with k entries each: its cost, and its constraint."""
    groups = [np.eye(v.size)[:, group] for group in combinations(range(v.size), k)]
    pieces = [cp.Variable(k) for _ in groups]
    return sum(map(cp.norm, pieces)), [sum(E @ u for E, u in zip(groups, pieces, strict=True)) == v]


@pytest.mark.parametrize("shape", [(5, 1), (1, 5), (5,)])
@pytest.mark.parametrize("k", [1, 2, 3, 5, 9])
def test_its_value(shape, k):
    problem = mo.Problem(mo.k_support(mo.Block("v", shape=shape), k))
    v = np.reshape([1.0, -7, 0, 3, -2], shape)
    cost, pieces = by_groups(v.ravel(), min(k, 5))
    assert problem.value({"v": v}) == pytest.approx(cp.Problem(cp.Minimize(cost), pieces).solve())


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("method", ["auto", "reference"])
@pytest.mark.parametrize("part", [lambda Z: Z[:, 0], lambda Z: Z.T[1:]])
def test_its_minimum(power, method, part):
    V, norm = cp.Variable((5, 2)), mo.k_support(part(W), 2)
    cost, pieces = by_groups(cp.vec(part(V), order="C"), 2)
    twin = cp.Problem(cp.Minimize(cp.sum_squares(X @ V - Y) + 9 * cost**power), pieces)
    objective = mo.squared_loss(mo.Tasks(X, Y), W) + 9 * (norm if power == 1 else norm**2)
    solution = mo.Problem(objective).solve(method=method)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(twin.solve(), rel=2e-6)


def test_one_task_gets_exact_zeros():
    solution = mo.Problem(
        mo.squared_loss(mo.Tasks(X, Y[:, 0]), W) + 30 * mo.k_support(W, 2)
    ).solve()
    assert solution.status == "optimal" and list(solution.support) == [0, 1]


def test_it_passes_the_check_of_a_term():
    mo.check_term(mo.k_support(W, 2), shape=(6, 1))


def test_the_prox_of_a_long_vector_meets_fenchels_equality():
    z, norm = RNG.normal(size=(20_000, 1)), mo.k_support(W, 50)
    v = norm.prox(z, 9.0)
    assert np.linalg.norm(np.sort(np.abs(z - v), axis=None)[-50:]) == pytest.approx(9)
    assert np.vdot(z - v, v) == pytest.approx(9 * norm.value(v))
