"""lp and Schatten norms, powers of norms, softplus, stacks, and folded singular values."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.functions.lp_norms import RowLpNorms

RNG = np.random.default_rng(0)
X, W, POINT = RNG.normal(size=(15, 4)), mo.Block("W"), RNG.normal(size=(4, 3))
Y = X @ POINT + RNG.normal(size=(15, 3))
SQ = mo.squared_loss(mo.Tasks(X, Y), W)
TERMS = [
    mo.softplus(W),
    mo.row_sparse(W, [1, 2, 0, 1], p=1.5),
    mo.row_sparse(W, p=np.inf) ** 1.5,
    mo.schatten(W, 1.2),
    mo.schatten(W, 3) ** 3,
    mo.nuclear(mo.hstack([W, np.ones((4, 1))])),
    mo.l1(mo.vstack([W, W[0], np.arange(3)])) ** 2.5,
]


class largest(mo.Norm):
    def value(self, W):
        return np.abs(W).max()

    def dual_norm(self, G):
        return np.abs(G).sum()

    def cvxpy(self, W):
        return cp.max(cp.abs(W))

    def prox(self, W, step):
        sizes = np.sort(np.abs(W), axis=None)[::-1]
        level = max(0, np.max((np.cumsum(sizes) - step) / np.arange(1, W.size + 1)))
        return np.clip(W, -level, level)


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_a_term_is_checked_proved_exported_and_saved(term, tmp_path):
    assert {"value", "prox", "conjugate"} <= set(mo.check_term(term, (4, 3)))
    solution = (problem := mo.Problem(SQ + 3 * term)).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1.1e-6)
    solution.save_certificate(tmp_path / "a.cert")
    assert mo.recheck(tmp_path / "a.cert").gap <= 1.01e-6
    for suffix in ("npz", "json"):
        mo.save_instance(problem, tmp_path / f"a.{suffix}")
        again = mo.load_instance(tmp_path / f"a.{suffix}")
        assert again.value(solution) == problem.value(solution)
    solution.save(tmp_path / "a.mtl")
    assert mo.load(tmp_path / "a.mtl").predict(X) == pytest.approx(X @ solution["W"])


@pytest.mark.parametrize("p", [1, 1.3, 2, 7, np.inf])
def test_values_follow_the_definitions(p):
    sigma, rest = np.linalg.svd(POINT, compute_uv=False), np.sum((X @ POINT - Y) ** 2)
    rows = np.linalg.norm(POINT, p, axis=1)
    for term, value in [
        (mo.row_sparse(W, p=p), rows.sum()),
        ((2 * mo.schatten(W, p)) ** 1.7, (2 * np.linalg.norm(sigma, p)) ** 1.7),
        (((3 * mo.schatten(W, p)) ** 2) ** 0.5, 3 * np.linalg.norm(sigma, p)),
        (mo.capped(2 * mo.row_sparse(W, p=p), 1.5), 2 * np.minimum(rows, 1.5).sum()),
    ]:
        assert mo.Problem(SQ + term).value({"W": POINT}) == pytest.approx(rest + value, rel=1e-13)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([1.001, 1.1, 1.5, 2.0, 2.5, 9.0, 300.0]),
    st.sampled_from([1e-9, 0.01, 0.5, 1 - 1e-9, 2]),
    st.sampled_from([1e-100, 1.0, 1e100]),
    st.integers(0, 99),
)
def test_the_lp_prox_leaves_a_subgradient(p, share, unit, seed):
    rng, q = np.random.default_rng(seed), p / (p - 1)
    v = rng.normal(size=7) * np.exp(3 * rng.normal(size=7)) * (np.arange(7) > 0)
    v /= np.abs(v).max()
    t = share * np.linalg.norm(v, q)
    x = RowLpNorms(p).prox(unit * v[None], unit * t)[0] / unit

    def norm(z, order):
        return np.abs(z).max() and np.abs(z).max() * np.linalg.norm(z / np.abs(z).max(), order)

    assert norm(v - x, q) <= t + 1e-12
    assert (v - x) @ x == pytest.approx(t * norm(x, p), abs=1e-12)


def test_a_users_norm_takes_a_power():
    solution, V = mo.Problem(SQ + (2 * largest(W)) ** 2.5).solve(), cp.Variable((4, 3))
    cost = cp.sum_squares(X @ V - Y) + cp.power(2 * cp.max(cp.abs(V)), 2.5)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(cp.Problem(cp.Minimize(cost)).solve(), rel=1.1e-6)


def test_an_lp_path_starts_at_the_dual_norm():
    weight = mo.vanishing_weight(SQ, mo.row_sparse(W, p=1.5))
    assert weight == pytest.approx(np.linalg.norm(2 * X.T @ Y, 3, axis=1).max(), rel=1e-6)


@pytest.mark.parametrize(
    "stack",
    [
        lambda m, Z: m.hstack([Z, POINT, 2 * Z[:, :1]]),
        lambda m, Z: m.hstack([Z[:, :0], Z]),
        lambda m, Z: m.hstack([Z[0], 1.0, Z.sum(), Z.mean(axis=1)]),
        lambda m, Z: m.vstack([Z[0], POINT, Z.mean(axis=0)]),
        lambda m, Z: m.vstack([Z[0, 0], 2.0]),
        lambda m, Z: m.vstack([m.hstack([Z, Z]), np.ones(6)]).T,
    ],
)
def test_a_stack_means_what_it_does_in_numpy(stack):
    expected = stack(np, POINT)
    target = RNG.normal(size=expected.shape)
    problem = mo.Problem(SQ + mo.ridge(stack(mo, W) - target))
    value = np.sum((X @ POINT - Y) ** 2) + np.sum((expected - target) ** 2)
    assert problem.value({"W": POINT}) == pytest.approx(value)
    solution = problem.solve()
    assert solution[stack(mo, W)] == pytest.approx(stack(np, solution["W"]))
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-6)


def test_a_stacked_constant_is_matched_by_label_and_may_be_sparse():
    fit = mo.squared_loss(mo.Tasks(pd.DataFrame(X, columns=list("abcd")), Y), W)
    shuffled = pd.DataFrame(POINT, index=list("abcd")).iloc[::-1]
    values = [
        mo.Problem(fit + mo.nuclear(mo.hstack([W, C]))).value({"W": POINT**2})
        for C in (POINT, shuffled, sp.csr_array(POINT))
    ]
    assert values == pytest.approx([values[0]] * 3, rel=1e-14)


@pytest.mark.parametrize(
    ("fold", "shrunk"),
    [
        (lambda norm: mo.capped(norm, 2), [5, 0.5, 0]),
        (lambda norm: mo.mcp(norm, 3), [5, 0.75, 0]),
        (lambda norm: mo.scad(norm), [5, 0.5, 0]),
    ],
)
def test_a_folded_nuclear_norm_thresholds_the_singular_values(fold, shrunk):
    U, _, Vt = np.linalg.svd(POINT, full_matrices=False)
    Z = mo.Block("Z", shape=(4, 3))
    solution = mo.Problem(mo.ridge(Z - U * [5, 1.5, 0.6] @ Vt) / 2 + fold(mo.nuclear(Z))).solve(
        1e-9
    )
    assert solution[Z] == pytest.approx(U * shrunk @ Vt, abs=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mo.row_sparse(W, p=0.5), "p must be at least 1"),
        (lambda: mo.schatten(W, np.nan), "p must be at least 1"),
        (lambda: mo.l1(W) ** np.inf, "finite number"),
        (lambda: (1e200 * mo.l1(W)) ** 3, "no power 3 in float64"),
        (lambda: mo.hstack(W), "takes a list"),
        (lambda: mo.hstack([X, X]), "needs a block"),
        (lambda: mo.hstack([W, 1]), "as many axes and rows"),
        (lambda: mo.Problem(SQ + mo.l1(mo.vstack([W, X]))), "as many columns"),
        (lambda: mo.Problem(mo.softplus(mo.Block("z", shape=2))), "fall forever"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
