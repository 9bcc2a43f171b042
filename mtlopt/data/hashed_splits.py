"""Splitting Dask's partitions by a hash, of a column or of the row, so that no index is kept."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import preview
from mtlopt.data.batches import Holdout
from mtlopt.data.partitions import Partitions
from mtlopt.data.tasks import Tasks, altered, of_partitions

# In standard deviations, how far a split of distinct rows may be from its share.
_UNEVEN = 6.0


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
    holdout = Holdout(groups, int(np.random.SeedSequence(entropy).generate_state(1)[0]), low, high)

    def trained_without(holdout: Holdout) -> Tasks:
        rows = whole.partitions.read_by(holdouts=(*reader.holdouts, holdout))
        part = of_partitions(type(data), rows, data.names)
        return altered(part, weight_unit=data.weight_unit, ordered=data.ordered)

    training = trained_without(holdout)
    assert training.survey is not None
    if groups is None:
        _warn_if_uneven(whole.n_rows, whole.n_rows - training.survey.n_rows, high - low)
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


def _warn_if_uneven(n_rows: int, n_test: int, share: float) -> None:
    if abs(n_test - share * n_rows) > _UNEVEN * np.sqrt(n_rows * share * (1 - share)):
        warnings.warn(
            f"a split holds out {n_test / n_rows:.1%} of the rows and not {share:.1%}, so many are "
            "identical. Those are held out together, which biases the scores: pass the name of an "
            "id column as groups=",
            stacklevel=2,
        )
