"""A task kernel's products are within its stated rounding, however its edges are scaled."""

from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.language.structures import task_kernel
from mtlopt.linalg import grounded
from mtlopt.linalg.couplings import TreeKernel
from tests.proof.sweep import falsehood
from tests.proof.sweep_machines import Statement, posed

rational = np.frompyfunc(Fraction, 1, 1)


def weighted(graph, rng, decades):
    for *_, edge in graph.edges(data=True):
        edge["weight"] = 10 ** rng.uniform(-decades, decades)
    return graph


def exact_product(graph, lam, B):
    """By Gauss-Jordan elimination on I + lam L, in rationals."""
    T = len(graph)
    system = rational(np.column_stack([np.eye(T), B]))
    for s, t, a in graph.edges(data="weight"):
        system[np.ix_([s, t], [s, t])] += Fraction(lam) * Fraction(a) * rational([[1, -1], [-1, 1]])
    for t in range(T):
        row = system[t] / system[t, t]
        system -= np.outer(system[:, t], row)
        system[t] = row
    return system[:, T:]


@pytest.mark.parametrize(
    "limits",
    [{}, {"_MOST_MEASURED": 0, "_PANEL": 3}, {"_FEW_NODES": 2, "_FULL": 0.7}],
    ids=["measured", "in panels", "sparse"],
)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 9999), st.sampled_from([0, 3, 20]), st.sampled_from([1e-9, 1, 1e7, 1e18]))
def test_a_graphs_product_is_within_its_rounding_in_every_entry(limits, seed, decades, lam):
    rng, T = np.random.default_rng(seed), 8
    graph = nx.empty_graph(T, nx.MultiDiGraph)
    graph.add_edges_from(rng.choice(T, 2, replace=False) for _ in range(rng.integers(0, 25)))
    weighted(graph, rng, decades)
    b = rng.normal(size=T) * 10 ** rng.uniform(-9, 9, T)
    expected = exact_product(graph, lam, np.eye(T))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in limits.items():
            patch.setattr(grounded, name, value)
        M = task_kernel(mo.Graph(graph, lam), tuple(range(T)))
        share = Fraction(M.rounding)
    assert share < 1e-13
    assert (abs(rational(M.matrix) - expected) <= share * expected).all()
    errors = abs(rational(M._apply(b)) - expected @ rational(b))
    assert (errors <= share * expected @ rational(abs(b))).all()


@pytest.mark.parametrize("lam", [1, 1e18])
@pytest.mark.parametrize(
    "graph",
    [nx.grid_2d_graph(30, 30), nx.star_graph(600), nx.complete_graph(100), nx.empty_graph(300)],
    ids=["grid", "star", "complete", "empty"],
)
def test_a_large_graphs_rows_sum_to_one(graph, lam):
    graph = weighted(graph.copy(), np.random.default_rng(0), 6)
    M = task_kernel(mo.Graph(graph, lam), tuple(graph))
    assert abs(M @ np.ones(len(graph)) - 1).max() <= M.rounding < 3e-11


def test_a_wrong_inverse_is_measured_as_wrong():
    W, inverse = 1e9 * (1 - np.eye(2)), np.array([[1e9 + 1, 1e9], [1e9, 1e9 + 1]]) / (2e9 + 1)
    assert 0.99e-11 < grounded._measured(W, np.ones(2), inverse * (1 + 1e-11), 1e-10) < 1.1e-11


def test_a_graph_that_overflows_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        task_kernel(mo.Graph(nx.Graph([(0, 1, {"weight": 1e200})]), 1e200), (0, 1))


def test_a_tree_is_charged_for_a_long_sum_of_tiny_entries():
    """Task 0 hangs from the root, and the rest from one node whose variance is huge."""
    T = 20_000
    parent = np.r_[T + 1, np.full(T - 1, T), T + 1, -1]
    M = TreeKernel(T, parent, np.r_[np.ones(T), 2.0**100, 1])
    b = np.r_[1, np.full(T - 1, 1e-13)]
    expected = 1 + Fraction(b[1]) * ((T - 1) * (2**100 + 1) + 1)
    assert abs(Fraction((M @ b)[1]) - expected) <= M.rounding * expected


@pytest.mark.parametrize("kernel", [mo.Linear(), mo.RBF(0.5)], ids=repr)
@pytest.mark.parametrize("lam", [1e-9, 1, 1e9, 1e18])
def test_a_machine_on_a_badly_scaled_graph_is_rechecked(kernel, lam, tmp_path):
    rng = np.random.default_rng(0)
    X, y, task = rng.normal(size=(12, 2)), np.resize([1.0, -1, 1], 12), np.arange(12) % 4
    graph = mo.Graph(weighted(nx.cycle_graph(4), rng, 6), lam)
    statement = Statement(X, y, task, np.ones(12), 1.0, kernel, graph, 4, "penalized", "hinge", {})
    problem, oracle = posed(statement)
    solution = problem.solve(warn=False)
    assert falsehood("machines", solution, oracle) is None
    # At 1e18, the last bit of a weight has a penalty that shows.
    assert solution.status == "optimal" or lam > 1e9
    solution.save_certificate(tmp_path / "graph")
    confirmed = mo.recheck(tmp_path / "graph")
    assert solution.bound <= confirmed.bound <= confirmed.objective <= solution.objective
