"""Bounds hold whatever a solver does."""

import math
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formulations.cip import model
from mtlopt import formulations as F
from mtlopt.core.partition import Node
from mtlopt.core.problem import program_of
from mtlopt.subsets.check import Supports
from mtlopt.subsets.proof.screening import screen_criterion, screen_regression
from mtlopt.subsets.repair import Incumbent, refit
from tests.subset.instances import labelled, ridge_value

seeds = st.integers(0, 10**6)
kinds = st.sampled_from(["criterion", (0, 0), (0, 0.2), (0.05, 0), (0.05, 0.2)])


def selection(kind, seed, k=3):
    X, C = labelled(seed, n=20, d=7, classes=4)
    if seed % 3 == 0:
        X[:, 1] = X[:, 0] + 10.0 ** -(seed % 8 + 2) * X[:, 2]
    if kind == "criterion":
        return program_of(F.cip_criterion(X, C, k, 0.1 * model.class_similarity(C)))
    return program_of(F.cip(X, C, k, *kind, "sample" if seed % 2 else "class"))


@settings(max_examples=60)
@given(kinds, seeds)
def test_any_dual_point_bounds_every_support_of_a_node(kind, seed):
    program, rng = selection(kind, seed), np.random.default_rng(seed)
    residual = refit(program.form, np.array([0, 3, 5])).residual
    theta = residual * (1 + rng.choice([0, 0.1, 3]) * rng.standard_normal(residual.shape))
    node = Node(np.array([3]), np.array([0, 1, 2, 5, 6]), 2)
    constant, slopes, *_ = program.form.minorant(node, theta)
    for pair in map(list, combinations(range(5), 2)):
        value = program.refitted_objective([3, *node.free[pair]])
        assert constant.lower + slopes[pair].sum() <= value


@settings(max_examples=40)
@given(kinds, seeds)
def test_screening_never_overstates(kind, seed):
    program = selection(kind, seed)
    heads, tails = np.array(list(combinations(range(4), 2))), np.arange(4, 7)
    if kind == "criterion":
        bounds = screen_criterion(program.form, heads, tails)
    else:
        advice = Incumbent(program.form, tails, 1e-6)
        advice.cutoff = math.inf
        bounds = screen_regression(program.form, heads, tails, np.ones((6, 3), bool), advice)
    values = [[program.refitted_objective([*head, tail]) for tail in tails] for head in heads]
    assert np.all(bounds <= values)
    assert np.median(bounds / values) > 0.9


@settings(max_examples=60)
@given(kinds, seeds)
def test_a_partition_steered_at_random_stays_true_and_ends_at_the_optimum(kind, seed):
    program, rng = selection(kind, seed), np.random.default_rng(seed)
    optimum = min(map(program.refitted_objective, combinations(range(7), 3)))
    partition, best = Supports(program.form), Incumbent(program.form, np.arange(3), 1e-6)
    handle = partition.steering()
    waiting = [handle.whole()]
    while waiting:
        part, move = waiting.pop(rng.integers(len(waiting))), rng.random()
        if move < 0.4:
            theta = refit(program.form, rng.permutation(7)[:3]).residual
            waiting.append(handle.prune(part.key, theta, best.cutoff))
        elif move < 0.8 and part.node.slots:
            waiting += handle.split(part.key, rng.choice(part.node.free))
        elif move > 0.98:
            waiting = [handle.whole()]
        else:
            list(handle.exhaust(part.key, best))
        assert partition.weakest.bound.lower <= optimum
    found = program.refitted(best.proposal)
    # A column and its near repeat can make the best fit, and then its rounding is all that is left.
    accuracy = max(1e-6, 4 * found.rounding)
    assert found.objective == pytest.approx(optimum, rel=accuracy)
    assert partition.weakest.bound.lower == pytest.approx(
        optimum, rel=max(accuracy, 2 * partition.weakest.bound.error / optimum)
    )


@pytest.mark.parametrize("k", range(1, 8))
def test_enumeration_meets_every_support_once(monkeypatch, k):
    monkeypatch.setattr("mtlopt.subsets.check._BATCH_ENTRIES", 300)
    form, seen = program_of(F.cip(*labelled(), k)).form, []
    advice = SimpleNamespace(cutoff=math.inf, dual_point=seen.append, guess_rows=None)
    handle = Supports(form).steering()
    assert sum(handle.exhaust(handle.whole().key, advice)) == math.comb(8, k)
    assert sorted(tuple(sorted(each)) for each in seen) == list(combinations(range(8), k))


def test_a_strangers_support_is_refitted():
    X, C = labelled()
    A, B = model.matrices(X, C)
    program = program_of(F.cip(X, C, 3))
    expected = pytest.approx(ridge_value(A[:, [1, 6]], B, 0.1))
    assert program.refitted_objective([6, 1]) == expected
    assert program.refitted_objective(np.isin(range(8), [1, 6])) == expected
    assert program.refitted_objective([]) == pytest.approx(np.sum(B**2) / 2)
    assert program.refitted_objective([0, 1, 2, 3]) == math.inf
    assert program.session(1e-6).judge([0, 1, 2, 3]).objective == math.inf
    assert program_of(F.cip_criterion(X, C, 3)).refitted_objective([0, 1]) == math.inf
