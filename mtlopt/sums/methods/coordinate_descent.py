"""Block coordinate descent on working sets, for a smooth loss under l1, l2,1 and ridge penalties
(Massias, Gramfort and Salmon, 2018; on Newton models, as in Friedman, Hastie and Tibshirani, 2010).

    take the rows of W in use, and the worst KKT violators among the others
    until the duality gap on those rows alone is small enough:
        minimise the loss's quadratic model plus the penalties over them, one row at a time
        move toward that point until the objective falls

So a working set costs one product with the whole of X. After a neighbouring problem, the first set
is screened by that one's slopes (Tibshirani and others, 2012), and is mostly the only one.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Method, Note, Progress, Steps
from mtlopt.core.reduction import Candidates, working_set
from mtlopt.functions.norms import row_norms
from mtlopt.optimize.line_search import backtrack
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.rows import RowProblem, beyond_l1, obstacle, penalty_value
from mtlopt.sums.repair import Proposal

_ROUNDS_PER_CHECK = 10
_NEWTON_STEPS_PER_ROUND = 4
# A Newton step leaves about this share of the violation, however well its model is minimised.
_FORCING = 0.01
# A step aims this far below its goal, since a near miss costs a product with the whole of X.
_MARGIN = 0.8
# Passes that converge slowly move far less than is left to go. So if a step that met its accuracy
# leaves this share of the gap, the later ones are so much stricter.
_STALLED, _STRICTER = 0.7, 0.2
# Screening takes the rows whose slopes are foreseen to reach this share of their penalties.
_NEARLY = 0.97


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
    if not descent.screen():
        yield from descent.measure()
    return (yield from working_set(descent, settings.rounds))


class _Point(NamedTuple):
    """Some rows of W, outside which it is zero; the loss's argument; and the loss."""

    W: Array
    z: Array
    fit: float


class _Descent:
    def __init__(self, form: Form, progress: Progress, settings: DescentSettings) -> None:
        self._problem = problem = RowProblem(form)
        self._progress, self._settings, self._passes, self._rounds = progress, settings, 0, 0
        self._W = problem.stacked(centred(form, progress.start))
        #: With all the rows; None until a screened set has been solved.
        self._at: _Point | None = None
        self._optimism, self._news = 1.0, time.perf_counter() + 1
        self._strictness, self._expected = 1.0, math.inf

    def screen(self) -> bool:
        """Take the violations from an earlier solve's memory, if that fits."""
        problem, progress = self._problem, self._progress
        pulls, in_use = progress.memory.get("pulls", ()), self._W[: problem.d].any(axis=1)
        if np.shape(pulls) != (problem.d,) or not in_use.any() or progress.is_traced:
            return False
        self._violation = np.maximum(pulls - _NEARLY * _norm_weights(problem), in_use)
        return True

    def candidates(self) -> Sequence[Candidates]:
        d, settings, violation = self._problem.d, self._settings, self._violation
        in_use = np.asarray(self._W[:d].any(axis=1))
        rows = Candidates(in_use, violation[:d], settings.least_added, settings.growth)
        return [rows] if violation.any() else []

    def solve(self, chosen: Sequence[Array]) -> Steps[Proposal]:
        problem, settings, W = self._problem, self._settings, self._W
        rows = np.append(chosen[0], np.arange(problem.d, len(W)))
        at = self._newton_steps(chosen[0], rows)
        self._W = W = W.copy()
        W[rows] = at.W
        self._at = at._replace(W=W)
        self._rounds += 1
        is_spent = self._passes >= settings.passes
        is_due = self._rounds % _ROUNDS_PER_CHECK == _ROUNDS_PER_CHECK - 1
        yield from self.measure(is_due or is_spent or self._rounds == settings.rounds)
        return f"{settings.passes:,} passes" if is_spent else None

    def measure(self, is_due: bool = False) -> Iterator[Proposal | Note]:
        """Find the KKT violations, and propose the iterate if its gap is likely to be closed."""
        problem, progress = self._problem, self._progress
        if (at := self._at) is None:
            z = problem.loss.argument(problem.point(self._W))
            at = _Point(self._W, z, problem.fit(z))
            self._at = at = at if progress.start else _with_best_intercept(problem, at)
            self._W = at.W
        dual, slope = _dual_and_slope(problem, at.z)
        self._violation, gap = _measured(at, slope, problem.penalties)
        self._gap = self._optimism * gap
        is_closed = self._gap <= progress.tol
        is_due |= progress.is_traced or time.perf_counter() > min(self._news, progress.deadline)
        if is_due or is_closed or not self._violation.any():
            pulls = _excesses(slope, problem.penalties)[: problem.d] + _norm_weights(problem)
            yield Note(memory={"pulls": pulls})
            yield Proposal(problem.point(at.W), problem.duals(dual, slope))
            self._optimism *= 4 if is_closed else 1
            self._news, self._gap = time.perf_counter() + 1, min(progress.gap, 1.0)

    def _newton_steps(self, features: Array, rows: Array) -> _Point:
        from mtlopt.sums.methods.column_sets import columns_of  # both load Numba
        from mtlopt.sums.methods.quadratic_models import quadratic_model

        problem, progress, settings = self._problem, self._progress, self._settings
        if not self._rounds:
            self._columns = columns_of(problem)
        X, W, penalties = self._columns, self._W[rows], problem.penalties[rows]
        X.select(features, problem.spread is not None)

        def point(W: Array) -> _Point:
            return _Point(W, z := X.forward(W) + problem.loss.offset, problem.fit(z))

        if self._at is None:
            at, goal = point(W), progress.tol
        else:
            # While many rows enter, accuracy is wasted; once few do, aim straight at the end.
            entering = 1 - np.count_nonzero(W[: len(features)].any(axis=1)) / max(len(features), 1)
            at = self._at._replace(W=W)
            goal = max(progress.tol, self._gap * min(entering**2 / 2, 0.3))
        is_exact = problem.loss.function.squares is not None
        for step in range(1 if is_exact else _NEWTON_STEPS_PER_ROUND):
            slope = -X.adjoint(dual := problem.dual(at.z))
            violation, gap = _measured(at, slope, penalties)
            size = float(np.linalg.norm(violation))
            if step == 0 and self._at is not None:
                gap, per_violation = self._gap, self._gap / size if size else 0.0
            elif self._optimism > 1:  # a check has shown that the estimate misses something
                gap = max(gap, per_violation * size)
            if gap <= goal and (step or self._at is None):
                break
            share = min(max(_MARGIN * goal / gap, 0.0 if is_exact else _FORCING), 0.3)
            self._strictness *= _STRICTER if gap > self._expected else 1.0
            model = quadratic_model(problem, X, at.W, penalties, at.z, dual, slope)
            most = min(settings.passes_per_round, settings.passes)
            passes = model.minimize(self._strictness * share * size, most, progress.deadline)
            self._passes += passes
            self._expected = _STALLED * gap if goal == progress.tol and passes < most else math.inf
            moved = point(model.solution())
            at = moved if is_exact else _line_search(problem, penalties, at, moved)
            is_done = share > _FORCING and self._optimism == 1  # it aimed at the goal itself
            if is_done or self._passes >= settings.passes or progress.seconds_left < 0:
                break
        return at


