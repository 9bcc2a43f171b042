"""Scoring weights on folds: every point of a grid, or those that a search asks for.

A job is one path on one fold, and is handed its start, so results do not depend on the workers.
"""

import math
import numbers
import time
import warnings
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Any, NamedTuple, Protocol

import numpy as np
from joblib import Parallel, delayed

from mtlopt.arrays import Array
from mtlopt.clock import (
    OutOfTimeError,
    check_time,
    dropped_when_due,
    due,
    due_by,
    in_time,
    seconds_left,
    warn_if_late,
)
from mtlopt.core.progress_bar import progress_bar
from mtlopt.tuning.search import SETTINGS, Weights, coordinate_search

#: Values for some parameters, by name.
Point = dict[str, Any]

_UNDEFINED = "the score is undefined on every fold: use fewer folds, or another score"


class Scored(NamedTuple):
    """A path on one fold: each point's held-out score and duality gap, and the last one's fit."""

    scores: Sequence[float]
    gaps: Sequence[float]
    fit: Any = None


class Fold(Protocol):
    @property
    def test(self) -> Sized:
        """The samples held out."""

    def __call__(self, points: list[Point], start: Any) -> Scored:
        """Fit the points in turn, from an earlier `fit` or from None. Higher scores are better."""


@dataclass(frozen=True)
class Trial:
    """One point's results.

    Attributes:
        scores: For each fold; NaN where the score is undefined, or the fold was skipped.
        mean: Their mean. Where folds were skipped, the incumbent's, less the loss on the others.
        gap: The largest duality gap.
    """

    point: Point
    scores: Array
    mean: float
    gap: float

    @property
    def folds(self) -> int:
        return int(np.sum(~np.isnan(self.scores)))

    @property
    def std(self) -> float:
        known = self.scores[np.isfinite(self.scores)]
        return float(known.std()) if len(known) > 1 else math.nan


def cross_validate(
    folds: Sequence[Fold],
    paths: Sequence[list[Point]],
    searched: Weights,
    n_jobs: int | None = None,
    progress: bool = False,
) -> list[Trial]:
    """Try each point of the paths; at each, search for the `searched` weights from those values.

    Once it is due, the jobs that have not ended are dropped. If that is all of them, the first
    point is returned, with no score.
    """
    trials: list[Trial] = []
    total = None if searched else len(folds) * len(paths)
    with Parallel(n_jobs) as parallel, progress_bar("cross-validating", total, progress) as line:

        def run(jobs: list[tuple[Any, ...]]) -> list[Scored | None]:
            end = time.time() + seconds_left()
            return parallel(delayed(_job)(*job, end) for job in line.counting(jobs))

        if not searched:
            trials = _grid(run, folds, paths)
        for fixed in (point for points in paths for point in points if searched):
            resampling = _AdaptiveResampling(run, folds, fixed)
            with dropped_when_due():
                searched = resampling.search(searched)
            is_late = seconds_left() <= 0
            trials += (t for t in resampling.trials.values() if not (is_late and np.isnan(t.mean)))
            if resampling.refusal:
                warnings.warn(resampling.refusal, stacklevel=3)
            if is_late:
                break
    warn_if_late(f"ended the cross-validation, with {len(trials)} of its points scored")
    return trials or [
        Trial(paths[0][0] | searched, np.full(len(folds), np.nan), math.nan, math.inf)
    ]


def best_of(trials: Sequence[Trial]) -> Trial:
    """The one with the highest mean, of those that ran every fold. The earliest wins a tie."""
    most = max(trial.folds for trial in trials)
    return max((trial for trial in trials if trial.folds == most), key=lambda trial: trial.mean)


def warn_of_edges(trials: Sequence[Trial], names: Sequence[str], stacklevel: int = 3) -> None:
    """Warn of each named parameter whose best value is the least or the greatest of its grid."""
    best = best_of(trials).point
    for name in (name for name in names if name in best):
        values = [trial.point[name] for trial in trials if name in trial.point]
        is_scale = all(map(is_number, values)) and min(values) < max(values)
        if is_scale and best[name] != 0 and best[name] in (min(values), max(values)):
            side = "least" if best[name] == min(values) else "greatest"
            warnings.warn(
                f"{name}={best[name]:g} won, and is the {side} value of its grid: a better one may "
                "lie beyond that edge",
                stacklevel=stacklevel,
            )


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


Run = Callable[[list[tuple[Any, ...]]], list[Scored | None]]


def _job(fold: Fold, points: list[Point], start: Any, keeps_fit: bool, end: float) -> Scored | None:
    """None if it is late. A worker does not share our clock, and is told the `end` as a date."""
    moment = due() if due() < math.inf else time.perf_counter() + end - time.time()
    with due_by(moment), dropped_when_due():
        check_time()
        scored = in_time(fold(points, start))
        return scored if keeps_fit else scored._replace(fit=None)
    return None


