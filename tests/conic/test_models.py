"""Every model is proved, and no claim is false against a closed form or a much tighter solve."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solution import failure_solution
from scipy.special import logsumexp

import mtlopt as mo
from solvers.studies import semidefinite
from tests.conic.models import MODELS, A, b, optimum_of, posed
from tests.recheck.verdicts import rechecked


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


@pytest.mark.parametrize("name", ["normNuc", "sigma_max", "log_det", "lambda_max"])
def test_a_large_cone_is_proved_without_a_sparse_factor_of_its_moves(name, monkeypatch):
    monkeypatch.delattr("mtlopt.conic.repair.by_sparse_factors")
    model = semidefinite.models(18)[name]()
    solution = mo.from_cvxpy(model).solve()
    assert solution.status == "optimal" and len(solution.history) == 1
    assert solution.objective == pytest.approx(model.solve("CLARABEL"), rel=1e-6)
    assert rechecked(solution)[0] == "confirmed"


def test_a_large_cone_falls_back_on_the_sparse_factors(monkeypatch):
    def fail(*arguments):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("mtlopt.conic.repair.by_schur_complement", fail)
    assert mo.from_cvxpy(semidefinite.models(12)["normNuc"]()).solve().status == "optimal"


def test_a_large_cone_that_nothing_meets_is_refused():
    S = cp.Variable((14, 14), symmetric=True)
    model = cp.Problem(cp.Minimize(cp.trace(S)), [S >> 0, cp.lambda_max(S) <= 1, S[0, 1] >= 2])
    with pytest.raises(mo.InfeasibleError):
        mo.from_cvxpy(model).solve()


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
