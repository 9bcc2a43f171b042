"""The projection of `orthogonality` where M is large: task by task, and within the time limit.

It tries the cheapest rows first. Where the tasks share a design and its weights, those rows alone
need one factorisation for all. Next come all the rows that lie within a task. Only dependent
columns, or rows that tie tasks together and are needed, call for M as one sparse matrix.
"""

import time
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import OutOfTimeError, due, until
from mtlopt.linalg.affine import Point
from mtlopt.sums.feasibility.dual_residual import Allocation
from mtlopt.sums.feasibility.orthogonality import Projection, Sizes, refuse_if_too_many
from mtlopt.sums.feasibility.task_equations import TaskEquations, fits_in_memory
from mtlopt.sums.form import Form
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.witness import Witness

# Of the estimate, which is low by up to a task's number of columns.
_ILL_CONDITIONED = 1e-9
# Below so many entries, every row that can help is worth its time.
_WORTH_FEWER_ROWS = 1_000_000
# For each entry of one sparse matrix: to form it and repair a dual, and as much again to check it.
_SECONDS_PER_ENTRY = 7e-7


def projection_for(form: Form, free: FreeDirections, allocation: Allocation) -> Projection:
    if free.by_task is None:
        refuse_if_too_many(form, allocation.basic)
    if free.is_large:
        return LargeProjection(form, free, allocation)
    return Projection(form, free, allocation.flowing)


class LargeProjection(Projection):
    """It raises `OutOfTimeError` rather than end after it is due."""

    def __init__(self, form: Form, free: FreeDirections, allocation: Allocation) -> None:
        super().__init__(form, free, allocation.flowing)
        self._allocation = allocation
        self._whole: Projection | None = None
        self._is_whole, self._seconds = False, free.size * _SECONDS_PER_ENTRY

    def witness(self, duals: Point, sizes: Sizes) -> Witness:
        with until(due()):
            if (found := self._by_task(duals, sizes)) is None:
                return self._as_one_matrix(duals, sizes)
        self._is_whole = False
        return found

    def without_aliased(self, x: Point) -> Point:
        return self._whole.without_aliased(x) if self._whole and self._is_whole else x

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
                    split = self.free.split
                    return Witness({}, {**duals, **split(y)}, widths=split(np.sqrt(D)))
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

    def _as_one_matrix(self, duals: Point, sizes: Sizes) -> Witness:
        if self._whole is None:
            refuse_if_too_many(self.form, self._allocation.basic)
        if (began := time.perf_counter()) + 2 * self._seconds > due():
            raise OutOfTimeError
        self._whole = self._whole or Projection(self.form, self.free, self._allocation.flowing)
        found, self._is_whole = self._whole.witness(duals, sizes), True
        self._seconds = min(self._seconds, time.perf_counter() - began)
        return found

    def _reaches_all(self, y: Array, D: Array) -> bool:
        """Whether each column that the dual meets has some row that can move."""
        return not (self._columns.meets(y != 0) & ~self._factorized(D)[1].is_reached).any()

    def _move_only(self, rows: Array) -> None:
        """The others are in no component, like rows of zeros."""
        tasks = self._columns.row_task * (not len(self._columns.border))
        self._component = np.where(rows, np.minimum(tasks, self.free.count - 1), self.free.count)

    def _reset(self) -> None:
        self._columns, self._factor = self.free.by_task, None
        self._is_kept = np.ones(self.free.count, bool)

    def _is_conditioned(self, D: Array) -> bool:
        return self._factorized(D)[1].least_eigenvalue > _ILL_CONDITIONED

    def _equations(self, D: Array) -> TaskEquations:
        return TaskEquations(self._columns, D)

    def _direction(self, residual: Array, D: Array) -> Array:
        return self._columns.times(self._factorized(D)[1].solve(residual))
