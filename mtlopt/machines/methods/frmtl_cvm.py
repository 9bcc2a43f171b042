"""The core vector machine (Tsang, Kwok and Cheung, 2005; for FrMTL, Shi et al., 2017).

    core set += the point farthest from the centre;   the ball = the core set's exact ball

until every point is within (1 + eps) R of the centre. FrMTL is the centre-constrained ball with
the kernel H = Q + I / C and the offsets eta - diag(H).
"""

import math
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array, nonnegative_number, positive_number
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.dual import Dual, MachineSettings, on_own_threads, starting_dual
from mtlopt.optimize.simplex import SimplexQP, core_set
from mtlopt.optimize.time_forecast import Pace


@dataclass(frozen=True)
class MachineCvmSettings(MachineSettings):
    """A larger `eta` only loosens the test that `eps` sets. By default it is max diag(H)."""

    eps: float = 0.0
    eta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        nonnegative_number(self.eps, "eps")
        if self.eta is not None:
            positive_number(self.eta, "eta")


@on_own_threads
def machine_cvm(machine: Machine, progress: Progress, settings: MachineCvmSettings) -> Steps:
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
    report_at, limit, pace = 0, None, Pace(examples.kernel, examples.X, progress)
    for step, _ in enumerate(core_set(qp)):
        if qp.gap <= eps * (2 + eps) * (eta - qp.value):
            break
        if len(qp.support) > largest_core:
            limit = f"memory_limit, with {len(qp.support):,} core vectors"
            break
        if not examples.is_linear and not pace.allows(len(examples) * len(qp.support)):
            limit = OUT_OF_TIME
            break
        if step >= report_at or qp.gap <= progress.tol * qp.value or progress.seconds_left <= 0:
            report_at = 3 * step // 2 + 8
            yield Proposal(signs * qp.weights)
    yield Proposal(signs * qp.weights)
    return limit
