"""`Problem.without`, against the same problem in CVXPY with the block held at 0."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks

DATA = related_tasks(3, 20, 4)
V, E, w0 = mo.Block("V"), mo.Block("E"), mo.Block("w0", shared=True)
b = mo.Block("b", shape=(1, 3))
FIT = mo.squared_loss(DATA, V + E) + 3 * mo.nuclear(V)
SHARED = mo.squared_loss(DATA, w0 + V, intercept=b) + mo.ridge(V) + mo.ridge(b)
SCALES = pd.DataFrame(np.arange(1.0, 13).reshape(4, 3), columns=[2, 0, 1])

CASES = {
    "an addend": (FIT + mo.l1(E), [], ["E"]),
    "a subtrahend": (FIT + mo.l1(E - 2 * V) + mo.ridge(E.T[:2].sum(axis=0)), [], ["E"]),
    "a square": (FIT + mo.row_sparse(V + E) ** 2 + mo.l1(E) ** 2, [], ["E"]),
    "a constant left": (FIT + mo.ridge(E - 1), [], ["E"]),
    "constraints": (FIT + mo.ridge(E), [E >= 0, V + E <= 0.2, E <= V + 0.3], ["E"]),
    "a broadcast": (SHARED + mo.nuclear(w0 + V) + mo.l1((w0 + V).sum(axis=1)), [], ["V"]),
    "labels": (SHARED + mo.l1(SCALES * (w0 + V)), [], ["V"]),
    "an intercept": (SHARED, [], ["b", "V"]),
    "every coefficient": (SHARED, [], ["w0", "V"]),
}


@pytest.mark.parametrize(("objective", "constraints", "names"), CASES.values(), ids=CASES)
def test_a_block_is_fixed_at_zero(objective, constraints, names):
    problem = mo.Problem(objective, constraints)
    before, twin = repr(problem), problem.to_cvxpy()
    held = [twin.var_dict[name] == 0 for name in names]
    optimum = cp.Problem(twin.objective, twin.constraints + held).solve(solver="CLARABEL")
    solution = problem.without(*names).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=2e-6)
    assert not any(solution[name].any() for name in names)
    assert problem.value(solution) == pytest.approx(optimum, rel=2e-6)
    assert repr(problem) == before


def test_what_is_left_of_a_named_formulation_is_the_simpler_one(tmp_path):
    ablated = F.low_rank_row_sparse(DATA, 3, 2, intercept=True).without("E")
    assert repr(ablated) == "minimize squared_loss(V) + 3 * nuclear(V)"
    solution, simpler = ablated.solve(1e-10), F.trace_norm(DATA, 3, intercept=True).solve(1e-10)
    assert solution.method == simpler.method
    assert solution[V + E] == pytest.approx(simpler["W"], abs=1e-4)
    solution.save(tmp_path / "model.mtl")
    predicted = mo.load(tmp_path / "model.mtl").predict(DATA.X, DATA.task)
    assert predicted == pytest.approx(simpler.predict(DATA.X, DATA.task), abs=1e-3)
    mo.save_instance(ablated, tmp_path / "instance.json")
    assert repr(mo.load_instance(tmp_path / "instance.json")) == repr(ablated)
    solution.save_certificate(tmp_path / "fit.cert")
    assert mo.recheck(tmp_path / "fit.cert").gap < 1e-8
    assert ablated.solve(start=solution).status == "optimal"


def test_an_ablation_tunes_the_weights_that_are_left():
    def low_rank(data, **weights):
        return F.low_rank_row_sparse(data, **weights).without("E")

    found, simpler = mo.tune(low_rank, DATA, cv=2), mo.tune(F.trace_norm, DATA, cv=2)
    assert found.best == pytest.approx(simpler.best, rel=1e-3)


def test_terms_and_constraints_go_by_the_names_in_a_solution():
    problem = mo.Problem(FIT + mo.l1(E) + 2 * mo.l1(E) + mo.ridge(V, name="mine"), [V >= 0])
    left = problem.without("l1(E)#2", "mine").without("V >= 0")
    assert repr(left) == repr(mo.Problem(FIT + mo.l1(E)))


def test_random_effects_and_folded_penalties_lose_a_block_too():
    pooled = F.random_effects(DATA).without("V", "b").solve()
    assert pooled.status == "optimal"
    assert pooled.predict(DATA.X, 0) == pytest.approx(pooled.predict(DATA.X, 2))
    folded = mo.Problem(FIT + mo.mcp(mo.l1(E)) + mo.scad(mo.l1(V - E))).without("E")
    assert repr(folded) == "minimize squared_loss(V) + 3 * nuclear(V) + scad(l1(V))"


def test_mistakes_are_named():
    problem = mo.Problem(FIT + mo.l1(E), [E >= 1])
    with pytest.raises(ValueError, match=r"nothing is named 'e'.*'V', 'E'.*'nuclear\(V\)'"):
        problem.without("e")
    with pytest.raises(ValueError, match="name a block or a term"):
        problem.without()
    with pytest.raises(ValueError, match="no loss left"):
        problem.without("squared_loss(V + E)")
    with pytest.raises(mo.InfeasibleError):
        problem.without("E").solve()
    with pytest.raises(ValueError, match="only a sum of terms"):
        F.kernel_machine(DATA).without("W")
