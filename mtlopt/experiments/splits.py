"""Repeated hold-out splits within tasks. They depend on the data and the seed alone."""

import numbers
from typing import Any

import numpy as np

from mtlopt.arrays import Array, positive_integer
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks
from mtlopt.errors import option
from mtlopt.tuning.folds import Split, keeping_classes, strata

#: Whole-number targets with more distinct values than this are not taken for classes.
_MOST_CLASSES = 20


def repeated_splits(
    data: Tasks, repeats: int, test_size: Any, seed: int, group: Array | None = None
) -> list[Split]:
    """Each tests on that share of every task, and of every class in it, to within one sample.

    Training keeps a sample of each task, and of each class or of the positive counts that a free
    intercept needs. With `group`, the share is of the groups, which stay whole.
    """
    positive_integer(repeats, "repeats")
    if not (isinstance(test_size, numbers.Real) and 0 < float(test_size) < 1):
        raise ValueError(f"{option('test_size', test_size)} is not a share between 0 and 1")
    task = np.zeros(data.n_rows, int) if data.task is None else data.task
    classes = _classes(data)
    stratum = strata(classes, data.n_rows)
    unit = np.arange(data.n_rows) if group is None else group
    first = np.unique(unit, return_index=True)[1]
    rng, splits = np.random.default_rng(seed), []
    for _ in range(repeats):
        is_test = _systematic_sample(task[first], stratum[first], float(test_size), rng)[unit]
        splits.append((np.flatnonzero(~is_test), np.flatnonzero(is_test)))
    # Where every task is within one group, whole tasks are meant to be held out.
    are_tasks_whole = group is not None and len(set(zip(task, unit, strict=True))) == len(set(task))
    scarcity = f"{option('test_size', test_size)} leaves a split with no sample to test on"
    if not all(len(test) for _, test in splits):
        raise ValueError(scarcity)
    for needed, in_each_task in _needed_in_training(data, classes):
        owner = task if in_each_task and not are_tasks_whole else None
        splits = keeping_classes(splits, needed, owner, group)
    if len(splits) < repeats:
        raise ValueError(f"{scarcity}, once training has one of each task and class")
    return splits


def _systematic_sample(
    task: Array, stratum: Array, share: float, rng: np.random.Generator
) -> Array:
    """A mask of evenly spaced units, in a random order within each stratum of each task."""
    order = np.lexsort((rng.random(len(task)), stratum, task))
    taken_so_far = np.floor(rng.random() + share * np.arange(len(task) + 1))
    chosen = np.zeros(len(task), bool)
    chosen[order] = np.diff(taken_so_far) > 0
    return chosen


def _classes(data: Tasks) -> Array | None:
    """Each target's class as a number, and NaN where it is missing; None if they are no classes."""
    labels, index = distinct(data.y[data.observed], "y")
    if len(labels) > 2 and data.y.dtype.kind in "iuf":
        are_whole = all(float(label).is_integer() for label in labels[: _MOST_CLASSES + 1])
        if len(labels) > _MOST_CLASSES or not are_whole:
            return None
    classes = np.full(data.y.shape, np.nan)
    classes[data.observed] = index
    return classes


def _needed_in_training(data: Tasks, classes: Array | None) -> list[tuple[Array, bool]]:
    """Labels of which training must hold each, and whether it must in each task. NaN is none."""
    counts = (data.observed.T & (data.sample_weight > 0)).T
    needed = [(np.where(counts, 1.0, np.nan), True)]
    is_numeric = data.y.dtype.kind in "biuf"
    if classes is not None and ((is_binary := np.nanmax(classes) == 1) or not is_numeric):
        needed.append((np.where(counts, classes, np.nan), is_binary))
    elif is_numeric and np.nanmin(data.y) == 0:
        needed.append((np.where(counts & (data.y > 0), 1.0, np.nan), True))
    return needed
