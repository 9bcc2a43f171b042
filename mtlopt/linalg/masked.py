"""A shared design with missing targets, without a copy of X for each task."""

import copy
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, frozen_matrix
from mtlopt.linalg.designs import Batch, Design, Part, StackedDesign, squared
from mtlopt.memory import require_bytes

# A stacked X is held twice: as it is, and arranged by task. A sparse entry has an index too.
_DENSE_BYTES, _SPARSE_BYTES = 16, 28


class MaskedDesign(StackedDesign):
    """Some predictions of a sparse `SharedDesign`: those of the rows `sample`, in the tasks `task`.

    It is the `StackedDesign` of X[sample], which it forms only for a method that asks for `X`. Its
    sums have the same terms and exact zeros beside, so the same bounds on their rounding hold.
    """

    sample: Array

    def __init__(self, whole: Design, sample: Array, task: Array) -> None:
        self._whole, self.uncentred = whole, whole.uncentred
        self._keep(sample, task)
        squares = squared(whole.X).T @ self._scattered(np.ones(self.target))
        self._measure(squares, int(self.counts.max()))

    @property
    def distinct_rows(self) -> Matrix:
        return self._whole.X

    @cached_property
    def X(self) -> Matrix:
        return stacked_rows(self._whole.X, self.sample)

    @cached_property
    def batches(self) -> list[Batch]:  # type: ignore[override]
        return list(self._batches())

    def forward(self, W: Array) -> Array:
        return self._whole.forward(W)[self.sample, self.task]

    def adjoint(self, u: Array) -> Array:
        return self._whole.adjoint(self._scattered(u))

    def absolute(self, W: Array) -> Array:
        return self._whole.absolute(W)[self.sample, self.task]

    def of_tasks(self, tasks: Array) -> tuple[Design, Array]:
        rows, fewer = np.flatnonzero(np.isin(self.task, tasks)), copy.copy(self)
        for stale in ("X", "batches", "noise", "nonzeros"):
            vars(fewer).pop(stale, None)
        fewer._whole, fewer.uncentred = self._whole.of_tasks(tasks)[0], None
        fewer._keep(self.sample[rows], np.searchsorted(tasks, self.task[rows]))
        fewer.lengths, fewer._row_lengths = self.lengths[:, tasks], self._row_lengths[rows]
        return fewer, rows

    @cached_property
    def nonzeros(self) -> int:
        return int(np.diff(self._whole.X.indptr)[self.sample].sum())

    def _columns(self, features: Array | slice, part: Part) -> Matrix:
        return stacked_rows(sp.csr_array(self._whole._columns(features, part)), self.sample)

    def _keep(self, sample: Array, task: Array) -> None:
        self.sample, self.task = sample, task
        self.source, self.target = self._whole.source, task.shape
        self.counts = np.bincount(task, minlength=self.source[1])

    def _scattered(self, u: Array) -> Array:
        whole = np.zeros(self._whole.target)
        whole[self.sample, self.task] = u
        return whole


def stacked_rows(X: Matrix, sample: Array) -> Matrix:
    """X[sample], unless that cannot fit in memory."""
    if sp.issparse(X):
        needed = _SPARSE_BYTES * int(np.diff(X.indptr)[sample].sum())
    else:
        needed = _DENSE_BYTES * len(sample) * X.shape[1]
    cause = f"each task gets a copy of the rows whose targets it has, {len(sample):,} in all"
    require_bytes(needed, cause, "Fill in the missing targets, or fit fewer tasks at a time")
    return frozen_matrix(X[sample])
