"""Random sums of terms, against the reference and against a twin in bare CVXPY."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.data.generators import related_tasks
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.repair import Proposal
from tests.sums.random_problems import random_sum
from tests.sums.sweep import WITH_MATRICES, outcome, runs_off


def problems_with_a_minimum(seeds):
    """A refusal counts only if the twin bears it out."""
    for seed in seeds:
        twins = random_sum(seed)
        try:
            yield seed, twins.problem(), twins.bare()
        except mo.InfeasibleError:
            assert twins.bare().solve("CLARABEL") == np.inf, seed
        except mo.UnboundedError:
            assert runs_off(twins.bare()), seed


def test_a_wrong_refusal_would_be_noticed(monkeypatch):
    def refuse(*arguments, **options):
        raise mo.UnboundedError

    monkeypatch.setattr("mtlopt.sums.program.require_minimum", refuse)
    with pytest.raises(AssertionError):
        list(problems_with_a_minimum([0]))


# Barely separable classes: the optimum is 0, and needs weights a thousand times the usual.
BARELY_SEPARABLE = 143


def test_a_barely_separable_problem_gets_a_true_bound_even_if_it_does_not_close():
    solution = random_sum(BARELY_SEPARABLE).problem().solve(max_iter=17, warn=False)
    assert solution.bound == 0 <= solution.objective < 1e-3


def test_an_answer_near_an_exact_fit_is_judged_as_it_is():
    problem = random_sum(243).problem()  # its optimum is 0, and needs the columns of V to be equal
    exact = problem.solve(warn=False).values
    near = {**exact, "V": exact["V"] * (1 + 2.0**-47 * np.arange(3))}
    assert program_of(problem).judge_values(exact).exact_fit
    assert not program_of(problem).judge_values(near).exact_fit


@pytest.mark.parametrize("first", range(0, 200, 40))
def test_random_sums_certify(first):
    for seed, problem, bare in problems_with_a_minimum(
        sorted(set(range(first, first + 40)) - {BARELY_SEPARABLE})
    ):
        fast, reference = problem.solve(), problem.solve(method="reference", warn=False)
        with warnings.catch_warnings(action="ignore"):
            independent = bare.solve("CLARABEL")
        assert fast.status == "optimal", seed
        if fast.bound == 0:  # an exact fit, which interior points only approach
            assert max(fast.objective, reference.objective, independent) < 1e-6, seed
            continue
        assert reference.status == "optimal", seed
        assert fast.objective == pytest.approx(reference.objective, rel=1e-6), seed
        assert fast.objective == pytest.approx(independent, rel=1.1e-6), seed
        assert max(fast.bound, reference.bound) <= min(fast.objective, reference.objective)


@pytest.mark.parametrize("first", [0, 20, 70_000])
def test_random_sums_of_the_whole_language_certify(first):
    for seed in range(first, first + 20):
        assert outcome(seed)[0] in ("certified", "infeasible", "no minimum"), seed


def test_random_sums_with_the_matrix_terms_certify():
    for seed in range(WITH_MATRICES, WITH_MATRICES + 12):
        assert outcome(seed)[0] == "certified", seed


@pytest.mark.parametrize(("seed", "truth"), [(139, "certified"), (286, "infeasible")])
def test_a_nuclear_ball_of_a_map_conflicts_only_where_it_does(seed, truth):
    assert outcome(seed)[0] == truth


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    rows=st.integers(2, 20),
    x_unit=st.sampled_from([1e-6, 1, 1e6]),
    y_unit=st.sampled_from([1e-6, 1, 1e6]),
)
def test_every_method_finds_one_optimum_in_any_units(seed, rows, x_unit, y_unit):
    data = related_tasks(3, rows, 6, seed=seed)
    expected = F.low_rank_row_sparse(data, 5, 3).to_cvxpy().solve("CLARABEL") * y_unit**2
    restated = mo.Tasks(x_unit * data.X, y_unit * data.y, task=data.task)
    problem = F.low_rank_row_sparse(restated, 5 * x_unit * y_unit, 3 * x_unit * y_unit)
    solutions = [problem.solve(method=method) for method in ("auto", "alm", "reference")]
    solutions.append(problem.solve(method="reference", solver="SCS"))
    assert all(s.status == "optimal" for s in solutions)
    assert [s.objective for s in solutions] == pytest.approx([expected] * 4, rel=1.1e-6, abs=0)
    assert max(s.bound for s in solutions) <= min(s.objective for s in solutions)


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000), noise=st.sampled_from([1e-6, 1e-2, 1.0]))
def test_no_dual_point_however_wrong_bounds_above_the_optimum(seed, noise):
    for _, problem, _ in problems_with_a_minimum([seed]):
        program, solution = program_of(problem), problem.solve(max_iter=10, warn=False)
        x, rng = centred(program.form, solution.values), np.random.default_rng(seed)
        duals = program.judge(Proposal(x)).duals
        wrong = {name: y + noise * rng.standard_normal(y.shape) for name, y in duals.items()}
        assert program.judge(Proposal(x, wrong)).bound <= solution.objective
