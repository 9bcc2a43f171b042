import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.sums.methods import convex, shrinking, splitting
from mtlopt.sums.methods.reduction import Reduced, Reducible, Selection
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
    monkeypatch.setattr(convex, "_TOO_CHEAP_TO_SHRINK", 0.0)
    monkeypatch.setattr(convex, "_SWEEPS_BEFORE_INTERIOR", 12)
    monkeypatch.setattr(
        splitting._Schedule, "is_due", lambda self, sweeps, length: sweeps % 12 == 0
    )
    monkeypatch.setattr(shrinking, "_LEAST_SPARE", 3)
    monkeypatch.setattr(shrinking, "_MOST_SAMPLES", 0.9)
    monkeypatch.setattr(shrinking, "_MOST_ROWS", 0.9)
    monkeypatch.setattr(shrinking, "_PATIENCE", 100)
    problem = mo.Problem(OBJECTIVES[name](separable(layout)))
    solution = problem.solve(method="splitting")
    assert solution.status == "optimal"
    assert solution.reason.endswith("that matter")
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=2e-6)
    assert problem.solve(method="splitting", start=solution).status == "optimal"


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.sampled_from(["shared", "stacked", "sparse"]))
def test_a_smaller_problem_costs_what_the_whole_does_where_the_rest_is_idle(seed, layout):
    rng = np.random.default_rng(seed)
    form = program_of(mo.Problem(OBJECTIVES["fused"](separable(layout, seed)))).form
    whole, rows = Reducible(form), np.sort(rng.choice(D, 5, replace=False))
    x = {name: rng.standard_normal(shape) for name, shape in form.shapes.items()}
    x["W"][np.setdiff1d(np.arange(D), rows)] = 0.0
    reduced = Reduced(whole, Selection(rows, np.flatnonzero(whole.margins(x) < 1)))
    duals = {s.name: s.weight * s.function.gradient(s.argument(x)) for s in form.summands}
    small = reduced.restricted(Proposal(x, duals))

    def value(form, x):
        return sum(s.weight * s.function.value(s.argument(x)) for s in form.summands)

    assert value(reduced.form, small.x) == pytest.approx(value(form, x))
    lifted, _ = reduced.lifted(small)
    assert np.array_equal(lifted.x["W"], x["W"])
    assert np.array_equal(lifted.duals[whole.loss.name], duals[whole.loss.name])


def test_a_row_falls_short_only_if_no_duals_of_its_norms_cancel_its_slope():
    # With a slope of (s, -s), l1 takes 1 of each entry and the fused edge takes 2: 3 in all.
    data = mo.Tasks(np.eye(2), np.ones((2, 2)))
    objective = mo.squared_loss(data, W) + mo.l1(W) + 2 * mo.graph_fused(W, nx.path_graph(2))
    whole = Reducible(program_of(mo.Problem(objective)).form)
    _, shortfall = whole.shared_out(np.array([[2.5, -2.5], [3.1, -3.1]]), np.arange(2))
    assert shortfall[0] == 0 < shortfall[1]


def test_an_exact_fit_under_a_kinked_loss_is_certified_by_splitting_alone():
    rng = np.random.default_rng(0)
    data = mo.Tasks(rng.integers(-2, 3, (30, 120)).astype(float), rng.standard_normal((30, 4)))
    problem = F.calibrated(data, 1e-4, intercept=True)
    solution = problem.solve(method="splitting", max_iter=20)
    assert solution.status == "optimal"
    assert solution.reason == "requested"
