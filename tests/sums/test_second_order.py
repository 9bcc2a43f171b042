"""Each method alone, since in a solve one that fails only hands over, and the answer hides it."""

import warnings

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks
from mtlopt.linalg.cholesky import inverse_factors, inverses
from mtlopt.sums.algebra.bordered import BorderedFactor
from mtlopt.sums.methods import interior_point, row_scales

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.errors.InterceptWarning")

W, V, w0 = mo.Block("W"), mo.Block("V"), mo.Block("w0", shared=True)
DATA = related_tasks(4, 20, 6)
LABELS = mo.Tasks(DATA.X, DATA.y > np.median(DATA.y), task=DATA.task)
COUNTS = mo.Tasks(DATA.X, np.round(np.abs(DATA.y)), task=DATA.task)
FIT = mo.squared_loss(DATA, W)
SEEDS = st.integers(0, 2**32 - 1)


def unaided(problem, **options):
    solution = problem.solve(**options)
    assert solution.status == "optimal"
    assert len({record.method for record in solution.history}) == 1
    assert "; then" not in solution.reason
    return solution


def optimum(problem):
    return problem.to_cvxpy().solve(cp.SCS, eps=1e-9)


OBJECTIVES = {
    "hinge": mo.hinge_loss(LABELS, W, intercept=True) + mo.l1(W),
    "squared hinge": mo.squared_hinge_loss(LABELS, W) + mo.row_sparse(W),
    "logistic": mo.logistic_loss(LABELS, W, intercept=True) + mo.row_max(W),
    "poisson": mo.poisson_loss(COUNTS, W) + mo.column_sparse(W),
    "huber": mo.huber_loss(DATA, W) + mo.ridge(W),
    "quantile": mo.quantile_loss(DATA, w0 + W, tau=0.8) + mo.l1(W) + mo.ridge(w0),
    "epsilon": mo.epsilon_loss(DATA, W + V) + 2 * mo.row_max(W) + mo.l1(V),
    "residual norm": mo.residual_norm(DATA, W) + mo.row_sparse(W),
    "nuclear": mo.hinge_loss(LABELS, W) + 3 * mo.nuclear(W),
    "box": FIT + mo.box(W, -0.2, 0.3),
    "mean": mo.hinge_loss(LABELS, W) + mo.mean_regularized(W) + mo.l1(W),
    "chain": FIT + 5 * mo.graph_fused(W, nx.path_graph(4)),
    "cycle": FIT + 5 * mo.graph_fused(W, nx.cycle_graph(4), norm=2),
    "components": FIT + mo.graph_smooth(W, nx.Graph([(0, 2), (1, 3)])) + mo.l1(W),
    "groups": FIT + 5 * mo.group_sparse(W, [[0, 1, 2], [2, 3], [4, 5]]),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_interior_point_steps_reach_the_optimum(name):
    problem = mo.Problem(OBJECTIVES[name])
    solution = unaided(problem, method="interior_point")
    assert solution.objective == pytest.approx(optimum(problem), rel=2e-6)


def test_interior_point_steps_meet_linear_constraints():
    problem = mo.Problem(FIT + mo.l1(W), [W[0] >= W[1] + 1, np.ones(6) @ W == 1])
    solution = unaided(problem, method="interior_point")
    assert solution.objective == pytest.approx(optimum(problem), rel=2e-6)
    assert solution["W"].sum(axis=0) == pytest.approx(1, rel=1e-12)


def test_interior_point_steps_leave_exact_zeros_and_an_exact_rank():
    problem = F.low_rank_row_sparse(related_tasks(8, 30, 10), 60, 30)
    ours, split = unaided(problem, method="interior_point"), problem.solve(method="splitting")
    assert 0 < np.linalg.matrix_rank(ours["V"]) == np.linalg.matrix_rank(split["V"]) < 8
    assert list(ours["E"].any(axis=1)) == list(split["E"].any(axis=1))
    assert not ours["E"].any(axis=1).all()


def test_a_norm_over_many_tasks_takes_no_more_steps_than_over_few(monkeypatch):
    steps, step = [], interior_point.CentralPath.step
    monkeypatch.setattr(
        interior_point.CentralPath, "step", lambda *a, **k: steps.append(step(*a, **k))
    )
    counts = []
    for T in (20, 2000):
        data = related_tasks(T, 12, 5, classes=True)
        unaided(F.multi_task_lasso(data, loss="hinge"), method="interior_point")
        counts.append(len(steps) - sum(counts))
    assert counts[1] <= 1.5 * counts[0]


def test_a_hinge_on_raw_columns_goes_to_interior_point_steps():
    raw = mo.Tasks(DATA.X * 10.0 ** np.arange(-2, 4) + 50, LABELS.y, task=DATA.task)
    problem = F.lasso(raw, 0.1, loss="hinge", intercept=True)
    solution = unaided(problem)
    assert solution.method == "interior_point"
    assert solution.objective == pytest.approx(optimum(problem), rel=2e-6)


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([(15, 40), (60, 8)]), *[st.booleans()] * 3)
def test_newton_steps_on_the_rows_scales_are_stationary(seed, shape, sparse, weighted, intercept):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.7) + rng.normal(size=(shape[0], 1))
    Y = X[:, :3] @ rng.normal(size=(3, 4)) + rng.normal(size=(shape[0], 4))
    weights = rng.uniform(0.5, 2, shape[0]) if weighted else np.ones(shape[0])
    data = mo.Tasks(sp.csr_array(X) if sparse else X, Y, sample_weight=weights)
    solution = unaided(F.multi_task_lasso(data, 10, intercept=intercept), tol=1e-10)
    assert solution.method == "projected_newton"
    slopes = 2 * X.T @ (weights[:, None] * (Y - solution.predict(X)))
    lengths = np.linalg.norm(solution["W"], axis=1, keepdims=True)
    assert np.linalg.norm(slopes, axis=1).max() == pytest.approx(10, rel=1e-4)
    assert slopes * lengths == pytest.approx(10 * solution["W"], abs=1e-3 * lengths.max())


