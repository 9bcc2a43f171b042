"""Methods for the kernel machines."""

import scipy.sparse as sp

from mtlopt.problems.machine.program import Machine
from mtlopt.solvers.machine import coordinate, cvm, linear, low_rank, reference
from mtlopt.solvers.machine.newton_system import has_direct_solve
from mtlopt.solvers.machine.options import on_own_threads
from mtlopt.solvers.run import Choice, Method

METHODS: dict[str, Method] = {
    "reference": reference.reference,
    "cvm": cvm.cvm,
    "newton": on_own_threads(linear.newton),
    "dual_cd": linear.dual_cd,
    "adaptive": on_own_threads(low_rank.adaptive),
    "low_rank": on_own_threads(low_rank.low_rank),
    "coordinate": on_own_threads(coordinate.coordinate),
}

_MOST_NEWTON_FEATURES = {"dense": 300, "sparse": 60}


def choose(program: Machine) -> Choice:
    if not program.is_linear:
        return Choice("adaptive", "a non-linear kernel: a low-rank factor while it pays")
    X = program.examples.X
    narrow = X.shape[1] <= _MOST_NEWTON_FEATURES["sparse" if sp.issparse(X) else "dense"]
    if narrow and has_direct_solve(program.examples.task_kernel, X.shape[1] + 1):
        return Choice("newton", "a linear kernel on few features")
    return Choice("dual_cd", "a linear kernel with too many weights for a direct Newton step")
