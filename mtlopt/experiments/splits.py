"""Repeated hold-out splits within tasks. All the models of a comparison get the same."""

import numbers
from typing import Any

import numpy as np

from mtlopt.arrays import Array, positive_integer
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks
from mtlopt.errors import option
from mtlopt.experiments.criteria import Kind
from mtlopt.tuning.folds import Split, keeping_classes, strata


def repeated_splits(
    data: Tasks, kind: Kind, repeats: int, test_size: Any, seed: int, group: Array | None = None
) -> list[Split]:
    """Each tests on that share of every task, and of every class in it, to within one sample.

    Training keeps a sample of each task, and of each class or of the positive counts that a free
    intercept needs. With `group`, the share is of the groups, which stay whole.
    """
    positive_integer(repeats, "repeats")
    if not (isinstance(test_size, numbers.Real) and 0 < float(test_size) < 1):
        raise ValueError(f"{option('test_size', test_size)} is not a share between 0 and 1")
    task = np.zeros(data.n_rows, int) if data.task is None else data.task
    classes = _classes(data, kind)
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
    for needed, in_each_task in _needed_in_training(data, kind, classes):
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


def _classes(data: Tasks, kind: Kind) -> Array | None:
    """Each target's class as a number, and NaN where it is missing; None if they are no classes.

    Counts and ratings are none. Stratified, a few training samples would be more typical of them
    than real ones are, and every model would look better than it is.
    """
    labels, index = distinct(data.y[data.observed], "y")
    if len(labels) > 2 and data.y.dtype.kind in "iuf" and kind != "classes":
        return None
    classes = np.full(data.y.shape, np.nan)
    classes[data.observed] = index
    return classes


def _needed_in_training(data: Tasks, kind: Kind, classes: Array | None) -> list[tuple[Array, bool]]:
    """Labels of which training must hold each, and whether it must in each task. NaN is none."""
    is_used = (data.observed.T & (data.sample_weight > 0)).T
    needed = [(np.where(is_used, 1.0, np.nan), True)]
    if classes is not None:
        needed.append((np.where(is_used, classes, np.nan), np.nanmax(classes) == 1))
    elif kind == "counts" and np.nanmin(data.y) == 0:
        needed.append((np.where(is_used & (data.y > 0), 1.0, np.nan), True))
    return needed
