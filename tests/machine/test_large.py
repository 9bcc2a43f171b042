"""What only large problems use: compiled tiles, estimates, stacks and the forecast of time."""

import time

import mpmath
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.data.generators import planar_tasks
from mtlopt.language.structures import task_kernel
from mtlopt.linalg import tiles
from mtlopt.linalg.exponential import exponentiate
from mtlopt.linalg.rounding import UNIT
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.methods import nystrom, sampled_system
from mtlopt.machines.methods.common import Dual
from mtlopt.optimize.time_forecast import TimeForecast
from mtlopt.subsets.methods.forward import forward_selection
from tests.machine.cases import judged, rbf, small, solved


def test_the_compiled_exponential_is_within_its_derived_rounding():
    rng = np.random.default_rng(0)
    # The series is worst halfway between two multiples of log 2.
    halves = -(np.arange(865) + 0.5) * np.log(2)
    exponents = np.concatenate([halves, -rng.exponential(3, 1000), [0, 1, -1e-300, -600]])
    with mpmath.workdps(40):
        values = zip(exponents, exponentiate(exponents.copy()), strict=True)
        assert max(abs(value / mpmath.exp(t) - 1) for t, value in values) <= 8 * UNIT
    assert not exponentiate(np.array([-601, -1e18, -np.inf])).any()
    assert np.isnan(exponentiate(np.array([np.nan]))).all()


@pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
@pytest.mark.parametrize("outlier", [0, 30, 1e25])
@pytest.mark.parametrize("rough", [False, True])
def test_panels_give_the_kernel_in_any_units(unit, outlier, rough):
    X = np.random.default_rng(0).normal(size=(40, 3)) + 1e3
    X[0] += outlier
    kernel = mo.RBF(0.3 / unit**2)
    for anchors in (X, X[1:]):
        panels = tiles.Panels(kernel, unit * anchors, 16, np.inf, rough)
        values = np.hstack([tile for _, tile in panels(unit * X)])
        np.testing.assert_allclose(values, rbf(X, anchors), atol=1e-3 if rough else 1e-11)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0, 1, 2, 5, 70]), min_size=1, max_size=14), st.integers(0, 99))
def test_products_are_right_for_any_mix_of_task_sizes(sizes, seed):
    rng, T = np.random.default_rng(seed), len(sizes) + 1
    task = rng.permutation(np.repeat(np.arange(T), [*sizes, 2]))
    X, x, W = rng.normal(size=(len(task), 3)), rng.normal(size=len(task)), rng.normal(size=(T, 4))
    data, M = mo.Tasks(X, x, task, names=range(T)), 1 + np.diag(1 + rng.random(T))
    form = program_of(
        F.kernel_machine(data, kernel=mo.RBF(0.3), structure=M, bias="penalized")
    ).form
    G, every = M[np.ix_(task, task)] * (rbf(X, X) + 1), np.arange(len(task))
    np.testing.assert_allclose(form.examples.product(x), G @ x, atol=1e-10)
    np.testing.assert_allclose(form.examples.product(x, every[::3]), G[::3] @ x, atol=1e-10)
    np.testing.assert_allclose(form.examples.block(every, every[::2]), G[:, ::2], atol=1e-12)

    rows, marks, grams = np.c_[X, np.ones(len(X))], np.eye(T)[task], np.zeros((T, 4, 4))
    np.testing.assert_allclose(form.features.scores(W), (rows * W[task]).sum(axis=1), atol=1e-12)
    for some in (x, x * (every % 10 == 0)):
        np.testing.assert_allclose(form.features.adjoint(some), marks.T * some @ rows, atol=1e-12)
    form.features.add_grams(grams, every, x**2)
    expected = np.einsum("it,i,ij,ik->tjk", marks, x**2, rows, rows)
    np.testing.assert_allclose(grams, expected, atol=1e-10)


AS_IF_LARGE = {
    "estimated_from": 1,
    "first_sample": 20,
    "float32_from": 1,
    "min_violators": 32,
    "spare": 8,
}


@pytest.mark.parametrize("bias", ["penalized", "shared"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "epsilon", "quantile", "huber"])
@pytest.mark.parametrize("shared", [False, True])
def test_estimated_scores_need_few_checks(loss, bias, shared):
    data = small(3, 80, 4)
    if shared:
        data = mo.Tasks(data.X[:80], data.y.reshape(3, 80).T)
    problem = F.kernel_machine(data, loss, kernel=mo.RBF(0.3), bias=bias)
    solution = solved(problem, method="decomposition", **AS_IF_LARGE)
    known = solved(problem, method="nystrom")
    assert solution.bound <= known.objective and known.bound <= solution.objective
    assert len(solution.history) <= 4


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_of_few_columns_still_solves_newtons_equations(seed, monkeypatch):
    monkeypatch.setattr(sampled_system, "EXAMPLES_PER_COLUMN", 3)
    monkeypatch.setattr(sampled_system, "_MOST_COLUMNS", 2)
    rng, T = np.random.default_rng(seed), 9
    tree = nx.DiGraph((int(rng.integers(-1, t)), t) for t in range(T))
    task = np.repeat(np.arange(T), rng.choice([0, 1, 3, 80], T))
    X, weight = rng.normal(size=(len(task), 2)), rng.integers(0, 3, len(task)) / 2
    data = mo.Tasks(X, weight, task, names=range(T))
    structure = mo.Tree(tree, 0.5) if seed % 4 else mo.Star(2)
    form = program_of(F.kernel_machine(data, "squared", 1, mo.RBF(1), structure)).form
    basis, g = NystromBasis(form.examples, np.arange(4)), rng.normal(size=(T, 5))
    system = sampled_system.SampledSystem(Dual(form), basis, rng.random(len(task)), 1e9)
    D, d = system.direction(weight, 3.0, g, 0.7, 1e-12)
    change = 3 * weight * (basis.scores(form.examples.task_kernel @ D) + d)
    np.testing.assert_allclose(D + basis.adjoint(change), g, atol=1e-8)
    assert change.sum() == pytest.approx(0.7)


