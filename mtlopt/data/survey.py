"""The first pass over Dask's partitions: each task's QR factor, and what its targets are like."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from mtlopt.arrays import Array, preview
from mtlopt.data.batches import Batch, DataChanged
from mtlopt.data.partitions import Partitions
from mtlopt.data.sample_weights import weight_unit
from mtlopt.data.schema import Schema, task_labels
from mtlopt.data.statistics import Summary
from mtlopt.data.triangles import Triangle
from mtlopt.linalg.rounding import lost_in_sum

# Sample weights that agree in all but so many of their last bits share a bin.
_DROPPED_BITS = 42


class Targets(NamedTuple):
    """An entry for each task, which is 0 if the task has no rows.

    Attributes:
        between: A target strictly between those two, or else the least again.
        weight: The sum of the sample weights.
        total: The weighted sum of the targets, and `offset` that of the offsets.
        log_exposure: The log of the weighted sum of exp(offset).
    """

    least: Array
    greatest: Array
    between: Array
    weight: Array
    total: Array
    offset: Array
    log_exposure: Array

    @property
    def mean(self) -> Array:
        return self.total / np.where(self.weight > 0, self.weight, 1.0)

    def distinct(self, tasks: Array | None = None) -> Array:
        """The distinct targets of some tasks or all, or three of them with the least."""
        own = np.arange(len(self.weight)) if tasks is None else tasks
        if not len(own := own[self.weight[own] > 0]):
            raise ValueError("no row has both a target and a positive sample_weight")
        return np.unique([each[own] for each in (self.least, self.greatest, self.between)])[:3]


@dataclass(frozen=True, eq=False)
class Survey:
    """Of the rows of positive weight. A summary's target is less the offset.

    Attributes:
        ranges: The least and the greatest entry of each feature.
    """

    partitions: Partitions
    names: tuple[Any, ...]
    summaries: tuple[Summary, ...]
    targets: Targets
    n_rows: int
    ranges: Array
    weight_unit: float

    @property
    def schema(self) -> Schema:
        reader = self.partitions.reader
        columns, names = tuple(reader.features.values()), reader.feature_names
        if len(set(names)) < len(names):
            raise ValueError(f"two of the features {preview(names)} have one name")
        return Schema(
            self.names,
            len(names),
            names,
            reader.steps,
            shared=len(reader.targets) > 1,
            encoding=columns if any(column.categories for column in columns) else None,
            task_column=None if reader.task is None else str(reader.task),
        )

    def of_tasks(self, names: Sequence[Any]) -> "Survey":
        """With its tasks in that order, among which further ones have no rows."""
        known = {name: t for t, name in enumerate(self.names)}
        index = [known.get(name, -1) for name in names]
        summaries = *self.summaries, Summary(np.zeros((0, self.ranges.shape[1] + 1)))
        targets = Targets(*(np.append(each, 0.0)[index] for each in self.targets))
        own = tuple(summaries[t] for t in index)
        return replace(self, names=tuple(names), summaries=own, targets=targets)

    def two_classes(self, values: Array) -> Array:
        """The user's own labels for some distinct targets, which must be two."""
        reader, dtypes = self.partitions.reader, self.partitions.frame.dtypes
        if reader.classes:
            labels = np.array(reader.classes)[values.astype(int)]
        else:
            own = (getattr(dtypes[x], "numpy_dtype", dtypes[x]) for x in reader.targets)
            labels = values.astype(np.result_type(*own))
        if len(labels) != 2:
            count = "1" if len(labels) == 1 else "more, such as"
            raise ValueError(
                f"y must hold two classes, but holds {count}: {preview(labels.tolist())}"
            )
        return labels


class _Task(NamedTuple):
    """With an entry of `targets` for each target column."""

    triangle: Triangle
    targets: Targets


class _Found(NamedTuple):
    tasks: dict[Any, _Task | None]
    n_rows: int
    ranges: Array
    weights: Array  #: For each bin in use: its key, its number of rows, and their total weight.


