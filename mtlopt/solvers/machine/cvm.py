"""The paper's core vector machine: FrMTL as a centre-constrained ball in the kernel H."""

import math
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import Array, nonnegative_number, positive_number
from mtlopt.problems.machine.program import Machine, Proposal
from mtlopt.solvers.machine.options import MEMORY_LIMIT, checked_memory, starting_dual
from mtlopt.solvers.run import Run
from mtlopt.solvers.simplex import SimplexQP, core_set


def cvm(
    program: Machine,
    run: Run,
    eps: float = 0.0,
    eta: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> Iterator[Proposal]:
    """Grow a core set by the farthest point, until all lie within (1 + eps) R or the gap closes."""
    if not program.squared:
        raise ValueError("method 'cvm' needs frmtl: the dual of rmtl is no enclosing ball")
    examples, every = program.examples, np.arange(len(program.examples))
    eps, memory = nonnegative_number(eps, "eps"), checked_memory(memory_limit)
    diagonal = examples.diagonal + program.ridge
    eta = float(diagonal.max()) if eta is None else positive_number(eta, "eta")
    if eta < diagonal.max():
        raise ValueError(f"eta must be at least max diag(H) = {diagonal.max():.17g}, not {eta}")

    def columns(rows: Array) -> Array:
        block = examples.block(rows, every)
        block *= examples.sign
        block *= examples.sign[rows, None]
        block[np.arange(len(rows)), rows] += program.ridge[rows]
        return block

    # Half of the memory is for columns, and half for the core's factor with its room to grow.
    largest_core = math.isqrt(int(memory) // 36)
    start = starting_dual(program, run)
    start[np.argsort(-start)[largest_core:]] = 0
    # On the simplex eta is a constant, which only the stopping test sees.
    qp = SimplexQP(columns, diagonal, 0.0, start=start, cache_bytes=int(memory) // 2)
    report_at = 0
    for step, _ in enumerate(core_set(qp)):
        if qp.gap <= eps * (2 + eps) * (eta - qp.value):
            break
        if len(qp.support) > largest_core:
            run.give_up(f"memory_limit, with {len(qp.support):,} core vectors")
            break
        if step >= report_at or qp.gap <= run.tol * qp.value or run.seconds_left <= 0:
            report_at = 3 * step // 2 + 8
            yield Proposal(qp.weights.copy())
    yield Proposal(qp.weights.copy())
