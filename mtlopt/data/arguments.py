"""Checking the targets and the task labels that `Tasks` is given."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_floats, dense, frozen, frozen_matrix
from mtlopt.data.schema import distinct, positions, task_labels


def refuse_other_forms(X: Any, task: Any) -> None:
    if isinstance(task, str):
        raise ValueError(f"task must hold each row's label, such as frame[{task!r}], not a name")
    if isinstance(X, list | tuple) and X and getattr(X[0], "ndim", None) == 2:
        raise ValueError("X is a list of matrices: stack them, and give each row's task as task=")


def checked_targets(y: Any, n_rows: int, *, stacked: bool) -> Matrix:
    """A copy. A sparse matrix of several columns stays sparse, as CSR."""
    is_sparse = sp.issparse(y) and y.ndim == 2 and y.shape[1] > 1
    targets = y if is_sparse else np.array(dense(y))
    if stacked and targets.ndim == 2 and targets.shape[1] == 1:
        targets = targets[:, 0]
    if targets.ndim not in ((1,) if stacked else (1, 2)) or 0 in targets.shape[1:]:
        wanted = "a vector when task is given" if stacked else "a vector or have a column a task"
        raise ValueError(f"y must be {wanted}, but has shape {targets.shape}")
    if targets.shape[0] != n_rows:
        raise ValueError(f"y has {targets.shape[0]} rows, but X has {n_rows}")
    if is_sparse:
        return _sparse_targets(y)
    if targets.dtype.kind in "fc":
        targets = as_floats(targets, "y", allow_nan=targets.ndim == 2)
        if np.isnan(targets).all():
            raise ValueError("y is empty: every target is NaN")
    elif targets.dtype.kind == "O" and targets.ndim == 1:
        distinct(targets, "y")
    return frozen(targets)


def _sparse_targets(y: Any) -> Matrix:
    """An entry that is not stored is 0. One that is stored may be NaN, and is then unobserved."""
    if y.dtype.kind == "c":
        raise ValueError("y must hold real numbers: it is complex")
    Y = sp.csr_array(y, dtype=np.float64 if y.dtype.kind == "f" else y.dtype, copy=True)
    Y.sum_duplicates()
    if len(bad := np.flatnonzero(np.isinf(Y.data))):
        where = f"row {np.searchsorted(Y.indptr, bad[0], 'right') - 1}, column {Y.indices[bad[0]]}"
        raise ValueError(f"y contains an infinite value at {where}: drop or impute it")
    if np.isnan(Y.data).sum() == math.prod(Y.shape):
        raise ValueError("y is empty: every target is NaN")
    return frozen_matrix(Y)


def target_names(names: Any, Y: Matrix) -> tuple[Any, ...]:
    if names is None:
        return tuple(range(Y.shape[1]))
    labels = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
    if len(labels) != Y.shape[1] or len(set(labels)) != len(labels):
        raise ValueError(f"names must be {Y.shape[1]} distinct names, one for each column of y")
    return labels


def is_ordered(task: Any) -> bool:
    return bool(getattr(getattr(task, "dtype", None), "ordered", False))


def stacked_tasks(task: Any, names: Any, n_rows: int) -> tuple[tuple[Any, ...], Array]:
    declared = () if names is None else task_labels(list(names))[0]
    if task is None:
        if len(declared) > 1:
            raise ValueError("task is required when names lists several tasks")
        return declared or (0,), frozen(np.zeros(n_rows, dtype=np.intp))
    labels, index = task_labels(task)
    if len(index) != n_rows:
        raise ValueError(f"task has {len(index)} entries, but X has {n_rows} rows")
    every = task_labels(np.array([*labels, *declared], dtype=object))[0]
    if is_ordered(task):
        rank = {label: place for place, label in enumerate(task.dtype.categories)}
        every = tuple(sorted(every, key=lambda label: rank.get(label, len(rank))))
    return every, frozen(positions(labels, every)[index])


def listed(selection: Any) -> list[Any]:
    """None, one column or any sequence of columns, as a list."""
    if selection is None:
        return []
    if isinstance(selection, str) or not hasattr(selection, "__iter__"):
        return [selection]
    return list(selection)
