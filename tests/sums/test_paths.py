"""What a path carries from one weight to the next must save work, and change no answer."""

from decimal import Decimal, localcontext
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.core.problem import program_of
from mtlopt.errors import LimitWarning, UnboundedError
from mtlopt.functions.counts import NegativeBinomial, Poisson
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.designs import StackedDesign
from mtlopt.linalg.rounding import gamma
from mtlopt.sums.form import Centring
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.repair import Balanced, Proposal

W = mo.Block("W")
LOSSES = {
    "squared": (mo.squared_loss, lambda f, y: cp.sum_squares(f - y)),
    "logistic": (mo.logistic_loss, lambda f, y: cp.sum(cp.logistic(f) - cp.multiply(y, f))),
}
PENALTIES = {
    "lasso": (mo.l1(W), lambda w: cp.sum(cp.abs(w))),
    "net": (mo.l1(W) + mo.ridge(W), lambda w: cp.sum(cp.abs(w)) + cp.sum_squares(w)),
    "groups": (
        mo.l1(W) + mo.row_sparse(W),
        lambda w: cp.sum(cp.abs(w)) + cp.sum(cp.norm(w, axis=1)),
    ),
}


def classes(seed=0, n=60, d=30, T=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + 1
    return X, (X[:, :3] - 1) @ rng.normal(size=(3, T)) + rng.logistic(size=(n, T)) > 0


def counted(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args: calls.append(None) or method(*args))
    return calls


@pytest.mark.parametrize(
    ("loss", "penalty", "layout"),
    [
        ("logistic", "lasso", "shared"),
        ("logistic", "groups", "stacked"),
        ("logistic", "net", "sparse"),
        ("squared", "groups", "shared"),
        ("squared", "net", "stacked"),
    ],
)
def test_the_end_of_a_path_is_that_of_bare_cvxpy(loss, penalty, layout, tmp_path):
    X, Y = classes(T=2)
    task, rows = np.arange(len(X)) % 2, np.arange(len(X))
    w, b = cp.Variable((X.shape[1], 2)), cp.Variable((1, 2))
    f, y = X @ w + np.ones((len(X), 1)) @ b, 1.0 * Y
    data = mo.Tasks(sp.csr_array(X) if layout == "sparse" else X, y)
    if layout == "stacked":
        f, y = f[rows, task], y[rows, task]
        data = mo.Tasks(X, y, task)
    (fit, fit_by_hand), (norm, norm_by_hand) = LOSSES[loss], PENALTIES[penalty]
    weights = np.geomspace(6, 1.5, 6)
    solutions = mo.path(
        lambda a: mo.Problem(fit(data, W, intercept=True) + a * norm),
        weights,
        method="coordinate_descent",
    )
    bare = cp.Problem(cp.Minimize(fit_by_hand(f, y) + weights[-1] * norm_by_hand(w)))
    assert {solution.status for solution in solutions} == {"optimal"}
    assert solutions[-1].objective == pytest.approx(bare.solve("CLARABEL"), rel=1e-6)
    solutions[-1].save_certificate(tmp_path / "last.zip")
    assert mo.recheck(tmp_path / "last.zip").gap <= 1e-6


def test_a_point_takes_two_products_with_the_transpose_and_no_new_free_directions(monkeypatch):
    X, y = classes(n=100, d=200)
    fit = mo.logistic_loss(mo.Tasks(X, y[:, 0]), W, intercept=True)
    weights = mo.vanishing_weight(fit, mo.l1(W)) * np.geomspace(0.9, 0.3, 20)
    products = counted(monkeypatch, StackedDesign, "adjoint")
    directions = counted(monkeypatch, FreeDirections, "__init__")
    solutions = mo.path(lambda a: mo.Problem(fit + a * mo.l1(W)), weights)
    assert {solution.status for solution in solutions} == {"optimal"}
    assert 2 * len(weights) <= len(products) < 2.5 * len(weights)  # the method's, and the check's
    assert len(directions) == 1


def test_more_than_the_weights_may_change():
    X, y = classes(d=6)
    fits = [mo.logistic_loss(mo.Tasks(A, y[:, 0]), W, intercept=True) for A in (X, X[:, ::-1] ** 2)]
    free = 1.0 * (np.arange(6) > 1)
    objectives = [
        fits[0] + 2 * mo.l1(W),
        fits[0] + 2 * mo.l1(W, weights=free),
        fits[1] + 2 * mo.l1(W, weights=free),
        1e3 * fits[1] + 2 * mo.l1(W, weights=free),
        1e3 * fits[1] + 1e-6 * mo.l1(W, weights=free),
        fits[1] + 0 * mo.l1(W, weights=free),
    ]
    for warm, objective in zip(mo.path(mo.Problem, objectives), objectives, strict=True):
        cold = mo.Problem(objective).solve(1e-9)
        assert warm.status == "optimal"
        assert warm.bound <= cold.objective and cold.bound <= warm.objective


@pytest.mark.parametrize("last", [0 * mo.l1(W), mo.l1(W, weights=[0.0])])
def test_a_later_problem_with_no_minimum_is_refused(last):
    fit = mo.logistic_loss(mo.Tasks([[-1.0], [1.0]], [0, 1]), W)
    with pytest.raises(UnboundedError, match="separated"):
        mo.path(lambda penalty: mo.Problem(fit + penalty), [mo.l1(W, weights=[1.0]), last])


def test_duals_that_only_claim_to_be_balanced_prove_nothing_false():
    X, y = classes(d=4)
    problem = mo.Problem(
        mo.squared_loss(mo.Tasks(X, 2.0 * y - 1), W, name="f") + mo.l1(W, name="g")
    )
    zero = {"W": np.zeros((4, 1))}
    # If these summed to zero, they would prove that W = 0 is the optimum.
    duals = Balanced(f=2 - 4.0 * y, g=zero["W"])
    evidence, best = program_of(problem).judge(Proposal(zero, duals)), problem.solve()
    assert evidence.bound <= best.objective < 0.9 * evidence.objective


@pytest.mark.parametrize(("x_unit", "weight"), [(1e60, 1e-60), (1e-60, 1e60)])
def test_single_precision_limits_neither_the_units_nor_the_accuracy(x_unit, weight):
    X, y = classes()

    def solved(x_unit, weight):
        fit = mo.logistic_loss(mo.Tasks(x_unit * X, y), W, intercept=True)
        objective = weight * (fit + 2 * x_unit * mo.l1(W))
        return mo.Problem(objective).solve(1e-11, "coordinate_descent")

    usual, extreme = solved(1, 1), solved(x_unit, weight)
    assert usual.status == extreme.status == "optimal"
    assert extreme.objective / weight == pytest.approx(usual.objective, rel=1e-10)


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1))
def test_a_sparse_blocks_intercept_is_shifted_to_within_its_error(seed):
    rng = np.random.default_rng(seed)
    block = rng.normal(size=(6, 2)) * (rng.random((6, 2)) < 0.4)
    means, level = 10 ** rng.uniform(-9, 9, (6, 2)), rng.normal(size=2)
    intercept = -(means * block).sum(axis=0)  # so that nearly all cancels
    centring = Centring("b", level, Affine.variable("W", (6, 2)), means)
    for t, (value, error) in enumerate(
        zip(*centring.shifted(intercept, {"W": block}, 1), strict=True)
    ):
        products = sum(
            Fraction(m) * Fraction(w) for m, w in zip(means[:, t], block[:, t], strict=True)
        )
        exact = Fraction(intercept[t]) + products - Fraction(level[t])
        assert abs(Fraction(value) - exact) <= Fraction(error)


