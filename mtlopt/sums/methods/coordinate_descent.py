"""Block coordinate descent on working sets, for a smooth loss under l1, l2,1 and ridge penalties
(Massias, Gramfort and Salmon, 2018; on Newton models, as in Friedman, Hastie and Tibshirani, 2010).

    take the rows of W in use, and the worst KKT violators among the others
    minimise the loss's quadratic model plus the penalties over them, one row at a time
    move toward that point until the objective falls
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.reduction import Candidates, working_set
from mtlopt.functions.norms import row_norms
from mtlopt.optimize.line_search import backtrack
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.rows import RowProblem, beyond_l1, obstacle, penalty_value
from mtlopt.sums.repair import Proposal

_ROUNDS_PER_CHECK = 10


@dataclass(frozen=True)
class DescentSettings(PositiveSettings):
    """The options of "coordinate_descent".

    Attributes:
        passes: The most passes over the working sets in all,
        passes_per_round: and over one of them.
        rounds: The most working sets.
        growth: Beside the rows in use, a set takes this share more,
        least_added: or so many, if that is more.
    """

    passes: int = 100_000
    passes_per_round: int = 120
    rounds: int = 1000
    growth: float = 1.0
    least_added: int = 50


def _iterate(form: Form, progress: Progress, settings: DescentSettings) -> Steps[Proposal]:
    descent = _Descent(form, progress, settings)
    yield from descent.measure()
    return (yield from working_set(descent, settings.rounds))


class _Descent:
    def __init__(self, form: Form, progress: Progress, settings: DescentSettings) -> None:
        self._problem = problem = RowProblem(form)
        self._progress, self._settings, self._passes, self._rounds = progress, settings, 0, 0
        W = problem.stacked(centred(form, progress.start))
        self._W = W if progress.start else _with_best_intercept(problem, W)
        self._z = problem.loss.argument(problem.point(self._W))
        self._optimism, self._news = 1.0, time.perf_counter() + 1

    def candidates(self) -> Sequence[Candidates]:
        d, settings, violation = self._problem.d, self._settings, self._violation
        in_use = np.asarray(self._W[:d].any(axis=1))
        rows = Candidates(in_use, violation[:d], settings.least_added, settings.growth)
        return [rows] if violation.any() else []

    def solve(self, chosen: Sequence[Array]) -> Steps[Proposal]:
        from mtlopt.sums.methods.quadratic_models import quadratic_model  # loads Numba

        problem, progress, settings, W = self._problem, self._progress, self._settings, self._W
        features, rows = chosen[0], np.append(chosen[0], np.arange(problem.d, len(W)))
        penalties = problem.penalties[rows]
        model = quadratic_model(problem, features, W[rows], penalties, self._dual, self._z)
        # While many rows are entering, accuracy is wasted; once few are, aim straight at the end.
        entering = 1 - np.count_nonzero(W[features].any(axis=1)) / max(len(features), 1)
        share = min(max(progress.tol / self._gap, entering**2 / 2), 0.3)
        accuracy = share * float(np.linalg.norm(self._violation))
        most = min(settings.passes_per_round, settings.passes)
        self._passes += model.minimize(accuracy, most, progress.deadline)
        proposed = W.copy()
        proposed[rows] = model.solution()
        self._W, self._z = _line_search(problem, W, self._z, proposed)
        self._rounds += 1
        is_spent = self._passes >= settings.passes
        is_due = self._rounds % _ROUNDS_PER_CHECK == _ROUNDS_PER_CHECK - 1
        yield from self.measure(is_due or is_spent or self._rounds == settings.rounds)
        return f"{settings.passes:,} passes" if is_spent else None

    def measure(self, is_due: bool = False) -> Iterator[Proposal]:
        """Find the KKT violations, and propose the iterate if its gap is likely to be closed."""
        problem, progress, W = self._problem, self._progress, self._W
        self._dual = problem.loss.weight * problem.loss.function.gradient(self._z)
        slope = problem.slope(self._dual)
        self._violation = _violations(W, slope, problem.penalties)
        self._gap = self._optimism * _likely_gap(problem, W, self._z, slope, self._violation)
        is_closed = self._gap <= progress.tol
        is_due |= progress.is_traced or time.perf_counter() > min(self._news, progress.deadline)
        if is_due or is_closed or not self._violation.any():
            yield Proposal(problem.point(W), problem.duals(self._dual, slope))
            self._optimism *= 4 if is_closed else 1
            self._news, self._gap = time.perf_counter() + 1, progress.gap


def _with_best_intercept(problem: RowProblem, W: Array) -> Array:
    """Newton's method on the intercepts alone, so that a block of zeros can be judged as it is."""
    loss, spread = problem.loss, problem.spread
    z = loss.argument(problem.point(W))
    for _ in range(0 if spread is None else 20):
        assert spread is not None
        slope, curvature = (
            spread.adjoint(f(z)) for f in (loss.function.gradient, loss.function.curvature)
        )
        step = slope / (curvature + (curvature == 0))
        if not slope @ step > EPSILON**1.5 * abs(loss.function.value(z)):
            break
        W, z = _line_search(problem, W, z, np.vstack([W[:-1], W[-1] - step]))
    return W


