"""A sample of the sweep, and what every family's problems must do."""

import contextlib
import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import mtlopt as mo
from mtlopt.core.problem import program_of
from mtlopt.machines.methods.auto import ALGORITHMS
from tests.proof.sweep import FAMILIES, falsehood, outcome, sweep

each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
def test_no_claim_is_false_and_nearly_all_are_proved(family):
    counts = {"sums": 70, "raw sums": 35, "deviances": 12, "bounds": 14, "matrices": 14}
    tally = sweep(family, range(counts.get(family, 50)))
    assert not any(tally[word] for word in ("false", "refused", "contradicted"))
    assert tally["solvable and proved"] >= 0.97 * tally["solvable"] > 0
    assert tally["confirmed"] >= 0.97 * tally["proved"]


@each_family
def test_a_false_claim_would_be_noticed(family):
    problem, oracle = FAMILIES[family].case(1)
    solution = problem.solve(1e-8)
    slightly = 1e-7 * abs(solution.objective)
    assert falsehood(family, solution, oracle) is None
    assert falsehood(family, replace(solution, bound=solution.bound + slightly), oracle)
    assert falsehood(family, replace(solution, objective=solution.objective - slightly), oracle)


def test_a_bound_that_the_oracle_cannot_confirm_is_counted_apart(monkeypatch):
    problem, oracle = FAMILIES["machines"].case(1)

    def wide(solution):
        lower, upper, attained = oracle(solution)
        return lower - abs(lower), upper, attained

    monkeypatch.setattr(FAMILIES["machines"], "case", lambda seed: (problem, wide))
    assert outcome("machines", 1)[0][0] == "undecided"


def problems(family):
    if family in FAMILIES:
        return [FAMILIES[family].case(seed)[0] for seed in range(4)]
    if family == "row budgets":
        return [FAMILIES["sums"].case(4000, budget=True)[0]]
    x = cp.Variable(3, name="x")
    return [mo.from_cvxpy(cp.Problem(cp.Minimize(cp.norm(x - np.arange(3))), [cp.sum(x) == 1]))]


every_kind = pytest.mark.parametrize("family", [*FAMILIES, "row budgets", "cvxpy"])


@every_kind
def test_problems_pickle_before_and_after_a_solve(family):
    for problem in problems(family):
        before = pickle.dumps(problem)
        solution = pickle.loads(pickle.dumps(problem.solve()))
        for twin in map(pickle.loads, (before, pickle.dumps(problem))):
            again = twin.solve()
            assert again.status == solution.status
            assert again.bound <= solution.objective and solution.bound <= again.objective


@every_kind
def test_a_method_is_listed_just_if_it_applies(family):
    # The first raw sum has 1e20 for "no bound", on which CVXPY's solvers give no point at all.
    for problem in problems(family)[family == "raw sums" :]:
        for method in program_of(problem).methods():
            refused = pytest.raises(ValueError, match="does not apply")
            with contextlib.nullcontext() if method in problem.methods else refused:
                made_by = problem.solve(method=method, max_iter=2, warn=False).method
                is_sequence = method in ("adaptive", "orthogonal")
                assert made_by in ALGORITHMS if is_sequence else made_by == method


def test_the_reference_is_not_listed_for_a_term_with_no_cvxpy_form():
    class square(mo.Penalty):
        def value(self, W):
            return np.sum(W**2)

        def gradient(self, W):
            return 2 * W

        def conjugate(self, G):
            return np.sum(G**2) / 4

    W = mo.Block("W")
    problem = mo.Problem(mo.squared_loss(mo.Tasks(np.eye(3), np.ones(3)), W) + square(W))
    assert problem.methods == ("admm", "splitting", "semismooth_newton", "alm")
    assert mo.verify(problem).verdict == "inconclusive"