def test_descent_takes_over_where_the_scales_matrices_would_be_too_large(monkeypatch):
    monkeypatch.setattr(row_scales, "_MOST_ENTRIES", 2)
    problem = F.multi_task_lasso(mo.Tasks(DATA.X, DATA.X[:, :3] + DATA.y[:, None]), 20)
    solution = problem.solve()
    assert "then coordinate_descent" in solution.reason
    assert solution.objective == pytest.approx(optimum(problem), rel=2e-6)


@pytest.mark.parametrize("shared", [3 * mo.l1(w0), 3 * mo.ridge(w0), mo.nonnegative(w0), None])
def test_splitting_takes_a_shared_column_as_equal_columns(shared):
    objective = mo.squared_loss(DATA, w0 + W) + 4 * mo.l1(W)
    problem = mo.Problem(objective if shared is None else objective + shared)
    with warnings.catch_warnings(action="error"):
        solution = unaided(problem, method="splitting")
    assert solution["w0"].size == 6
    assert solution.objective == pytest.approx(optimum(problem), rel=2e-6)


@given(SEEDS, st.sampled_from([3, 20]))  # one by one, and all at once
def test_inverses_do_not_depend_on_units(seed, count):
    rng = np.random.default_rng(seed)
    A, units = rng.normal(size=(count, 9, 4)), 2.0 ** rng.integers(-40, 40, 4)
    K, scale = A.mT @ A, np.outer(units, units)
    factors = inverse_factors(K * scale)
    assert factors.mT @ factors * scale == pytest.approx(np.linalg.inv(K))
    shifted = inverses(K * scale, np.tile(units**2, (count, 1)))
    assert shifted * scale == pytest.approx(np.linalg.inv(K + np.eye(4)))


