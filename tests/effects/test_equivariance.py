"""Nothing that is arbitrary in the data changes a fit: units, origins, order or names."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.effects import posteriors
from mtlopt.formulations.mixed import LOSSES


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10_000), shape=st.sampled_from(["star", "graph", "tree"]))
def test_scores_change_in_step_with_the_data(loss, seed, shape):
    assert_equivariant(loss, seed, shape)


@pytest.mark.parametrize("shape", ["star", "graph", "tree"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_so_they_do_in_the_form_for_large_problems(loss, shape, monkeypatch):
    monkeypatch.setattr(posteriors, "_MOST_ENTRIES", 0)
    assert_equivariant(loss, 1, shape)


def assert_equivariant(loss, seed, shape):
    rng, T, n = np.random.default_rng(seed), 8, 90
    X, task, weights = rng.normal(size=(n, 3)), np.arange(n) % T, rng.uniform(0.3, 2, n)
    f = np.sum(X * rng.normal(0.5, 0.4, (T, 3))[task], axis=1) + rng.normal(size=T)[task]
    y, unit, origin = f + rng.normal(size=n) * np.geomspace(0.3, 3, T)[task], 1.0, 0.0
    if LOSSES[loss].name == "gaussian":
        unit, origin = 10 ** rng.uniform(-3, 3) * np.array([1, 20])
    else:
        y = rng.poisson(np.exp(f / 2)) if loss == "poisson" else 1.0 * (y > 0)
    branches = [("top", "ab"[t % 2]) for t in range(T)] + [("ab"[t % 2], t) for t in range(T)]
    structure = {"graph": nx.cycle_graph(T), "tree": nx.DiGraph(branches)}.get(shape)
    options = {"loss": loss, "tau": 0.8} if loss == "quantile" else {"loss": loss}

    def scores(X, y, task, weights, structure, order):
        data = mo.Tasks(X[order], y[order], task[order], sample_weight=weights[order])
        return F.random_effects(data, structure, **options).solve(1e-8).decision_function(X, task)

    plain = scores(X, y, task, weights, structure, np.arange(n))
    names = np.array([f"site {k}" for k in rng.permutation(T)])
    moved = scores(
        ((X + rng.normal(0, 20, 3)) * 10 ** rng.uniform(-3, 3, 3))[:, ::-1],
        unit * y + origin,
        names[task],
        weights * 10 ** rng.uniform(-4, 4),
        structure and nx.relabel_nodes(structure, dict(enumerate(names.tolist()))),
        rng.permutation(n),
    )
    assert_allclose((moved - origin) / unit, plain, atol=2e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "quantile"])
def test_whole_weights_of_any_common_factor_are_repeated_rows(loss):
    rng, task = np.random.default_rng(0), np.arange(81) % 9
    X, counts = rng.normal(size=(81, 2)), rng.integers(0, 4, 81)
    y = rng.poisson(np.exp(X[:, 0] / 2 + rng.normal(size=9)[task]))
    y, rows = y > 0 if loss == "logistic" else y, np.repeat(np.arange(81), counts)
    repeated, weighted = (
        F.random_effects(data, loss=loss).solve(1e-9).decision_function(X, task)
        for data in (
            mo.Tasks(X[rows], y[rows], task[rows]),
            mo.Tasks(X, y, task, sample_weight=250 * counts),
        )
    )
    assert_allclose(weighted, repeated, atol=1e-3)
