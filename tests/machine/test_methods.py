"""Every method against bare CVXPY and against the others."""

import dataclasses
import itertools

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import mtlopt as mo
from formulations.frmtl import model as bare
from mtlopt import formulations as F
from mtlopt.data.generators import planar_tasks
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.methods.auto import ALGORITHMS
from mtlopt.machines.proof.products import on_pivots
from tests.machine.cases import (
    MACHINES,
    assert_brackets,
    both_kernels,
    both_machines,
    every_machine,
    methods_of,
    rbf,
    small,
    solved,
    value_of,
)


def makers(solution):
    return [name for name, _ in itertools.groupby(record.method for record in solution.history)]


def bare_dual(machine, bias, data, K, M, C):
    Q = bare.signed_gram(K + (bias == "penalized"), M, data.y, data.task)
    if machine is F.frmtl:
        return value_of(bare.frmtl_dual(Q, C))
    return value_of(bare.rmtl_dual(Q, data.y, C, bias == "shared"))


@every_machine
@pytest.mark.parametrize(
    ("kernel", "gram"),
    [
        (mo.Linear(), lambda X: X @ X.T),
        (mo.RBF(0.3), lambda X: rbf(X, X)),
        (mo.Polynomial(2, 0.5, 2), lambda X: (0.5 * X @ X.T + 2) ** 2),
    ],
)
def test_every_method_reaches_the_bare_dual(machine, bias, kernel, gram):
    data = small()
    optimum = bare_dual(machine, bias, data, gram(data.X), 1 + 1.5 * np.eye(3), 0.7)
    problem = machine(data, 0.7, kernel, mo.Star(2), bias)
    for method in methods_of(machine, kernel):
        assert_brackets(solved(problem, method=method), optimum)
    assert value_of(problem.to_cvxpy()) == pytest.approx(optimum, rel=1e-6)


@every_machine
@both_kernels
def test_the_objective_is_that_of_the_model_that_predicts(machine, bias, kernel):
    data = small()
    M = 1 + 3 * np.eye(3)
    for method in methods_of(machine, kernel):
        s = machine(data, 2, kernel, M, bias).solve(0.2, method)
        if kernel == mo.Linear():
            gram = s["W"].T @ s["W"]
        else:
            on_anchors = s.model.coefficients @ M
            gram = on_anchors.T @ rbf(s.model.anchors, s.model.anchors) @ on_anchors
        gram = gram + np.outer(s["b"], s["b"]) * (bias == "penalized")
        margins = data.y * s.decision_function(data.X, data.task)
        if machine is F.frmtl:
            loss = np.sum(np.maximum(s["rho"] - margins, 0) ** 2) - s["rho"]
        else:
            loss = 2 * np.maximum(1 - margins, 0).sum()
        assert s.objective == pytest.approx(np.trace(np.linalg.solve(M, gram)) / 2 + loss, 1e-8)


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "OSQP"])
@both_machines
@both_kernels
def test_any_conic_solver_can_be_forced(machine, kernel, solver):
    problem = machine(small(), kernel=kernel)
    reference = solved(problem, method="reference", solver=solver)
    assert solver in reference.reason
    assert_brackets(reference, solved(problem, 1e-9).objective)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@every_machine
@both_kernels
def test_other_units_change_nothing(machine, bias, kernel, unit):
    data, M = small(), 1 + np.eye(3)
    optimum = solved(machine(data, 1, kernel, M, bias), 1e-9).objective
    if kernel != mo.Linear():
        X, kernel, M, factor = data.X * unit, mo.RBF(0.3 / unit**2), M * unit, unit
    elif bias == "penalized":
        X, M, factor = data.X, M * unit, unit
    else:
        X, factor = data.X * unit, unit**2
    problem = machine(mo.Tasks(X, data.y, data.task), 1 / factor, kernel, M, bias)
    for method in methods_of(machine, kernel):
        expected = optimum * factor if machine is F.frmtl else optimum / factor
        assert_brackets(solved(problem, method=method), expected)


@every_machine
@pytest.mark.parametrize("scale", [1e-6, 1e6, np.array([1e-3, 1, 1e5])])
def test_badly_scaled_linear_data_keeps_its_primal_weights(machine, bias, scale):
    data = small(n_rows=30)
    problem = machine(mo.Tasks(data.X * scale, data.y, data.task), bias=bias)
    assert solved(problem).objective == pytest.approx(
        solved(problem, method="reference").objective, rel=2e-6
    )


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10_000),
    case=st.sampled_from(MACHINES),
    kernel=st.sampled_from([mo.Linear(), mo.RBF(0.01), mo.RBF(2), mo.Polynomial(3, 0.2)]),
    C=st.sampled_from([0.01, 1, 100]),
    lam=st.sampled_from([0.01, 1, 100]),
    sparse=st.booleans(),
)
def test_random_problems_certify_and_no_bound_exceeds_an_objective(
    seed, case, kernel, C, lam, sparse
):
    rng, (machine, bias) = np.random.default_rng(seed), case
    T, n = int(rng.integers(1, 5)), int(rng.integers(2, 40))
    X, y = rng.standard_normal((n, rng.integers(1, 6))), np.arange(n) % 2
    weights = rng.integers(0, 3, n) + (np.arange(n) < 2)
    task = rng.integers(0, T, n)
    data = mo.Tasks(
        sp.csr_array(X) if sparse else X, y, task, sample_weight=weights, names=range(T)
    )
    root = rng.standard_normal((T, 2))
    structure = [
        mo.Star(lam),
        mo.Tree(nx.DiGraph((int(rng.integers(-1, t)), t) for t in range(T)), lam),
        mo.Graph(nx.gnp_random_graph(T, 0.5, seed), lam),
        root @ root.T,
    ][seed % 4]
    problem = machine(data, C, kernel, structure, bias)
    solutions = [solved(problem, method=method) for method in methods_of(machine, kernel)]
    best = min(s.objective for s in solutions)
    assert max(s.bound for s in solutions) <= best + 1e-9 * abs(best)


