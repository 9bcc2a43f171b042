"""The same samples among further tasks, with their raw columns, or imputed anew."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mtlopt.data.encoding import Column
from mtlopt.data.filling import Filled
from mtlopt.data.schema import positions, task_labels
from mtlopt.data.tasks import AnyTasks, altered, with_names, with_schema


def with_tasks(data: AnyTasks, further: Sequence[Any]) -> AnyTasks:
    """The same stacked rows, among further tasks that have none. A user's own order is kept."""
    names = task_labels(np.array([*data.names, *further], dtype=object))[0]
    if data.ordered and isinstance(names[0], str):
        names = tuple(dict.fromkeys([*data.names, *names]))
    if data.survey is not None:
        return with_names(data, names, ordered=data.ordered)
    task = positions(np.array(data.names, dtype=object), names)[data.task]
    return altered(with_schema(data, names=names), task=task)


def with_encoding(data: AnyTasks, encoding: Sequence[Column], missing: Sequence[Any]) -> AnyTasks:
    """Tasks whose X is these raw columns, encoded. `missing` masks each one's filled rows."""
    names = tuple(name for column in encoding for name in column.feature_names)
    masks = {k: np.array(mask, dtype=bool) for k, mask in enumerate(missing) if np.any(mask)}
    data = with_schema(data, input_names=names, encoding=tuple(encoding))
    return altered(data, filled=Filled(data.X, tuple(encoding), masks) if masks else None)


def filled_from(data: AnyTasks, rows: Any) -> AnyTasks:
    """All the rows, with their missing values filled from `rows` alone, such as a fold's."""
    if data.filled is None:
        return data
    counts = np.bincount(np.arange(data.n_rows)[rows], minlength=data.n_rows)
    filled = data.filled.refilled(counts * data.sample_weight)
    data = with_schema(data, encoding=filled.encoding) if data.schema.encoding else data
    return altered(data, X=filled.features(), filled=filled)
