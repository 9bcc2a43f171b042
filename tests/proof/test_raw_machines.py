"""A machine's bound holds on raw columns, whatever the size of its weights or of its bias."""

import math
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.core.method import Note, Progress
from mtlopt.core.problem import program_of
from mtlopt.language.structures import task_kernel
from mtlopt.machines.algebra.compensated import Pair, dot, two_sum
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.check import Check, Scalars
from mtlopt.machines.form import Proposal
from mtlopt.machines.methods.auto import METHODS
from tests.proof.decimals import exact, gram, precisely, solve
from tests.proof.sweep import falsehood
from tests.proof.sweep_machines import Statement, posed
from tests.proof.test_machines_and_balls import assert_true, spoiled

LOSSES = "frmtl", "hinge", "logistic", "squared", "huber", "epsilon", "quantile", "poisson"
OPTIONS = {
    "huber": {"delta": 0.5},
    "epsilon": {"epsilon": 0.1},
    "quantile": {"tau": np.full(2, 0.3)},
}


def timestamps(rng, n):
    """When a job began and ended, in milliseconds; and how long it took, in tens of them."""
    began, length = rng.integers(1.6e12, 1.7e12, n).astype(float), rng.integers(1, 30, n)
    return np.c_[began, began + length], length / 10


def houses(rng, n):
    """The year, the area and the price."""
    Z = rng.normal(size=(n, 3))
    return np.round([1980, 120, 3e5] + Z * [20, 40, 9e4]), 1.5 + Z[:, 0] * Z[:, 1]


each_kind = pytest.mark.parametrize(
    ("draw", "kernel"),
    [(timestamps, mo.Linear()), (houses, mo.Polynomial(2))],
    ids=["timestamps", "houses"],
)


def small_machine(draw, kernel, loss, bias):
    rng = np.random.default_rng(0)
    X, y = draw(rng, 26)
    y = y + 0.5 * rng.normal(size=26)
    if loss in ("frmtl", "hinge", "logistic"):
        y = np.where(y > 1.5, 1, -1)
    elif loss == "poisson":
        y = np.round(y**2)
    task, options = np.arange(26) % 2, OPTIONS.get(loss, {})
    return posed(
        Statement(X, y, task, np.ones(26), 1.0, kernel, mo.Star(1), 2, bias, loss, options)
    )


@pytest.mark.parametrize("loss", LOSSES)
@each_kind
def test_every_loss_is_proved_on_raw_columns(draw, kernel, loss):
    problem, oracle = small_machine(draw, kernel, loss, "none" if loss == "frmtl" else "shared")
    solution = problem.solve()
    assert falsehood("machines", solution, oracle) is None and not solution.aliased
    # The last bit of a timestamp's weight moves a score by 1e-4, which a kink feels at first order.
    if draw is timestamps and loss in ("hinge", "epsilon", "quantile"):
        assert solution.bound == pytest.approx(float(oracle(solution)[1]), rel=1e-9)
    else:
        assert solution.status == "optimal"


@pytest.mark.parametrize("loss", ["hinge", "epsilon", "quantile"])
def test_a_bias_of_its_own_makes_up_for_the_last_bits_of_a_tasks_weights(loss):
    problem, oracle = small_machine(timestamps, mo.Linear(), loss, "penalized")
    solution = problem.solve()
    assert solution.status == "optimal" and falsehood("machines", solution, oracle) is None


