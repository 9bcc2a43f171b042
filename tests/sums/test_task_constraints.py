"""Constraints within each task, and dense ones across tasks, against bare CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import isotonic_regression
from scipy.special import xlogy

import mtlopt as mo
from mtlopt.clock import OutOfTimeError, due_by
from mtlopt.core.problem import program_of
from mtlopt.sums.algebra.row_blocks import RowBlocks
from mtlopt.sums.feasibility import constraints, one_sided
from mtlopt.sums.methods import task_system
from mtlopt.sums.repair import Proposal, Repair

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.InterceptWarning")

W = mo.Block("W")
N, D, T = 14, 8, 3
C = np.random.default_rng(9).normal(size=(2, D))

#: They read the same on a block and on a CVXPY variable.
CONSTRAINTS = {
    "simplex": lambda V: [V >= 0, V.sum(axis=0) == 1],
    "nonnegative": lambda V: [V >= 0],
    "capped": lambda V: [V >= 0, V <= 0.2, V.sum(axis=0) <= 1],
    "nonpositive": lambda V: [V <= -0.1, C @ V >= -1],
    "monotone": lambda V: [V[1:] >= V[:-1], V >= -0.3],
    "in one task": lambda V: [V[:, 1].sum() == 2, V[:3] >= 0],
}


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(one_sided, "MANY_ENTRIES", 1)


def stated(kind, seed=0, *, n=N, intercept=False, ridge=0.0, missing=False):
    """The problem, and CVXPY's optimum."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n, D)) * rng.uniform(0.2, 5, D), 3 * rng.normal(size=(n, T))
    seen = rng.random((n, T)) >= 0.2 * missing
    V, b = cp.Variable((D, T)), cp.Variable((1, T))
    residuals = (X @ V + intercept * np.ones((n, 1)) @ b - Y)[seen]
    cost = cp.sum_squares(residuals) + ridge * cp.sum_squares(V)
    optimum = cp.Problem(cp.Minimize(cost), CONSTRAINTS[kind](V)).solve("CLARABEL")
    loss = mo.squared_loss(mo.Tasks(X, np.where(seen, Y, np.nan)), W, intercept=intercept)
    return mo.Problem(loss + ridge * mo.ridge(W), CONSTRAINTS[kind](W)), optimum


@pytest.mark.parametrize("kind", CONSTRAINTS)
@pytest.mark.parametrize(
    "options", [{}, {"intercept": True, "missing": True}, {"ridge": 0.5, "n": 5}], ids=str
)
def test_active_sets_agree_with_cvxpy(kind, options, as_if_large):
    problem, optimum = stated(kind, **options)
    solution = problem.solve(1e-8, "active_set")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-7)


#: Ours, and CVXPY's from the predictions.
LOSSES = {
    "huber": (
        lambda data, **given: mo.huber_loss(data, W, delta=0.1, **given),
        lambda f, y: cp.huber(f - y, 0.1),
    ),
    "logistic": (
        lambda data, **given: mo.logistic_loss(data, W, **given),
        lambda f, y: cp.logistic(cp.multiply(1 - 2 * y, f)),
    ),
    "poisson": (
        lambda data, **given: mo.poisson_loss(data, W, **given),
        lambda f, y: cp.exp(f) - cp.multiply(y, f) + xlogy(y, y) - y,
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("kind", "is_stacked"), [("simplex", False), ("monotone", True), ("nonpositive", False)]
)
def test_newton_steps_agree_with_cvxpy(loss, kind, is_stacked, as_if_large):
    rng, (ours, theirs) = np.random.default_rng(3), LOSSES[loss]
    X, task = rng.normal(size=(150, D)), rng.integers(T, size=150)
    y = rng.poisson({"logistic": 1, "poisson": 40}.get(loss, 3), (150, T)[: 2 - is_stacked])
    y = 1.0 * (y > 0) if loss == "logistic" else y
    f = X @ (V := cp.Variable((D, T))) + np.ones((150, 1)) @ cp.Variable((1, T))
    cost = cp.sum(theirs(f[np.arange(150), task] if is_stacked else f, y)) + cp.sum_squares(V)
    optimum = cp.Problem(cp.Minimize(cost), CONSTRAINTS[kind](V)).solve("CLARABEL", tol_feas=1e-10)
    fit = ours(mo.Tasks(X, y, task if is_stacked else None), intercept=True)
    solution = mo.Problem(fit + mo.ridge(W), CONSTRAINTS[kind](W)).solve(1e-8, "active_set")
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, rel=1e-5))


def test_a_long_chain_of_constraints_holds_without_repair(monkeypatch):
    rng = np.random.default_rng(0)
    X = 2 + np.cumsum(rng.normal(size=(120, 80)), axis=0) / 10
    loss = mo.squared_loss(mo.Tasks(X, X @ rng.dirichlet([0.03] * 80, 4).T), W)
    problem = mo.Problem(loss, [W[1:] >= W[:-1]])
    monkeypatch.setattr(constraints._Units, "least_step", None)
    assert problem.solve(method="active_set").status == "optimal"


