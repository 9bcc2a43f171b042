"""Kernel ridge regression, whose dual is one linear system. It loads no compiled code.

(G + diag(ridge)) x + b = target,    with sum(x) = 0 if the bias b is free, and else b = 0
"""

from contextlib import suppress

import numpy as np

from mtlopt.core.method import Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.common import Dual, MachineSettings, machine_method, starting_dual


def _iterate(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps[Proposal]:
    dual, every = Dual(machine), np.arange(len(machine.examples))
    fits, x = 32 * len(every) ** 2 <= settings.memory_limit, starting_dual(machine, progress)
    if fits:
        matrix = machine.examples.block(every, every) + np.diag(dual.ridge)
        with suppress(np.linalg.LinAlgError):
            x, response = np.linalg.solve(matrix, np.c_[dual.target, np.ones(len(x))]).T
            x = x - response * (x.sum() / response.sum()) if machine.free_bias else x
    yield Proposal(x)
    return None if fits else "memory_limit"


def _unless_ridge(machine: Machine) -> str | None:
    pieces, (least, most) = machine.loss.conjugate_pieces, machine.loss.slopes
    is_squared = pieces and not pieces[2] and np.isinf(least).all() and np.isinf(most).all()
    return None if is_squared else "it needs the squared loss"


DIRECT = machine_method("direct", _iterate, MachineSettings, _unless_ridge)
