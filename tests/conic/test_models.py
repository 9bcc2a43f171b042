"""Every model is proved, and no claim is false against a closed form or a much tighter solve."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solution import failure_solution
from scipy.special import logsumexp

import mtlopt as mo
from tests.conic.models import MODELS, A, b, optimum_of, posed


@pytest.mark.parametrize("name", MODELS)
def test_the_optimum_is_enclosed(name):
    model, _ = posed(name)
    solution, (optimum, doubt) = mo.from_cvxpy(model).solve(), optimum_of(name)
    assert solution.status == "optimal"
    assert solution.bound <= optimum + doubt * abs(optimum)
    assert solution.objective >= optimum - doubt * abs(optimum)
    for variable in model.variables():
        variable.save_value(solution[variable.name()])
    if name != "weighted_mean":  # CVXPY evaluates it with its weights rounded
        assert model.objective.value == pytest.approx(solution.objective, rel=1e-6, abs=0)


def test_a_solver_that_stalls_is_tried_in_other_units():
    x, costs = cp.Variable(8000), np.random.default_rng(0).normal(size=8000)
    model = cp.Problem(cp.Minimize(costs @ x - cp.sum(cp.entr(x))), [cp.sum(x) == 1])
    solution = mo.from_cvxpy(model).solve()
    assert solution.status == "optimal"
    assert solution.bound <= -logsumexp(-costs) <= solution.objective


@pytest.mark.parametrize("name", list(MODELS)[::5])
def test_a_stranger_is_judged_by_its_own_variables(name):
    problem = mo.from_cvxpy(posed(name)[0])
    values, rng = dict(problem.solve(1e-8).values), np.random.default_rng(0)
    assert mo.verify(problem, values).verdict == "pass"
    spoiled = {key: v * rng.uniform(0.8, 1.2, v.shape) for key, v in values.items()}
    assert mo.verify(problem, spoiled).verdict == "fail"


@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.UNBOUNDED])
@pytest.mark.parametrize("name", ["lasso", "rmtl", "meb"])
def test_no_reference_passes_on_a_solvers_status(name, status, monkeypatch):
    unpack = cp.Problem.unpack
    monkeypatch.setattr(cp.Problem, "unpack", lambda own, _: unpack(own, failure_solution(status)))
    data = mo.Tasks(A, np.sign(b))
    problem = getattr(mo.formulations, name)(A if name == "meb" else data)
    with pytest.raises(RuntimeError, match="found no feasible point"):
        problem.solve(method="reference")