def test_many_sparse_rows_are_repaired_by_a_factorisation(monkeypatch):
    rng = np.random.default_rng(0)
    loss = mo.squared_loss(mo.Tasks(np.eye(40), given := rng.normal(size=(40, 3))), W)
    feasibility = program_of(mo.Problem(loss, [W[1:] >= W[:-1]])).repair.feasibility
    monkeypatch.setattr(constraints._Units, "least_step", None)
    expected = np.transpose([isotonic_regression(column).x for column in given.T])
    assert feasibility.nearest({"W": given})["W"] == pytest.approx(expected, abs=1e-9)


def test_a_singular_gram_matrix_does_no_harm(as_if_large):
    problem, optimum = stated("simplex", n=3)
    solution = problem.solve(1e-8, "active_set")
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, rel=1e-7))


@pytest.mark.parametrize(
    ("kind", "method"), [("nonnegative", "active_set"), ("simplex", "admm"), ("capped", "admm")]
)
def test_one_sided_bounds_leave_no_free_direction(kind, method, as_if_large, monkeypatch, tmp_path):
    (problem, optimum), plan = stated(kind), Repair.plan

    def never_the_other_way(repair, duals, bounds=()):
        if not bounds:
            raise OutOfTimeError
        return plan(repair, duals, bounds)

    monkeypatch.setattr(Repair, "plan", never_the_other_way)
    solution = problem.solve(method=method, time_limit=60)
    assert solution.status == "optimal"
    assert solution.bound <= optimum * (1 + 1e-8)
    solution.save_certificate(tmp_path / "proof.npz")
    assert mo.recheck(tmp_path / "proof.npz").gap <= 1e-6


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_no_point_proves_too_much_by_one_sided_bounds(kind, as_if_large):
    (problem, optimum), rng = stated(kind), np.random.default_rng(1)
    best = problem.solve()["W"]
    for size in 1e-9, 1e-3, 1:
        evidence = program_of(problem).judge(Proposal({"W": best + size * rng.normal(size=(D, T))}))
        assert evidence.bound <= optimum * (1 + 1e-8)


def test_a_repair_that_is_overdue_settles_for_a_known_point(as_if_large):
    program = program_of(stated("simplex")[0])
    proposal = Proposal({"W": np.random.default_rng(0).random((D, T))})
    with due_by(0.0):
        late = program.judge(proposal)
    known = program.repair.feasibility.fallback["W"]
    assert np.array_equal(late.point["W"], known)
    assert not np.allclose(program.judge(proposal).point["W"], known)


@pytest.mark.parametrize("kind", ["simplex", "nonnegative"])
@pytest.mark.parametrize("loss", [mo.squared_loss, mo.huber_loss])
def test_mixtures_without_noise_are_fitted_exactly(kind, loss, as_if_large):
    rng = np.random.default_rng(0)
    X, shares = 9 + np.cumsum(rng.normal(size=(40, 20)), axis=0), rng.dirichlet([0.1] * 20, 5).T
    problem = mo.Problem(loss(mo.Tasks(X, X @ shares), W), CONSTRAINTS[kind](W))
    solution = problem.solve(method="active_set")
    assert solution.status == "optimal"
    assert solution["W"] == pytest.approx(shares, abs=1e-12)


def test_a_constraint_across_tasks_is_named():
    loss = mo.squared_loss(mo.Tasks(np.eye(3), np.eye(3)), W)
    with pytest.raises(ValueError, match="ties tasks together"):
        mo.Problem(loss, [W.sum(axis=1) == 1]).solve(method="active_set")


def test_auto_takes_active_sets_for_many_tasks():
    rng = np.random.default_rng(0)
    X, Y = rng.random((250, 40)), rng.random((250, 200))
    solution = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W), CONSTRAINTS["simplex"](W)).solve()
    assert (solution.status, solution.method) == ("optimal", "active_set")


def test_row_blocks_give_the_product_under_any_labels():
    rng = np.random.default_rng(0)
    A, weights = sp.random_array((30, 9), density=0.2, format="csr", rng=rng), rng.random(30)
    product = RowBlocks(A, rng.integers(4, size=30)).gram(weights).toarray()
    assert product == pytest.approx(A.toarray().T * weights @ A.toarray())


@pytest.mark.parametrize("few", [0, 300])
def test_non_crossing_quantiles_by_dense_blocks(few, monkeypatch):
    monkeypatch.setattr(task_system, "_WORTH_BLOCKS", 1)
    monkeypatch.setattr(task_system, "_FEW_UNKNOWNS", few)
    rng, tau = np.random.default_rng(0), np.array([0.4, 0.5, 0.6])
    X, Y = rng.normal(size=(40, 4)), np.tile(rng.normal(size=(40, 1)), 3)
    f = X @ (V := cp.Variable((4, 3)))
    cost = cp.sum(cp.pos(f - Y) + cp.multiply(tau[None], Y - f)) + cp.sum_squares(V)
    optimum = cp.Problem(cp.Minimize(cost), [f[:, 1:] + 0.05 >= f[:, :-1]]).solve("CLARABEL")
    objective, f = mo.quantile_loss(mo.Tasks(X, Y), W, tau=tau) + mo.ridge(W), X @ W
    solution = mo.Problem(objective, [f[:, 1:] + 0.05 >= f[:, :-1]]).solve()
    assert (solution.status, solution.method) == ("optimal", "interior_point")
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
