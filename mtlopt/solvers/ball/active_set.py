"""Two ways to feed the farthest points to the exact simplex solver."""

from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import Array, nonnegative_number, positive_number
from mtlopt.problems.ball import BallProgram, Proposal
from mtlopt.solvers.run import Run
from mtlopt.solvers.simplex import SimplexQP, core_set
from mtlopt.threads import one_blas_thread

_LEAST_BATCH = 1024
_STEPS_BETWEEN_CHECKS = 32
# The support's Cholesky factor is dense.
_MOST_SUPPORT = 5_000
_SUPPORT_LIMIT = f"its limit of {_MOST_SUPPORT:,} support points (is the kernel too narrow?)"


def working_set(program: BallProgram, run: Run, memory_limit: float = 2**30) -> Iterator[Proposal]:
    """Solve exactly on the support and a batch of the farthest points, and repeat.

    The dual value rises every round, so no support comes twice and the method is finite.
    """
    cache_bytes = _bytes(memory_limit)
    ball = _start(program, run)
    rows = np.union1d(ball.support, _largest(program.heights, _LEAST_BATCH))
    value = -np.inf
    while True:
        start = np.zeros(len(rows))
        start[np.searchsorted(rows, ball.support)] = ball.weights
        with one_blas_thread():
            qp = _dual(program, rows, start, cache_bytes)
            for _ in range(len(rows)):
                if qp.solve(_STEPS_BETWEEN_CHECKS) or _out_of_budget(qp, run):
                    break
        ball = Proposal(rows[qp.support], qp.weights[qp.support])
        yield ball
        if run.limit or -qp.value <= value:
            return
        value, survey = -qp.value, program.survey(ball)
        farthest = _largest(survey.reaches, max(_LEAST_BATCH, len(ball.support)))
        rows = np.union1d(ball.support, survey.rows[farthest])


def cvm(
    program: BallProgram, run: Run, eps: float = 0.0, memory_limit: float = 2**30
) -> Iterator[Proposal]:
    """The core vector machine: one point a step, until all are within (1 + eps) R of the centre."""
    eps, cache_bytes = nonnegative_number(eps, "eps"), _bytes(memory_limit)
    ball, start = _start(program, run), np.zeros(program.n_points)
    start[ball.support] = ball.weights
    qp, judged = _dual(program, slice(None), start, cache_bytes), 0
    for size in core_set(qp, eps):
        if _out_of_budget(qp, run):
            break
        # The judge recomputes every column, so it is asked ever more rarely.
        if size >= 1.1 * judged or qp.gap <= -qp.value * run.tol:
            judged = size
            yield Proposal.from_alpha(qp.weights)
    yield Proposal.from_alpha(qp.weights)


def _dual(program: BallProgram, rows: Array | slice, start: Array, cache_bytes: int) -> SimplexQP:
    diagonal, heights = program.diagonal[rows], program.heights[rows]
    return SimplexQP(program.columns(rows), diagonal, heights, start=start, cache_bytes=cache_bytes)


def _start(program: BallProgram, run: Run) -> Proposal:
    alpha = np.asarray(run.start.get("alpha", ()), dtype=float)
    if alpha.shape == (program.n_points,) and np.isfinite(alpha).all() and alpha.max() > 0:
        # A conic solver's alpha has no zeros, and only its heavy entries matter.
        rows = _largest(alpha, _MOST_SUPPORT)
        rows = rows[alpha[rows] > 1e-6 * alpha.max()]
        return Proposal(rows, alpha[rows])
    return Proposal(np.argmax(program.heights, keepdims=True), np.ones(1))


def _out_of_budget(qp: SimplexQP, run: Run) -> bool:
    if len(qp.support) > _MOST_SUPPORT:
        run.give_up(_SUPPORT_LIMIT)
    return run.limit is not None or run.seconds_left <= 0


def _largest(values: Array, count: int) -> Array:
    """The positions of the largest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    # A sample's count-th largest value is at most the whole's, and rules out most of the rest.
    sample = values[:: max(1, len(values) // (32 * count))]
    rows = np.flatnonzero(values >= np.partition(sample, -count)[-count])
    return rows[np.argpartition(values[rows], -count)[-count:]]


def _bytes(memory_limit: float) -> int:
    return int(positive_number(memory_limit, "memory_limit"))
