"""Counts over an exposure, such as years at risk: the mean count is exposure * exp(f)."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from mtlopt.arrays import Array, as_floats
from mtlopt.core.solution import Solution
from mtlopt.data.tasks import Tasks, altered, checked_weights
from mtlopt.estimators.regressor import TaskRegressor


class ExposureOption(TaskRegressor):
    """Gives a regressor with `loss="poisson"` an `exposure` for each sample.

    A model that was fitted with one predicts nothing without one. Scorers call `predict`, and
    would otherwise compare rates with counts.
    """

    loss: Any

    # Under metadata routing, an exposure that is given is always wanted.
    __metadata_request__fit: ClassVar = {"exposure": True}
    __metadata_request__predict: ClassVar = {"exposure": True}
    __metadata_request__score: ClassVar = {"exposure": True}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> Self:
        """Solve the problem. `sample_weight` multiplies each sample's loss, `exposure` its mean."""
        return self._fit(X, y, sample_weight, exposure=exposure)

    def predict(self, X: Any, exposure: Any = None) -> Array:
        """Each sample's target under its task; for a shared design, a column for each task."""
        predicted = super().predict(X)
        if exposure is None:
            self._refuse_to_drop_exposure()
            return predicted
        return (predicted.T * self._checked_exposure(exposure, len(predicted))).T

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """R^2 over all samples; for a shared design, its mean over the tasks' observed targets."""
        return self._r2(self.predict(X, exposure), y, sample_weight)

    def _refuse_to_drop_exposure(self) -> None:
        if self._has_exposure:
            raise ValueError(
                "the model was fitted with an exposure, so it needs one: pass exposure=, or "
                "exposure=1 for rates. In scikit-learn's cross-validation and searches, call "
                "sklearn.set_config(enable_metadata_routing=True), and leave scoring out or use "
                "make_task_scorer"
            )

    def _data(self, *arguments: Any, exposure: Any = None, **options: Any) -> list[Tasks]:
        self._has_exposure = exposure is not None
        return super()._data(*arguments, exposure=exposure, **options)

    def _kept(self, solution: Solution) -> Solution:
        kept: Any = super()._kept(solution)
        # Not a Series's own name, which `days / 365` would keep.
        column = "exposure" if self._has_exposure else None
        return replace(kept, model=replace(kept.model, exposure=column))

    def _weighted(self, data: Tasks, exposure: Any = None) -> Tasks:
        self._mean_exposure = 1.0
        if exposure is None:
            return data
        data, exposure = self._exposed(data, exposure)
        self._mean_exposure = float(np.average(exposure, weights=data.sample_weight))
        # A rate that weighs as much as its exposure has the very same deviance as the count.
        return altered(data, y=(data.y.T / exposure).T, sample_weight=exposure * data.sample_weight)

    def _exposed(self, data: Tasks, exposure: Any) -> tuple[Tasks, Array]:
        """A sample never exposed says nothing: its sample weight becomes 0, and its exposure 1."""
        exposure = self._checked_exposure(exposure, data.n_rows)
        has_counts = (data.y > 0).reshape(data.n_rows, -1).any(axis=1) & (data.sample_weight > 0)
        if (impossible := has_counts & (exposure == 0)).any():
            raise ValueError(f"exposure is 0 at row {impossible.argmax()}, but its count is not")
        weights = checked_weights(data.sample_weight * (exposure > 0), data.n_rows)
        return altered(data, sample_weight=weights), np.where(exposure > 0, exposure, 1.0)

    def _checked_exposure(self, exposure: Any, n_rows: int) -> Array:
        if self.loss != "poisson":
            raise ValueError(f'exposure is for loss="poisson", but the loss is "{self.loss}"')
        values = as_floats(exposure, "exposure")
        if values.shape not in ((), (n_rows,)):
            raise ValueError(f"exposure has shape {values.shape}, but X has {n_rows} rows")
        if (values := np.broadcast_to(values, n_rows)).min() < 0:
            raise ValueError(f"exposure is negative at row {values.argmin()}")
        return values