@given(SEEDS, st.booleans(), st.integers(0, 3))
def test_a_bordered_factor_solves_its_system(seed, chained, width):
    rng, stage = np.random.default_rng(seed), np.arange(12) // 3
    K = rng.normal(size=(12 + width, 12 + width))
    K[:12, :12] *= np.abs(stage - stage[:, None]) <= chained
    K += K.T + np.abs(K).sum() * np.eye(len(K))
    blocks, side = K[:12, :12].reshape(4, 3, 4, 3), rng.normal(size=len(K))
    k = np.arange(4)
    below = blocks[(k + 1) % 4, :, k] if chained else None
    factor = BorderedFactor(blocks[k, :, k], below, K[:12, 12:].copy(), K[12:, 12:].copy())
    assert factor.solve(side) == pytest.approx(np.linalg.solve(K, side))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("block", "penalty"),
    [
        (W, 6 * mo.row_sparse(W)),
        (W, 9 * mo.nuclear(W)),
        (V + W, 9 * mo.nuclear(V) + 6 * mo.row_sparse(W)),
        (2 * V - W / 3, 18 * mo.nuclear(V) + 2 * mo.row_sparse(W, weights=np.linspace(1, 2, 6))),
    ],
)
def test_newton_steps_on_the_covariance_reach_the_optimum(block, penalty, layout, intercept):
    weights = np.linspace(0.5, 2, len(DATA.y))
    data = mo.Tasks(layout(DATA.X + 1), DATA.y, task=DATA.task, sample_weight=weights)
    problem = mo.Problem(mo.squared_loss(data, block, intercept=intercept) + penalty)
    solution = unaided(problem, method="covariance")
    assert solution.objective == pytest.approx(optimum(problem), rel=2e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SEEDS, st.floats(-2, 2), st.floats(-1, 1))
def test_the_covariance_agrees_with_interior_points_at_any_weights(seed, power, ratio):
    data = related_tasks(5, 12, 4, seed=seed)
    problem = F.low_rank_row_sparse(data, 10**power, 10 ** (power + ratio))
    ours, other = problem.solve(), problem.solve(method="interior_point")
    assert ours.reason.startswith("the loss is squared, and few features share a covariance")
    assert ours.status == "optimal"
    assert ours.objective == pytest.approx(other.objective, rel=2e-6)


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (mo.huber_loss(DATA, W) + mo.row_sparse(W), "not a sum of squares"),
        (FIT + mo.row_sparse(W) + mo.nuclear(W), "each block under one penalty"),
        (FIT + mo.row_sparse(W, weights=np.arange(6)), "no penalty"),
    ],
)
def test_the_covariance_refuses_what_is_no_ridge_regression(objective, cause):
    with pytest.raises(ValueError, match=cause):
        mo.Problem(objective).solve(method="covariance")


@pytest.mark.parametrize(("unit", "weight"), [(1e8, 5), (1e10, 5), (1, 1e-20), (1, 1e-160)])
def test_a_covariance_that_float64_cannot_resolve_leaves_splitting_a_clean_start(unit, weight):
    units = np.where(DATA.task == 0, unit, 1)
    data = mo.Tasks(DATA.X * units[:, None], DATA.y * units, task=DATA.task)
    problem = F.low_rank_row_sparse(data, 1.5 * weight, weight, intercept=True)
    ours, other = problem.solve(), problem.solve(method="splitting")
    assert "covariance" in ours.reason
    assert ours.status == other.status
    assert ours.objective == pytest.approx(other.objective, rel=2e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e9, 1e12])
@pytest.mark.parametrize("seed", range(4))
def test_a_start_from_data_in_other_units_does_no_harm(unit, seed):
    other = related_tasks(4, 20, 6, seed=seed)
    far = F.multi_task_lasso(mo.Tasks(unit * other.X, other.y, task=other.task), 5, intercept=True)
    start, problem = far.solve(method="splitting"), F.multi_task_lasso(DATA, 5, intercept=True)
    assert problem.solve(method="splitting", start=start).status == "optimal"


@pytest.mark.parametrize("constant", [0.1, 3.3, -1e9 / 7])
@pytest.mark.parametrize("method", ["auto", "splitting"])
def test_a_constant_target_is_fitted_exactly_by_the_intercept(constant, method):
    weights = np.linspace(0.5, 2, len(DATA.y))
    data = mo.Tasks(DATA.X, np.full(len(DATA.y), constant), task=DATA.task, sample_weight=weights)
    solution = F.multi_task_lasso(data, 5, intercept=True).solve(method=method)
    assert solution.status == "optimal"
    assert (solution["intercept"] == constant).all()
    assert not solution["W"].any()
