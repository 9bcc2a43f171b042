"""Estimators that choose their own regularisation weights by cross-validation."""

import numbers
import time
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.utils import _safe_indexing, indexable

from mtlopt.arrays import Array, as_floats, as_pandas, dense, one_of
from mtlopt.clock import SHARE_OF_SEARCH, due, due_by, share_of_time
from mtlopt.errors import UnboundedError
from mtlopt.estimators.held_out import fold_score
from mtlopt.estimators.kernel_machines import FrMTLClassifier, KernelRegressor, RMTLClassifier
from mtlopt.estimators.linear_models import MultiTaskClassifier, MultiTaskRegressor
from mtlopt.estimators.low_rank_sparse import LowRankRowSparseRegressor, TSKRegressor
from mtlopt.estimators.splitters import order_by_values, task_positions
from mtlopt.estimators.supervised import TaskEstimator
from mtlopt.estimators.tables import with_categories
from mtlopt.formulations.losses import has_log_link
from mtlopt.tuning.folds import (
    USUAL_FOLDS,
    Split,
    folds_keeping,
    given_splits,
    group_index,
    occurrences,
    task_folds,
)
from mtlopt.tuning.trials import Point, Scored, Trial, best_of, cross_validate, warn_of_edges

# The quickest fit takes about so many times as long as reading its data.
_READINGS_IN_A_FIT = 3


@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidated(TaskEstimator):
    """The parameters and attributes that each cross-validated form adds to its estimator.

    The regularisation weights are chosen as `mtlopt.tune` chooses them, and the best are refitted
    on all samples. Under a `time_limit` the search has most of the time, and the best point that it
    has scored by then wins.

    Args:
        grid: Values to try by parameter name, or a list of such grids, as for `GridSearchCV`. By
            default there is none: a search starts from the estimator's own weights, and the
            untuned estimator is a candidate too. A weight of None stands for it.
        cv: A number of folds that keep every task, a splitter, or pairs of training and test
            samples. With a number and no `grid`, the folds do not depend on the order of the
            samples.
        scoring: Any scorer. By default it is minus the log loss for a classifier with
            probabilities, a log link's deviance, a quantile's pinball loss, or the absolute error
            for Huber's and the epsilon loss; otherwise the estimator's `score`.
        cv_tol: The duality gap to which the folds are solved, where that is looser than `tol`.
        n_jobs: The number of joblib workers.

    Attributes:
        best_params_: The chosen values.
        best_score_: Their mean score.
        cv_results_: A table of "params", each fold's score, "mean_test_score", "std_test_score"
            and "max_gap". A fold that a search skipped has the score NaN.
    """

    grid: Any = None
    cv: Any = 5
    scoring: Any = None
    cv_tol: float = 1e-4
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Cross-validate, then solve the best problem on all samples. `groups` goes to `cv`."""
        with self._fitting():
            return self._tuned(X, y, sample_weight, groups)

    def _tuned(self, X: Any, y: Any, sample_weight: Any, groups: Any, **by_row: Any) -> Self:
        X, y = as_pandas(X), as_pandas(y)
        whole = replace(self, cv=None)  # a generator of folds can be neither copied nor sent
        began = time.perf_counter()
        data = whole._data(X, y, sample_weight, **by_row)[0]
        last_start = due() - _READINGS_IN_A_FIT * (time.perf_counter() - began)
        table, targets = indexable(
            with_categories(X, whole._encoding), y if hasattr(y, "iloc") else dense(y)
        )
        arrays = {"X": table, "y": targets} | {
            name: None if x is None else np.broadcast_to(as_floats(x, name), len(targets))
            for name, x in ({"sample_weight": sample_weight} | by_row).items()
        }
        template = replace(whole, task_names=data.names)
        if isinstance(self.cv, numbers.Number | None):
            splits = whole._own_splits(self.cv, table, dense(y), arrays["sample_weight"], groups)
        else:
            splits = given_splits(self.cv, table, targets, groups, len(targets))
        folds = [_Fold(template, arrays, data.weight_unit, *rows) for rows in splits]
        with due_by(last_start), share_of_time(SHARE_OF_SEARCH):
            if self.grid is None:
                trials = self._searched(folds, whole._untuned(), *whole._search(data))
            else:
                trials = cross_validate(folds, self._paths_through_grid(), {}, self.n_jobs)
                warn_of_edges(trials, list(best_of(trials).point), stacklevel=4)
        winner, scores = best_of(trials), np.transpose([trial.scores for trial in trials])
        best = replace(whole, **winner.point)._fit(X, y, sample_weight, **by_row)
        self.best_params_, self.best_score_ = winner.point, winner.mean
        self.cv_results_ = {
            "params": [trial.point for trial in trials],
            **{f"split{k}_test_score": row for k, row in enumerate(scores)},
            "mean_test_score": np.array([trial.mean for trial in trials]),
            "std_test_score": np.array([trial.std for trial in trials]),
            "max_gap": np.array([trial.gap for trial in trials]),
        }
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        for name in vars(best).keys() - self.get_params(deep=False):
            setattr(self, name, getattr(best, name))
        return self

    def _searched(
        self, folds: list["_Fold"], untuned: Point | None, fixed: Point, starts: dict[str, float]
    ) -> list[Trial]:
        """The untuned model comes first, so that it wins a tie."""
        trials = [] if untuned is None else cross_validate(folds, [[untuned]], {}, self.n_jobs)
        try:
            return trials + cross_validate(folds, [[fixed]], starts, self.n_jobs)
        except UnboundedError:
            # A task of one class, or of zero counts, has no free intercept. A shrunk one it has.
            if not trials:
                raise
            return trials

    def _own_splits(self, cv: Any, X: Any, y: Array, weights: Any, groups: Any) -> list[Split]:
        """A grid's are dealt by position, as `TaskKFold`'s are. A search's go by the values."""
        count = USUAL_FOLDS if cv is None else cv
        task, order = task_positions(X, self.task), np.arange(len(y))
        if self.grid is None:
            order = order_by_values(self._split(X, reset=True)[0], y, weights, task)
        task, y = task[order], y[order]
        groups = None if groups is None else group_index(groups, len(y))[order]
        if is_classifier(self) or has_log_link(getattr(self, "loss", None)):
            needed = y if is_classifier(self) else occurrences(y)
            splits = folds_keeping(
                task, needed, count, 0, groups, in_each_task=self._has_free_levels
            )
        else:
            splits = task_folds(task, None, count, 0, groups)
        return [(np.sort(order[train]), np.sort(order[test])) for train, test in splits]

    @property
    def _has_free_levels(self) -> bool:
        """Whether a candidate may give each task a free intercept. Any grid's may."""
        asked = getattr(self, "fit_intercept", False) is True and self.grid is not None
        return asked or getattr(self, "_intercept", False) is True

    def _paths_through_grid(self) -> list[list[Point]]:
        """The grid's points, grouped by the parameters that change more than a weight."""
        paths: dict[Hashable, list[Point]] = {}
        for point in ParameterGrid(self.grid):
            for name in point:
                one_of(name, "grid parameter", self.get_params(deep=False))
            paths.setdefault(self._setting(point), []).append(point)
        return list(paths.values())

    def _setting(self, point: Point) -> Hashable:
        """Equal for points whose problems are built on the same prepared data."""

        def key(name: str, value: Any) -> Hashable:
            if name in self._path_parameters:
                return value is None
            return value if isinstance(value, Hashable) else id(value)

        return tuple((name, key(name, value)) for name, value in point.items())


