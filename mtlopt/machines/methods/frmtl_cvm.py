"""The core vector machine for FrMTL (Shi, Wang, Xu and Wang, 2017), on min alpha'H alpha.

    core set += the example of least (H alpha)_i;   alpha = the exact minimum on the core set

FrMTL is the centre-constrained ball with the kernel H = Q + I / C and the offsets eta - diag(H), so
that example is the one farthest from the centre. It ends once all are within (1 + eps) R.
"""

import math
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.common import Dual, MachineSettings, machine_method, starting_dual
from mtlopt.optimize.simplex import SimplexQP, core_set
from mtlopt.optimize.time_forecast import TimeForecast


@dataclass(frozen=True)
class CvmSettings(MachineSettings):
    """A larger `eta` only loosens the test that `eps` sets. By default it is max diag(H)."""

    eps: float = 0.0
    eta: float | None = None


def _iterate(machine: Machine, progress: Progress, settings: CvmSettings) -> Steps[Proposal]:
    examples, signs, ridge = machine.examples, machine.signs, Dual(machine).ridge
    diagonal, every, eps = examples.diagonal + ridge, np.arange(len(examples)), settings.eps
    eta = settings.eta or float(diagonal.max())
    if eta < diagonal.max():
        raise ValueError(f"eta must be at least max diag(H) = {diagonal.max():.17g}, not {eta}")

    def columns(rows: Array) -> Array:
        block = examples.block(rows, every)
        block *= signs
        block *= signs[rows, None]
        block[np.arange(len(rows)), rows] += ridge[rows]
        return block

    # Half of the memory is for columns, and half for the core's factor with its room to grow.
    memory, start = int(settings.memory_limit), np.abs(starting_dual(machine, progress))
    largest_core = math.isqrt(memory // 36)
    start[np.argsort(-start)[largest_core:]] = 0
    # On the simplex eta is a constant, which only the stopping test sees.
    qp = SimplexQP(columns, diagonal, 0.0, start=start, cache_bytes=memory // 2)
    report_at, limit, time = 0, None, TimeForecast(examples.kernel, examples.X, progress)
    for step, _ in enumerate(core_set(qp)):
        if qp.gap <= eps * (2 + eps) * (eta - qp.value):
            break
        if len(qp.support) > largest_core:
            limit = f"memory_limit, with {len(qp.support):,} core vectors"
            break
        if not examples.is_linear and not time.allows(len(examples) * len(qp.support)):
            limit = OUT_OF_TIME
            break
        if step >= report_at or qp.gap <= progress.tol * qp.value or progress.seconds_left <= 0:
            report_at = 3 * step // 2 + 8
            yield Proposal(signs * qp.weights)
    yield Proposal(signs * qp.weights)
    return limit


def _unless_frmtl(machine: Machine) -> str | None:
    return None if machine.learns_margin else "it needs frmtl, whose dual is an enclosing ball"


CVM = machine_method("cvm", _iterate, CvmSettings, _unless_frmtl)
