"""The solvers against known optima, enumeration and bare CVXPY."""

import math
from importlib import import_module
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from formulations.cip import model
from mtlopt import formulations as F
from tests.subset import instances
from tests.subset.instances import best_criterion, best_regression, labelled

seeds = st.integers(0, 10**6)
spaces = st.sampled_from(["class", "sample"])
ENUMERATION = {"method": "reference", "solver": "enumeration"}


def assert_proves(solution, optimum):
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-6, abs=1e-14)
    assert solution.bound <= optimum * (1 + 1e-7) + 1e-14


@pytest.mark.parametrize("how", [{}, ENUMERATION], ids=["default", "enumeration"])
@pytest.mark.parametrize(
    ("space", "ridge", "optimum", "support"),
    [("class", 0.01, 2.0002482, [3, 7, 16, 19]), ("sample", 1, 0.38748847, [1, 3, 4, 57])],
)
def test_known_optima_of_emotions(data_folder, how, space, ridge, optimum, support):
    solution = F.cip(*instances.emotions(data_folder), 4, 0, ridge, space).solve(**how)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-7)
    assert solution.support.tolist() == support


@settings(max_examples=80)
@given(seeds, st.integers(1, 8), st.sampled_from([0, 1e-9, 1e-3, 0.1, 10]), spaces, st.booleans())
def test_regression_matches_enumeration(seed, k, ridge, space, multi_label):
    X, C = labelled(seed, n=7 + seed % 30, d=9, classes=4, multi_label=multi_label)
    problem, optimum = F.cip(X, C, k, 0, ridge, space), best_regression(X, C, k, ridge, space)
    assert_proves(problem.solve(), optimum)
    assert_proves(problem.solve(**ENUMERATION), optimum)


@settings(max_examples=12)
@given(seeds, st.sampled_from([1e-4, 0.02, 0.15]), st.sampled_from([0, 0.05]), spaces)
def test_row_penalty_matches_bare_cvxpy_on_every_support(seed, lam, ridge, space):
    X, C = labelled(seed, d=6)
    k = 2 + seed % 3
    optimum, _ = model.enumerate_regression(*model.matrices(X, C, space), k, lam, ridge)
    assert_proves(F.cip(X, C, k, lam, ridge, space).solve(), optimum)
    assert_proves(F.cip(X, C, k, lam, ridge, space).solve(**ENUMERATION), optimum)


@settings(max_examples=40)
@given(seeds, st.integers(1, 10), st.sampled_from([1, 0.1]))
def test_criterion_matches_enumeration(seed, k, size):
    X, C = labelled(seed, d=10, multi_label=seed % 2)
    S = size * model.class_similarity(C)  # A small S is overshot, which makes the choice hard.
    optimum = (
        min(F.residual_class_correlation(X, C, J, S) for J in combinations(range(10), k))
        if size != 1
        else best_criterion(X, C, k)
    )
    assert_proves(F.cip_criterion(X, C, k, S).solve(), optimum)
    assert_proves(F.cip_criterion(X, C, k, S).solve(**ENUMERATION), optimum)


@settings(max_examples=12)
@given(seeds, st.sampled_from([(0, 0), (0, 0.003), (0, 0.3), (0.03, 0), (0.01, 0.1)]), spaces)
def test_branching_matches_enumeration(seed, weights, space):
    X, C = labelled(seed, n=30, d=22 if weights[0] else 34, classes=7, correlation=2)
    problem = F.cip(X, C, 4 if weights[0] else 5, *weights, space)
    optimum = problem.solve(**ENUMERATION).objective
    assert_proves(problem.solve(), optimum)
    with mock.patch.object(
        import_module("mtlopt.subsets.methods.search"), "_MOST_ENUMERATION_WORK", 0
    ):
        assert_proves(problem.solve(budget=math.inf), optimum)


def test_the_search_betters_a_local_optimum():
    bettered = 0
    for seed in range(10):
        problem = F.cip(*labelled(seed, n=14, d=24, correlation=3), 4, 0, 1e-3, "sample")
        local, proved = problem.solve(budget=0), problem.solve()
        assert (local.status, proved.status) == ("unproved", "optimal")
        bettered += proved.objective < 0.99 * local.objective
    assert bettered


@pytest.mark.parametrize("space", ["class", "sample"])
def test_no_single_swap_betters_the_heuristic(monkeypatch, space):
    monkeypatch.setattr("mtlopt.subsets.methods.swaps._SHORTLIST", 2)
    X, C = labelled(3, d=25, classes=6, correlation=3)
    A, B = model.matrices(X, C, space)
    solution = F.cip(X, C, 5, 0, 0.01, space).solve(budget=0)
    chosen = set(solution.support)
    swapped = [sorted(chosen - {i} | {j}) for i in chosen for j in set(range(25)) - chosen]
    assert solution.objective <= min(instances.ridge_value(A[:, J], B, 0.01) for J in swapped)


def test_the_objective_is_that_of_w():
    X, C = labelled()
    A, B = model.matrices(X, C, "sample")
    solution = F.cip(X, C, 7, 0.2, 0.3, "sample").solve()
    bare = model.convex_regression(A, B, 0.2, 0.3)
    bare.var_dict["W"].value = solution["W"]
    assert solution.objective == pytest.approx(bare.objective.value, rel=1e-12)
    assert 0 < len(solution.support) < 7
    assert np.flatnonzero(solution["W"].any(axis=1)).tolist() == solution.support.tolist()