def _grid(run: Run, folds: Sequence[Fold], paths: Sequence[list[Point]]) -> list[Trial]:
    jobs = [(fold, points, None, False) for fold, points in product(folds, paths)]
    done = [
        np.full((2, len(job[1])), np.nan) if scored is None else np.array(scored[:2], float)
        for job, scored in zip(jobs, run(jobs), strict=True)
    ]
    scores, gaps = np.hstack(done).reshape(2, len(folds), -1)
    # Points are compared on the same folds: those that got furthest before the time limit.
    ended = ~np.isnan(gaps)
    kept = ended[ended.sum(axis=1).argmax()]
    scores[~ended[:, kept].all(axis=1)] = np.nan
    if not (is_defined := ~np.isnan(scores).all(axis=1)).any():
        if ended.all():
            raise ValueError(_UNDEFINED)
        return []
    scores, gaps = scores[:, kept], np.nanmax(gaps[:, kept], axis=0)
    points = compress((point for points in paths for point in points), kept)
    return list(
        map(Trial, points, scores.T, scores[is_defined].mean(axis=0).tolist(), gaps.tolist())
    )


class _AdaptiveResampling:
    """Scores a search's points against the incumbent, the best so far, from whose fits they start.

    Unless the folds are small, a point is screened on a third of them, and two at least. It runs
    the others only if its gain on the incumbent, plus two standard errors of that gain, is more
    than negligible. Where they are large, a pilot search on one fold alone comes first.
    """

    def __init__(self, run: Run, folds: Sequence[Fold], fixed: Point) -> None:
        self._run, self._folds, self._fixed = run, folds, fixed
        self._fits: list[Any] = [None] * len(folds)
        self.trials: dict[tuple[str, ...], Trial] = {}
        self.refusal: str | None = None

    def search(self, start: Weights) -> Weights:
        every = np.arange(len(self._folds))
        has_pilot = len(self._folds[0].test) >= SETTINGS.pilot_samples and self._restart(
            start, every[:1]
        )
        if has_pilot:
            start = coordinate_search(
                self._score, start, lambda: SETTINGS.negligible_in_pilot * abs(self._incumbent.mean)
            )
        if not self._restart(start, every):
            raise ValueError(_UNDEFINED)
        return coordinate_search(self._score, start, self._negligible, is_warm=has_pilot)

    def _restart(self, start: Weights, folds: Array) -> bool:
        """Make `start` the incumbent on those of the folds that score it, if any do."""
        trial, self._fits = self._extended(start, folds)
        self._counted = folds[~np.isnan(trial.scores[folds])]
        if not len(self._counted):
            return False
        mean = float(trial.scores[self._counted].mean())
        for key, pilot in self.trials.items():
            self.trials[key] = replace(pilot, mean=mean + (pilot.scores[0] - trial.scores[0]))
        self._incumbent = self.trials[_key(start)] = replace(trial, mean=mean)
        return True

    def _negligible(self) -> float:
        error = self._incumbent.std / math.sqrt(len(self._counted))
        return SETTINGS.negligible_error * error if math.isfinite(error) else 0.0

    def _score(self, weights: Weights) -> float:
        try:
            mean = self._screened_mean(weights)
        except ValueError as error:  # the start was accepted, so the weights are the cause
            self.refusal = f"the search passed over {weights}, which was refused: {error}"
            mean = math.nan
        return -math.inf if math.isnan(mean) else mean

    def _screened_mean(self, weights: Weights) -> float:
        incumbent, screening = self._incumbent, self._counted
        if len(self._folds[0].test) >= SETTINGS.screening_samples:
            screening = screening[: max(2, len(screening) // 3)]
        trial, fits = self._extended(weights, screening)
        with np.errstate(invalid="ignore"):
            gains = trial.scores[screening] - incumbent.scores[screening]
            is_dropped = len(screening) < len(self._counted) and (
                gains.mean() + 2 * gains.std(ddof=1) / math.sqrt(len(screening))
                <= self._negligible()
            )
        if not is_dropped:
            trial, fits = self._extended(weights, self._counted, fits)
        mean = trial.scores[self._counted].mean()
        if math.isnan(mean) and is_dropped:
            mean = incumbent.mean + min(gains.mean(), 0.0)
        trial = self.trials[_key(weights)] = replace(trial, mean=float(mean))
        if trial.mean > incumbent.mean:
            self._incumbent, self._fits = trial, fits
        return trial.mean

    def _extended(
        self, weights: Weights, folds: Array, fits: Any = None
    ) -> tuple[Trial, list[Any]]:
        """The point's trial, run on those of the folds that it lacks; and the fits so far."""
        blank = Trial(self._fixed | weights, np.full(len(self._folds), np.nan), math.nan, 0.0)
        trial, fits = self.trials.get(_key(weights), blank), list(fits or self._fits)
        scores, gap, lacking = trial.scores.copy(), trial.gap, folds[np.isnan(trial.scores[folds])]
        done = self._run([(self._folds[k], [trial.point], fits[k], True) for k in lacking])
        for k, job in zip(lacking, done, strict=True):
            if job is None:
                raise OutOfTimeError
            scores[k], gap, fits[k] = job.scores[0], max(gap, job.gaps[0]), job.fit
        trial = self.trials[_key(weights)] = replace(trial, scores=scores, gap=gap)
        return trial, fits


def _key(weights: Weights) -> tuple[str, ...]:
    """Equal for the same weights, reached by different products."""
    return tuple(f"{weight:.9e}" for weight in weights.values())
