"""Every fast method by name, and the table that `method="auto"` follows."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mtlopt.core.method import by_name
from mtlopt.core.table import Entry, Table
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.machines.form import ILL_CONDITIONED, Machine, Proposal
from mtlopt.machines.methods.blocks import small_subtrees
from mtlopt.machines.methods.common import MachineSettings
from mtlopt.machines.methods.decomposition import DECOMPOSITION
from mtlopt.machines.methods.frmtl_cvm import CVM
from mtlopt.machines.methods.kernel_ridge import DIRECT
from mtlopt.machines.methods.linear_kernel import DUAL_COORDINATE_DESCENT, NEWTON_CG
from mtlopt.machines.methods.newton_system import has_direct_solve
from mtlopt.machines.methods.nystrom import LEAST_FORECAST, NYSTROM
from mtlopt.machines.methods.orthogonal import (
    INTERIOR_POINT,
    QR_NEWTON,
    ROTATED_NEWTON,
    dense_size,
)

Turns = tuple[Entry[Machine, Proposal], ...]


def _cancels(machine: Machine) -> bool:
    """Whether there are explicit features whose products lose too many digits."""
    if machine.examples.is_linear:
        is_long = machine.conditioning[:-1].max() > ILL_CONDITIONED
    else:  # past this, the rounding of an expansion in a kernel's values is over 2e-7
        is_long = machine.curvature_ratio * np.mean(machine.examples.kernel_diagonal) > 3e7
    return bool(is_long) and machine.explicit is not None


def _is_linear(machine: Machine) -> bool:
    return machine.examples.is_linear and not _cancels(machine)


def _is_implicit(machine: Machine) -> bool:
    return not machine.examples.is_linear and not _cancels(machine)


def _is_wide(machine: Machine) -> bool:
    """Whether a direct Newton step is too large, while an example moves few tasks' weights."""
    X, M = machine.examples.X, machine.examples.task_kernel
    if X.shape[1] <= (60 if sp.issparse(X) else 300) and has_direct_solve(M, X.shape[1] + 1):
        return False
    return _is_linear(machine) and (isinstance(M, TreeKernel) or M.n_tasks <= 32)


def _has_few_weights(machine: Machine) -> bool:
    """Whether a dense factorisation is quicker than Newton's many cheaper steps."""
    return dense_size(machine) <= 600 or dense_size(machine) == len(machine.examples)


def _worthwhile_rank(machine: Machine) -> dict[str, int]:
    """A Newton step costs about n r^2 + 3 T r^3, and decomposition some hundreds of n^2."""
    n, T = len(machine.examples), machine.examples.n_tasks
    if small_subtrees(machine.examples, MachineSettings.memory_limit / 2) is not None:
        return {"max_rank": int(20 * math.sqrt(n)), "gives_up": True}  # a step costs a few n r
    rank = min(12 * math.sqrt(n), (30 * n**2 / T) ** (1 / 3), 4 * n / T)
    if n >= LEAST_FORECAST:  # without the tasks' Gram matrices, a step costs several n r^2
        rank = max(rank, 3 * math.sqrt(n))
    return {"max_rank": max(int(rank), 1), "gives_up": True}


def _if(
    reason: str, holds: Callable[[Machine], bool] = lambda machine: True
) -> Callable[[Machine], str | None]:
    return lambda machine: reason if holds(machine) else None


def _only(holds: Callable[[Machine], bool], turns: Turns) -> Turns:
    def narrowed(entry: Entry[Machine, Proposal]) -> Entry[Machine, Proposal]:
        return replace(entry, reason=lambda form: entry.reason(form) if holds(form) else None)

    return tuple(map(narrowed, turns))


_LONG = "explicit features whose products may cancel"
_ADAPTIVE: Turns = (
    Entry(NYSTROM, _if("a low-rank factor of the kernel while it pays"), _worthwhile_rank),
    Entry(DIRECT, _if("a small linear system", lambda machine: len(machine.examples) <= 512)),
    Entry(DECOMPOSITION, _if("few rows, or a spectrum that falls slowly"), is_last=True),
)
_DENSE: Turns = Entry(INTERIOR_POINT, _if(_LONG)), Entry(QR_NEWTON, _if(_LONG))
_ORTHOGONAL: Turns = (
    *_only(_has_few_weights, _DENSE),
    Entry(ROTATED_NEWTON, _if(_LONG)),
    *_only(lambda machine: not _has_few_weights(machine), _DENSE),
)

AUTO = Table(
    (
        *_only(_is_implicit, _ADAPTIVE),
        Entry(
            DUAL_COORDINATE_DESCENT,
            _if("a linear kernel with too many weights for a direct Newton step", _is_wide),
            lambda machine: {"max_passes": 300, "max_checks": 40},
        ),
        Entry(NEWTON_CG, _if("Newton's method on a linear kernel's weights", _is_linear)),
        *_ORTHOGONAL,
    )
)

ALGORITHMS = by_name(
    *(NYSTROM, DECOMPOSITION, DIRECT, CVM, NEWTON_CG, DUAL_COORDINATE_DESCENT),
    *(INTERIOR_POINT, QR_NEWTON, ROTATED_NEWTON),
)
METHODS = ALGORITHMS | by_name(
    replace(NYSTROM, name="low_rank"),
    replace(DECOMPOSITION, name="coordinate"),
    replace(NEWTON_CG, name="newton"),
    replace(DUAL_COORDINATE_DESCENT, name="dual_cd"),
    Table(_ADAPTIVE).named("adaptive", NYSTROM.obstacle, MachineSettings),
    Table(_ORTHOGONAL).named("orthogonal", ROTATED_NEWTON.obstacle, MachineSettings),
)
