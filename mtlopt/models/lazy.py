"""Predictions for a Dask DataFrame, which are made a partition at a time when they are computed."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.encoding import matching_columns

Predict = TypeVar("Predict", bound=Callable[..., Array])


def lazy_on_dask(method: Predict) -> Predict:
    """Lets a model's method take a Dask DataFrame. It then returns a Series or a DataFrame."""

    @functools.wraps(method)
    def either(model: Any, X: Any, task: Any = None, unknown: Any = "error") -> Any:
        dd = sys.modules.get("dask.dataframe")
        if dd is None or not isinstance(X, dd.DataFrame):
            return method(model, X, task, unknown)
        schema = model.schema
        if isinstance(task, str) and task in X.columns and task not in schema.names:
            task = X[task]
        if not isinstance(task, dd.Series) and np.ndim(task):
            raise ValueError("for a Dask DataFrame, task is one label or a Dask column of them")
        has_tasks = task is not None or schema.task_column in X.columns
        if not has_tasks:
            schema.task_index(None, 0)  # refuses now what each partition would
        each = _OfPartition(model, method.__name__, unknown, _example(method, model, X, has_tasks))
        return X.map_partitions(each, task, meta=each.empty.set_axis(X._meta.index))

    return cast(Predict, either)


class _OfPartition:
    def __init__(self, model: Any, name: str, unknown: Any, empty: Any) -> None:
        self._model, self._name, self._unknown, self.empty = model, name, unknown, empty

    def __call__(self, frame: Any, task: Any) -> Any:
        if not len(frame):
            return self.empty.set_axis(frame.index)
        values = getattr(self._model, self._name)(frame, task, self._unknown)
        if self.empty.ndim == 1:
            return type(self.empty)(values, frame.index, self.empty.dtype, self.empty.name)
        return type(self.empty)(values, frame.index, self.empty.columns).astype(self.empty.dtypes)


def _example(method: Callable[..., Array], model: Any, X: Any, has_tasks: bool) -> Any:
    """The result for no rows, from that for one. A missing column is refused here."""
    import pandas as pd

    schema = model.schema
    if schema.encoding:
        row = pd.DataFrame({c.name: [(c.categories or [0.0])[0]] for c in schema.encoding})
    else:
        row = pd.DataFrame(np.zeros((1, schema.n_inputs)), columns=schema.input_names)
    if schema.encoding or schema.input_names:
        matching_columns(X, list(row.columns))
    values = method(model, row, schema.names[0] if has_tasks else None)
    if values.ndim == 1:
        return pd.Series(values, name=model.target or "prediction").iloc[:0]
    if values.ndim > 2:
        raise ValueError("probabilities for a Dask DataFrame are of one task at a time: pass task=")
    is_by_class = method.__name__ == "predict_proba" or has_tasks or not schema.shared
    columns = model.classes if is_by_class and model.classes is not None else schema.names
    return pd.DataFrame(values, columns=list(columns)).iloc[:0]
