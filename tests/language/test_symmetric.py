"""Symmetric blocks, the log-determinant and the semidefinite cone."""

from fractions import Fraction

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.covariance import graphical_lasso

import mtlopt as mo
from mtlopt.certificates.archive import write
from mtlopt.core.problem import program_of
from mtlopt.linalg.definiteness import is_semidefinite, log_det
from mtlopt.recheck.archive import read
from mtlopt.sums.proof.witness import Witness

RNG, D = np.random.default_rng(0), 5
X = RNG.normal(size=(30, D)) + RNG.normal(size=(30, 1))
S, SINGULAR, OFF, EYE = np.cov(X.T), np.cov(X[:3].T), ~np.eye(D, dtype=bool), np.eye(D)
A, L = (mo.Block(name, shape=(D, D), symmetric=True) for name in "AL")
CONSTANT, COPIED = np.cov((X * [1, 1, 0, 1, 1]).T), np.cov(X[:, [0, 1, 2, 3, 3]].T)


def likelihood(S, A=A):
    return mo.inner(S, A) + mo.neg_log_det(A)


def latent():
    return mo.Problem(likelihood(S, A - L) + 0.2 * mo.l1(A[OFF]) + 0.2 * np.trace(L), [mo.psd(L)])


@pytest.mark.parametrize(
    "penalty",
    [
        mo.l1(A[OFF]),
        mo.l1(OFF * A),
        mo.l1(A - np.diag(np.diag(A))),
        2 * mo.l1(A[np.triu_indices(D, 1)]),
    ],
    ids=repr,
)
def test_the_graphical_lasso_is_scikit_learns(penalty):
    expected = graphical_lasso(S, 0.7, tol=1e-10, enet_tol=1e-12)[1]
    found = mo.Problem(likelihood(S) + 0.7 * penalty).solve(1e-10)[A]
    assert found == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(found == 0, expected == 0) and (found == 0).any()
    assert np.array_equal(found, found.T)


@pytest.mark.parametrize("spread", [0, 6])
def test_with_no_penalty_it_inverts_the_covariance_in_any_units(spread):
    units = np.logspace(-spread, spread, D) * 1e3
    solution = mo.Problem(likelihood(S * np.outer(units, units))).solve()
    optimum = D + np.linalg.slogdet(S)[1] + 2 * np.log(units).sum()
    assert solution.status == "optimal"
    assert solution.bound <= optimum * (1 + 1e-14) and optimum * (1 - 1e-14) <= solution.objective


def test_the_nearest_semidefinite_matrix_clips_the_eigenvalues():
    solution = mo.Problem(mo.ridge(A - (S - EYE)), [mo.psd(A)]).solve()
    assert solution.objective == pytest.approx(
        np.sum(np.linalg.eigvalsh(S - EYE).clip(None, 0) ** 2)
    )


def test_a_block_is_symmetric_with_no_term_that_needs_it():
    solution = mo.Problem(mo.ridge(A - X[:D])).solve()
    assert solution[A] == pytest.approx((X[:D] + X[:D].T) / 2)
    assert np.array_equal(solution[A], solution[A].T)


def test_a_latent_model_is_proved_exported_ablated_and_verified(tmp_path):
    solution = (problem := latent()).solve()
    B, M = cp.Variable((D, D), symmetric=True), cp.Variable((D, D), PSD=True)
    cost = cp.trace(S @ (B - M)) - cp.log_det(B - M) + 0.2 * (cp.norm1(B[OFF]) + cp.trace(M))
    optimum = cp.Problem(cp.Minimize(cost)).solve("CLARABEL")
    assert solution.status == "optimal" and solution.terms["psd(L)"] == 0
    for value in solution.objective, problem.to_cvxpy().solve("CLARABEL"):
        assert value == pytest.approx(optimum, rel=1.1e-6)
    mo.save_instance(problem, tmp_path / "a.npz")
    assert mo.load_instance(tmp_path / "a.npz").value(solution) == problem.value(solution)
    plain = mo.Problem(likelihood(S) + 0.2 * mo.l1(A[OFF])).solve().objective
    assert problem.without("L").solve().objective == pytest.approx(plain, rel=2e-6)
    assert plain > 1.001 * optimum
    assert mo.verify(problem, solution.values).verdict == "pass"
    assert r"\log\det" in problem._repr_latex_() and r"\succeq" in problem._repr_latex_()


@pytest.mark.parametrize("term", [mo.neg_log_det(A), mo.psd(A), mo.psd(A - EYE)], ids=repr)
def test_the_terms_pass_their_check(term):
    assert {"prox", "conjugate"} <= set(mo.check_term(term))


def test_verify_finds_a_wrong_weight():
    problem, other = (mo.Problem(likelihood(S) + a * mo.l1(A[OFF])) for a in (0.2, 0.1))
    assert mo.verify(problem, other.solve().values).verdict == "fail"


def test_a_path_starts_where_the_graph_is_empty():
    top = mo.vanishing_weight(likelihood(S), mo.l1(A[OFF]))
    assert top == pytest.approx(np.abs(S[OFF]).max(), rel=1e-4)
    weights = top * np.array([1.01, 0.9, 0.5, 0.1])
    path = mo.path(lambda a: mo.Problem(likelihood(S) + a * mo.l1(A[OFF])), weights)
    assert all(solution.status == "optimal" for solution in path)
    assert not path[0][A][OFF].any() and path[1][A][OFF].any()


