"""The task as a column of X: finding it, and taking it out."""

import numbers
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mtlopt.arrays import Array, Matrix, as_floats, as_pandas, dense, holds_times, preview
from mtlopt.data.encoding import in_order
from mtlopt.data.schema import task_labels


def as_table(X: Any) -> Any:
    """Any library's table as pandas's; all else as a 2-D array or CSR matrix, text included."""
    if hasattr(X := as_pandas(X), "iloc") and X.ndim == 2:
        return X
    table = X if sp.issparse(X) or hasattr(X, "columns") else dense(X)
    return check_array(
        table, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"
    )


def training_table(estimator: Any, X: Any) -> Any:
    """X as a table, whose columns the estimator remembers."""
    validate_data(estimator, table := as_table(X), skip_check_array=True)
    # scikit-learn keeps only labels that are text, and not years or wavelengths.
    estimator._columns = tuple(getattr(table, "columns", ()))
    return table


def fitted_table(estimator: Any, X: Any) -> Any:
    """X as a table with the columns of the estimator's training. Named ones may be permuted."""
    check_is_fitted(estimator)
    table = in_order(as_table(X), estimator._columns)
    validate_data(estimator, table, reset=False, skip_check_array=True)
    return table


def as_features(table: Any, *, allow_nan: bool = False) -> Matrix:
    """A table as float64, dense or canonical CSR, refused in scikit-learn's words if it cannot be.

    Every estimator's features come through here, as those of `Tasks` come through `as_matrix`.
    """
    is_sparse = sp.issparse(table) or hasattr(table, "sparse")
    features = check_array(
        table if is_sparse else _with_times_in_seconds(table),
        accept_sparse="csr",
        dtype=np.float64,
        ensure_all_finite="allow-nan" if allow_nan else True,
        input_name="X",
    )
    if sp.issparse(features) and not features.has_canonical_format:
        features = features.copy()
        features.sum_duplicates()
    return features


def _with_times_in_seconds(table: Any) -> Array:
    return as_floats(table, "X", allow_nan=True) if holds_times(table) else dense(table)


def task_position(table: Any, task: Any) -> int | None:
    """Where the column `task`, a name or a position, stands."""
    width = table.shape[1]
    if task is None:
        return None
    if isinstance(task, str):
        if not hasattr(table, "columns"):
            raise ValueError(
                f"task={task!r} names a column, but X is no DataFrame: give a position, or keep "
                'the names with set_output(transform="pandas") on the earlier steps'
            )
        if task not in (names := list(table.columns)):
            raise ValueError(f"task={task!r} is not among X's columns {preview(names)}")
        return names.index(task)
    if not isinstance(task, numbers.Integral) or isinstance(task, bool):
        raise ValueError(f"task must be the name or position of a column of X, not {task!r:.60}")
    if not -width <= int(task) < width:
        raise ValueError(f"task={task} is out of range: X has {width} columns")
    return int(task) % width


def column_at(table: Any, position: int | None) -> Any:
    """The task labels in a column, checked. Ordered categories keep their order."""
    if position is None:
        return None
    column = table.iloc[:, position] if hasattr(table, "iloc") else table[:, [position]]
    labels = dense(column).ravel()
    task_labels(labels)
    return column.array if getattr(column.dtype, "ordered", False) else labels


def task_column(X: Any, task: Any) -> Array | None:
    table = as_table(X)
    return column_at(table, task_position(table, task))


class TaskColumnEstimator(BaseEstimator):
    """Reads X as numeric features plus the column `task`."""

    task: str | int | None

    def _split(self, X: Any, *, reset: bool) -> tuple[Matrix, Array | None]:
        """The features and the task labels. With `reset`, X's columns are remembered."""
        table, labels = self._parted(X, reset=reset)
        return self._numbers(table), labels

    def _parted(self, X: Any, *, reset: bool) -> tuple[Any, Array | None]:
        table = training_table(self, X) if reset else fitted_table(self, X)
        if reset:
            self._position = task_position(table, self.task)
        labels = column_at(table, self._position)
        if self._position is not None:
            others = np.delete(np.arange(table.shape[1]), self._position)
            table = table.iloc[:, others] if hasattr(table, "iloc") else table[:, others]
        return table, labels

    def _numbers(self, table: Any) -> Matrix:
        try:
            return as_features(table, allow_nan=get_tags(self).input_tags.allow_nan)
        except ValueError as error:
            if "could not convert" not in str(error):
                raise
            raise ValueError(
                f"X must hold numbers outside the task column (task={self.task!r}): {error}"
            ) from None

    def _without_task(self, names: Any) -> tuple[str, ...]:
        return tuple(name for j, name in enumerate(names) if j != self._position)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
