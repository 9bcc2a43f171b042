"""ADMM on a loss's Newton model, its rho for each edge, and its polished proposals."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.language import rows
from mtlopt.sums.methods.polishing import merged

W = mo.Block("W")


def shops(T, n, d, *, level=0.5, units=1.0):
    """Counts whose coefficients drift along a grid."""
    rng, side = np.random.default_rng(0), round(T**0.5)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))
    task, X = np.repeat(np.arange(T), n), rng.normal(size=(T * n, d))
    B = 0.2 * np.sin(np.outer(np.arange(T) // side / side, rng.normal(0, 3, d)))
    y = rng.poisson(np.exp(rng.normal(level, 0.5, T)[task] + np.sum(X * B[task], axis=1)))
    y[::n] += 1
    return X * units, y, task, graph


def fused(X, y, task, graph, weight, norm=2, loss=mo.poisson_loss):
    fit = loss(mo.Tasks(X, y, task), W, intercept=True)
    return mo.Problem(fit + weight * mo.graph_fused(W, graph, norm=norm))


@pytest.mark.parametrize("norm", [1, 2])
def test_fused_counts_agree_with_bare_cvxpy(norm):
    X, y, task, graph = shops(9, 12, 3)
    V, b, (s, t) = cp.Variable((9, 3)), cp.Variable(9), np.transpose(graph.edges)
    f = cp.sum(cp.multiply(X, V[task]), axis=1) + b[task]
    deviance = cp.sum(cp.exp(f)) - y @ f + np.sum(y * np.log(np.maximum(y, 1)) - y)
    best = cp.Problem(cp.Minimize(deviance + 2 * cp.sum(cp.norm(V[s] - V[t], norm, axis=1))))
    solution = fused(X, y, task, graph, 2, norm).solve(1e-8, "newton_admm")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best.solve(solver="CLARABEL"), rel=1e-6)


def neighbours():
    X, y, task, graph = shops(9, 20, 3)
    data, b = mo.Tasks(X, y, task), mo.Block("b", shape=(1, 9))
    penalty, Y = 2 * mo.graph_fused(W, graph, norm=2), 1.0 * y.reshape(9, 20).T
    few = np.arange(len(y)) % 20 <= 2 * task  # the first task has one row
    Y[3, 4] = np.nan
    losses = {
        "logistic": mo.logistic_loss(mo.Tasks(X, y > 1, task), W),
        "huber": mo.huber_loss(data, W, delta=0.2, intercept=True),
        "tweedie": mo.tweedie_loss(data, W, power=1.5, intercept=True),
        "large counts": mo.poisson_loss(mo.Tasks(X, 10**5 * y, task), W, intercept=True) / 1e5,
        "sparse": mo.poisson_loss(mo.Tasks(sp.csr_array(X * (X > 0)), y, task), W, intercept=True),
        "shared": mo.poisson_loss(mo.Tasks(X[:20], np.nan_to_num(Y)), W, intercept=True),
        "missing": mo.poisson_loss(mo.Tasks(X[:20], Y), W, intercept=True),
        "short": mo.poisson_loss(mo.Tasks(X[few], y[few], task[few]), W, intercept=True),
        "no counts": mo.poisson_loss(mo.Tasks(X, y * (task != 2), task), W, intercept=b)
        + mo.ridge(b),
    }
    fit, V = mo.poisson_loss(data, W, intercept=True), mo.Block("V")
    return {name: mo.Problem(loss + penalty) for name, loss in losses.items()} | {
        "l1": mo.Problem(fit + penalty + mo.l1(W)),
        "nuclear": mo.Problem(fit + penalty + mo.nuclear(W)),
        "signs": mo.Problem(fit + penalty, [W >= 0]),
        "smooth": mo.Problem(fit + mo.graph_smooth(W, graph)),
        "two blocks": mo.Problem(mo.poisson_loss(data, W + V) + penalty + 3 * mo.l1(V)),
    }


def test_its_neighbours_are_certified_in_few_iterations():
    for name, problem in neighbours().items():
        solution = problem.solve(method="newton_admm", iterations=400)
        assert solution.status == "optimal", name


@pytest.mark.parametrize(
    ("weight", "most", "options"),
    [
        (0.1, 35, {}),
        (5, 60, {}),
        (1000, 45, {}),
        (5, 130, {"units": np.array([0.01, 1, 3, 100])}),
    ],
)
def test_many_tasks_take_few_iterations_at_any_weight(weight, most, options):
    solution = fused(*shops(225, 24, 4, **options), weight).solve(iterations=most)
    assert (solution.status, solution.method) == ("optimal", "newton_admm")


@pytest.mark.parametrize("loss", [mo.poisson_loss, mo.squared_loss])
def test_tasks_that_fuse_are_exactly_equal(loss):
    solution = fused(*shops(225, 24, 4), 1000, loss=loss).solve()
    assert solution.status == "optimal"
    assert not np.ptp(solution[W], axis=1).any()


def test_it_names_its_limit_and_its_obstacle():
    data = shops(9, 12, 3)
    with pytest.warns(mo.LimitWarning, match="models=1"):
        assert fused(*data, 2).solve(1e-10, "newton_admm", models=1).status != "optimal"
    with pytest.raises(ValueError, match="smooth, non-quadratic"):
        fused(*data, 2, loss=mo.squared_loss).solve(method="newton_admm")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_each_cluster_takes_its_mean(seed, by_entry):
    rng, graph = np.random.default_rng(seed), nx.gnm_random_graph(7, 9, seed)
    A, is_fused = rng.normal(size=(3, 7)), rng.random((3 if by_entry else 1, 9)) < 0.4
    is_fused = np.broadcast_to(is_fused, (3, 9))
    found = merged(A, nx.incidence_matrix(graph, oriented=True), is_fused)
    for row, own, flags in zip(A, found, is_fused, strict=True):
        kept = nx.empty_graph(7)
        kept.add_edges_from(np.array(graph.edges)[flags].tolist())
        for cluster in map(list, nx.connected_components(kept)):
            assert own[cluster] == pytest.approx(row[cluster].mean())


def test_a_path_goes_on_from_each_answer():
    data, weights = shops(64, 80, 3), [30, 10, 3]
    path = mo.path(lambda weight: fused(*data, weight), weights)
    assert [(s.status, s.method) for s in path] == [("optimal", "newton_admm")] * 3


@pytest.mark.parametrize("shift", [0.0, 3.0])
def test_a_large_design_is_copied_only_if_centring_gains(shift, monkeypatch):
    X, y, task, graph = shops(4, 60, 3)
    X[task == 2, 1] += shift
    expected = fused(X, y, task, graph, 2).solve(1e-9)
    monkeypatch.setattr(rows, "_LARGE", 100)
    assert (rows._centred_dense(X, task, 4, np.ones(len(X)))[0] is X) == (not shift)
    found = fused(X, y, task, graph, 2).solve(1e-9)
    assert found.objective == pytest.approx(expected.objective, rel=2e-9)
    assert found.predict(X, task) == pytest.approx(expected.predict(X, task), rel=1e-3)
