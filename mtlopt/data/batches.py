"""What a worker makes of one partition: checked batches of numbers, sorted by task, and hashed.

A fingerprint is the number of rows and the sum of their 64-bit hashes. So it changes with any value
that is read, but not with the order of the rows or with their partitioning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.encoding import Column, category_text
from mtlopt.data.scaling import Scaling
from mtlopt.data.schema import task_labels
from mtlopt.data.steps import Ones
from mtlopt.threads import spans

# The most numbers in a batch, and the rows that are hashed together so that they stay in the cache.
_BATCH_ENTRIES, _HASHED_ROWS = 1 << 23, 1 << 14
# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_GOLDEN, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class DataChanged(ValueError):
    """Its argument says how."""

    def __str__(self) -> str:
        return (
            f"the data changed between passes: {self.args[0]}. Every pass must read the same rows, "
            "so write them to Parquet or persist them, and call from_dask again"
        )


class Fingerprint(NamedTuple):
    """Of all rows read, selected or not. `groups` also covers the columns that select them."""

    n_rows: int = 0
    rows: int = 0
    groups: int = 0

    @classmethod
    def of_all(cls, parts: Sequence["Fingerprint"]) -> "Fingerprint":
        return cls(*(sum(each) % 2**64 for each in zip(*parts, strict=True)))


class Batch(NamedTuple):
    """Rows of positive weight. They run along the last axis of each array, which is a copy.

    Attributes:
        X: The encoded and scaled features.
        y: A line for each target. Text labels are their positions in `Reader.classes`.
        runs: The rows of each task, by its label; under 0 if there is no task column.
    """

    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    runs: dict[Any, slice]

    def row_hashes(self) -> Array:
        lengths = [run.stop - run.start for run in self.runs.values()]
        others = (each for each in (self.weights, self.offset) if each is not None)
        tasks = np.repeat(_label_hashes(list(self.runs)), lengths)
        return _row_hashes([*self.X, *self.y, *others, tasks])

    def pieces(self, most: int) -> Iterator["Batch"]:
        """Of at most so many rows each. They are views, and no run in them is empty."""
        labels, ends = list(self.runs), np.array([0, *(run.stop for run in self.runs.values())])
        for span in spans(self.y.shape[1], most):
            own = ends.clip(span.start, span.stop) - span.start
            runs = {
                labels[k]: slice(*own[k : k + 2].tolist()) for k in np.flatnonzero(np.diff(own))
            }
            weights, offset = (None if a is None else a[span] for a in (self.weights, self.offset))
            yield Batch(self.X[:, span], self.y[:, span], weights, offset, runs)


@dataclass(frozen=True)
class Holdout:
    """The rows whose hash, as a share of its range, is from `low` up to `high`; or all the others.

    Attributes:
        column: The column that is hashed; None for the whole row.
        spared: The tasks of which nothing is held out.
        by_place: Whether a row's hash also covers its partition and its position there.
    """

    column: Any
    seed: int
    low: float
    high: float
    is_test: bool = False
    spared: frozenset[Any] = frozenset()
    by_place: bool = False

    def hashes(self, frame: Any, number: int, of_rows: Array) -> Array:
        if self.column is not None:
            return _column_hashes(frame[self.column], number)
        if not self.by_place:
            return of_rows
        return _row_hashes([of_rows, np.full(len(frame), number), np.arange(len(frame))])

    def selects(self, hashes: Array, is_spared: Array) -> Array:
        salt = _mixed(np.array([self.seed % 2**64], np.uint64) + _GOLDEN)
        shares = (_mixed(hashes ^ salt) >> np.uint64(11)) / 2.0**53
        return ((self.low <= shares) & (shares < self.high) & ~is_spared) == self.is_test


@dataclass(frozen=True, eq=False)
class Reader:
    """The role of each column, by the frame's own label. It is small, and goes to every worker.

    Attributes:
        classes: The labels of targets that are text.
        holdouts: A row is read only if each of these selects it.
        is_pooled: Whether all rows count as one task.
    """

    features: dict[Any, Column]
    targets: tuple[Any, ...]
    task: Any = None
    weight: Any = None
    offset: Any = None
    classes: tuple[Any, ...] = ()
    steps: tuple[Scaling | Ones, ...] = ()
    holdouts: tuple[Holdout, ...] = ()
    is_pooled: bool = False

    @property
    def columns(self) -> list[Any]:
        others = self.task, self.weight, self.offset, *(each.column for each in self.holdouts)
        return [x for x in dict.fromkeys([*self.features, *self.targets, *others]) if x is not None]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.features.values() for name in column.feature_names)

    def batches(self, frame: Any, number: int) -> Iterator[tuple[Fingerprint, Batch]]:
        """Of the partition with that number, by which an error names it."""
        values = {label: self._numbers(frame, label, number) for label in self._numeric}
        labels, codes = self._tasks(frame, number)
        hashes = _row_hashes([*values.values(), _label_hashes(labels)[codes]])
        keys = [each.hashes(frame, number, hashes) for each in self.holdouts]
        is_kept = np.ones(len(frame), bool) if self.weight is None else values[self.weight] > 0
        for holdout, key in zip(self.holdouts, keys, strict=True):
            is_spared = np.array([label in holdout.spared for label in labels], bool)
            is_kept &= holdout.selects(key, is_spared[codes])
        labels, codes = ((0,), 0 * codes) if self.is_pooled else (labels, codes)
        grouped = _row_hashes([hashes, *keys]) if keys else hashes[:0]
        width = len(self.feature_names) + len(self.targets)
        for span in spans(len(frame), _BATCH_ENTRIES // width):
            rows = np.flatnonzero(is_kept[span]) + span.start
            rows = rows[np.argsort(codes[rows], kind="stable")]
            ends = np.cumsum([0, *np.bincount(codes[rows], minlength=len(labels))]).tolist()
            runs = dict(zip(labels, map(slice, ends, ends[1:]), strict=True))
            sums = int(hashes[span].sum()), int(grouped[span].sum())
            yield Fingerprint(span.stop - span.start, *sums), self._batch(values, span, rows, runs)

    @property
    def _numeric(self) -> list[Any]:
        others = (label for label in (self.weight, self.offset) if label is not None)
        return list(dict.fromkeys([*self.features, *self.targets, *others]))

    def _batch(
        self, values: dict[Any, Array], span: slice, rows: Array, runs: dict[Any, slice]
    ) -> Batch:
        # Scattering is twice as fast as gathering. The rows left out land in a last column.
        places = np.full(span.stop - span.start, len(rows))
        places[rows - span.start] = np.arange(len(rows))
        X, j = np.empty((len(self.feature_names), len(rows) + 1)), 0
        X[:, -1] = 0.0
        for label, column in self.features.items():
            X[j][places] = values[label][span]
            if (count := len(column.categories or ())) > 0:
                X[j : j + count] = X[j] == np.arange(count)[:, None]
            j += count or 1
        for step in self.steps:  # the same operations as its own, on lines and in place
            if isinstance(step, Ones):
                X = np.vstack([X, np.ones(X.shape[1])])
            else:
                X -= step.offset[:, None]
                X /= step.scale[:, None]
        weights, offset = (
            None if label is None else values[label][rows] for label in (self.weight, self.offset)
        )
        y = np.array([values[label][rows] for label in self.targets])
        return Batch(X[:, :-1], y, weights, offset, runs)

    def _numbers(self, frame: Any, label: Any, number: int) -> Array:
        """A column as floats. A category or a class is its position."""
        column = self.features.get(label)
        if column is not None and column.categories is not None:
            codes, found = factorized(frame[label], number)
            return _positions(map(category_text, found), column.categories, label)[codes]
        if self.classes and label in self.targets:
            codes, found = factorized(frame[label], number)
            return _positions(found, self.classes, label)[codes]
        values = np.ascontiguousarray(frame[label].to_numpy(dtype=np.float64, na_value=np.nan))
        if not (is_finite := np.isfinite(values)).all():
            raise _bad_entry(f"column {label!r} is missing or infinite", ~is_finite, number)
        if label == self.weight and (is_negative := values < 0).any():
            raise _bad_entry(f"the sample weight {label!r} is negative", is_negative, number)
        return values

    def _tasks(self, frame: Any, number: int) -> tuple[tuple[Any, ...], Array]:
        if self.task is None or not len(frame):
            return (0,), np.zeros(len(frame), np.uint8)
        codes, found = factorized(frame[self.task], number, "task")
        labels, index = task_labels(np.asarray(found))
        # NumPy sorts integers of up to 16 bits by radix.
        return labels, index.astype(np.min_scalar_type(len(labels)))[codes]


def factorized(column: Any, number: int, role: str = "") -> tuple[Array, Any]:
    """Each row's position among a column's distinct values, and those. None may be missing."""
    codes, found = column.factorize()
    is_missing = codes < 0
    if not role:  # a blank category is a missing one
        is_missing |= np.array([*(category_text(x) is None for x in found), True])[codes]
    if is_missing.any():
        name = f"column {column.name!r}" + (f": the {role}" if role else "")
        raise _bad_entry(f"{name} is missing", is_missing, number)
    return codes, found


def _bad_entry(cause: str, is_bad: Array, number: int) -> ValueError:
    return ValueError(f"{cause} at row {is_bad.argmax()} of partition {number}: drop or impute it")


def _positions(found: Any, known: Sequence[Any], label: Any) -> Array:
    position = {value: float(k) for k, value in enumerate(known)}
    try:
        return np.array([position[value] for value in found])
    except KeyError as error:
        raise DataChanged(f"column {label!r} has the new value {error}") from None


def _label_hashes(labels: Sequence[Any]) -> Array:
    from pandas.util import hash_array

    return hash_array(np.array([str(label) for label in labels], object), categorize=False)


def _column_hashes(column: Any, number: int) -> Array:
    """Alike for equal values, whatever type each partition holds them in."""
    codes, found = factorized(column, number, "group")
    found = np.asarray(found)
    if found.dtype.kind == "f" and np.all((found == found.round()) & (np.abs(found) < 2**63)):
        found = found.astype(np.int64)
    if found.dtype.kind in "biu":
        return _mixed(found.astype(np.int64).view(np.uint64))[codes]
    return _label_hashes([category_text(value) for value in found])[codes]


def _row_hashes(columns: Sequence[Array]) -> Array:
    """Of columns of 64-bit values. Each step is one to one, so one changed value always shows."""
    hashes = np.full(len(columns[0]), _GOLDEN)
    for span in spans(len(hashes), _HASHED_ROWS):
        own = hashes[span]
        high = np.empty_like(own)
        for column in columns:
            own ^= column[span].view(np.uint64)
            own ^= np.right_shift(own, np.uint64(31), out=high)
            own *= _FIRST
        own[:] = _mixed(own)
    return hashes


def _mixed(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))
