"""Methods for the kernel machines."""

import scipy.sparse as sp

from mtlopt.problems.machine.program import Machine
from mtlopt.solvers.machine.coordinate import coordinate
from mtlopt.solvers.machine.cvm import cvm
from mtlopt.solvers.machine.linear import dual_cd, newton
from mtlopt.solvers.machine.low_rank import adaptive, low_rank
from mtlopt.solvers.machine.newton_system import has_direct_solve
from mtlopt.solvers.machine.reference import reference
from mtlopt.solvers.run import Choice, Method

METHODS: dict[str, Method] = {
    "reference": reference,
    "cvm": cvm,
    "newton": newton,
    "dual_cd": dual_cd,
    "adaptive": adaptive,
    "low_rank": low_rank,
    "coordinate": coordinate,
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