def _with_best_intercept(problem: RowProblem, at: _Point) -> _Point:
    """Newton's method on the intercepts alone, so that a block of zeros can be judged as it is."""
    function, spread = problem.loss.function, problem.spread
    for _ in range(0 if spread is None else 20):
        assert spread is not None
        slope, curvature = (
            spread.adjoint(f(at.z)) for f in (function.gradient, function.curvature)
        )
        step = slope / (curvature + (curvature == 0))
        if not problem.loss.weight * (slope @ step) > EPSILON**1.5 * abs(at.fit):
            break
        W, z = np.vstack([at.W[:-1], at.W[-1] - step]), at.z - spread.forward(step)
        at = _line_search(problem, problem.penalties, at, _Point(W, z, problem.fit(z)))
    return at


def _dual_and_slope(problem: RowProblem, z: Array) -> tuple[Array, Array]:
    """The dual sums to zero in each task that has an intercept, as after Newton's step on that."""
    dual, spread = problem.dual(z), problem.spread
    if spread is None:
        return dual, -problem.design.adjoint(dual)
    h = np.broadcast_to(problem.loss.function.curvature(z), z.shape)
    sums, totals = spread.adjoint(dual), spread.adjoint(h)
    dual = dual - h * spread.forward(sums / (totals + (totals == 0)))
    return dual, -np.vstack([problem.design.adjoint(dual), sums])


def _norm_weights(problem: RowProblem) -> Array:
    return problem.penalties[: problem.d, :2].sum(axis=1)


def _excesses(slope: Array, penalties: Array) -> Array:
    """How far each row's slope is outside the norms' dual ball; if inside, it is negative."""
    excess = row_norms(beyond_l1(slope, penalties)) - penalties[:, 1]
    if penalties[:, 0].any():
        excess += np.minimum(np.abs(slope).max(axis=1) - penalties[:, 0], 0.0)
    return excess


def _measured(at: _Point, slope: Array, penalties: Array) -> tuple[Array, float]:
    from mtlopt.sums.methods.row_passes import measure  # loads Numba

    return measure(at.W, slope, penalties, at.fit)


def _line_search(problem: RowProblem, penalties: Array, at: _Point, moved: _Point) -> _Point:
    """Halve the step until the objective does not rise."""

    def trial(t: float) -> _Point:
        W, z = (1 - t) * at.W + t * moved.W, (1 - t) * at.z + t * moved.z
        return moved if t == 1 else _Point(W, z, problem.fit(z))

    value = at.fit + penalty_value(at.W, penalties)
    most = value + 64 * EPSILON * abs(value)
    return backtrack(trial, lambda p: p.fit + penalty_value(p.W, penalties) <= most, 40) or at


COORDINATE_DESCENT = Method("coordinate_descent", _iterate, obstacle, DescentSettings)