def test_only_a_symmetric_definite_point_has_a_value():
    problem, skew = mo.Problem(likelihood(S)), np.triu(OFF) * 0.1
    assert problem.value({"A": np.linalg.inv(S)}) == pytest.approx(D + np.linalg.slogdet(S)[1])
    for point in EYE + skew, np.diag([1.0, 1, 1, -1, -1]), 0 * EYE:
        assert problem.value({"A": point}) == np.inf
    assert program_of(problem).check(Witness({"A": EYE + 1e-15 * skew})).objective == np.inf


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: likelihood(SINGULAR), "singular to within rounding"),
        (lambda: likelihood(1e-9 * COPIED), "dependent columns"),
        (lambda: likelihood(COPIED) + mo.l1(A[0]), "dependent columns"),
        (lambda: likelihood(CONSTANT) + mo.l1(A[OFF]), r"entry \[2, 2\].*constant column"),
        (lambda: likelihood(2 * EYE - 1) + mo.l1(A[OFF]) / 10, "indefinite"),
        (lambda: likelihood(SINGULAR) + likelihood(SINGULAR, L) + mo.l1(A - L), "'A', 'L'"),
        (lambda: mo.neg_log_det(A), "no other term stops 'A'"),
    ],
)
def test_a_missing_minimum_is_named(make, message):
    with pytest.raises(mo.UnboundedError, match=message):
        mo.Problem(make())


@pytest.mark.parametrize(
    "make",
    [
        lambda: mo.Problem(likelihood(SINGULAR) + 0.01 * mo.l1(A[OFF])),
        lambda: mo.Problem(likelihood(CONSTANT) + 0.1 * mo.l1(A)),
        lambda: mo.Problem(likelihood(SINGULAR), [mo.psd(4 * EYE - A)]),
        lambda: mo.Problem(likelihood(SINGULAR + 1e-6 * EYE)),
    ],
)
def test_a_singular_covariance_is_fine_where_there_is_a_minimum(make):
    assert make().solve().status == "optimal"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mo.Block("A", symmetric=True), r"needs shape=\(d, d\)"),
        (lambda: mo.Block("A", shape=(2, 3), symmetric=True), r"needs shape=\(d, d\)"),
        (lambda: mo.Problem(likelihood(S, mo.Block("A", shape=(D, D)))), "symmetric=True"),
        (lambda: mo.Problem(mo.ridge(A) + mo.psd(A[:2])), "square matrix"),
        (lambda: mo.Problem(mo.ridge(A) + mo.psd(A + X[:D])), "its constant"),
        (lambda: mo.Problem(likelihood(S), [A[0, 0] <= -1]), "conflict"),
        (lambda: mo.Problem(mo.ridge(A), [mo.psd(A), np.diag(A) == 1, A[0, 1] == 2]), "conflict"),
        (lambda: mo.Problem(mo.ridge(A), [mo.neg_log_det(A)]), "is no constraint"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def shifted(name, change):
    def forge(document):
        values = document["point"]["values"]
        k = [own for own, _ in document["problem"]["variables"]].index(name)
        values[k] = values[k] + change

    return forge


def negated_duals(document):
    for term in document["problem"]["terms"]:
        if term["function"]["kind"] == "linear":
            term["function"]["slope"] = -term["function"]["slope"]


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (shifted("L", -1e-6 * EYE), "not positive semidefinite"),
        (shifted("A", np.diag([-50.0, -50, 0, 0, 0])), "not positive definite"),
        (shifted("L", 1e-12 * np.triu(OFF)), "not symmetric"),
        (negated_duals, "outside the domain"),
    ],
)
def test_a_forged_certificate_fails(forge, message, tmp_path):
    problem = mo.Problem(likelihood(S, A - L) + mo.ridge(A) + 0.1 * np.trace(L), [mo.psd(L)])
    problem.solve().save_certificate(path := tmp_path / "a.cert")
    assert mo.recheck(path).gap <= 1.01e-6
    forge(document := read(path))
    write(document, path)
    with pytest.raises(ValueError, match=message):
        mo.recheck(path)


def pivots(M):
    """Of Gaussian elimination in rational arithmetic, up to the first that is not positive."""
    while len(M):
        yield M[0, 0]
        if M[0, 0] <= 0:
            return
        M = M[1:, 1:] - np.outer(M[1:, 0], M[0, 1:]) / M[0, 0]


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([-1e-15, 0, 1e-17, 1e-16, 1e-14, 1e-11, 1e-6, 1]),
    st.sampled_from([0, 1e-16, 1e-12, 1e-7]),
    st.integers(0, 999),
)
def test_what_is_proved_holds_at_the_worst_corner_in_exact_arithmetic(least, share, seed):
    rng, rational = np.random.default_rng(seed), np.frompyfunc(Fraction, 1, 1)
    Q, units = np.linalg.qr(rng.normal(size=(4, 4)))[0], 10 ** rng.uniform(-20, 20, 4)
    M = (Q * [least, 0.3, 1, 1]) @ Q.T * np.outer(units, units)
    radii = share * np.abs(M := (M + M.T) / 2)
    signs = np.sign(np.outer(Q[:, 0], Q[:, 0]))
    exact = list(pivots(rational(M) - rational(signs * radii)))
    is_inside, found = is_semidefinite(M, radii), log_det(M, radii)
    assert min(exact) > 0 or not (is_inside or found)
    assert least < 1e-11 + 100 * share or (is_inside and found)
    if found:
        with mpmath.workdps(60):
            value = sum(mpmath.log(mpmath.mpf(p.numerator) / p.denominator) for p in exact)
            assert found.lower <= value <= found.upper
