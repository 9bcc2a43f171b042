"""The options that every loss takes, checked against its data."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mtlopt.arrays import Array, as_floats, boolean, preview
from mtlopt.data.schema import positions
from mtlopt.data.tasks import Tasks
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Labels, labels_of, layout_of_data
from mtlopt.language.matching import Matching
from mtlopt.language.traversal import shape_of


def by_task(array: Array, labels: Labels, data: Tasks, name: str) -> Array:
    """With its last axis in the order of the tasks, if `labels` has that axis's."""
    matching, others = Matching(layout_of_data(data)), (None,) * (array.ndim - 1)
    return matching.array(array, others + labels, (*others, matching.tasks), name)


def checked_intercept(intercept: Any, data: Tasks) -> Any:
    if isinstance(intercept, Expression):
        T, shape = data.n_tasks, shape_of(intercept, layout_of_data(data))
        if shape not in ((1, T), (T,), (1, 1), (1,), ()):
            raise ValueError(f"intercept must have shape (1, {T}), but {intercept} has {shape}")
        return intercept
    if isinstance(intercept, str) and intercept != "shared":
        raise ValueError(
            f'intercept must be True, False, "shared" or an expression, not {intercept!r}'
        )
    return intercept if isinstance(intercept, str) else boolean(intercept, "intercept")


def checked_offset(offset: Any, data: Tasks) -> Array:
    given, shape = as_floats(offset, "offset"), data.y.shape
    if given.shape not in ((), shape, shape[:1], (shape[0], 1)):
        raise ValueError(f"offset must be shaped like y, {shape}, but has shape {given.shape}")
    given = by_task(given, labels_of(offset)[1:], data, "offset")
    by_row = given.reshape(-1, *[1] * (len(shape) - 1)) if given.shape != shape else given
    return np.broadcast_to(by_row, shape).copy()


def checked_tasks(tasks: Iterable[Any], data: Tasks) -> tuple[Any, ...]:
    if isinstance(tasks, str) or not isinstance(tasks, Iterable) or not (labels := list(tasks)):
        raise ValueError(f"tasks must list some of the labels {preview(data.names)}, not {tasks!r}")
    return tuple(data.names[t] for t in np.unique(positions(labels, data.names)))