class _CrossValidatedCounts(CrossValidated):
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None
    ) -> Self:
        """Cross-validate, then solve the best problem on all samples. `groups` goes to `cv`."""
        with self._fitting():
            return self._tuned(X, y, sample_weight, groups, exposure=exposure)


@dataclass(eq=False)
class _Fold:
    template: CrossValidated
    #: The arguments of `fit` that have an entry for each sample.
    arrays: dict[str, Any]
    weight_unit: float
    train: Array
    test: Array
    #: The last setting, its estimator and its prepared data, which the points of a search share.
    _last: tuple[Hashable, CrossValidated, Any] | None = None

    def __call__(self, points: list[Point], start: Any) -> Scored:
        test = self._rows(self.test)
        X, y, weights = test["X"], test["y"], test["sample_weight"]
        if weights is not None and not np.any(weights):
            return Scored([np.nan] * len(points), [0.0] * len(points))
        estimator, parts = self._prepared(points[0])
        fits = estimator._solved(parts, points, max(estimator.tol, estimator.cv_tol), start)
        scoring, exposure = self.template.scoring, test.get("exposure")
        fitted = (estimator._at(x)._adopt(fit) for x, fit in zip(points, fits, strict=True))
        scores = [fold_score(each, scoring, X, y, weights, exposure) for each in fitted]
        return Scored(scores, [max(each.gap for each in fit) for fit in fits], fits[-1])

    def _prepared(self, point: Point) -> tuple[CrossValidated, Any]:
        setting = self.template._setting(point)
        if self._last is not None and self._last[0] == setting:
            return self._last[1:]
        estimator = replace(self.template, **point)
        parts = estimator._data(**self._rows(self.train), weight_unit=self.weight_unit)
        if self.template.grid is None:
            self._last = setting, estimator, parts
        return estimator, parts

    def _rows(self, rows: Array) -> dict[str, Any]:
        return {k: None if x is None else _safe_indexing(x, rows) for k, x in self.arrays.items()}


@dataclass(eq=False, repr=False)
class LowRankRowSparseRegressorCV(CrossValidated, LowRankRowSparseRegressor):
    """`LowRankRowSparseRegressor`, with `alpha` and `beta` chosen as in `CrossValidated`."""


@dataclass(eq=False, repr=False)
class TSKRegressorCV(CrossValidated, TSKRegressor):
    """`TSKRegressor`, with `alpha` and `beta` chosen as in `CrossValidated`."""


@dataclass(eq=False, repr=False)
class MultiTaskRegressorCV(_CrossValidatedCounts, MultiTaskRegressor):  # type: ignore[misc]
    """`MultiTaskRegressor`, with `alpha` chosen as in `CrossValidated`."""


@dataclass(eq=False, repr=False)
class MultiTaskClassifierCV(CrossValidated, MultiTaskClassifier):
    """`MultiTaskClassifier`, with `alpha` chosen as in `CrossValidated`."""


@dataclass(eq=False, repr=False)
class FrMTLClassifierCV(CrossValidated, FrMTLClassifier):
    """`FrMTLClassifier`, with `C` and `lam` chosen as in `CrossValidated`."""


@dataclass(eq=False, repr=False)
class RMTLClassifierCV(CrossValidated, RMTLClassifier):
    """`RMTLClassifier`, with `C` and `lam` chosen as in `CrossValidated`."""


@dataclass(eq=False, repr=False)
class KernelRegressorCV(_CrossValidatedCounts, KernelRegressor):  # type: ignore[misc]
    """`KernelRegressor`, with `C` and `lam` chosen as in `CrossValidated`."""
