"""Small machines, and what they must equal."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.data.generators import related_tasks
from mtlopt.machines.form import Proposal
from mtlopt.machines.methods.auto import ALGORITHMS, METHODS

MACHINES = [
    (F.frmtl, "penalized"),
    (F.frmtl, "none"),
    (F.rmtl, "penalized"),
    (F.rmtl, "none"),
    (F.rmtl, "shared"),
]
every_machine = pytest.mark.parametrize(("machine", "bias"), MACHINES)
both_machines = pytest.mark.parametrize("machine", [F.frmtl, F.rmtl])
both_kernels = pytest.mark.parametrize("kernel", [mo.Linear(), mo.RBF(0.3)], ids=repr)


def small(n_tasks=3, n_rows=12, n_features=3, seed=0):
    return related_tasks(n_tasks, n_rows, n_features, noise=2, classes=True, seed=seed)


def methods_of(machine, kernel):
    linear = ["newton", "dual_cd"] if kernel == mo.Linear() else []
    ball = ["cvm"] if machine is F.frmtl else []
    return ["auto", "reference", "low_rank", "coordinate", *linear, *ball]


def distinct_methods(problem):
    """Those that apply, but for other names of the same algorithms and for sequences of them."""
    others = METHODS.keys() - ALGORITHMS.keys() if program_of(problem).family == "machine" else ()
    return [name for name in problem.methods if name not in others]


def rbf(X, Z, gamma=0.3):
    return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))


def solved(problem, tol=1e-6, **options):
    solution = problem.solve(tol, **options)
    assert solution.status == "optimal", solution
    return solution


def judged(problem, alpha):
    program = program_of(problem)
    return program.judge(Proposal(program.read_alpha(alpha)))


def value_of(model):
    return model.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)


def assert_brackets(solution, optimum):
    slack = 1e-8 * abs(optimum)
    assert solution.bound - slack <= optimum <= solution.objective + slack
    assert solution.objective == pytest.approx(optimum, rel=1.1e-6, abs=0)
