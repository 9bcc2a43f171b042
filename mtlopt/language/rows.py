"""The rows of a data set that a loss counts, and their design, as given or centred."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, frozen, frozen_matrix
from mtlopt.data.tasks import Tasks
from mtlopt.linalg.designs import Design, SharedDesign, StackedDesign
from mtlopt.linalg.masked import MaskedDesign, stacked_rows
from mtlopt.threads import spans

# From so many entries, a copy of X is worth avoiding.
_LARGE = 1 << 20
# Past these, squares leave the range of float64.
_EXTREME = 1e140
# With missing targets, the tasks go on sharing a sparse X if their own copies would have so many
# entries, and at least this share of the targets is known.
_MOST_STACKED, _LEAST_KNOWN = 1 << 22, 0.05
# The share of non-zeros up to which such a dense X is made sparse.
_SPARSE = 0.1


@dataclass(frozen=True, eq=False)
class Rows:
    """Those that are observed and weigh something.

    Attributes:
        given: Their features; with `sample`, those of the rows that the tasks share.
        sample: Each one's position in `given`, if that is not its own.
        task: Each row's task; None where every task has every row, and predictions are n x T.
        weights: They broadcast against the predictions.
        slots: Each prediction's position in the ravelled y.
    """

    given: Matrix
    task: Array | None
    n_tasks: int
    weights: Array
    slots: Array
    sample: Array | None = field(default=None, kw_only=True)

    @cached_property
    def X(self) -> Matrix:
        return self.given if self.sample is None else stacked_rows(self.given, self.sample)

    @property
    def task_of_each(self) -> Array:
        """It broadcasts against the predictions."""
        return np.arange(self.n_tasks)[None] if self.task is None else self.task

    def taken(self, like_y: Array) -> Array:
        return like_y.ravel()[self.slots]

    def task_means(self, values: Array) -> Array:
        """Weighted, and 0 for a task with no rows."""
        if self.task is None:
            return self.weights[:, 0] @ values / self.weights.sum()
        sums, totals = (np.bincount(self.task, self.weights * v, self.n_tasks) for v in (values, 1))
        return np.divide(sums, totals, out=sums, where=totals > 0)

    @cached_property
    def design(self) -> Design:
        if self.sample is not None:
            return self._masked(self._shared.design)
        return self._design_of(self.X)

    @cached_property
    def centred(self) -> tuple[Design, Array]:
        """The design less each task's column means, and those means, d x T."""
        if self.sample is not None:  # any means will do, and one task's are about another's
            whole, means = self._shared.centred
            return self.design if whole.uncentred is None else self._masked(whole), means
        group = np.zeros(self.X.shape[0], np.intp) if self.task is None else self.task
        count = 1 if self.task is None else self.n_tasks
        centre = _centred_sparse if sp.issparse(self.X) else _centred_dense
        X, means = centre(self.X, group, count, self.weights.ravel())
        design = self.design if X is self.X else self._design_of(X)
        means = np.broadcast_to(means.T, design.source)
        if X is not self.X:
            design.uncentred = self.X, means
        return design, means

    @cached_property
    def by_task(self) -> dict[int, "Rows"]:
        """Those of each task that has any."""
        T, parts = self.n_tasks, dict[int, Rows]()
        for t in np.unique(self.task_of_each).tolist():
            rows: Any = slice(None) if self.task is None else np.flatnonzero(self.task == t)
            slots = self.slots[:, t] if self.task is None else self.slots[rows]
            weights, task = frozen(self.weights.ravel()[rows]), np.full(len(slots), t)
            parts[t] = _OfOneTask(self.X[rows], task, T, weights, slots, self, rows)
        return parts

    @cached_property
    def _shared(self) -> "Rows":
        assert self.sample is not None
        weights = np.bincount(self.sample, self.weights, self.given.shape[0])
        return Rows(self.given, None, self.n_tasks, weights[:, None], self.slots)

    def _masked(self, whole: Design) -> Design:
        assert self.sample is not None and self.task is not None
        return MaskedDesign(whole, self.sample, self.task)

    def _design_of(self, X: Matrix) -> Design:
        T = self.n_tasks
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            design = SharedDesign(X, T) if self.task is None else StackedDesign(X, self.task, T)
        longest = design.lengths.max(axis=1)
        suspects = np.flatnonzero((longest < 1 / _EXTREME) | ~(longest < _EXTREME))
        if len(suspects) and len(bad := suspects[abs(X[:, suspects]).sum(axis=0) > 0]):
            raise ValueError(f"column {bad[0]} of X is too large or small to square: rescale it")
        return design


@dataclass(frozen=True, eq=False)
class _OfOneTask(Rows):
    """They are centred by the very same means as the whole, so that both can share an intercept."""

    whole: Rows
    rows: Any

    @cached_property
    def centred(self) -> tuple[Design, Array]:
        whole, means = self.whole.centred
        if whole.uncentred is None:
            return self.design, means
        design = self._design_of(whole.X[self.rows])
        design.uncentred = self.X, means
        return design, means


