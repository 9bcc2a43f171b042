"""The smallest ball by a working set of its farthest points (after Gaertner, 1999).

    alpha = the exact maximiser of the dual on the working set
    working set = the support of alpha, and the points farthest from its centre

The dual value rises every round, so no support comes twice and the method is finite. A soft ball's
working set takes the points that are most on the wrong side of its surface, and the others keep
their weights of 0 or C.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import EPSILON, Array, positive_number
from mtlopt.balls.form import Ball, Proposal
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.optimize.simplex import SimplexQP
from mtlopt.optimize.time_forecast import Pace
from mtlopt.threads import one_blas_thread

_LEAST_BATCH = 1024
_STEPS_BETWEEN_CHECKS = 32
# The support's Cholesky factor is dense.
_MOST_SUPPORT = 5_000


@dataclass(frozen=True)
class BallSettings:
    """`memory_limit` is the most bytes to keep of the Gram matrix's columns."""

    memory_limit: float = 2**30

    def __post_init__(self) -> None:
        positive_number(self.memory_limit, "memory_limit")


def working_set(ball: Ball, progress: Progress, settings: BallSettings) -> Steps:
    return (_soft_rounds if ball.C < 1 else _hard_rounds)(ball, progress, settings)


def _hard_rounds(ball: Ball, progress: Progress, settings: BallSettings) -> Steps:
    support, weights = first_weights(ball, progress)
    rows, value = np.union1d(support, _largest(ball.heights, _LEAST_BATCH)), -np.inf
    has_time = _forecaster(ball, progress)
    while True:
        start = np.zeros(len(rows))
        start[np.searchsorted(rows, support)] = weights
        with one_blas_thread():
            qp = dual_on(ball, rows, start, settings)
            _solve(qp, has_time)
        support, weights = rows[qp.support], qp.weights[qp.support]
        yield Proposal(support, weights)
        if crowding(qp) or -qp.value <= value or not progress.products:
            return crowding(qp)
        if not has_time(len(support)):
            return OUT_OF_TIME
        farthest = _largest(progress.products["reaches"], max(_LEAST_BATCH, len(support)))
        rows, value = np.union1d(support, progress.products["rows"][farthest]), -qp.value


def _soft_rounds(ball: Ball, progress: Progress, settings: BallSettings) -> Steps:
    n, C, alpha = len(ball), ball.C, _earlier_alpha(ball, progress)
    count = min(math.ceil(1 / C), n)
    if alpha is None or np.count_nonzero(alpha > 0) < count:
        alpha = np.zeros(n)
        alpha[np.linspace(0, n - 1, count).astype(int)] = 1 / count
    yield Proposal.from_alpha(alpha)
    if not progress.products:
        return None
    # Start with the points that are farthest from that centre at C, but for one that is free.
    farthest = np.argsort(-progress.products["reaches"])[:count]
    alpha, free, bound = np.zeros(n), farthest[-1:], -np.inf
    alpha[farthest], alpha[free] = C, 1 - C * (count - 1)
    has_time = _forecaster(ball, progress)
    for _ in range(n):
        if not has_time(int(np.count_nonzero(alpha))):
            return OUT_OF_TIME
        alpha[free] = np.clip(alpha[free], EPSILON * C, np.nextafter(C, 0))
        yield Proposal.from_alpha(alpha)
        if not progress.products:
            break
        reaches, batch = progress.products["reaches"], max(_LEAST_BATCH, count // 2) // 2
        if (value := float(alpha @ reaches)) <= bound:
            break
        nearest = _largest(np.where(alpha == C, -reaches, -np.inf), batch)
        rows = np.union1d(
            np.append(free, nearest), _largest(np.where(alpha, -np.inf, reaches), batch)
        )
        columns, start, bound = ball.points.columns(rows), alpha[rows], value
        # Up to a constant, the reaches are the heights less twice K alpha.
        linear = reaches[rows] + 2 * alpha[free] @ columns(np.searchsorted(rows, free))
        with one_blas_thread():
            norms, memory = ball.points.norms[rows], int(settings.memory_limit)
            qp = SimplexQP(columns, norms, linear, start=start, cache_bytes=memory, cap=C)
            _solve(qp, lambda size: has_time(count + size))
        alpha[rows], free = qp.weights, rows[qp.support]
        if crowding(qp):
            yield Proposal.from_alpha(alpha)
            return crowding(qp)
    return None


def _solve(qp: SimplexQP, has_time: Callable[[int], bool]) -> None:
    for _ in range(len(qp.weights)):
        if qp.solve(_STEPS_BETWEEN_CHECKS) or crowding(qp) or not has_time(len(qp.support)):
            return


def _forecaster(ball: Ball, progress: Progress) -> Callable[[int], bool]:
    """Whether there is still time to check a support of some size."""
    if ball.points.kernel is None:
        return lambda _: progress.seconds_left > 0
    pace = Pace(ball.points.kernel, ball.points.X, progress)
    return lambda size: progress.seconds_left > 0 and pace.allows(len(ball) * size)


def dual_on(ball: Ball, rows: Array | slice, start: Array, settings: BallSettings) -> SimplexQP:
    columns, memory = ball.points.columns(rows), int(settings.memory_limit)
    norms, heights = ball.points.norms[rows], ball.heights[rows]
    return SimplexQP(columns, norms, heights, start=start, cache_bytes=memory)


def first_weights(ball: Ball, progress: Progress) -> tuple[Array, Array]:
    """A support and its weights: those of the start, or else the highest point."""
    if (alpha := _earlier_alpha(ball, progress)) is not None:
        # A conic solver's alpha has no zeros, and only its heavy entries matter.
        rows = _largest(alpha, _MOST_SUPPORT)
        rows = rows[alpha[rows] > 1e-6 * alpha.max()]
        return rows, alpha[rows]
    return np.argmax(ball.heights, keepdims=True), np.ones(1)


def _earlier_alpha(ball: Ball, progress: Progress) -> Array | None:
    alpha = np.asarray(progress.start.get("alpha", ()), dtype=float)
    fits = alpha.shape == (len(ball),) and np.isfinite(alpha).all() and alpha.max() > 0
    return alpha if fits else None


def crowding(qp: SimplexQP) -> str | None:
    """The name of the limit on the support, if it is passed."""
    if len(qp.support) <= _MOST_SUPPORT:
        return None
    return f"its limit of {_MOST_SUPPORT:,} support points (is the kernel too narrow?)"


def _largest(values: Array, count: int) -> Array:
    """The positions of the largest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    # A sample's count-th largest value is at most the whole's, and rules out most of the rest.
    sample = values[:: max(1, len(values) // (32 * count))]
    rows = np.flatnonzero(values >= np.partition(sample, -count)[-count])
    return rows[np.argpartition(values[rows], -count)[-count:]]