def _violations(W: Array, slope: Array, penalties: Array) -> Array:
    """Each row's distance from the slope to the penalties' subdifferential."""
    violation = np.maximum(row_norms(beyond_l1(slope, penalties)) - penalties[:, 1], 0.0)
    used = np.flatnonzero(W.any(axis=1))
    rows, (entrywise, rowwise, squared) = W[used], penalties[used].T[:, :, None]
    rest = slope[used] - (rowwise / row_norms(rows)[:, None] + 2 * squared) * rows
    rest -= np.where(rows, entrywise * np.sign(rows), np.clip(rest, -entrywise, entrywise))
    violation[used] = row_norms(rest)
    return violation


def _likely_gap(problem: RowProblem, W: Array, z: Array, slope: Array, violation: Array) -> float:
    """About what the check would find, at a small share of its cost.

    A row with a ridge adds its violation's square. Without one, the slope must be scaled into the
    norms' dual balls, and then what is left of the norms after pairing with it is the gap.
    """
    penalties = problem.penalties
    has_ridge, norms = penalties[:, 2] > 0, penalties[:, 0] + penalties[:, 1]
    gap = float(np.sum(violation[has_ridge] ** 2 / (4 * penalties[has_ridge, 2])))
    if len(rows := np.flatnonzero(~has_ridge & (norms > 0))):
        beyond = beyond_l1(slope, penalties)
        excess = (row_norms(beyond) - penalties[:, 1])[rows] / norms[rows]
        scale, used = (
            1 / (1 + max(excess.max(), 0.0)),
            np.intersect1d(rows, np.flatnonzero(W.any(axis=1)), assume_unique=True),
        )
        gap += abs(penalty_value(W[used], penalties[used]) - scale * np.vdot(slope[used], W[used]))
        gap += (1 - scale) ** 2 * problem.loss.weight * abs(problem.loss.function.value(z))
    value = abs(problem.value(W, z))
    return gap / value if value else math.inf if gap else 0.0


def _line_search(problem: RowProblem, W: Array, z: Array, proposed: Array) -> tuple[Array, Array]:
    """Halve the step until the objective does not rise. The model of a sum of squares is exact."""
    moved = problem.loss.argument(problem.point(proposed))
    if problem.loss.function.squares is not None:
        return proposed, moved
    value = problem.value(W, z)
    with np.errstate(over="ignore"):
        return backtrack(
            lambda t: ((1 - t) * W + t * proposed, (1 - t) * z + t * moved),
            lambda trial: problem.value(*trial) <= value + 64 * EPSILON * abs(value),
            40,
        ) or (W, z)


COORDINATE_DESCENT = Method("coordinate_descent", _iterate, obstacle, DescentSettings)