@pytest.mark.parametrize("rank", [1, 3, 10])
def test_a_low_rank_bound_never_understates_the_curvature(rank):
    data, rng = small(), np.random.default_rng(rank)
    M = np.array([[2, -1, 0], [-1, 2, 1], [0, 1, 2.0]])
    examples = F.frmtl(data, 1, mo.RBF(0.3), M)._program.form.examples
    basis = NystromBasis(examples, np.arange(rank))
    Q = bare.signed_gram(rbf(data.X, data.X) + 1, M, data.y, data.task)
    for dual in [*rng.exponential(size=(20, 36)) ** 4, *np.eye(36)]:
        labels, U = rng.integers(rank, size=36), np.zeros((3, rank + 1))
        enclosure = on_pivots(basis, data.y * dual, U, labels).squared_norm
        assert dual @ Q @ dual <= enclosure.upper * (1 + 1e-14)


@both_machines
def test_a_fast_spectrum_gives_a_model_of_few_anchors(machine):
    data = planar_tasks(500)
    problem = machine(data, kernel=mo.RBF(0.25))
    low, full = solved(problem), solved(problem, method="coordinate")
    assert len(low.model.anchors) < 250 < len(low.support)
    assert low.bound <= full.objective and full.bound <= low.objective
    scores = [s.decision_function(data.X, data.task) / s.values.get("rho", 1) for s in (low, full)]
    np.testing.assert_allclose(*scores, atol=0.05)


def test_a_slow_spectrum_moves_on_to_coordinate_descent():
    solution = solved(F.frmtl(small(3, 300, 12), kernel=mo.RBF(0.2)))
    assert "falls slowly" in solution.reason
    assert makers(solution) == ["decomposition"]


@both_machines
def test_threads_do_not_change_the_answer(machine):
    problem = lambda: machine(small(3, 550, 8), kernel=mo.RBF(0.2))  # noqa: E731
    with threadpool_limits(1):
        serial = solved(problem())
    with threadpool_limits(2):
        threaded = solved(problem())
    np.testing.assert_allclose(
        threaded["alpha"], serial["alpha"], atol=1e-6 * serial["alpha"].max()
    )


@every_machine
def test_wide_sparse_rows_are_solved_on_the_weights(machine, bias):
    X = sp.random_array((90, 50_000), density=4e-4, rng=0, format="csr")
    data = mo.Tasks(X, np.arange(90) % 2 * 2 - 1, np.arange(90) % 3)
    optimum = bare_dual(machine, bias, data, (X @ X.T).toarray(), 1 + 3 * np.eye(3), 1)
    assert solved(machine(data, bias=bias)).method == "dual_coordinate_descent"
    for method in ("dual_cd", "newton"):
        assert_brackets(solved(machine(data, bias=bias), method=method), optimum)


def test_only_auto_hands_ill_conditioned_data_from_dual_descent_to_newton():
    data = small(n_rows=30)
    wide = np.c_[data.X * 1e3, np.zeros((data.n_rows, 300))]
    problem = F.frmtl(mo.Tasks(wide, data.y, data.task))
    assert makers(solved(problem)) == ["dual_coordinate_descent", "newton_cg"]
    with pytest.warns(mo.LimitWarning, match="max_passes=300"):
        alone = problem.solve(method="dual_cd", max_passes=300)
    assert makers(alone) == ["dual_cd"]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_runs_alone_and_checks_its_settings(name):
    loss = {"direct": "squared", "qr_newton": "logistic"}.get(name)
    problem = F.kernel_machine(small(), loss) if loss else F.frmtl(small())
    solution = solved(problem, method=name)
    assert makers(solution) == [name]
    assert_brackets(solution, value_of(problem.to_cvxpy()))
    for field in dataclasses.fields(ALGORITHMS[name].settings):
        with pytest.raises(ValueError, match=f"{field.name} must be"):
            problem.solve(method=name, **{field.name: -1})


def test_the_memory_limit_holds_for_every_method_of_a_table():
    problem = F.kernel_machine(small(3, 40), kernel=mo.RBF(3))
    assert solved(problem, method="adaptive").method == "direct"
    assert solved(problem, method="adaptive", memory_limit=1 << 16).method == "decomposition"


def test_cvm_stops_by_the_papers_test_and_reports_the_true_gap():
    problem = F.frmtl(planar_tasks(50), kernel=mo.RBF(0.25))
    optimum = solved(problem).objective
    loose, tight = (problem.solve(method="cvm", eps=eps) for eps in (1e-2, 1e-4))
    large_eta = problem.solve(method="cvm", eps=1e-4, eta=1e3)
    assert loose.status == "unproved" and loose.bound < tight.bound <= optimum <= tight.objective
    assert large_eta.bound < tight.bound
    assert len(loose.support) < len(tight.support)


def test_the_cvxpy_model_can_be_extended():
    model = F.rmtl(small()).to_cvxpy()
    W, free = model.var_dict["W"], value_of(model)
    np.testing.assert_allclose(W.value, solved(F.rmtl(small()), 1e-10)["W"], atol=1e-4)
    assert value_of(cp.Problem(model.objective, [*model.constraints, W[0] == 0])) > 1.01 * free