@pytest.mark.parametrize(("space", "form"), [("class", np.array), ("sample", sp.csr_array)])
def test_without_k_it_is_the_convex_problem(space, form):
    X, C = labelled()
    X[X < 0.5] = 0
    optimum = model.convex_regression(*model.matrices(X, C, space), 0.1, 0.1).solve("CLARABEL")
    solution = F.cip(form(X), C, None, 0.1, 0.1, space).solve(tol=1e-9)
    assert_proves(solution, optimum)
    assert solution.support.tolist() == F.cip(X, C, 8, 0.1, 0.1, space).solve().support.tolist()
    with pytest.raises(ValueError, match="predicts nothing"):
        solution.predict(X)


@pytest.mark.parametrize(("lam", "ridge"), [(0, 0.1), (0.05, 0.1), (0.05, 0)])
def test_scip_finds_the_optimum_but_its_word_is_no_proof(lam, ridge):
    pytest.importorskip("pyscipopt")
    X, C = labelled(1, d=6, correlation=2)
    optimum, _ = model.enumerate_regression(*model.matrices(X, C, "sample"), 2, lam, ridge)
    problem = F.cip(X, C, 2, lam, ridge, "sample")
    alone = problem.solve(method="reference", solver="SCIP")
    assert alone.objective == pytest.approx(optimum, rel=1e-6)
    assert alone.status == "unproved"
    assert_proves(problem.solve(method="reference"), optimum)


def test_mixed_integer_models_agree_with_the_bare_ones():
    pytest.importorskip("pyscipopt")
    X, C = labelled(2, d=6)
    for ours, bare in [
        (F.cip(X, C, 2, 0.02, 0.1), model.regression(*model.matrices(X, C), 2, 0.02, 0.1)),
        (F.cip_criterion(X, C, 2), model.criterion(X, C, 2)),
    ]:
        objective = ours.solve().objective
        assert bare.solve(solver="SCIP") == pytest.approx(objective, rel=1e-4)
        assert ours.to_cvxpy().solve(solver="SCIP") == pytest.approx(objective, rel=1e-4)


@pytest.mark.filterwarnings("ignore::mtlopt.errors.LimitWarning")
@pytest.mark.parametrize(("space", "lam"), [("class", 0), ("class", 0.2), ("sample", 0.2)])
def test_padm_follows_the_papers_steps(space, lam):
    X, C = labelled(4, d=15, classes=4)
    (A, B), a, S = model.matrices(X, C, space), model.matrices(X, C)[0], model.class_similarity(C)
    b = np.linalg.norm(A, 2) ** 2
    W = V = np.zeros((15, 4))
    support = np.argsort([np.sum((np.outer(c, c) - S) ** 2) for c in a.T])[:4]
    for _ in range(12):
        U = W - V / b
        U = U * np.maximum(0, 1 - lam / b / (np.linalg.norm(U, axis=1, keepdims=True) + 1e-300))
        masked = A * np.isin(np.arange(15), support)
        W = (W - masked.T @ (masked @ W - B) / b + U + V / b) / (2 + 0.1 / b)
        support = np.argsort([np.sum((np.outer(A[:, j], W[j]) - B) ** 2) for j in range(15)])[:4]
        V = V - b * (W - U)
    problem = F.cip(X, C, 4, lam, 0.1, space)
    solution = problem.solve(method="padm", steps=12)
    refitted = model.convex_regression(A[:, support], B, lam, 0.1).solve("CLARABEL")
    assert solution.objective == pytest.approx(refitted, rel=1e-6)
    assert solution.bound <= problem.solve().objective * (1 + 1e-12)


def test_a_hopeless_search_ends_at_once_and_beats_abess(data_folder):
    abess = pytest.importorskip("abess")
    X, y = instances.matlab(data_folder, "warpAR10P")
    solution = F.cip(X, y, 20, space="sample").solve()
    assert solution.status == "unproved"
    assert 0.5 * solution.objective < solution.bound < solution.objective
    assert len(solution.history) < 10
    A, B = model.matrices(X.astype(float), np.eye(10)[y - 1], "sample")
    theirs = abess.MultiTaskRegression(support_size=[20]).fit(A, B).coef_.any(axis=1)
    assert solution.objective <= instances.ridge_value(A[:, theirs], B, 0.1)


def test_a_spent_budget_warns_and_more_of_it_proves_more():
    problem = F.cip(*labelled(n=60, d=80, classes=6, correlation=2), 12, 0, 0.05, "sample")
    with pytest.warns(mo.LimitWarning, match="budget"):
        less, again, more = (problem.solve(budget=budget) for budget in (0.1, 0.1, 1))
    assert less.status == "limit"
    assert less.bound == again.bound < more.bound < more.objective <= less.objective


def test_a_time_limit_stops_an_endless_search():
    problem = F.cip(*labelled(n=60, d=200), 20, 0, 1e-3, "sample")
    with pytest.warns(mo.LimitWarning, match="time limit"):
        assert len(problem.solve(budget=math.inf, time_limit=0.05).support) == 20


def test_a_start_is_used_where_it_is_better():
    problem = F.cip(*labelled(1, n=14, d=24, correlation=3), 4, 0, 1e-3, "sample")
    best = problem.solve()
    assert problem.solve(budget=0).objective > best.objective
    assert problem.solve(budget=0, start=best).objective == pytest.approx(best.objective)
    assert problem.solve(start={"support": [99, 100]}).objective == pytest.approx(best.objective)
