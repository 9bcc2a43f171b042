"""The projection of `orthogonality` where M is large: task by task, and within the time limit.

It tries the cheapest rows first. Where the tasks share a design and its weights, those rows alone
need one factorisation for all. Next come all the rows that lie within a task. If columns
are then dependent, `gram_schmidt` finds their null vectors among the few columns that take part.
Only a preconditioner, or rows that tie tasks together and are needed, call for M as one matrix.
"""

import time
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import OutOfTimeError, due, until
from mtlopt.linalg.affine import Point
from mtlopt.sums.feasibility.dual_residual import Allocation
from mtlopt.sums.feasibility.gram_schmidt import Basis, conditioned
from mtlopt.sums.feasibility.orthogonality import Projection, Sizes, refuse_if_too_many
from mtlopt.sums.feasibility.task_equations import TaskEquations, fits_in_memory
from mtlopt.sums.form import Form
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.witness import Witness

# Of the estimate, which is low by up to a task's number of columns.
_ILL_CONDITIONED = 1e-9
# Below so many entries, every row that can help is worth its time.
_WORTH_FEWER_ROWS = 1_000_000
# For each entry of a sparse matrix, to form it and repair a dual.
_SECONDS_PER_ENTRY = 1e-6


def projection_for(form: Form, free: FreeDirections, allocation: Allocation) -> Projection:
    if free.by_task is None:
        refuse_if_too_many(form, allocation.basic)
    if free.is_large:
        return LargeProjection(form, free, allocation)
    return Projection(form, free, allocation.flowing)


def _require_time(seconds: float) -> float:
    """For a repair of that length, and as long again for its check. It returns the time."""
    if (now := time.perf_counter()) + 2 * seconds > due():
        raise OutOfTimeError
    return now


class LargeProjection(Projection):
    """It raises `OutOfTimeError` rather than end after it is due."""

    def __init__(self, form: Form, free: FreeDirections, allocation: Allocation) -> None:
        super().__init__(form, free, allocation.flowing)
        self._allocation = allocation
        self._whole: Projection | None = None
        self._is_whole, self._seconds = False, free.size * _SECONDS_PER_ENTRY

    def witness(self, duals: Point, sizes: Sizes) -> Witness:
        if not self.free.joined(duals).any():  # as of an exact fit
            return Witness({}, duals)
        with until(due()):
            if (found := self._by_task(duals, sizes)) is None:
                return self._as_one_matrix(duals, sizes)
        self._is_whole = False
        return found

    def without_aliased(self, x: Point) -> Point:
        if self._whole and self._is_whole:
            return self._whole.without_aliased(x)
        return super().without_aliased(x)

    def _by_task(self, duals: Point, sizes: Sizes) -> Witness | None:
        # What has needed one matrix is likely to again, and a small one is then the quicker way.
        is_settled = self._is_whole and self.free.size < _WORTH_FEWER_ROWS
        if self._columns is None or is_settled or self.form.has_noise:
            return None
        for given, rows in self._attempts(self.free.joined(duals), sizes):
            self._move_only(rows)
            if self._is_conditioned(self._scaling(given)):
                y, D = self._settled(given, sizes)
                if self._is_conditioned(D) and self._reaches_all(y, D):
                    duals, widths = {**duals, **self.free.split(y)}, self.free.split(np.sqrt(D))
                    return Witness({}, duals, widths=widths, aliasing=self._basis.aliasing)
        return None

    def _attempts(self, y: Array, sizes: Sizes) -> Iterator[tuple[Array, Array]]:
        """Duals to start from, and the rows that may move."""
        columns, is_costly = self._columns, self.free.size >= _WORTH_FEWER_ROWS
        if is_costly:
            self._move_only(columns.in_panel)
            if columns.is_alike(self._scaling(y)):
                yield y, columns.in_panel
        if fits_in_memory(columns) and (is_costly or not columns.has_ties):
            yield y, columns.is_movable
            # Entries on their edges cannot move, and too few others may be left.
            if (inside := self._moved_inward(y, sizes)) is not None:
                yield inside, columns.is_movable
            if self._finds_null_vectors(y):
                yield y, columns.is_movable

    def _finds_null_vectors(self, y: Array) -> bool:
        self._reset()
        D, count = self._scaling(y), self.free.count
        weak = self._factorized(D)[1].weak_columns()
        share = np.append(weak, False)[self._columns.slots].any(axis=0).mean()
        if not weak.any() or weak.mean() > 0.5:
            return False
        _require_time(share * self.free.size * _SECONDS_PER_ENTRY)
        # Centring hides the intercepts' part in a dependence.
        few = self.free.only(weak | (np.arange(count) < self.free.n_constants))
        basis = next(conditioned(self.form, few, D, (y != 0) | (D > 0)))
        if basis.aliasing is not None:
            self._basis, self._is_kept[basis.aliasing.fixed], self._factor = basis, False, None
        return basis.aliasing is not None

    def _as_one_matrix(self, duals: Point, sizes: Sizes) -> Witness:
        if self._whole is None:
            refuse_if_too_many(self.form, self._allocation.basic)
        began = _require_time(self._seconds)
        self._whole = self._whole or Projection(self.form, self.free, self._allocation.flowing)
        found, self._is_whole = self._whole.witness(duals, sizes), True
        self._seconds = min(self._seconds, time.perf_counter() - began)
        return found

    def _reaches_all(self, y: Array, D: Array) -> bool:
        """Whether each column that the dual meets has a row that can move, or a null vector."""
        is_open = self._is_kept & (self._factorized(D)[1].lengths == 0)
        if (nulls := self._basis.null_residuals) and not nulls.hold((y != 0) | (D > 0)).all():
            return False
        return not (is_open.any() and (is_open & self._columns.meets(y != 0)).any())

    def _move_only(self, rows: Array) -> None:
        """The others are in no component, like rows of zeros."""
        tasks = self._columns.row_task * (not len(self._columns.border))
        self._component = np.where(rows, np.minimum(tasks, self.free.count - 1), self.free.count)

    def _reset(self) -> None:
        self._columns, self._factor = self.free.by_task, None
        self._basis, self._is_kept = Basis(self._columns), np.ones(self.free.count, bool)

    def _is_conditioned(self, D: Array) -> bool:
        return self._factorized(D)[1].least_eigenvalue > _ILL_CONDITIONED

    def _equations(self, D: Array) -> TaskEquations:
        return TaskEquations(self._columns, D, self._is_kept)

    def _direction(self, residual: Array, D: Array) -> Array:
        return self._columns.times(self._factorized(D)[1].solve(residual))
