"""The smallest ball by a working set of its farthest points (after Gaertner, 1999).

    alpha = the exact maximiser of the dual on the working set
    working set = the support of alpha, and the points farthest from its centre

The dual value rises every round, so no support comes twice and the method is finite. A soft ball's
working set takes the points that violate their KKT conditions most, and the others keep
their weights of 0 or C.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import EPSILON, Array, positive_integer, positive_number
from mtlopt.balls.algebra.clouds import KernelCloud
from mtlopt.balls.form import Ball, Proposal
from mtlopt.core.method import OUT_OF_TIME, Method, Progress, Steps
from mtlopt.core.reduction import Candidates, largest, working_set
from mtlopt.optimize.simplex import SimplexQP
from mtlopt.optimize.time_forecast import TimeForecast
from mtlopt.threads import one_blas_thread

_STEPS_BETWEEN_LIMITS = 32


@dataclass(frozen=True)
class BallSettings:
    """For the exact solves, which keep a dense Cholesky factor of the support.

    Attributes:
        memory_limit: The most bytes to keep of the Gram matrix's columns.
        max_support: The most points on the ball's surface.
    """

    memory_limit: float = 2**30
    max_support: int = 5_000

    def __post_init__(self) -> None:
        positive_number(self.memory_limit, "memory_limit")
        positive_integer(self.max_support, "max_support")


@dataclass(frozen=True)
class WorkingSetSettings(BallSettings):
    """A round adds `batch` points, or more in proportion to a large support."""

    batch: int = 1_024

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_integer(self.batch, "batch")


def _iterate(ball: Ball, progress: Progress, settings: WorkingSetSettings) -> Steps[Proposal]:
    if ball.C >= 1:
        return (yield from working_set(_HardBall(ball, progress, settings), len(ball) + 2))
    soft = _SoftBall(ball, progress, settings)
    return (yield from soft.start()) or (yield from working_set(soft, len(ball) + 2))


WORKING_SET = Method("working_set", _iterate, settings=WorkingSetSettings)


class _Rounds:
    """`value` is the dual's, before the latest round."""

    def __init__(self, ball: Ball, progress: Progress, settings: WorkingSetSettings) -> None:
        self.ball, self.progress, self.settings, self.value = ball, progress, settings, -math.inf
        self._time = None
        if isinstance(ball.points, KernelCloud):
            self._time = TimeForecast(ball.points.kernel, ball.points.X, progress)

    def has_time(self, size: int) -> bool:
        """Whether there is still time to check a support of some size."""
        fits = self._time is None or self._time.allows(len(self.ball) * size)
        return fits and self.progress.seconds_left > 0

    def minimise(self, qp: SimplexQP, held: int = 0) -> None:
        for _ in range(len(qp.weights)):
            is_over = qp.solve(_STEPS_BETWEEN_LIMITS) or support_limit(qp, self.settings)
            if is_over or not self.has_time(held + len(qp.support)):
                return


class _HardBall(_Rounds):
    """`distances` are those of the points `rows`, which the check could not rule out."""

    def __init__(self, ball: Ball, progress: Progress, settings: WorkingSetSettings) -> None:
        super().__init__(ball, progress, settings)
        self.support, self.weights = first_weights(ball, progress, settings)
        self.rows: Array | None = None
        self.distances: Array | None = ball.from_origin

    def candidates(self) -> Sequence[Candidates]:
        if self.distances is None:
            return []
        # The points just inside are the next to be outside, so every point counts as a violator.
        count = max(self.settings.batch, len(self.support))
        return [Candidates(np.zeros(len(self.distances), bool), self.distances, count)]

    def solve(self, chosen: Sequence[Array]) -> Steps[Proposal]:
        rows = np.union1d(self.support, chosen[0] if self.rows is None else self.rows[chosen[0]])
        start = np.zeros(len(rows))
        start[np.searchsorted(rows, self.support)] = self.weights
        with one_blas_thread():
            self.minimise(qp := dual_on(self.ball, rows, start, self.settings))
        self.support, self.weights = rows[qp.support], qp.weights[qp.support]
        yield Proposal(self.support, self.weights)
        products = self.progress.products if -qp.value > self.value else {}
        self.rows, self.distances = products.get("rows"), products.get("distances")
        self.value, is_late = -qp.value, products and not self.has_time(len(self.support))
        return support_limit(qp, self.settings) or (OUT_OF_TIME if is_late else None)


