"""Decomposition: coordinate descent on the dual, through working sets (after Joachims, 1999).

    working set = the free examples and some KKT violators, as many as fit in memory
    x = nearly the minimum over them, with the rest held                      `subproblem.py`
    scores G x = the check's, or between checks an estimate                   `score_cache.py`

Where the dual is no quadratic, as for the logistic loss, each round minimises the dual of the
loss's second-order model, and an exact line search moves the scores at which that is taken.
"""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.common import Dual, machine_method, starting_dual
from mtlopt.machines.methods.score_cache import ScoreCache
from mtlopt.machines.methods.subproblem import Subproblem, SubproblemSettings
from mtlopt.optimize.line_search import exact_length
from mtlopt.optimize.time_forecast import TimeForecast

# Short of time, a round may take as few violators as this.
_FEWEST_VIOLATORS = 100


@dataclass(frozen=True)
class DecompositionSettings(SubproblemSettings):
    """The working set's own are in `SubproblemSettings`.

    Attributes:
        patience: It ends after so many checks at which the dual value has not risen.
        estimated_from: For fewer examples, the check is cheap enough to give every round's scores.
        first_sample: The examples of the first round, where scores are estimated from a cold start.
        estimated_reduction, checked_reduction: The share of its worst violation that a round
            leaves, where the next scores are estimated or checked.
        max_stalls: A check follows so many rounds that fail to halve the estimated gap,
        check_margin: or one that brings it under this share of the tolerance.
    """

    patience: int = 30
    estimated_from: int = 2_000
    first_sample: int = 1_500
    estimated_reduction: float = 0.1
    checked_reduction: float = 1e-4
    max_stalls: int = 5
    check_margin: float = 0.8


def _iterate(
    machine: Machine, progress: Progress, settings: DecompositionSettings
) -> Steps[Proposal]:
    dual, x, n = Dual(machine), starting_dual(machine, progress), len(machine.examples)
    is_estimated = dual.is_exact and n >= settings.estimated_from
    reduction = settings.estimated_reduction if is_estimated else settings.checked_reduction
    subproblem = Subproblem(dual, settings, reduction)
    time = TimeForecast(machine.examples.kernel, machine.examples.X, progress)
    if not time.allows(n * int(np.count_nonzero(x))):
        x = np.zeros(n)
    cache = ScoreCache(dual, subproblem.is_single, n if x.any() else settings.first_sample)

    def fits_a_round(estimated: int) -> bool:
        """Narrow the next round until it, so many estimates and the check all end in time."""
        while True:
            support = min(int(np.count_nonzero(x)) + subproblem.violators, n)
            if time.allows((estimated + n + min(support, subproblem.capacity)) * support):
                return True
            if subproblem.violators <= _FEWEST_VIOLATORS:
                return False
            subproblem.violators //= 2

    def unchecked_rounds() -> bool:
        """Improve x until it is likely to be certified, or stalls. False if time runs out."""
        least, stalls = np.inf, 0
        while stalls < settings.max_stalls:
            gradient = dual.gradient(x, cache.scores)
            allowed = progress.tol * max(dual.value(x, gradient), 0.0)
            change = subproblem.improve(x, gradient, cache.active, allowed, progress)
            if progress.seconds_left <= 0 or not fits_a_round(len(cache.active)):
                return False
            cache.advance(x, subproblem.bias, subproblem.rows, change)
            if cache.gap <= settings.check_margin * progress.tol:
                break
            if cache.gap < least / 2:
                least, stalls = cache.gap, 0
            elif not cache.is_sample:
                stalls += 1
        return True

    primal, best, futile, has_time = _PrimalPoint(dual), -np.inf, 0, True
    while futile < settings.patience:
        if x.any():
            yield Proposal(x)
            if not progress.products:
                return None
            x = progress.products["dual"].copy()
            cache.restart(x, progress.products["scores"])
        if not has_time or not fits_a_round(0):
            if not x.any():
                yield Proposal(x)
            return OUT_OF_TIME
        if not dual.is_exact:
            dual.model_at(primal.toward(x, cache.scores, subproblem.bias))
        gradient = dual.gradient(x, cache.scores)
        value = dual.value(x, gradient) if dual.is_exact else progress.bound
        best, futile = (value, 0) if value > best else (best, futile + 1)
        if is_estimated:
            has_time = unchecked_rounds()
        else:
            subproblem.improve(x, gradient, np.arange(n), progress.tol * max(value, 0.0), progress)
        if not x.any():
            break
    yield Proposal(x)
    return None


DECOMPOSITION = machine_method("decomposition", _iterate, DecompositionSettings)


class _PrimalPoint:
    """A model sum_i x_i phi_i with a bias, whose objective only falls."""

    def __init__(self, dual: Dual) -> None:
        self.loss, self.offset, self.bias = dual.loss, dual.offset, 0.0
        self.x = self.scores = np.zeros(len(dual.cost))

    def toward(self, x: Array, scores: Array, bias: float) -> Array:
        """Move to the best point on the line through another model, and return its scores."""
        step, change, z = x - self.x, scores - self.scores, self.scores + self.bias + self.offset
        linear, quadratic, dz = step @ self.scores, step @ change, change + (bias - self.bias)

        def slope(t: float) -> tuple[float, float]:
            first = linear + t * quadratic + self.loss.gradient(z + t * dz) @ dz
            return float(first), float(quadratic + self.loss.curvature(z + t * dz) @ dz**2)

        t = exact_length(slope)
        self.x, self.scores = self.x + t * step, self.scores + t * change
        self.bias += t * (bias - self.bias)
        return self.scores + self.bias
