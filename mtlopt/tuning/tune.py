"""`tune`: from a function that builds a problem to its best weights."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import Array, as_pandas, positive_number, preview
from mtlopt.clock import SHARE_OF_SEARCH, share_of_time
from mtlopt.core.problem import Problem
from mtlopt.data.derived import filled_from
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.mixed import RandomEffects
from mtlopt.language.loss import Loss
from mtlopt.language.losses import cox_loss
from mtlopt.path import path
from mtlopt.tuning.builder import Builder
from mtlopt.tuning.dead_blocks import dead_blocks
from mtlopt.tuning.folds import (
    USUAL_FOLDS,
    Split,
    folds_keeping,
    given_splits,
    occurrences,
    task_folds,
)
from mtlopt.tuning.on_dask import SIGNS, HashedFold, hashed_folds, in_turn_on_dask, score_name
from mtlopt.tuning.result import Tuning
from mtlopt.tuning.scores import Score, classifies, losses_of, on_features, score_for
from mtlopt.tuning.trials import Fold, Point, Scored, best_of, cross_validate, warn_of_edges
from mtlopt.tuning.weights import grids_and_starts, paths_through

#: Held-out scores settle long before the objective's last digits.
ROUGH_TOL = 1e-3


def tune(
    make_problem: Callable[..., Problem],
    data: Tasks,
    weights: Mapping[str, Any] | None = None,
    cv: Any = 5,
    *,
    scoring: Any = None,
    groups: Any = None,
    by_row: Mapping[str, Any] | None = None,
    prepare: Callable[[Tasks], Tasks] | None = None,
    random_state: int = 0,
    tol: float = 1e-6,
    cv_tol: float = ROUGH_TOL,
    method: str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
    **arguments: Any,
) -> Tuning:
    """Choose regularisation weights by cross-validation, and solve the best problem on all rows.

    Args:
        make_problem: A named formulation, or any function `make_problem(data, a=, b=)`.
        data: The tasks.
        weights: By name, a list of values to try, or a positive number from which to search. By
            default, a named formulation's weights are searched, except those that are given or 0.
        cv: A number of folds that keep every task; a scikit-learn splitter; or pairs of training
            and test rows.
        scoring: "loss" (the problem's own, and the default), "relative_loss" (the default for a
            matrix of real targets), "mse", "mae", "accuracy" (the default for a support vector
            machine) or "auc"; or a function `(solution, held_out)` of a `Tasks`, which is higher
            for a better solution.
        groups: A label for each row. Rows with one label are held out together. On Dask it is
            the name of a column, whose hash makes the folds; by default, that of the row does.
        by_row: Arguments of `make_problem` with an entry for each row, such as offsets or events.
            Each fold gets its own rows of them.
        prepare: A step such as `Tasks.standardized`, which is fitted once on each training set.
        random_state: Fixes the folds.
        tol: The duality gap to which the best problem is solved.
        cv_tol: The duality gap to which the folds are solved.
        method: As in `Problem.solve`.
        time_limit: Seconds for each solve.
        n_jobs: The number of joblib workers, which may be a Dask cluster's.
        progress: Whether to show a bar on the terminal.
        **arguments: For `make_problem`, unchanged.
    """
    if not isinstance(data, Tasks):
        raise ValueError(f"data must be a Tasks, not a {type(data).__name__}")
    if data.survey is None:
        data.require_rows("cross-validation")
    elif by_row:
        raise ValueError("by_row needs the rows in memory: on Dask, name columns in from_dask")
    builder = Builder(make_problem, arguments, _checked_rows(by_row, data), prepare)
    whole = builder.prepared(data)
    weights = _own_weights(builder, whole) if weights is None else weights
    grids, starts = grids_and_starts(weights)
    if twice := (grids | starts).keys() & (arguments | builder.by_row).keys():
        raise ValueError(f"{preview(sorted(twice))} is both tuned and given")
    paths = paths_through(grids)
    losses = losses_of(builder.problem(whole, paths[0][0] | starts), whole)
    solving: dict[str, Any] = {"method": method, "time_limit": time_limit}
    rough = solving | {"tol": positive_number(cv_tol, "cv_tol")}
    positive_number(tol, "tol")
    folds: list[Fold]
    if data.survey is None:
        score, plain = score_for(scoring, losses, data), on_features(data)
        splits = _splits(cv, data, losses, groups, random_state)
        folds = [_Fold(builder, plain, train, test, score, rough) for train, test in splits]
        name, sign = score.name, score.sign
    else:
        sign = SIGNS[name := score_name(scoring, losses, data)]
        folds = [
            HashedFold(builder, builder.prepared(training), test, name, losses, rough)
            for training, _, test in hashed_folds(cv, data, groups, random_state)
        ]
    with in_turn_on_dask(data, n_jobs) as n_jobs, share_of_time(SHARE_OF_SEARCH):
        trials = cross_validate(folds, paths, starts, n_jobs, progress)
    warn_of_edges(trials, list(grids))
    winner = best_of(trials)
    best = {name: winner.point[name] for name in weights}
    problem = builder.problem(whole, best)
    solution = problem.solve(tol, progress=progress, **solving)
    dead = dead_blocks(problem, solution)
    return Tuning(best, solution, name, sign * winner.mean, trials, sign, dead)


@dataclass(frozen=True, eq=False)
class _Fold:
    builder: Builder
    data: Tasks
    train: Array
    test: Array
    score: Score
    solving: dict[str, Any]

    @cached_property
    def rows(self) -> Tasks:
        """With any missing values filled from the training rows alone."""
        return filled_from(self.data, self.train)

    @cached_property
    def training(self) -> Tasks:
        """One object for all points, so that they share its factorisations."""
        return self.builder.prepared(self.rows.take(self.train))

    def __call__(self, points: list[Point], start: Any) -> Scored:
        def build(point: Point) -> Problem:
            return self.builder.problem(self.training, point, self.train)

        fits = path(build, points, start=start, **self.solving)
        split = self.train, self.test
        scores = [self.score.sign * self.score.of(fit, self.rows, split) for fit in fits]
        return Scored(scores, [fit.gap for fit in fits], fits[-1])


def _own_weights(builder: Builder, data: Tasks) -> Point:
    advice = 'name them, as in weights={"a": [1, 10], "b": 5.0}'
    problem = builder.untuned(data, advice)
    if isinstance(problem, RandomEffects):
        raise ValueError(
            "random_effects chooses its own weights, by marginal likelihood, so there is nothing "
            "to tune: solve it as it is"
        )
    if not (weights := builder.free_weights(problem, data.n_tasks)):
        raise ValueError(f"the problem has no weights that it leaves free to tune: {advice}")
    return weights


def _checked_rows(by_row: Mapping[str, Any] | None, data: Tasks) -> dict[str, Any]:
    """A table stays one, since its columns may name the tasks."""
    given = {name: as_pandas(values) for name, values in (by_row or {}).items()}
    arrays = {name: x if hasattr(x, "columns") else np.asarray(x) for name, x in given.items()}
    for name, values in arrays.items():
        if values.shape[:1] != (data.n_rows,):
            raise ValueError(
                f"by_row[{name!r}] has shape {values.shape}, but data has {data.n_rows} rows"
            )
    return arrays


def _splits(cv: Any, data: Tasks, losses: list[Loss], groups: Any, seed: int) -> list[Split]:
    if not isinstance(cv, numbers.Number | None):
        return given_splits(cv, data.X, data.y, groups, data.n_rows)
    count: Any = USUAL_FOLDS if cv is None else cv
    task = np.zeros(data.n_rows, int) if data.task is None else data.task
    if (needed := _needed_in_training(data, losses)) is None:
        return task_folds(task, None, count, seed, groups)
    has_free_intercepts = any(loss.intercept is True for loss in losses)
    return folds_keeping(task, needed, count, seed, groups, in_each_task=has_free_intercepts)


def _needed_in_training(data: Tasks, losses: list[Loss]) -> Array | None:
    """The classes, counts or events, without any one of which the losses have no minimum."""
    if classifies(losses):
        return data.y
    for loss in losses:
        if isinstance(loss, cox_loss):
            return occurrences(loss.event)
        if loss.link == "exp":
            return occurrences(data.y)
    return None