@pytest.mark.parametrize("structure", [mo.Star(700), mo.Graph(nx.path_graph(700))], ids=repr)
def test_many_small_tasks_keep_a_low_rank(structure):
    problem = F.frmtl(small(700, 3, 2), kernel=mo.RBF(0.1), structure=structure)
    low, full = solved(problem), solved(problem, method="coordinate")
    assert "pivots" in low.values and low.bound <= full.objective and full.bound <= low.objective


@pytest.mark.parametrize(("loss", "bias"), [("squared_hinge", "penalized"), ("logistic", "shared")])
def test_a_streamed_basis_certifies_from_sampled_equations(loss, bias, monkeypatch):
    problem = F.kernel_machine(planar_tasks(300), loss, 1, mo.RBF(0.25), bias=bias)
    stored = solved(problem, method="nystrom")
    monkeypatch.setattr(nystrom, "MOST_KEPT_BYTES", 0)
    monkeypatch.setattr(nystrom, "EXAMPLES_PER_COLUMN", 0)
    monkeypatch.setattr(sampled_system, "EXAMPLES_PER_COLUMN", 3)
    monkeypatch.setattr(nystrom, "newton_on", None)
    streamed = solved(problem, method="nystrom")
    assert streamed.bound <= stored.objective and stored.bound <= streamed.objective


def test_a_slow_spectrum_is_foreseen_and_agrees_with_libsvm():
    data = small(3, 700, 10)
    problem = F.rmtl(data, kernel=mo.RBF(0.1), bias="shared")
    solution = solved(problem)
    assert "pivots" not in solution.values and len(solution.history) <= 2
    gram = (1 + 3 * np.eye(3))[np.ix_(data.task, data.task)] * rbf(data.X, data.X, 0.1)
    peer, alpha = SVC(kernel="precomputed", tol=1e-6).fit(gram, data.y), np.zeros(data.n_rows)
    alpha[peer.support_] = np.abs(peer.dual_coef_[0])
    assert judged(problem, alpha).bound == pytest.approx(solution.objective, rel=1.1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda data: (F.frmtl(data, kernel=mo.RBF(1)), "coordinate"),
        lambda data: (F.rmtl(data, kernel=mo.RBF(1)), "coordinate"),
        lambda data: (F.frmtl(data, kernel=mo.RBF(1)), "low_rank"),
        lambda data: (F.frmtl(data, kernel=mo.RBF(1)), "cvm"),
        lambda data: (F.meb(data.X, mo.RBF(50)), "auto"),
    ],
)
def test_a_check_that_would_end_too_late_is_never_begun(build, monkeypatch):
    data = planar_tasks(200)
    (problem, method), seconds = build(data), 1000
    # At this pace, the limit allows for checking a support of 100.
    monkeypatch.setattr(TimeForecast, "_seconds_per_value", seconds / 100 / data.n_rows)
    with pytest.warns(mo.LimitWarning, match="the time limit"):
        solution = problem.solve(method=method, time_limit=seconds)
    assert np.count_nonzero(solution["alpha"]) <= 100 + 32  # a ball looks up every 32 steps
    assert solution.bound <= solution.objective


def test_forward_selection_past_its_deadline_still_takes_k_features():
    X = np.random.default_rng(0).normal(size=(40, 30))
    form = program_of(F.cip(X, np.arange(40) % 3, k=8, space="sample")).form
    hurried, full = forward_selection(form, time.perf_counter()), forward_selection(form)
    assert len(set(hurried)) == 8 and hurried[0] == full[0] and list(hurried) != list(full)


@pytest.mark.parametrize("lam", [0.01, 1, 1e6])
def test_a_large_graphs_rough_diagonal_is_a_near_lower_bound(lam):
    graph = nx.disjoint_union_all([nx.complete_graph(5)] * 60 + [nx.empty_graph(3)])
    M = task_kernel(mo.Graph(graph, lam), range(len(graph)))
    exact = np.linalg.inv(
        np.eye(len(graph)) + lam * nx.laplacian_matrix(graph).toarray()
    ).diagonal()
    assert (M.rough_diagonal <= exact * (1 + 1e-6)).all() and (M.rough_diagonal > exact / 2).all()


def test_a_matrix_that_is_indefinite_only_across_panels_is_refused():
    gram = np.eye(600)
    gram[3, 590] = gram[590, 3] = 0.99
    F.meb(gram, mo.Precomputed())
    gram[3, 590] = gram[590, 3] = 1.01
    with pytest.raises(ValueError, match="indefinite"):
        F.meb(gram, mo.Precomputed())


def test_a_polynomials_degree_is_limited():
    with pytest.raises(ValueError, match="degree must be at most 1,000"):
        mo.Polynomial(2 * 10**9)
    X = np.array([[0.01], [-0.02]])
    for degree in (1, 2, 7, 1000):
        np.testing.assert_allclose(mo.Polynomial(degree).gram(X), (X @ X.T + 1) ** degree, 1e-12)
