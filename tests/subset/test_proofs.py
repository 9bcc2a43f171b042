"""Bounds hold whatever a solver does."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formulations.cip import model
from mtlopt import formulations as F
from mtlopt.problems.subset.program import Node, Selection
from mtlopt.problems.subset.tree import SearchTree
from tests.subset.instances import labelled, ridge_value

seeds = st.integers(0, 10**6)
kinds = st.sampled_from(["criterion", (0, 0), (0, 0.2), (0.05, 0), (0.05, 0.2)])


def program_of(kind, seed, k=3):
    X, C = labelled(seed, n=20, d=7, classes=4)
    if seed % 3 == 0:
        X[:, 1] = X[:, 0] + 10.0 ** -(seed % 8 + 2) * X[:, 2]
    if kind == "criterion":
        return F.cip_criterion(X, C, k, 0.1 * model.class_similarity(C))._program
    return F.cip(X, C, k, *kind, "sample" if seed % 2 else "class")._program


@settings(max_examples=60)
@given(kinds, seeds)
def test_any_dual_point_bounds_every_support_of_a_node(kind, seed):
    program, rng = program_of(kind, seed), np.random.default_rng(seed)
    residual = program.fit(np.array([0, 3, 5])).residual
    theta = residual * (1 + rng.choice([0, 0.1, 3]) * rng.standard_normal(residual.shape))
    node = Node(np.array([3]), np.array([0, 1, 2, 5, 6]), 2)
    constant, prices = program.minorant(node, theta)
    for pair in map(list, combinations(range(5), 2)):
        value = program.refitted_objective([3, *node.free[pair]])
        assert constant + prices[pair].sum() <= value * (1 + 1e-9)


@settings(max_examples=40)
@given(kinds, seeds)
def test_screening_never_overstates(kind, seed):
    program = program_of(kind, seed)
    heads, tails = np.array(list(combinations(range(4), 2))), np.arange(4, 7)
    bounds = program.screen(heads, tails, np.ones((6, 3), bool), math.inf)
    values = [[program.refitted_objective([*head, tail]) for tail in tails] for head in heads]
    assert np.all(bounds <= np.multiply(values, 1 + 1e-12))
    assert np.median(bounds / values) > 0.9


@settings(max_examples=60)
@given(kinds, seeds)
def test_a_tree_steered_at_random_stays_true_and_ends_at_the_optimum(kind, seed):
    program, rng = program_of(kind, seed), np.random.default_rng(seed)
    optimum = min(map(program.refitted_objective, combinations(range(7), 3)))
    tree = SearchTree(program, np.arange(3), 1e-6)
    while tree.advance():
        move = rng.random()
        if move < 0.4:
            tree.tighten(program.fit(np.sort(rng.permutation(7)[:3])).residual)
        elif move < 0.8 and tree.node.size > 1:
            tree.split(rng.choice(tree.node.free))
        elif move > 0.98:
            tree.merge()
        else:
            for _ in tree.exhaust():
                assert tree.bound <= optimum * (1 + 1e-9)
        assert tree.bound <= optimum * (1 + 1e-9)
    assert tree.best.objective == pytest.approx(optimum, rel=1e-6)
    assert tree.bound == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("k", range(1, 8))
def test_enumeration_meets_every_support_once(monkeypatch, k):
    monkeypatch.setattr("mtlopt.problems.subset.tree._BATCH_ENTRIES", 300)
    program, seen = F.cip(*labelled(), k)._program, []

    def screen(heads, tails, wanted, cutoff):
        seen.extend((*heads[h], tails[t]) for h, t in np.argwhere(wanted))
        return np.full(wanted.shape, math.inf)

    monkeypatch.setattr(program, "screen", screen)
    list(SearchTree(program, np.arange(k), 1e-6).exhaust())
    assert sorted(seen) == list(combinations(range(8), k))


def test_a_strangers_support_is_refitted():
    X, C = labelled()
    A, B = model.matrices(X, C)
    program = F.cip(X, C, 3)._program
    expected = pytest.approx(ridge_value(A[:, [1, 6]], B, 0.1))
    assert program.refitted_objective([6, 1]) == expected
    assert program.refitted_objective(np.isin(range(8), [1, 6])) == expected
    assert program.objective(program.judge(Selection([6, 1])).values["W"]) == expected
    assert program.refitted_objective([]) == pytest.approx(np.sum(B**2) / 2)
    assert program.refitted_objective([0, 1, 2, 3]) == math.inf
    assert program.judge(Selection([0, 1, 2, 3])).objective == math.inf
    assert F.cip_criterion(X, C, 3)._program.refitted_objective([0, 1]) == math.inf
