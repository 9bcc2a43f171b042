"""What the regressors share: real targets, each in its own unit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, column_or_1d

from mtlopt.arrays import Array, boolean, dense
from mtlopt.core.solution import Solution
from mtlopt.data.tasks import Tasks, checked_weights
from mtlopt.estimators.scorers import aligned, task_scores
from mtlopt.estimators.supervised import TaskEstimator
from mtlopt.estimators.target_scaling import TargetUnits
from mtlopt.metrics import defined_mean
from mtlopt.tuning.trials import Point


@dataclass(eq=False, repr=False, kw_only=True)
class TaskRegressor(RegressorMixin, TaskEstimator):
    """A real target for each sample, or a column of them for each task.

    Args:
        standardize_targets: Whether the problem is built on z-scores of each column of a matrix y.
            By default it is, unless you give a parameter that has y's unit. Predictions are in y's
            units. Random effects always give each column its own unit.
    """

    standardize_targets: bool | None = None

    @property
    def _is_free_of_units(self) -> bool:
        """Whether the parameters given keep their meaning on z-scores of the targets."""
        raise NotImplementedError

    def _standardizes_targets(self) -> bool:
        given = self.standardize_targets
        return self._is_free_of_units if given is None else boolean(given, "standardize_targets")

    def _prepared(self, data: Tasks) -> Tasks:
        self._target_units = None
        if self._standardizes_targets() and data.shared and data.n_tasks > 1:
            self._target_units = TargetUnits.fit(data, centre=self._has_level)
            data = self._target_units.standardized(data)
        return super()._prepared(data)

    def _search(self, data: Tasks) -> tuple[Point, dict[str, float]]:
        fixed, starts = super()._search(data)
        is_ours = data.shared and data.n_tasks > 1 and self.standardize_targets is None
        if is_ours and self._is_free_of_units and not self._at(starts)._is_free_of_units:
            fixed["standardize_targets"] = True
        return fixed, starts

    def _adopt(self, solutions: Sequence[Solution]) -> Self:
        super()._adopt(solutions)
        if self._target_units is not None:
            model = self._target_units.restored(self.solution_.model)
            self._solutions = (replace(self.solution_, model=model),)
            self.solution_ = self._solutions[0]
        return self

    def _targets(self, y: Any) -> Array:
        targets = check_array(
            dense(y),
            ensure_2d=False,
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            input_name="y",
        )
        return targets if self.task is None else column_or_1d(targets, warn=True)

    def predict(self, X: Any) -> Array:
        """Each sample's target under its task; for a shared design, a column for each task."""
        features, labels = self._split(X, reset=False)
        return self._solutions[0].predict(features, labels, self.unknown)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 over all samples; for a shared design, its mean over the tasks' observed targets."""
        return self._r2(self.predict(X), y, sample_weight)

    def _r2(self, predicted: Array, y: Any, sample_weight: Any) -> float:
        targets = aligned(y, predicted, self)
        weights = checked_weights(sample_weight, len(predicted))
        if predicted.ndim == 1:
            return float(r2_score(targets, predicted, sample_weight=weights))
        scores = task_scores(r2_score, targets, predicted, sample_weight=weights)
        return defined_mean(scores.values())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.task is None
        return tags
