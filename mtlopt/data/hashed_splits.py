"""Splitting Dask's partitions by a hash, of a column or of the row, so that no index is kept."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mtlopt.arrays import preview
from mtlopt.data.batches import Batch, Holdout
from mtlopt.data.partitions import Partitions
from mtlopt.data.repeats import Repeats
from mtlopt.data.survey import Survey
from mtlopt.data.tasks import Tasks, altered, of_partitions

# Every fold asks, and the answer takes a pass.
_repeated: WeakKeyDictionary[Survey, bool] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class HashedRows:
    """Some rows of Dask's partitions. They have a length, but no positions."""

    partitions: Partitions
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows


class HashedSplit(NamedTuple):
    training: Tasks
    train: HashedRows
    test: HashedRows


def hashed_split(data: Tasks, groups: Any, seed: list[int], low: float, high: float) -> HashedSplit:
    """It holds out the rows whose hash is in that share of its range, and takes a pass.

    Nothing is held out of a task that would be left with no row, or with one outcome alone.
    """
    assert data.survey is not None
    whole, reader = data.survey, data.survey.partitions.reader
    columns = list(whole.partitions.frame.columns)
    if groups is not None and (np.ndim(groups) or groups not in columns):
        raise ValueError(f"on Dask, groups must be the name of one of {preview(columns)}")
    # A split inside another must not hash as that one did.
    entropy = [len(reader.holdouts), *(x % 2**32 for x in seed)]
    salt = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    holdout = Holdout(groups, salt, low, high, by_place=groups is None and _has_many_repeats(whole))

    def trained_without(holdout: Holdout) -> Tasks:
        rows = whole.partitions.read_by(holdouts=(*reader.holdouts, holdout))
        part = of_partitions(type(data), rows, data.names)
        return altered(part, weight_unit=data.weight_unit, ordered=data.ordered)

    training = trained_without(holdout)
    assert training.survey is not None
    had, has = whole.targets, training.survey.targets
    lacks = (had.weight > 0) & (has.weight == 0)
    lacks |= (had.least < had.greatest) & (has.least == has.greatest)
    if lacks.any() and reader.task not in (None, groups):
        holdout = replace(holdout, spared=frozenset(data.names[t] for t in np.flatnonzero(lacks)))
        training = trained_without(holdout)
    assert training.survey is not None
    kept, n_train = training.survey.partitions, training.survey.n_rows
    if n_train == whole.n_rows:
        raise ValueError(f"a split holds out none of the {n_train:,} rows: use fewer folds")
    held = kept.read_by(holdouts=(*reader.holdouts, replace(holdout, is_test=True)))
    return HashedSplit(
        training, HashedRows(kept, n_train), HashedRows(held, whole.n_rows - n_train)
    )


def _has_many_repeats(whole: Survey) -> bool:
    if whole not in _repeated:
        found = whole.partitions.reduce(_repeats_in, Repeats.merged)
        _repeated[whole] = found.are_many
    return _repeated[whole]


def _repeats_in(batch: Batch) -> Repeats:
    return Repeats.of(batch.row_hashes())
