"""Non-convex objectives, held against bare NumPy and CVXPY."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from tests.test_docs import ROOT, examples

RNG = np.random.default_rng(1)
X = RNG.normal(size=(30, 6))
Y = X[:, :3] @ RNG.normal(size=(3, 4)) + 0.3 * RNG.normal(size=(30, 4))
DATA, W = mo.Tasks(X, Y), mo.Block("W")
L, S = mo.Block("L", shape=(6, 2)), mo.Block("S", shape=(2, 4))
FIT = mo.squared_loss(DATA, W)
FACTORED = mo.squared_loss(DATA, L @ S) + 3 * mo.ridge(L) + 3 * mo.ridge(S)
CLARABEL = 1e-7  # ten times the relative gap at which it stops


def least(cost, constraints=()):
    return cp.Problem(cp.Minimize(cost), constraints).solve(solver="CLARABEL")


def mcp(s, a, gamma):
    return np.where(s < gamma * a, a * s - s**2 / (2 * gamma), gamma * a**2 / 2)


def scad(s, a, gamma):
    middle = (2 * gamma * a * s - s**2 - a**2) / (2 * (gamma - 1))
    return np.select([s <= a, s <= gamma * a], [a * s, middle], a**2 * (gamma + 1) / 2)


def assert_stationary(solution, objective, gains):
    """The gains are what CVXPY gets from each convex stage at the solution."""
    assert solution.status == "unproved"
    assert solution.objective == pytest.approx(objective, rel=1e-12)
    assert max(gains) / objective - CLARABEL <= solution.stationarity <= 1e-6
    assert (np.diff([record.objective for record in solution.history]) <= 0).all()


@pytest.fixture(scope="module")
def page():
    names = {}
    for code in examples(ROOT / "docs" / "gallery.md", after="## Non-convex objectives"):
        exec(code, names)
    return SimpleNamespace(**names)


@pytest.mark.parametrize(("name", "p", "gamma"), [("group_mcp", mcp, 3), ("group_scad", scad, 3.7)])
def test_group_mcp_and_scad_are_stationary(page, name, p, gamma):
    solution, V = getattr(page, name), cp.Variable(page.truth.shape)
    V.value, sizes = solution["W"], np.linalg.norm(solution["W"], axis=1)
    slopes = (p(sizes + 1e-8, 0.3, gamma) - p(sizes, 0.3, gamma)) / 1e-8
    fit = cp.sum_squares(page.Y - page.X @ V) / (2 * page.n)
    objective, stage = fit.value + p(sizes, 0.3, gamma).sum(), fit + slopes @ cp.norm(V, axis=1)
    assert_stationary(solution, objective, [stage.value - least(stage)])
    assert solution.support.tolist() == [0, 1, 2, 3]


def test_go_mtl_is_stationary_and_away_from_zero(page):
    def cost(L, S):
        fit = cp.sum_squares(page.Y - page.X @ L @ S)
        return fit + 4 * cp.sum(cp.abs(S)) + 2 * cp.sum_squares(L)

    L, S = page.go_mtl["L"], page.go_mtl["S"]
    value = cost(L, S).value
    stages = cost(cp.Variable(L.shape), S), cost(L, cp.Variable(S.shape))
    assert_stationary(page.go_mtl, value, [value - least(stage) for stage in stages])
    assert np.linalg.norm(L @ S - page.truth) < 0.1 * np.linalg.norm(page.truth)


def test_ramusa_leaves_the_large_singular_values_unshrunk(page):
    U, sigma, Vt = np.linalg.svd(W := page.ramusa["W"], full_matrices=False)
    value = np.sum((page.Y - page.X @ W) ** 2) + 40 * np.minimum(sigma, 1).sum()
    V, G = cp.Variable(W.shape), U[:, :2] @ Vt[:2]
    above = cp.normNuc(V) - cp.sum(cp.multiply(G, V)) + 2
    stage = cp.sum_squares(page.Y - page.X @ V) + 40 * above
    assert sigma[1] > 1 > 1e-12 > sigma[2]
    assert_stationary(page.ramusa, value, [value - least(stage)])


def test_vstg_takes_the_vector_norm_of_each_column(page):
    U, Z = page.vstg["U"], page.vstg["Z"]
    top, *rest = np.sort(np.abs(Z), axis=0)[::-1]
    squares = np.where(top > sum(rest), top**2 + sum(rest) ** 2, (top + sum(rest)) ** 2 / 2)
    others = 3 * np.abs(U).sum() + 10 * np.abs(U).max(axis=1).sum()
    value = np.sum((page.Y - page.X @ U @ Z) ** 2) + others + 10 * squares.sum()
    assert page.vstg.objective == pytest.approx(value, rel=1e-12)
    assert np.all(rest[-1] < 1e-3 * top)  # a ridge would use all three latent tasks
    V, m = cp.Variable(Z.shape), cp.Variable(Z.shape)
    norms = sum(cp.quad_over_lin(V[at], m[at]) for at in np.ndindex(Z.shape))
    cost = cp.sum_squares(page.Y - page.X @ U @ V) + others + 10 * norms
    best = cp.Problem(cp.Minimize(cost), [m <= 1, cp.sum(m, axis=0) <= 2]).solve("CLARABEL")
    assert (value - best) / value - 1e-8 <= page.vstg.stationarity <= 1e-4


def test_the_mrce_loop_falls_to_a_stationary_point(page):
    def cost(W, A, fit):
        return (
            fit / page.n
            - cp.log_det(A)
            + 0.02 * cp.norm1(cp.upper_tri(A))
            + 0.1 * cp.sum(cp.abs(W))
        )

    W, A, R = page.slopes, page.precision, page.Y - page.X @ page.slopes
    V, B = cp.Variable(W.shape), cp.Variable(A.shape, symmetric=True)
    value = cost(W, A, np.vdot(R @ A, R)).value
    assert page.mrce[-1] == pytest.approx(value, rel=1e-10)
    whitened = cp.sum_squares((page.Y - page.X @ V) @ np.linalg.cholesky(A))
    for stage in cost(V, A, whitened), cost(W, B, cp.trace(R.T @ R @ B)):
        assert least(stage) == pytest.approx(value, rel=1e-6)


def test_the_multi_level_lasso_is_stationary_and_finds_the_features(page):
    def cost(theta, G):
        fit = cp.sum_squares(page.Y - page.X @ cp.multiply(theta @ np.ones((1, page.T)), G))
        return fit + 10 * cp.sum(theta) + 3 * cp.sum(cp.abs(G))

    theta, G = page.multi_level["theta"], page.multi_level["G"]
    value = cost(theta, G).value
    stages = cost(cp.Variable(theta.shape, nonneg=True), G), cost(theta, cp.Variable(G.shape))
    assert_stationary(page.multi_level, value, [value - least(stage) for stage in stages])
    assert theta.min() >= 0
    assert page.multi_level.support.tolist() == [0, 1, 2, 3]


def test_the_asymmetric_loop_falls_to_a_stationary_point(page):
    def cost(W, B):
        losses = cp.sum(cp.square(page.Y - page.X @ W), axis=0)
        return (1 + page.a * cp.sum(B, axis=1)) @ losses + page.b * cp.sum_squares(W - W @ B)

    W, B, free = page.weights, page.transfer, cp.Variable((page.T, page.T), nonneg=True)
    value = cost(W, B).value
    assert page.asymmetric[-1] == pytest.approx(value, rel=1e-12)
    assert (B.min(), np.trace(B), B.any()) == (0, 0, True)
    assert least(cost(cp.Variable(W.shape), B)) >= (1 - 1e-6) * value
    assert least(cost(W, free), [cp.diag(free) == 0]) >= (1 - 1e-6) * value
    assert np.diff(page.asymmetric).max() <= 2e-9 * value  # each of two stages' tol


def test_the_reduced_rank_loop_falls_to_a_stationary_point(page):
    def cost(C):
        return cp.sum_squares(page.Y - page.X @ C @ page.A.T) + 20 * cp.sum(cp.norm(C, axis=1))

    C = page.stage["C"]
    value, pull = cost(C).value, page.Y.T @ page.X @ C
    assert np.abs(page.A.T @ page.A - np.eye(2)).max() < 1e-14
    assert np.vdot(page.A, pull) == pytest.approx(np.linalg.norm(pull, "nuc"))  # no A does better
    assert least(cost(cp.Variable(C.shape))) >= (1 - 1e-6) * value
    assert np.diff(page.reduced_rank).max() <= 1e-9 * value


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0.1, 2), st.floats(2.5, 6), st.integers(0, 99))
def test_on_an_identity_design_each_entry_is_thresholded_as_published(a, gamma, seed):
    Z = 3 * np.random.default_rng(seed).normal(size=(5, 3))
    s, fit = np.abs(Z), mo.squared_loss(mo.Tasks(np.eye(5), Z), W) / 2
    soft, middle = np.maximum(s - a, 0), ((gamma - 1) * s - gamma * a) / (gamma - 2)
    for term, p, best in (
        (mo.mcp, mcp, np.where(s > gamma * a, s, soft / (1 - 1 / gamma))),
        (mo.scad, scad, np.select([s <= 2 * a, s <= gamma * a], [soft, middle], s)),
    ):
        solution = mo.Problem(fit + term(a * mo.l1(W), gamma)).solve(1e-10)
        # The sum is convex here, with curvature at least 1/3, so the error is within 3 tol.
        optimum = np.sum((s - best) ** 2 / 2 + p(best, a, gamma))
        assert solution.objective == pytest.approx(optimum, rel=3e-10)


@pytest.mark.parametrize(
    ("norm", "over", "sizes"),
    [
        (mo.l1(W), None, np.abs),
        (mo.l1(W), "rows", lambda V: np.abs(V).sum(axis=1)),
        (mo.row_max(W), None, lambda V: np.abs(V).max(axis=1)),
        (mo.column_sparse(W), None, lambda V: np.linalg.norm(V, axis=0)),
        (mo.row_sparse(W, [0, 1, 1, 1, 1, 1]), None, lambda V: np.linalg.norm(V[1:], axis=1)),
        (mo.group_sparse(W, [[0, 1], [4]]), None, lambda V: [*map(np.linalg.norm, (V[:2], V[4]))]),
    ],
)
def test_each_norm_is_folded_over_its_own_pieces(norm, over, sizes):
    problem = mo.Problem(FIT + 2 * mo.capped(5 * norm, 0.7, over=over))
    solution = problem.solve()
    value = np.sum((Y - X @ solution[W]) ** 2) + 10 * np.minimum(sizes(solution[W]), 0.7).sum()
    assert [solution.objective, problem.value(solution)] == pytest.approx([value] * 2, rel=1e-12)
    assert solution.objective == pytest.approx(problem.solve(method="reference").objective, 2e-6)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
@pytest.mark.parametrize("k", [4, 5])
def test_ridged_factors_reach_the_nuclear_norm_s_optimum_in_any_units(unit, k):
    L, S, V = mo.Block("L", shape=(6, k)), mo.Block("S", shape=(k, 4)), cp.Variable((6, 4))
    fit = mo.squared_loss(mo.Tasks(X, unit * Y), L @ S)
    solution = mo.Problem(fit + 3 * unit**2 * mo.ridge(L) + 3 * mo.ridge(S)).solve(1e-9)
    optimum = least(cp.sum_squares(Y - X @ V) + 6 * cp.normNuc(V))
    assert solution.objective / unit**2 == pytest.approx(optimum, rel=1e-6)


def test_a_start_is_honoured_and_zero_is_no_trap():
    problem = mo.Problem(FACTORED)
    default = problem.solve()
    assert np.array_equal(problem.solve()[L], default[L])
    mirrored = {"L": -2 * default[L], "S": -default[S]}
    for start in (mirrored, {"L": mirrored["L"]}, {"S": mirrored["S"]}):
        assert np.vdot(problem.solve(start=start)[L], default[L]) < 0
    first = problem.solve(start=mirrored).history[0]
    assert first.objective == pytest.approx(problem.value(mirrored), rel=1e-12)
    from_zero = problem.solve(start={"L": np.zeros((6, 2)), "S": np.zeros((2, 4))})
    assert from_zero.objective == default.objective < np.sum(Y**2) / 2
    with pytest.raises(ValueError, match=r"L must have shape \(6, 2\)"):
        problem.solve(start={"L": np.ones((6, 3))})


def test_constraints_intercepts_and_predictions(tmp_path):
    data = mo.Tasks(X, Y + 100)
    objective = mo.squared_loss(data, L @ S, intercept=True) + mo.mcp(mo.row_sparse(L), 30)
    problem = mo.Problem(objective, [S >= 0, S.sum(axis=0) == 1])
    solution = problem.solve(1e-4)
    assert solution[S].min() >= 0
    assert solution[S].sum(axis=0) == pytest.approx(1, abs=1e-14)
    solution.save(tmp_path / "model.npz")
    for model in (solution, mo.load(tmp_path / "model.npz")):
        assert model.predict(X) == pytest.approx(X @ solution[L @ S] + solution["intercept"])
    assert sum(solution.terms.values()) == pytest.approx(problem.value(solution))
    assert problem.value({**solution.values, "S": 2 * solution[S]}) == np.inf


@pytest.mark.parametrize("limit", [{"time_limit": 1e-9}, {"max_iter": 1}, {"rounds": 1}])
def test_a_limit_returns_a_point_and_claims_no_stationarity(limit):
    problem = mo.Problem(mo.squared_loss(DATA, L @ S) + mo.ridge(L) + 5 * mo.l1(S))
    with pytest.warns(mo.LimitWarning):
        solution = problem.solve(**limit)
    assert (solution.status, solution.stationarity > 1e-6) == ("limit", True)
    assert solution.objective == pytest.approx(problem.value(solution))


def test_msmtfl_is_the_capped_penalty_on_rows():
    named = F.msmtfl(DATA, alpha=20, cap=1)
    declared = mo.Problem(FIT + mo.capped(20 * mo.l1(W), 1, over="rows")).solve()
    assert named.objective == pytest.approx(declared.objective, rel=1e-6)
    assert (named.status, named.bound, named.stationarity <= 1e-6) == ("unproved", 0, True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mo.mcp(mo.spectral(W)), "takes a multiple of l1"),
        (lambda: mo.scad(mo.l1(W), gamma=2), "must exceed 2"),
        (lambda: mo.capped(mo.row_sparse(W), 1, over="entries"), "over"),
        (lambda: mo.Problem(FIT + mo.ridge(W @ W.T)), "W on both sides"),
        (lambda: mo.Problem(FIT + mo.mcp(mo.l1(W, [1, 2]))), "6 features"),
        (lambda: mo.Problem(FIT + mo.mcp(mo.l1(W)), [W >= 1, W <= 0]), "W >= 1"),
        (lambda: mo.Problem(FACTORED).to_cvxpy(), "not convex"),
        (lambda: mo.verify(mo.Problem(FACTORED), {"L": X[:6, :2], "S": Y[:2]}), "not convex"),
        (lambda: mo.save_instance(mo.Problem(FACTORED), "unwritten.npz"), "not convex"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
