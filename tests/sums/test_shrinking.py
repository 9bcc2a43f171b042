import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.sums.feasibility.points import uncentred
from mtlopt.sums.methods import METHODS, auto
from mtlopt.sums.methods.reductions.restriction import Restriction, Separation
from mtlopt.sums.methods.reductions.working_sets import on_working_sets
from mtlopt.sums.repair import Proposal

N, D, T = 150, 40, 3
W, V = mo.Block("W"), mo.Block("V")
CHAIN = nx.path_graph(T)
TREE = nx.DiGraph([("root", "pair"), ("pair", 0), ("pair", 1), ("root", 2)])


def separable(layout, seed=0):
    """Two features decide the classes, with a wide margin."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, D))
    Y = np.sign(X[:, :2] @ rng.standard_normal((2, T)) + 0.3)
    X[:, :2] *= 8
    if layout == "shared":
        return mo.Tasks(X, Y)
    X, weights = np.tile(X, (T, 1)), rng.uniform(0.5, 2, N * T)
    X = sp.csr_array(X) if layout == "sparse" else X
    return mo.Tasks(X, Y.T.ravel(), task=np.repeat(np.arange(T), N), sample_weight=weights)


OBJECTIVES = {
    "lasso": lambda data: mo.hinge_loss(data, W, intercept=True) + 5 * mo.l1(W),
    "dirty": lambda data: mo.squared_hinge_loss(data, V - 2 * W) + 9 * mo.row_max(V) + 9 * mo.l1(W),
    "fused": lambda data: (
        mo.hinge_loss(data, W, intercept="shared")
        + 2 * mo.graph_fused(W, CHAIN)
        + 6 * mo.row_sparse(W, weights=np.linspace(1, 2, D))
        + 2 * mo.l1(W)
    ),
    "tree": lambda data: (
        mo.logistic_loss(data, W, intercept=True) + 9 * mo.l1(W) + mo.tree_smooth(W, TREE)
    ),
    "low rank": lambda data: mo.hinge_loss(data, W, intercept=True) + 20 * mo.nuclear(W),
}


@pytest.mark.parametrize("layout", ["shared", "stacked", "sparse"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_smaller_problems_reach_the_whole_optimum(name, layout, monkeypatch):
    for constant, value in [
        ("_CHEAP_STEP", 0),
        ("_TOO_CHEAP_TO_SHRINK", 0),
        ("_FIRST_ITERATIONS", 12),
    ]:
        monkeypatch.setattr(auto, constant, value)
    lenient = {"least_added": 3, "most_samples": 0.9, "most_rows": 0.9, "patience": 100}
    monkeypatch.setattr(auto, "_SHRINKING", lenient)
    problem = mo.Problem(OBJECTIVES[name](separable(layout)))
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.reason.endswith("that matter")
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=2e-6)
    assert problem.solve(start=solution).status == "optimal"


def wide(d=1200):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, d))
    return mo.Tasks(X, X[:, -4:] @ rng.uniform(1, 2, (4, T)) + rng.standard_normal((40, T)))


@pytest.mark.parametrize(
    "penalty",
    [
        90 * mo.row_max(W, weights=np.linspace(2, 1, 1200)),
        60 * mo.tree_sparse(W, TREE),
        40 * mo.l1(W) + 20 * mo.graph_fused(W, CHAIN) + mo.ridge(W),
        40 * mo.l1(W) + mo.nonnegative(W),
        1e4 * mo.row_max(W),
    ],
    ids=["weighted", "tree", "fused", "non-negative", "all zero"],
)
def test_any_penalties_on_many_rows_are_solved_on_a_few(penalty, monkeypatch):
    sizes, apply = [], Restriction.apply
    monkeypatch.setattr(Restriction, "apply", lambda r: sizes.append(len(r.rows)) or apply(r))
    problem = mo.Problem(mo.squared_loss(wide(), W, intercept=True) + penalty)
    solution, whole = problem.solve(), problem.solve(method="admm")
    assert solution.status == whole.status == "optimal"
    assert "; then" not in solution.reason
    assert 0 < max(sizes) < 600
    assert solution.objective == pytest.approx(whole.objective, rel=2e-6)
    assert solution["W"] == pytest.approx(whole["W"], abs=2e-3)
    assert len(solution.support) < 60


@pytest.mark.parametrize("name", ["admm", "interior_point", "coordinate_descent"])
def test_working_sets_wrap_any_method(name, monkeypatch):
    monkeypatch.setitem(METHODS, "wrapped", on_working_sets(METHODS[name]))
    problem = F.multi_task_lasso(wide(200), 60)
    solution = problem.solve(method="wrapped", least_added=3)
    assert solution.status == "optimal"
    assert {record.method for record in solution.history} == {name}
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=2e-6)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.sampled_from(["shared", "stacked", "sparse"]))
def test_a_smaller_problem_costs_what_the_whole_does_where_the_rest_is_idle(seed, layout):
    rng = np.random.default_rng(seed)
    form = program_of(mo.Problem(OBJECTIVES["fused"](separable(layout, seed)))).form
    whole, rows = Separation(form), np.sort(rng.choice(D, 5, replace=False))
    x = {name: rng.standard_normal(shape) for name, shape in form.shapes.items()}
    x["W"][np.setdiff1d(np.arange(D), rows)] = 0.0
    margins = whole.loss.function.margins(whole.loss.argument(x))
    part = Restriction(whole, rows, np.flatnonzero(margins < 1))
    duals = {s.name: s.weight * s.function.gradient(s.argument(x)) for s in form.summands}
    small = Proposal(part.forward(uncentred(form, x)), part.forward_duals(duals))

    def value(form, x):
        return sum(s.weight * s.function.value(s.argument(x)) for s in form.summands)

    assert value(part.apply(), small.x) == pytest.approx(value(form, x))
    lifted = part.invert(small)
    assert np.array_equal(lifted.x["W"], x["W"])
    assert np.array_equal(lifted.duals[whole.loss.name], duals[whole.loss.name])


def test_a_row_falls_short_only_if_no_duals_of_its_norms_cancel_its_slope():
    # With a slope of (s, -s), l1 takes 1 of each entry and the fused edge takes 2: 3 in all.
    data = mo.Tasks(np.eye(2), np.ones((2, 2)))
    objective = mo.squared_loss(data, W) + mo.l1(W) + 2 * mo.graph_fused(W, nx.path_graph(2))
    whole = Separation(program_of(mo.Problem(objective)).form)
    _, shortfall, _ = whole.duals_at_zero(np.array([[2.5, -2.5], [3.1, -3.1]]))
    assert shortfall[0] == 0 < shortfall[1]


def test_an_exact_fit_under_a_kinked_loss_is_certified_by_splitting_alone():
    rng = np.random.default_rng(0)
    data = mo.Tasks(rng.integers(-2, 3, (30, 120)).astype(float), rng.standard_normal((30, 4)))
    problem = F.calibrated(data, 1e-4, intercept=True)
    solution = problem.solve(method="splitting", max_iter=20)
    assert solution.status == "optimal"
    assert solution.reason == "requested"