class _SoftBall(_Rounds):
    """`alpha` has a weight for every point, and `free` lists those strictly between 0 and C."""

    def start(self) -> Steps[Proposal]:
        n, C, alpha = len(self.ball), self.ball.C, _earlier_alpha(self.ball, self.progress)
        self.count = count = min(math.ceil(1 / C), n)
        if alpha is None or np.count_nonzero(alpha > 0) < count:
            alpha = np.zeros(n)
            alpha[np.linspace(0, n - 1, count).astype(int)] = 1 / count
        yield Proposal.from_alpha(alpha)
        if not self.progress.products:
            return None
        # The points that are farthest from that centre start at C, but for one that is free.
        farthest = np.argsort(-self.progress.products["distances"])[:count]
        self.alpha, self.free = np.zeros(n), farthest[-1:]
        self.alpha[farthest], self.alpha[self.free] = C, 1 - C * (count - 1)
        return (yield from self._propose())

    def candidates(self) -> Sequence[Candidates]:
        distances = self.progress.products.get("distances")
        if distances is None or (value := float(self.alpha @ distances)) <= self.value:
            return []
        self.value, none = value, np.zeros(len(distances), bool)
        count = max(self.settings.batch, self.count // 2, 2) // 2
        too_near = np.where(self.alpha == self.ball.C, 2 * distances.max() - distances, 0)
        too_far = np.where(self.alpha, 0, distances)
        return [Candidates(none, too_near, count), Candidates(none, too_far, count)]

    def solve(self, chosen: Sequence[Array]) -> Steps[Proposal]:
        points, alpha, free = self.ball.points, self.alpha, self.free
        columns = points.columns(rows := np.unique(np.concatenate([free, *chosen])))
        # Up to a constant, the distances are those from the origin less twice K alpha.
        linear = self.progress.products["distances"][rows]
        linear += 2 * alpha[free] @ columns(np.searchsorted(rows, free))
        memory, norms = int(self.settings.memory_limit), points.norms[rows]
        with one_blas_thread():
            C = self.ball.C
            qp = SimplexQP(columns, norms, linear, start=alpha[rows], cache_bytes=memory, cap=C)
            self.minimise(qp, self.count)
        alpha[rows], self.free = qp.weights, rows[qp.support]
        if limit := support_limit(qp, self.settings):
            yield Proposal.from_alpha(alpha)
        return limit or (yield from self._propose())

    def _propose(self) -> Steps[Proposal]:
        alpha, C = self.alpha, self.ball.C
        if not self.has_time(int(np.count_nonzero(alpha))):
            return OUT_OF_TIME
        alpha[self.free] = np.clip(alpha[self.free], EPSILON * C, np.nextafter(C, 0))
        yield Proposal.from_alpha(alpha)
        return None


def dual_on(ball: Ball, rows: Array | slice, start: Array, settings: BallSettings) -> SimplexQP:
    columns, memory = ball.points.columns(rows), int(settings.memory_limit)
    norms, linear = ball.points.norms[rows], ball.from_origin[rows]
    return SimplexQP(columns, norms, linear, start=start, cache_bytes=memory)


def first_weights(ball: Ball, progress: Progress, settings: BallSettings) -> tuple[Array, Array]:
    """A support and its weights: those of the start, or else the point farthest from the origin."""
    if (alpha := _earlier_alpha(ball, progress)) is not None:
        # A conic solver's alpha has no zeros, and only its heavy entries matter.
        rows = largest(alpha, settings.max_support)
        rows = rows[alpha[rows] > 1e-6 * alpha.max()]
        return rows, alpha[rows]
    return np.argmax(ball.from_origin, keepdims=True), np.ones(1)


def _earlier_alpha(ball: Ball, progress: Progress) -> Array | None:
    alpha = np.asarray(progress.start.get("alpha", ()), dtype=float)
    fits = alpha.shape == (len(ball),) and np.isfinite(alpha).all() and alpha.max() > 0
    return alpha if fits else None


def support_limit(qp: SimplexQP, settings: BallSettings) -> str | None:
    """The name of the limit on the support, if it is passed."""
    if len(qp.support) <= settings.max_support:
        return None
    return f"its limit of {settings.max_support:,} support points (is the kernel too narrow?)"
