"""A linear estimator's coefficients, in the units of X."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mtlopt.arrays import Array
from mtlopt.data.tasks import Tasks
from mtlopt.estimators.supervised import TaskEstimator
from mtlopt.formulations.defaults import column_variances
from mtlopt.models.coefficients import in_raw_units


class LinearCoefficients(TaskEstimator):
    """The coefficients of a linear model, in the units of X."""

    _solutions: tuple[Any, ...]

    def _prepared(self, data: Tasks) -> Tasks:
        data = super()._prepared(data)
        self._variances = column_variances(data.X, data.sample_weight)
        return data

    @property
    def coef_(self) -> Array:
        """A row for each task. With three classes or more, one such matrix for each class.

        Its columns are `coef_names_`, and not `feature_names_in_`, which has the task column too.
        """
        if self._is_read_by_a_selector():
            raise AttributeError("coef_ does not line up with X's columns")
        return self._in_raw_units()[0]

    @property
    def feature_importances_(self) -> Array:
        """For each column of X, the norm over the tasks of its effect for a standard deviation.

        The task column counts as the most important, so that `RFE` and `SelectFromModel` keep it.
        """
        check_is_fitted(self)
        models = self._linear_models()
        schema = models[0].schema
        squares = sum((model.weights**2).sum(axis=1) for model in models) * self._variances
        if schema.encoding:
            widths = [len(column.feature_names) for column in schema.encoding]
            squares = np.add.reduceat(squares, np.cumsum(widths) - widths)
        sizes = np.sqrt(squares)
        if self._position is None:
            return sizes
        return np.insert(sizes, self._position, np.nextafter(sizes.max(), np.inf))

    def _is_read_by_a_selector(self) -> bool:
        """scikit-learn's selectors take any `coef_` to have X's columns, and have no tag to ask.

        Hidden from them, it leaves `feature_importances_`, which does.
        """
        check_is_fitted(self)
        reader = sys._getframe(2).f_globals.get("__name__", "")
        if self._position is None or not reader.startswith("sklearn.feature_selection"):
            return False
        if not isinstance(self.task, str) and self.task not in (0, -1):
            raise ValueError(
                f"dropping a column would move the task from position {self.task}: put it first "
                "or last in X, and pass task=0 or task=-1"
            )
        return True

    def _linear_models(self) -> list[Any]:
        return [getattr(s.model, "scorer", s.model) for s in self._solutions]

    @property
    def coef_names_(self) -> Array:
        """The name of each column of `coef_`. A text column has one for each of its categories."""
        check_is_fitted(self)
        schema, position = self._solutions[0].model.schema, self._position
        others = (j for j in range(schema.n_inputs + 1) if j != position)
        return np.array(schema.input_names or [f"x{j}" for j in others][: schema.n_inputs], object)

    @property
    def intercept_(self) -> Array:
        """A value for each task. With three classes or more, a row of them for each class."""
        return self._in_raw_units()[1]

    def coefficients(self) -> pd.DataFrame:
        """`coef_` and `intercept_` by name: features x tasks, for each class if several."""
        check_is_fitted(self)
        return self.solution_.model.coefficients()

    def _in_raw_units(self) -> tuple[Array, Array]:
        check_is_fitted(self)
        raw = [in_raw_units(m.schema, m.weights, m.intercept) for m in self._linear_models()]
        slopes, constants = np.array([W.T for W, _ in raw]), np.array([b for _, b in raw])
        return (slopes, constants) if len(raw) > 1 else (slopes[0], constants[0])