def _centred_dense(X: Array, group: Array, count: int, weights: Array) -> tuple[Array, Array]:
    # Measuring from one of its rows leaves a column that is constant in a task exactly zero there.
    means, totals = np.zeros((count, X.shape[1])), np.bincount(group, weights, count)
    present, first = np.unique(group, return_index=True)
    means[present] = X[first]
    shares = sp.csr_array((weights / totals[group], (group, np.arange(len(X)))), (count, len(X)))
    if count > 1 and X.size >= _LARGE and _is_nearly_centred(X, shares):
        return X, np.zeros(means.shape)
    own = group if count > 1 else 0  # one row of means broadcasts
    means += shares @ (centred := X - means[own])
    return frozen(np.subtract(X, means[own], out=centred)), means


def _is_nearly_centred(X: Array, shares: Matrix) -> bool:
    """Whether no task's mean of a column exceeds half its root mean square.

    Centring would then gain no digit, and cost a copy of X.
    """
    by_row, runs = shares.tocsc(), spans(len(X), _LARGE // X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        squares = sum(by_row[:, run] @ X[run] ** 2 for run in runs)
        return bool(np.all(4 * (shares @ X) ** 2 <= squares))


def _centred_sparse(X: Matrix, group: Array, count: int, weights: Array) -> tuple[Matrix, Array]:
    """Only where a task has no zero in a column. With one, its mean is no larger than its range."""
    row = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    cell, means = group[row] * X.shape[1] + X.indices, np.zeros(count * X.shape[1])
    is_full = np.bincount(cell, minlength=len(means))[cell] == np.bincount(group)[group[row]]
    if is_full.any():
        row, full, entries = row[is_full], cell[is_full], X.data[is_full]
        means[full] = entries
        shares = weights[row] / np.bincount(group, weights)[group[row]]
        means += np.bincount(full, shares * (entries - means[full]), len(means))
        X = sp.csr_array((X.data - means[cell], X.indices, X.indptr), X.shape)
    return X, means.reshape(count, -1)


# Problems on the same data share its designs, and with them every factorisation.
_known: WeakKeyDictionary[Tasks, dict[Any, Rows]] = WeakKeyDictionary()


def rows_of(data: Tasks, tasks: tuple[int, ...] | None = None) -> Rows:
    """Of the tasks at some positions; by default, of all."""
    if tasks not in (known := _known.setdefault(data, {})):
        counts = (data.observed.T & (data.sample_weight > 0)).T
        if tasks is not None:
            counts = counts & np.isin(
                np.arange(data.n_tasks) if data.task is None else data.task, tasks
            )
        known[tasks] = _counted(data, counts)
    return known[tasks]


def full_design(data: Tasks) -> Design:
    """Of every row, counted or not."""
    counted = rows_of(data)
    return (
        counted
        if counted.slots.size == data.y.size
        else _counted(data, np.ones(data.y.shape, bool))
    ).design


def predicted(X: Matrix, task: Array | None, W: Any) -> Any:
    """By definition: each row times its task's column, or times every column. W may be CVXPY's."""
    if task is None:
        return X @ W
    entries, (d, T) = sp.coo_array(X), W.shape
    places = entries.row, task[entries.row] * d + entries.col
    return sp.csr_array((entries.data, places), (X.shape[0], T * d)) @ W.flatten(order="F")


def _counted(data: Tasks, counts: Array) -> Rows:
    slots: Array = np.arange(counts.size).reshape(counts.shape)
    if data.task is not None:
        rows = np.flatnonzero(counts)
        task, weights, slots = data.task[rows], data.sample_weight[rows], rows
    elif (counts == counts[:, :1]).all():
        rows = np.flatnonzero(counts[:, 0])
        task, weights, slots = None, data.sample_weight[rows, None], slots[rows]
    else:
        task, rows = np.nonzero(counts.T)
        weights, slots = data.sample_weight[rows], slots[rows, task]
    if not len(rows):
        raise ValueError("no row has both a target and a positive sample_weight")
    is_masked = data.shared and task is not None
    X = _sparse_if_worthwhile(data.X, len(rows)) if is_masked else data.X
    if is_masked and _stays_shared(X, counts):
        is_used = counts.any(axis=1)
        sample = (np.cumsum(is_used) - 1)[rows]
        return Rows(X[is_used], task, data.n_tasks, frozen(weights), slots, sample=sample)
    X = X if np.array_equal(rows, np.arange(data.n_rows)) else stacked_rows(X, rows)
    return Rows(X, task, data.n_tasks, frozen(weights), slots)


def _sparse_if_worthwhile(X: Matrix, n_rows: int) -> Matrix:
    """Before so many of its rows are copied, as those of `np.eye` are for matrix completion."""
    if sp.issparse(X) or n_rows * X.shape[1] <= _MOST_STACKED:
        return X
    return frozen_matrix(sp.csr_array(X)) if np.count_nonzero(X) <= _SPARSE * X.size else X


def _stays_shared(X: Matrix, counts: Array) -> bool:
    if not sp.issparse(X) or counts.mean() < _LEAST_KNOWN:
        return False
    return bool(np.diff(X.indptr) @ counts.sum(axis=1) > _MOST_STACKED)