@pytest.mark.parametrize("bias", ["penalized", "shared", "none"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_ridge_regression_on_the_difference_of_two_timestamps(bias, form):
    rng = np.random.default_rng(1)
    X, y = timestamps(rng, 3000)
    y = y + 0.05 * rng.normal(size=3000)
    problem = F.kernel_machine(mo.Tasks(form(X), y), C=2, structure=[[1]], bias=bias)
    with precisely():
        A, b = exact(np.c_[X, np.full(3000, bias != "none")]), exact(y)
        H = A.T.dot(A) + exact(np.diag([1, 1, bias != "shared"]) / 4)
        optimum = 2 * (b.dot(b) - b.dot(A).dot(solve(H, b.dot(A))))
    for method in ["auto", "newton"] if form is np.asarray else ["auto"]:
        solution = problem.solve(method=method)
        assert solution.status == "optimal" or method == "newton"  # which hands over to no other
        assert solution.bound <= optimum <= solution.objective


@pytest.mark.parametrize("degree", [2, 3])
def test_a_polynomial_machine_predicts_saves_and_serves_new_tasks(degree, tmp_path):
    rng, kernel = np.random.default_rng(2), mo.Polynomial(degree)
    (X, y), (new, _), task = houses(rng, 50), houses(rng, 5), np.arange(50) % 2
    solution = F.kernel_machine(mo.Tasks(X, y, task), kernel=kernel, bias="none").solve()
    assert solution.status == "optimal" and "monomials" in solution.values
    with precisely():  # kernel ridge regression, where Star(1) has M = 1 + 2 I
        G = gram(kernel, X, X) * exact(1 + 2 * np.equal.outer(task, task))
        x = solve(G + exact(np.eye(50) / 2), exact(y))
        assert solution.bound <= x.dot(exact(y)) / 2 <= solution.objective
        own, shared = (gram(kernel, new, X).dot(x * m) for m in (exact(1 + 2 * task), 1))
    solution.save(tmp_path / "model.mtl")
    model = mo.load(tmp_path / "model.mtl")
    np.testing.assert_allclose(model.predict(new, 1), own.astype(float), atol=1e-3)
    unseen = model.predict(new, 7, unknown="average")
    np.testing.assert_allclose(unseen, shared.astype(float), atol=1e-3)


def test_an_estimator_of_several_targets_keeps_their_units():
    X, y = houses(np.random.default_rng(3), 80)
    Y = np.c_[y, 1e4 + 1e3 * y]
    fitted = E.KernelRegressor(kernel=mo.Polynomial(2), C=1e8).fit(X, Y)
    assert np.all(np.abs(fitted.predict(X) - Y) <= 0.1 * Y.std(axis=0))


def as_it_is(*_):
    return Scalars()


@pytest.mark.parametrize("excess", [1e-16, 1e-12, 1e-6, 1e-2])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_dual_that_misses_the_sum_gains_nothing_from_a_huge_bias(excess, sign):
    """The best bias is about 1e12 times the targets' size, and the proposed one is 0."""
    z = np.arange(8.0) - 3.5
    X, y = (1e12 + z)[:, None], z + np.tile([0.25, -0.25], 4)
    optimum = y @ y - (z @ y) ** 2 / (z @ z + 0.5)
    form = program_of(F.kernel_machine(mo.Tasks(X, y), structure=[[1]], bias="shared")).form
    # The first is optimal. The second would be, with no bias to speak of and no slope.
    for x in 2 * (y - z * (z @ y) / (z @ z + 0.5)), 2 * y:
        x = x + sign * excess - z * (z @ x) / (z @ z) * (x @ y > 20)
        evidence = Check(form)(Proposal(x, np.zeros((1, 2))), as_it_is)
        assert -math.inf < evidence.bound <= optimum * (1 + 1e-15)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("loss", ["frmtl", "hinge", "squared", "poisson"])
@each_kind
def test_hostile_digits_and_coefficients_obtain_nothing(draw, kernel, loss):
    problem, oracle = small_machine(draw, kernel, loss, "none" if loss == "frmtl" else "shared")
    form, solution, rng = program_of(problem).form, problem.solve(), np.random.default_rng(0)
    assert_true(solution, oracle)
    steps = METHODS["orthogonal"].run(form, Progress(1e-6))
    honest = next(step for step in steps if not isinstance(step, Note))
    steps.close()
    read = program_of(problem).judge(honest).witness
    honest = honest._replace(dual=read.dual, low=read.low)
    outside = [honest._replace(low=share * read.dual) for share in (1e-9, 1e-3, 1, -2)]
    for witness in [*outside, *(spoiled(honest, rng) for _ in range(60))]:
        evidence = Check(form)(witness, lambda *_: Scalars(bias=float(solution["b"][0])))
        assert evidence.bound <= solution.objective and solution.bound <= evidence.objective


@pytest.mark.parametrize("spoil", [0, 0.5, 1 + 1e-6, 30, math.nan, "noise"])
def test_a_low_rank_bound_trusts_no_factorisation(spoil, monkeypatch):
    rng, build = np.random.default_rng(4), NystromBasis.__init__

    def spoilt(self, *arguments):
        build(self, *arguments)
        self.inverse *= rng.normal(1, 1e-3, self.inverse.shape) if spoil == "noise" else spoil

    monkeypatch.setattr(NystromBasis, "__init__", spoilt)
    X, task = rng.normal(size=(300, 1)), np.arange(300) % 2
    problem = F.rmtl(mo.Tasks(X, rng.random(300) < 0.5, task), 1, mo.RBF(0.2), bias="none")
    form, alpha = program_of(problem).form, rng.random(300)
    x = form.signs * alpha
    G = np.exp(-0.2 * (X - X.T) ** 2) * (1 + 2 * np.equal.outer(task, task))
    value = alpha.sum() - x @ G @ x / 2
    bound = Check(form)(Proposal(x, np.zeros((2, 13)), np.arange(12)), as_it_is).bound
    assert bound <= value
    assert spoil != 1 + 1e-6 or bound == pytest.approx(value, rel=1e-3)


@settings(max_examples=40)
@given(st.integers(1, 70), st.integers(0, 999))
def test_a_compensated_dot_is_within_its_stated_error(n, seed):
    rng = np.random.default_rng(seed)
    a, b = (two_sum(*(rng.normal(size=(2, n)) * 10.0 ** rng.integers(-9, 9, n))) for _ in "ab")
    a, b = (Pair(np.r_[p.high, s * p.high], np.r_[p.low, p.low]) for p, s in [(a, 1), (b, -1)])
    (high, low), error = dot(a, b)
    parts = (map(Fraction, part) for part in (*a, *b))
    expected = sum((p + q) * (r + s) for p, q, r, s in zip(*parts, strict=True))
    assert abs(Fraction(float(high)) + Fraction(float(low)) - expected) <= error
    assert error <= 1e-29 * np.abs(a.high * b.high).sum()


@pytest.mark.parametrize("lam", [1e-6, 1, 1e5, 1e12])
@pytest.mark.parametrize("graph", [nx.path_graph(30), nx.lollipop_graph(15, 15), nx.star_graph(29)])
def test_a_graphs_task_kernel_is_within_its_stated_rounding(graph, lam):
    M = task_kernel(mo.Graph(graph, lam), tuple(range(30)))
    with precisely():
        laplacian = exact(nx.laplacian_matrix(graph))
        expected = solve(exact(np.eye(30)) + exact(lam) * laplacian, exact(np.eye(30)))
        assert (abs(exact(M @ np.eye(30)) - expected) / expected).max() <= M.rounding < 1e-11