def test_a_path_has_a_solution_for_every_weight_whatever_its_time_limit():
    fit = mo.squared_loss(mo.Tasks(*classes(d=4)), W)
    with pytest.warns(LimitWarning):
        solutions = mo.path(lambda a: mo.Problem(fit + a * mo.l1(W)), [3, 2, 1], time_limit=1e-9)
    assert [solution.status for solution in solutions] == ["limit"] * 3


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.sampled_from([None, 0.3, 1e4]))
def test_a_conjugate_of_counts_is_bounded_over_its_box(seed, r):
    rng = np.random.default_rng(seed)
    count, weight = rng.choice([0.0, 1.0, 7.0, 1e9]), 10 ** rng.uniform(-3, 3)
    mean = max(count, 1) * 10 ** rng.uniform(-10, 2)
    u = mean - count if r is None else r * (mean - count) / (mean + r)
    room = min(u + count, np.inf if r is None else r - u)
    y, radius = weight * u, weight * room * 10 ** rng.uniform(-14, -0.1)
    own = np.array([count]), *([] if r is None else [r])
    function = (Poisson if r is None else NegativeBinomial)(*own, weights=np.array([weight]))
    # The check widens each radius in this way, for the rounding of the box's ends.
    found = function.conjugate_within(np.array([y]), np.array([radius + gamma(5) * abs(y)]))
    with localcontext(prec=60):
        for sign in (-1, 0, 1):
            v = (Decimal(y) + sign * Decimal(radius)) / Decimal(weight)
            m, level = Decimal(count) + v, Decimal(count or 1)
            last = -v if r is None else (Decimal(r) - v) * (1 - v / Decimal(r)).ln()
            exact = Decimal(weight) * (m * (m / level).ln() + v * level.ln() + last)
            assert exact <= Decimal(found.upper)


def test_passes_that_converge_slowly_do_not_end_each_step_at_once():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((500, 1500)) + 0.5 * rng.standard_normal((500, 1))
    Y = 0.4 * X[:, :8] @ rng.standard_normal((8, 3)) + rng.logistic(size=(500, 3)) > 0
    fit = mo.logistic_loss(mo.Tasks(X, Y), W, intercept=True)
    problem = mo.Problem(fit + 0.01 * mo.vanishing_weight(fit, mo.l1(W)) * mo.l1(W))
    assert problem.solve(method="coordinate_descent", rounds=30).status == "optimal"
