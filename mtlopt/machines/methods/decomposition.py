"""Coordinate descent on the dual, through working sets (after Joachims, 1999).

    working set = the free examples and some violators, as many as fit in memory
    x = nearly the minimum over them;   the scores G x are estimated, or come back from the check

Where the dual is no quadratic, as for the logistic loss, each round minimises the dual of the
loss's second-order model, and an exact line search moves the scores at which that is taken.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.dual import Dual, MachineSettings, on_own_threads, starting_dual
from mtlopt.machines.methods.score_cache import Estimates
from mtlopt.optimize.line_search import exact_length
from mtlopt.optimize.time_forecast import Pace

if TYPE_CHECKING:
    from mtlopt.machines.methods.subproblem import WorkingSet

_MOST_ROUNDS_WITHOUT_GAIN = 30
_LARGEST_SYSTEM = 512
_LEAST_HURRIED_ROOM = 100
# For fewer examples, the check is cheap enough to give the scores every round.
_LEAST_ESTIMATED = 2_000
# The share of its worst violation that a round leaves, where the next is estimated or checked.
_ESTIMATED_REDUCTION, _CHECKED_REDUCTION = 0.1, 1e-4
# A check follows so many rounds that fail to halve the estimated gap, or one that brings it under
# this share of the tolerance.
_MOST_STALLS, _LIKELY = 5, 0.8


@on_own_threads
def coordinate(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps:
    return descend(machine, progress, starting_dual(machine, progress), settings.memory_limit)


def descend(machine: Machine, progress: Progress, x: Array, memory: float) -> Steps:
    dual, scores = Dual(machine), np.zeros(len(x))
    is_unbounded = np.isinf(dual.lower).all() and np.isinf(dual.upper).all()
    if is_unbounded and dual.is_exact and len(x) <= min(_LARGEST_SYSTEM, (memory / 32) ** 0.5):
        with suppress(np.linalg.LinAlgError):
            yield Proposal(_ridge_solution(dual))

    from mtlopt.machines.methods.subproblem import WorkingSet  # loads Numba

    n, pace = len(x), Pace(machine.examples.kernel, machine.examples.X, progress)
    if not pace.allows(n * int(np.count_nonzero(x))):
        x = np.zeros(n)
    is_estimated = dual.is_exact and n >= _LEAST_ESTIMATED
    working = WorkingSet(dual, memory, _ESTIMATED_REDUCTION if is_estimated else _CHECKED_REDUCTION)
    estimates, anchor = Estimates(dual, working.is_single, cold=not x.any()), _Anchor(machine)
    best, patience, is_late = -np.inf, 0, False
    while patience < _MOST_ROUNDS_WITHOUT_GAIN:
        if x.any():
            yield Proposal(x)
            if not progress.products:
                return None
            x, scores = progress.products["dual"].copy(), progress.products["scores"]
            estimates.restart(x, scores)
        if is_late or not _fits_a_round(pace, working, x, 0):
            if not x.any():
                yield Proposal(x)
            return OUT_OF_TIME
        if not dual.is_exact:
            dual.model_at(anchor.toward(x, scores, working.bias))
        gradient = scores + dual.ridge * x - dual.target
        value = dual.value(x, gradient) if dual.is_exact else progress.bound
        best, patience = (value, 0) if value > best else (best, patience + 1)
        if is_estimated:
            is_late = _unchecked_rounds(working, estimates, x, progress, pace)
        else:
            working.improve(x, gradient, np.arange(n), progress.tol * max(value, 0.0), progress)
        if not x.any():
            break
    yield Proposal(x)
    return None


def _unchecked_rounds(
    working: "WorkingSet", estimates: Estimates, x: Array, progress: Progress, pace: Pace
) -> bool:
    """Improve x in place until it is likely to be certified, or the estimates stop falling.

    Returns:
        Whether it stopped for lack of time instead.
    """
    dual, best, stalls = working.dual, np.inf, 0
    while stalls < _MOST_STALLS:
        gradient = estimates.scores + dual.ridge * x - dual.target
        allowed = progress.tol * max(dual.value(x, gradient), 0.0)
        change = working.improve(x, gradient, estimates.watched, allowed, progress)
        if progress.seconds_left <= 0 or not _fits_a_round(
            pace, working, x, len(estimates.watched)
        ):
            return True
        estimates.advance(x, working.bias, working.rows, change)
        if estimates.gap <= _LIKELY * progress.tol:
            break
        if estimates.gap < best / 2:
            best, stalls = estimates.gap, 0
        elif not estimates.is_sample:
            stalls += 1
    return False


def _fits_a_round(pace: Pace, working: "WorkingSet", x: Array, estimated: int) -> bool:
    """Narrow the next round until it, so many estimates and the check all end in time."""
    while True:
        support = min(int(np.count_nonzero(x)) + working.room, len(x))
        if pace.allows((estimated + len(x) + min(support, working.capacity)) * support):
            return True
        if working.room <= _LEAST_HURRIED_ROOM:
            return False
        working.room //= 2


def _ridge_solution(dual: Dual) -> Array:
    """Kernel ridge's dual is one linear system, and a small one is solved before Numba loads."""
    every = np.arange(len(dual.ridge))
    matrix = dual.machine.examples.block(every, every) + np.diag(dual.ridge)
    x, response = np.linalg.solve(matrix, np.column_stack([dual.target, np.ones(len(every))])).T
    return x - response * (x.sum() / response.sum()) if dual.machine.free_bias else x


class _Anchor:
    """A model sum_i x_i phi_i with a bias, whose objective only falls."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.bias = machine, 0.0
        self.x = self.scores = np.zeros(len(machine.examples))

    def toward(self, x: Array, scores: Array, bias: float) -> Array:
        """Move to the best point on the line through another model, and return its scores."""
        loss, z = self.machine.loss, self.scores + self.bias + self.machine.centered
        step, change = x - self.x, scores - self.scores
        linear, quadratic, gain = step @ self.scores, step @ change, change + (bias - self.bias)

        def slope(length: float) -> tuple[float, float]:
            at = z + length * gain
            first = linear + length * quadratic + loss.gradient(at) @ gain
            return float(first), float(quadratic + loss.curvature(at) @ gain**2)

        length = exact_length(slope)
        self.x, self.scores = self.x + length * step, self.scores + length * change
        self.bias += length * (bias - self.bias)
        return self.scores + self.bias
