"""Folds that are stratified by task and by class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, as_floats, dense, positive_integer
from mtlopt.data.schema import distinct

#: The training rows and the test rows.
Split = tuple[Array, Array]
USUAL_FOLDS = 5


def task_folds(
    task: Array, y: Any, n_splits: int, random_state: Any = 0, groups: Any = None
) -> list[Split]:
    """Folds with an equal share of each task and of each class in `y`, if it holds classes.

    The rows of a group stay together. A task's only row, or only group, is never held out.
    """
    is_generator = isinstance(random_state, np.random.RandomState)
    rng = random_state if is_generator else np.random.RandomState(random_state)
    stratum = strata(y, len(task))
    # Each task goes by its first row, so that the folds do not depend on its name.
    first, position = np.unique(task, return_index=True, return_inverse=True)[1:]
    task = np.argsort(np.argsort(first))[position]
    if groups is None:
        fold = _folds_by_sample(task, stratum, n_splits, rng)
    else:
        fold = _folds_by_group(task, stratum, group_index(groups, len(task)), n_splits, rng)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_splits)]


def given_splits(
    cv: Any, X: Any, y: Any, groups: Any, n_rows: int, name: str = "cv"
) -> list[Split]:
    """The folds of a splitter, or any iterable of pairs of rows, checked."""
    if hasattr(cv, "split") and not isinstance(cv, str):
        cv = list(cv.split(X, y, groups))
    elif groups is not None:
        raise ValueError("groups needs cv to be a number of folds or a splitter")
    rows = np.arange(n_rows)
    try:
        splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in cv]
    except (TypeError, ValueError, IndexError):
        splits = []
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError(
            f"{name} must be {'a number of folds, ' * (name == 'cv')}a splitter, or pairs of "
            f"training and test rows, each among the {n_rows} rows and none empty"
            + " (a generator gives its pairs only once)"
            * isinstance(cv, Iterator)
        )
    return splits


def folds_keeping(
    task: Array, needed: Any, n_splits: int, seed: Any, groups: Any, *, in_each_task: bool
) -> list[Split]:
    """`task_folds`, whose training sets all hold each class of `needed`. NaN is no class."""
    splits = task_folds(task, needed, n_splits, seed, groups)
    return keeping_classes(splits, needed, task if in_each_task else None, groups)


def occurrences(counts: Any) -> Array:
    """A class of the counts above zero, or the events. Without one, a rate has no best value."""
    return np.where(as_floats(counts, "y", allow_nan=True) > 0, 1.0, np.nan)


def keeping_classes(
    splits: list[Split], y: Any, task: Array | None = None, groups: Any = None
) -> list[Split]:
    """The folds, with a row (and its group) moved to training wherever training lacks its class.

    In a label matrix, each column's classes count apart. So do each task's, given `task`, which a
    free intercept needs: without one of its classes it has no best value.
    """
    if not ((labels := dense(y)) == labels).any():
        return splits
    members, kept = _class_members(labels, task), []
    group = np.arange(members.shape[0]) if groups is None else group_index(groups, len(y))
    for train, test in splits:
        lacking = np.flatnonzero(members[train].sum(axis=0) == 0)
        is_moved = np.isin(group[test], group[members[:, lacking].argmax(axis=0)])
        if not is_moved.all():
            kept.append((np.union1d(train, test[is_moved]), test[~is_moved]))
    if not kept:
        raise ValueError("no row can be held out, since training needs each for its class")
    return kept


def _folds_by_sample(
    task: Array, stratum: Array, n_splits: int, rng: np.random.RandomState
) -> Array:
    """Assign each class in each task to the folds by round robin, the rarest class first.

    Each starts at the folds that have the least of that task, then of that class, then of all.
    """
    testable = np.flatnonzero(np.bincount(task)[task] > 1)
    _check_count(n_splits, len(task), len(testable), "rows")
    rows = rng.permutation(testable)
    rows = rows[np.lexsort((task[rows], stratum[rows], np.bincount(stratum)[stratum[rows]]))]
    starts = np.flatnonzero(np.diff(task[rows]) | np.diff(stratum[rows])) + 1
    of_task, of_class = (np.zeros((index.max() + 1, n_splits), int) for index in (task, stratum))
    fold, of_all = np.full(len(task), -1), np.zeros(n_splits, int)
    for alike in np.split(rows, starts):
        tallies = of_all, of_class[stratum[alike[0]]], of_task[task[alike[0]]]
        fold[alike] = np.resize(np.lexsort(tallies), len(alike))
        for tally in tallies:
            tally += np.bincount(fold[alike], minlength=n_splits)
    return fold


def _folds_by_group(
    task: Array, stratum: Array, group: Array, n_splits: int, rng: np.random.RandomState
) -> Array:
    """Largest first, each group joins the fold with the least share of its tasks and classes."""
    tasks, classes = _counts(group, task), _counts(group, stratum)
    testable = np.flatnonzero(tasks @ ((tasks > 0).sum(axis=0) == 1) == 0)
    if len(testable) < positive_integer(n_splits, "the number of folds"):
        testable = np.arange(tasks.shape[0])  # the groups are whole tasks, to be held out as such
    _check_count(n_splits, len(task), len(testable), "groups")
    counts = sp.hstack([tasks, classes], format="csr")
    shares = counts.data / counts.sum(axis=0)[counts.indices]
    held, fold = np.zeros((counts.shape[1], n_splits)), np.full(counts.shape[0], -1)
    order = rng.permutation(testable)
    for g in order[np.argsort(-np.bincount(group)[order], kind="stable")]:
        own = slice(*counts.indptr[g : g + 2])
        fold[g] = np.argmin(shares[own] @ held[counts.indices[own]])
        held[counts.indices[own], fold[g]] += shares[own]
    return fold[group]


def _check_count(n_splits: int, n_rows: int, n_testable: int, units: str) -> None:
    if not 2 <= positive_integer(n_splits, "the number of folds") <= n_testable:
        raise ValueError(
            f"cannot make {n_splits} folds of n_samples={n_rows}: there must be at least 2, "
            f"and at most one for each of the {n_testable} {units} that can be held out"
        )


def group_index(groups: Any, n_rows: int) -> Array:
    if len(index := distinct(groups, "groups")[1]) != n_rows:
        raise ValueError(f"groups has {len(index)} entries, but there are {n_rows} rows")
    return index


def _counts(rows: Array, columns: Array, n_rows: int = 0) -> Any:
    shape = max(n_rows, rows.max() + 1), columns.max() + 1
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _class_members(labels: Array, task: Array | None = None) -> Any:
    """A 0/1 matrix with a column for each class that occurs: in each task, or column of labels."""
    table = labels.reshape(len(labels), -1)
    rows, columns = np.nonzero(table == table)
    classes, index = distinct(table[rows, columns], "y")
    owner = columns if task is None or table.shape[1] > 1 else task[rows]
    return _counts(
        rows, np.unique(owner * len(classes) + index, return_inverse=True)[1], len(table)
    )


def strata(y: Any, n_rows: int) -> Array:
    """Each row's class; in a matrix of two-class labels, its rarest. All alike for real targets."""
    labels = dense(y)
    if labels.shape[:1] != (n_rows,):
        return np.zeros(n_rows, int)
    known = labels[labels == labels]
    if labels.dtype.kind == "f" and (known != np.round(known)).any():
        return np.zeros(n_rows, int)
    if labels.size == n_rows:
        stratum = np.zeros(n_rows, int)
        stratum[(labels == labels).ravel()] = distinct(known, "y")[1] + (len(known) < n_rows)
        return stratum
    if len(distinct(known, "y")[0]) != 2:
        return np.zeros(n_rows, int)
    members = _class_members(labels)
    return (members @ sp.diags_array(1 / members.sum(axis=0))).argmax(axis=1)