def surveyed(partitions: Partitions, names: Sequence[Any] = ()) -> Survey:
    found, reader = partitions.reduce(_measured, _merged), partitions.reader
    if not found.n_rows:
        if names:
            raise ValueError("a split leaves no rows to train on: its groups take too few values")
        raise ValueError("source has no rows of positive weight")
    d, is_shared = found.ranges.shape[1], len(reader.targets) > 1
    names = reader.targets if is_shared else tuple(names) or _in_order([*found.tasks], partitions)
    if not is_shared and (new := found.tasks.keys() - set(names)):
        raise DataChanged(f"there is a new task, {new.pop()!r}")
    summaries, targets = [], np.zeros((len(names), len(Targets._fields)))
    for t, name in enumerate(names):
        own, column = (found.tasks[0], t) if is_shared else (found.tasks.get(name), 0)
        if own is None:
            summaries.append(Summary(np.zeros((0, d + 1))))
            continue
        columns = np.append(np.arange(d), d + column)
        summaries.append(Summary.of_triangle(own.triangle.on_columns(columns)))
        targets[t] = [each[column] for each in own.targets]
    _, counts, totals = found.weights
    unit = weight_unit(totals / counts, counts) if len(counts) else 1.0
    rest = found.n_rows, found.ranges, unit
    return Survey(partitions, names, tuple(summaries), Targets(*targets.T), *rest)


def _in_order(labels: list[Any], partitions: Partitions) -> tuple[Any, ...]:
    """Sorted, unless the column is of ordered categories."""
    names, task = task_labels(np.array(labels, dtype=object))[0], partitions.reader.task
    if not partitions.has_ordered_tasks:
        return names
    column = partitions.frame[task]
    categories = (column if column.cat.known else column.cat.as_known()).cat.categories
    rank = {label: place for place, label in enumerate(categories)}
    return tuple(sorted(names, key=lambda label: rank.get(label, len(rank))))


def _measured(batch: Batch) -> _Found:
    X, y, weights, _, runs = batch
    tasks = {
        label: _task(batch, run) if run.stop > run.start else None for label, run in runs.items()
    }
    ranges = np.array([X.min(axis=1, initial=np.inf), X.max(axis=1, initial=-np.inf)])
    bins = np.zeros((3, 0))
    if weights is not None:
        keys = weights.view(np.int64) >> _DROPPED_BITS
        bins = _binned(np.array([keys, np.ones(len(keys)), weights]))
    return _Found(tasks, y.shape[1], ranges, bins)


def _task(batch: Batch, run: slice) -> _Task:
    y = net = batch.y[:, run]
    weights = None if batch.weights is None else batch.weights[run]
    each = np.ones(y.shape[1]) if weights is None else weights
    remainders = None
    offsets: tuple[Any, Any] = 0.0, np.log(each.sum())
    if batch.offset is not None:
        offset = batch.offset[run]
        net, remainders = y - offset, lost_in_sum(y, -offset).T
        offsets = each @ offset, logsumexp(offset, b=each)
    triangle = Triangle.of_rows(np.vstack([batch.X[:, run], net]).T, weights, remainders)
    sums = np.broadcast_arrays(triangle.count, y @ each, *offsets)
    return _Task(triangle, Targets(*_extremes(y), *sums))


def _merged(parts: list[_Found]) -> _Found:
    by_label: dict[Any, list[_Task]] = defaultdict(list)
    for part in parts:
        for label, task in part.tasks.items():
            by_label[label] += [] if task is None else [task]
    ranges = np.array([part.ranges for part in parts])
    return _Found(
        {label: _merged_task(own) if own else None for label, own in by_label.items()},
        sum(part.n_rows for part in parts),
        np.array([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)]),
        _binned(np.hstack([part.weights for part in parts])),
    )


def _merged_task(parts: list[_Task]) -> _Task:
    if len(parts) == 1:
        return parts[0]
    triangle = Triangle.merged([part.triangle for part in parts])
    *values, _, total, offset, exposure = np.stack([part.targets for part in parts], axis=1)
    sums = triangle.count, total.sum(axis=0), offset.sum(axis=0), np.logaddexp.reduce(exposure)
    return _Task(triangle, Targets(*_extremes(np.vstack(values).T), *np.broadcast_arrays(*sums)))


def _extremes(y: Array) -> tuple[Array, Array, Array]:
    """Of each line: the least, the greatest, and the greatest below that, if there is one."""
    least, greatest = y.min(axis=1), y.max(axis=1)
    return least, greatest, np.where(y < greatest[:, None], y, least[:, None]).max(axis=1)


def _binned(bins: Array) -> Array:
    keys, index = np.unique(bins[0], return_inverse=True)
    return np.array([keys, *(np.bincount(index, each, len(keys)) for each in bins[1:])])
