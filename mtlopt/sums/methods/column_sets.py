"""The columns of X in a working set, and the products with them alone.

Each set has a row of W for every feature in it, and then one for the intercept, if there is one.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.designs import Design
from mtlopt.linalg.rounding import power_of_two
from mtlopt.reuse import left_over
from mtlopt.sums.methods import row_passes
from mtlopt.sums.methods.rows import RowProblem
from mtlopt.threads import spans

# So many entries of X are transposed at once, which keeps them in the cache.
_AT_ONCE = 1 << 14
# From so many, a loop over the tasks is long enough to be the innermost.
_MANY_TASKS = 4


class Layout(NamedTuple):
    """How the compiled loops find the set's columns, with the predictions in the order of tasks.

    Attributes:
        slots: For each row of W, its row of `columns`.
        starts: Where each task's predictions start, and where the last one's end.
        shifts: By task, what to take off a prediction's position to have its place in a column.
    """

    columns: Array
    slots: Array
    starts: Array
    shifts: Array


class DenseColumns:
    """Of a dense design. To gather a column is slow, so each is kept, from solve to solve too.

    Attributes:
        rough: The layout's columns over their `units`, in single precision.
    """

    layout: Layout

    def __init__(self, design: Design) -> None:
        self.design, (n, d), T = design, design.X.shape, design.source[1]
        if design.task is None:
            self._samples, counts = np.arange(n), np.full(T, n)
            self._order: Any = np.arange(n * T).reshape(n, T).T.ravel()
        else:
            self._samples = self._order = np.argsort(design.task, kind="stable")
            counts = np.bincount(design.task, minlength=T)
        if np.all(np.diff(self._order) > 0):
            self._order = slice(None)
        starts = np.append(0, np.cumsum(counts)).astype(np.uint64)
        self._tasks = starts, starts[:-1] * (design.task is None)
        # Only the slots that are filled take memory. The first has the intercept's ones.
        self._columns, self.rough = np.empty((d + 1, n)), np.empty((d + 1, n), np.float32)
        self._columns[0] = self.rough[0] = 1.0
        self.units, self._slots, self._count = np.ones(d + 1), np.zeros(d, np.intp), 1

    def select(self, features: Array, has_intercept: bool) -> None:
        if len(new := features[self._slots[features] == 0]):
            room = slice(self._count, self._count + len(new))
            self.units[room] = units = power_of_two(self.design.lengths[new].max(axis=1))
            X, copies = self.design.X, (self._columns[room], self.rough[room])
            for span in spans(len(self._samples), max(_AT_ONCE // len(new), 64)):
                check_time()
                row_passes.gather(X, self._samples[span], new, units, *copies, span.start)
            self._slots[new], self._count = np.arange(room.start, room.stop), room.stop
        slots = np.append(self._slots[features], np.zeros(int(has_intercept), np.intp))
        self.layout = Layout(self._columns, slots, *self._tasks)

    def by_task(self, values: Array) -> Array:
        """Ravelled, in the order of the tasks."""
        return values.ravel()[self._order]

    def forward(self, W: Array) -> Array:
        predictions = np.empty(self.design.target)
        predictions.ravel()[self._order] = row_passes.dense_forward(*self.layout, W)
        return predictions

    def adjoint(self, u: Array) -> Array:
        return row_passes.dense_adjoint(*self.layout, self.by_task(u), False)


class SparseColumns:
    """Of a sparse design.

    Attributes:
        matrix: As CSC, from the ravelled rows of W to the ravelled predictions; or if `is_shared`,
            the one matrix that every task has.
    """

    matrix: Matrix

    def __init__(self, problem: RowProblem, is_shared: bool) -> None:
        self._problem, self.is_shared = problem, is_shared
        self._features: Array | None = None

    def select(self, features: Array, has_intercept: bool) -> None:
        if self._features is not None and np.array_equal(self._features, features):
            return
        design, spread = self._problem.design, self._problem.spread
        A = design.distinct_rows[:, features] if self.is_shared else design.matrix(features)
        if has_intercept and spread is not None:
            ones = sp.csr_array(np.ones((A.shape[0], 1))) if self.is_shared else spread.matrix()
            A = sp.hstack([A, ones], format="csr")
        self._features, self.matrix = features, sp.csc_array(A)

    def forward(self, W: Array) -> Array:
        predictions = self.matrix @ (W if self.is_shared else W.ravel())
        if self.is_shared and (design := self._problem.design).sample is not None:
            return predictions[design.sample, design.task]
        return predictions.reshape(self._problem.design.target)

    def table(self, values: Array) -> Array:
        """If `is_shared`: samples x tasks, with zeros where a target is missing."""
        if (design := self._problem.design).sample is None:
            return values
        table = np.zeros((self.matrix.shape[0], design.source[1]))
        table[design.sample, design.task] = values
        return table

    def adjoint(self, u: Array) -> Array:
        sums = self.matrix.T @ (self.table(u) if self.is_shared else u.ravel())
        return sums.reshape(-1, self._problem.shape[1])


ColumnSet = DenseColumns | SparseColumns


def columns_of(problem: RowProblem) -> ColumnSet:
    design = problem.design
    if sp.issparse(design.distinct_rows):
        is_shared = design.task is None or design.sample is not None
        return SparseColumns(problem, is_shared and problem.shape[1] >= _MANY_TASKS)
    left = left_over()
    kept = left.get(DenseColumns)
    # Tasks that share a design, and so its key, may be fewer.
    if kept is None or (kept.design.key, kept.design.source) != (design.key, design.source):
        kept = left[DenseColumns] = DenseColumns(design)
    return kept
