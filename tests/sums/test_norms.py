"""The ordered norms, the exclusive lasso and squared norms, against twins in bare CVXPY."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.language.statement import Statement
from mtlopt.linalg.spectral import shrink_singular_values
from tests.proof import sweep_sums
from tests.proof.sweep import falsehood

D, T, TOL = 5, 3, 1e-7
W = mo.Block("W")
rng = np.random.default_rng(0)
X = rng.normal(size=(12, D))
Y = X @ rng.normal(size=(D, T)) + rng.normal(size=(12, T))
RANKED, FREEING = np.array([2, 1.5, 1.5, 0.5, 0]), np.array([0, 1, 2, 0.5, 1])
GROUPS, TREE = [[0, 1], [3, 4]], nx.DiGraph([("root", t) for t in range(T)])


def rows(Z):
    return cp.norm(Z, 2, axis=1)


def owl_twin(Z):
    drops = RANKED - np.append(RANKED[1:], 0)
    return sum(drop * cp.sum_largest(rows(Z), j + 1) for j, drop in enumerate(drops) if drop)


def k_support_twin(Z, limits):
    """N is the least (N^2 / t + t) / 2, with t the least multiple of the allowed set to hold M."""
    S, M = cp.Variable((D, D), symmetric=True), cp.Variable((T, T), symmetric=True)
    limits.append(cp.bmat([[S, Z], [Z.T, M]]) >> 0)
    return cp.pos(cp.trace(S) + cp.maximum(cp.lambda_max(M), cp.trace(M) / 2)) / 2


class frobenius(mo.Norm):
    def value(self, W):
        return np.linalg.norm(W)

    dual_norm = value

    def prox(self, W, step):
        return W * (1 - step / max(np.linalg.norm(W), step))

    def cvxpy(self, W):
        return cp.norm(W, "fro")


#: Each norm's term, and its twin, which may add to a list of constraints.
NORMS = {
    "owl": (lambda E: mo.owl(E, RANKED), lambda Z, _: owl_twin(Z)),
    "k_support": (lambda E: mo.k_support(E, 2), k_support_twin),
    "spectral": (mo.spectral, lambda Z, _: cp.sigma_max(Z)),
    "nuclear": (mo.nuclear, lambda Z, _: cp.normNuc(Z)),
    "l1": (lambda E: mo.l1(E, FREEING), lambda Z, _: cp.sum(FREEING @ cp.abs(Z))),
    "row_sparse": (lambda E: mo.row_sparse(E, FREEING), lambda Z, _: FREEING @ rows(Z)),
    "row_max": (mo.row_max, lambda Z, _: cp.sum(cp.max(cp.abs(Z), axis=1))),
    "column_sparse": (mo.column_sparse, lambda Z, _: cp.sum(rows(Z.T))),
    "group_sparse": (
        lambda E: mo.group_sparse(E, GROUPS),
        lambda Z, _: sum(cp.norm(Z[g], "fro") for g in GROUPS),
    ),
    "graph_fused": (
        lambda E: mo.graph_fused(E, nx.path_graph(T)),
        lambda Z, _: cp.sum(cp.abs(Z[:, 1:] - Z[:, :-1])),
    ),
    "tree_sparse": (
        lambda E: mo.tree_sparse(E, TREE),
        lambda Z, _: cp.sum(rows(Z)) + cp.sum(cp.abs(Z)),
    ),
    "frobenius": (frobenius, lambda Z, _: cp.norm(Z, "fro")),
}
NEW = ["exclusive", "owl", "k_support", "spectral"]
MAIN = [*NEW, "nuclear**2", "k_support**2"]
EVERY = NEW + [f"{name}**2" for name in NORMS]


def term(kind, E=W):
    if kind == "exclusive":
        return mo.exclusive(E)
    norm = NORMS[kind.removesuffix("**2")][0](E)
    return norm**2 if kind.endswith("**2") else norm


def degree(kind):
    return 1 if kind in NORMS else 2


def twin_optimum(kind, weight, through=lambda Z: Z):
    Z, limits = cp.Variable((D, T)), []
    if kind == "exclusive":
        cost = sum(cp.norm1(through(Z)[j]) ** 2 for j in range(D))
    else:
        cost = NORMS[kind.removesuffix("**2")][1](through(Z), limits) ** degree(kind)
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ Z - Y) + weight * cost), limits).solve(
        "CLARABEL"
    )


def assert_proves(solution, optimum):
    assert solution.status == "optimal"
    # Clarabel stops at residuals of 1e-8 in each of some tens of rows.
    assert solution.bound <= optimum * (1 + 5e-7)
    assert solution.objective == pytest.approx(optimum, rel=TOL + 5e-7)


@pytest.mark.parametrize("kind", EVERY)
def test_a_fast_method_proves_the_twins_optimum(kind):
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + 3 * term(kind))
    optimum, solution = twin_optimum(kind, 3), problem.solve(TOL)
    assert solution.method != "reference"
    assert_proves(solution, optimum)
    assert problem.solve(method="reference").objective == pytest.approx(optimum, rel=2e-6)
    assert mo.verify(problem, {"W": solution["W"]}).verdict == "pass"
    assert mo.verify(problem, {"W": 1.2 * solution["W"]}).verdict == "fail"


@pytest.mark.parametrize("kind", EVERY)
def test_check_term_passes(kind):
    assert {"value", "prox", "conjugate", "scaling"} <= set(mo.check_term(term(kind)))


@pytest.mark.parametrize("kind", MAIN)
def test_under_an_affine_expression(kind):
    A, B, C = (np.random.default_rng(1).normal(size=s) for s in [(D, D), (T, T), (D, T)])
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + 2 * term(kind, A @ W @ B - C))
    assert_proves(problem.solve(TOL), twin_optimum(kind, 2, lambda Z: A @ Z @ B - C))


@pytest.mark.parametrize("kind", [*MAIN, "l1**2"])
@pytest.mark.parametrize(("x", "y", "a"), [(1e-9, 1e12, 1e-20), (1e9, 1e-12, 1e20)])
def test_units_change_nothing(kind, x, y, a):
    weight = 3 * y**2 * (x / y) ** degree(kind)
    problem = mo.Problem(a * (mo.squared_loss(mo.Tasks(x * X, y * Y), W) + weight * term(kind)))
    assert_proves(problem.solve(TOL), a * y**2 * twin_optimum(kind, 3))


@pytest.mark.parametrize("kind", MAIN)
@pytest.mark.parametrize("weight", [1e-14, 1e14])
def test_an_extreme_weight_gives_least_squares_or_zero(kind, weight):
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + weight * term(kind))
    optimum = np.sum(Y**2) if weight > 1 else np.linalg.lstsq(X, Y)[1].sum()
    assert_proves(problem.solve(TOL), optimum)


@pytest.mark.parametrize("kind", [kind for kind in EVERY if kind != "frobenius**2"])
def test_an_instance_reloads(kind, tmp_path):
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + 3 * term(kind))
    mo.save_instance(problem, tmp_path / "p.npz")
    loaded, point = mo.load_instance(tmp_path / "p.npz"), {"W": X[:D, :T]}
    assert repr(loaded) == repr(problem)
    assert loaded.value(point) == problem.value(point)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6), st.integers(-9, 2))
def test_a_prox_meets_fenchels_equality_among_ties_and_zeros(seed, d, n, exponent):
    rng, step = np.random.default_rng(seed), 10.0**exponent
    Z = rng.integers(-1, 2, (d, n)).astype(float)
    ranked = np.sort(np.append(rng.integers(0, 3, d - 1), 1))[::-1]
    for norm in (mo.owl(W, ranked), mo.k_support(W, int(rng.integers(1, 7))), mo.spectral(W)):
        V, slip = (
            norm.prox(Z, step),
            1e-12,
        )  # some hundred roundings of at most 36 entries of size 1
        assert norm.dual_norm(Z - V) <= step + slip
        assert np.vdot(Z - V, V) == pytest.approx(step * norm.value(V), rel=0, abs=slip)


@pytest.mark.parametrize("kept", [0, 1, 4, 5, 30])
def test_singular_values_shrink_alike_whether_few_or_many_are_kept(kept):
    Z = np.random.default_rng(kept).normal(size=(30, 40))
    U, sigma, Vt = np.linalg.svd(Z, full_matrices=False)
    threshold = np.mean([2 * sigma[0], *sigma, 0][kept : kept + 2])
    expected = U * np.maximum(sigma - threshold, 0) @ Vt
    assert shrink_singular_values(Z, threshold) == pytest.approx(expected, abs=1e-11)


def test_k_support_runs_from_the_nuclear_norm_to_the_frobenius_norm():
    assert mo.k_support(W, 1).value(X) == pytest.approx(np.linalg.norm(X, "nuc"), rel=1e-14)
    assert mo.k_support(W, 9).value(X) == pytest.approx(np.linalg.norm(X), rel=1e-14)


def test_a_square_squares_the_weight_and_keeps_a_given_name():
    assert repr(2 * (3 * mo.nuclear(W)) ** 2) == "18 * nuclear(W) ** 2"
    assert (mo.nuclear(W, name="trace") ** 2).name == "trace"
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + (3 * mo.nuclear(W)) ** 2)
    assert r"9\,\left(\|W\|_{*}\right)^2" in problem._repr_latex_()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mo.nuclear(W) ** 0.5, "convex only if it is a finite number, and at least 1"),
        (lambda: (1e-200 * mo.nuclear(W)) ** 2, "no square in float64"),
        (lambda: mo.ridge(W) ** 2, "only a penalty that is a norm"),
        (lambda: mo.nonnegative(W) ** 2, "only a penalty that is a norm"),
        (lambda: (mo.l1(W) ** 2) ** 0.25, "raised to the power 0.25"),
        (lambda: (mo.l1(W) + mo.nuclear(W)) ** 2, "only a single norm"),
        (lambda: mo.group_sparse(W, [[0, 1], [1, 2]]) ** 2, "groups overlap"),
        (lambda: mo.owl(W, [1, 2, 1, 1, 1]), "2.0 follows 1.0"),
        (lambda: mo.owl(W, [2, 1]), "each of 5 rows, but has 2"),
        (lambda: mo.owl(W, [1, 1, 0, 0, -1]), "non-negative"),
        (lambda: mo.owl(W, np.ones((D, T))), "must be a vector"),
        (lambda: mo.k_support(W, 0), "k must be"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + make())


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(sweep_sums.ON_REQUEST)))
def test_no_claim_is_false_at_60_digits_beside_other_terms_in_awkward_units(seed, kind):
    problem, oracle = sweep_sums.case(seed, also=[kind])
    solution = problem.solve(1e-6)
    assert solution.status == "optimal"
    assert falsehood("sums", solution, oracle) is None


def test_a_tree_norm_of_many_rows_has_the_gauge_of_its_worst_row():
    tree = nx.DiGraph([("all", "pair"), ("pair", 0), ("pair", 1), ("all", 2)])
    y = np.random.default_rng(0).normal(size=(1100, 3))
    y *= (1 + 1e-3 * y[:, :1]) / np.linalg.norm(y, axis=1, keepdims=True)  # so length misleads
    (summand,) = Statement.of_one(mo.tree_sparse(W, tree), y.shape).form.summands
    halves = [summand.function.gauge(half) for half in np.split(y, 2)]
    assert summand.function.gauge(y) == pytest.approx(max(halves), rel=1e-14)
