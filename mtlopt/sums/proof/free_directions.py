"""The equations that no basic dual solves: intercepts, zero weights, a graph's constant vectors.

With N from `basic_duals` and M = A N, they are M'y = 0. A function that ignores the level of a
group of entries adds that level as a column, so its dual then sums to zero over the group.

This file encloses M, and B = M R for the witness's square preconditioner R. Where `correction`
proves that B's columns are independent, R is invertible, so its B'y* = 0 is M'y* = 0. Centring X
rounded it, so the exact M is what is stored plus what was lost, and both are kept.
"""

import copy
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.core.evidence import Coordinate
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.designs import Design, Part
from mtlopt.linalg.least_squares import densified_if_full
from mtlopt.linalg.rounding import accurate_matmul, gamma
from mtlopt.sums.algebra.enclosures import (
    Enclosed,
    enclosed_matrix,
    is_whole,
    stacked,
    summed_errors,
)
from mtlopt.sums.algebra.panels import as_panel, unshaped
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.correction import Columns
from mtlopt.sums.proof.task_columns import Rows, TaskColumns

#: With fewer entries from designs, one sparse matrix is the quicker.
MANY_ENTRIES = 100_000


class _Whole(NamedTuple):
    stored: Enclosed
    lost: Enclosed | None
    columns: Columns


class FreeDirections:
    """M, from `free`, which holds the columns of N for each variable.

    The levels are its first columns, and the free intercepts come next.

    Attributes:
        basis: The rows of N for each variable, with as many columns as M.
        spans: The columns of each variable.
        shapes: Of the summands that have rows in M, by name.
        is_rotated: Which rows are those of a factored quadratic.
        size: About the entries that designs have in M.
        is_large: Whether those are many. Then M is formed only if something asks for it.
        by_task: A large M without forming it, if its designs allow that.
    """

    def __init__(self, form: Form, free: Mapping[str, Matrix]) -> None:
        groupings = ((s.name, s.function.groups) for s in form.summands)
        grouped = {name: groups for name, groups in groupings if groups is not None}
        ends = np.cumsum([0, *(groups.max() + 1 for groups in grouped.values())])
        self._levels = {
            name: groups.ravel() + end
            for (name, groups), end in zip(grouped.items(), ends, strict=False)
        }
        self._has_row_levels = any(s.function.separable for s in form.summands if s.name in grouped)
        intercepts = {centring.intercept for centring in form.centrings}
        self._variables = form.shapes
        self.n_levels = self.count = int(ends[-1])
        self.spans: dict[str, slice] = {}
        for name in sorted(free, key=lambda n: (n not in intercepts, n not in form.hidden)):
            self.spans[name] = slice(self.count, self.count + free[name].shape[1])
            self.count += free[name].shape[1]
        self.n_constants = self.n_levels + sum(free[n].shape[1] for n in intercepts & free.keys())
        self.basis = {
            name: sp.csr_array((N.data, N.indices + span.start, N.indptr), (N.shape[0], self.count))
            for name, span in self.spans.items()
            for N in [free[name]]
        }
        sizes = [self._size(s.argument) for s in form.summands]
        self.size = sum(sizes)
        self.is_large = self.size >= MANY_ENTRIES
        self.by_task: TaskColumns | None = None
        large = [s for s, size in zip(form.summands, sizes, strict=True) if size and self.is_large]
        small = [s for s in form.summands if s not in large and self.count]
        rows = self._rows(small, "stored")
        self.shapes = {
            s.name: s.argument.shape for s in form.summands if s.name in rows or s in large
        }
        if not self.shapes:
            return
        self._ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1]
        errors = {s.name: np.array(s.function.relative_error) for s in form.summands}
        self.is_rotated = self.joined(errors) > 0
        if large:
            self._form = form
            self.by_task = None if grouped else self._by_task(form, large, rows)
        else:
            self._formed = self._whole(form, stacked(list(rows.values())))

    @property
    def stored(self) -> Enclosed:
        return self._formed.stored

    @property
    def columns(self) -> Columns:
        return self._formed.columns

    def only(self, columns: Array) -> "FreeDirections":
        """Of a large M: with zeros for all but a mask of its columns, and so quicker to form."""
        fewer, mask = copy.copy(self), sp.diags_array(columns.astype(float))
        vars(fewer).pop("_formed", None)
        fewer.basis = {name: sp.csr_array(N @ mask) for name, N in self.basis.items()}
        fewer.by_task = None
        return fewer

    @cached_property
    def _formed(self) -> _Whole:
        return self._whole(self._form, self._padded(self._rows(self._form.summands, "stored")))

    def _whole(self, form: Form, stored: Enclosed) -> _Whole:
        lost = self._matrix(form, "lost") if self.count > self.n_constants else None
        return _Whole(stored, lost, Columns(*_with_lost(stored, lost)))

    def _size(self, argument: Affine) -> int:
        """About the entries that its own designs would have in M."""
        has_design = any(m.per_task for node in argument.nodes() for m, _ in node.routes)
        if not has_design or self.basis.keys().isdisjoint(argument.names):
            return 0
        return sum(
            outer.nonzeros * self.basis[name].nnz // self.basis[name].shape[0]
            for outer, inner in unshaped(argument).routes
            if outer.per_task
            for name in inner.names
            if name in self.basis
        )

    def _by_task(
        self, form: Form, large: list[Summand], rows: dict[str, Enclosed]
    ) -> TaskColumns | None:
        """The other summands' rows are given."""
        parts = {}
        for summand in large:
            if (found := as_panel(summand.argument, self.basis)) is None:
                return None
            parts[summand.name] = Rows(found[0], Enclosed(found[1]))
        if len({panel.n_tasks for panel, _ in parts.values() if panel}) > 1:
            return None
        lost = self._rows([s for s in form.summands if s.name in rows], "lost")
        parts |= {name: Rows(None, _with_lost(own, lost.get(name))) for name, own in rows.items()}
        columns = TaskColumns([parts[name] for name in self.shapes])
        return columns if columns.is_usable else None

    def uncentred(self, form: Form) -> Enclosed:
        """M with the user's own columns."""
        is_centred = self.count > self.n_constants and any(
            isinstance(outer, Design) and outer.uncentred
            for summand in form.summands
            for outer, _ in summand.argument.routes
        )
        return (is_centred and self._matrix(form, "uncentred")) or self.stored

    def _matrix(self, form: Form, part: Part) -> Enclosed | None:
        """M with that part of each centred design; None if nothing is left of it."""
        return self._padded(rows) if (rows := self._rows(form.summands, part)) else None

    def _padded(self, rows: dict[str, Enclosed]) -> Enclosed:
        empty = {
            n: Enclosed(sp.csr_array((math.prod(s), self.count))) for n, s in self.shapes.items()
        }
        return stacked([rows.get(name, empty[name]) for name in self.shapes])

    def times(self, R: Matrix) -> Enclosed:
        """M R, with the extra bits that a product of nearly dependent columns needs."""
        product = accurately_times(self.stored, R)
        if self._formed.lost is None:
            return product
        lost, error = self._formed.lost
        rounding = gamma(self.count) * abs(lost)
        return product + Enclosed(
            lost @ R, (rounding if error is None else rounding + error) @ abs(R)
        )

    def entries(self, columns: Array) -> tuple[Coordinate, ...]:
        """For each column but a level: the first entry of a variable that it moves."""
        found = []
        for name, span in self.spans.items():
            if len(own := columns[(span.start <= columns) & (columns < span.stop)]):
                N = self.basis[name].tocsc()
                places = np.unravel_index(N.indices[N.indptr[own]], self._variables[name])
                found += [Coordinate(name, tuple(p)) for p in np.transpose(places).tolist()]
        return tuple(found)

    def shifts_rows(self, vectors: Matrix) -> Array:
        """Which vectors move the level of single rows, as when all of a softmax's classes shift."""
        if not self._has_row_levels:
            return np.zeros(vectors.shape[1], bool)
        return uses(vectors, slice(self.n_levels))

    def joined(self, by_summand: Point) -> Array:
        """An entry for each row of M, with zeros for the summands that are left out."""
        parts = (np.broadcast_to(by_summand.get(n, 0.0), shape) for n, shape in self.shapes.items())
        return np.concatenate(list(parts), axis=None)

    def split(self, by_row: Array) -> dict[str, Array]:
        parts = zip(self.shapes.items(), np.split(by_row, self._ends), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def _rows(self, summands: Iterable[Summand], part: Part) -> dict[str, Enclosed]:
        rows = {}
        for summand in summands:
            terms = [enclosed_matrix(summand.argument, self.basis, part)]
            if (levels := self._levels.get(summand.name)) is not None and part != "lost":
                ones = np.ones(len(levels)), levels, np.arange(len(levels) + 1)
                terms.append(Enclosed(sp.csr_array(ones, (len(levels), self.count))))
            if present := [term for term in terms if term is not None]:
                rows[summand.name] = sum(present[1:], present[0])
        return rows


def _with_lost(stored: Enclosed, lost: Enclosed | None) -> Enclosed:
    """What centring lost counts as an error, unless a preconditioner would magnify it."""
    if lost is None:
        return stored
    return Enclosed(stored.matrix, summed_errors(abs(lost.matrix), lost.error, stored.error))


def uses(vectors: Matrix, columns: slice) -> Array:
    """Which of these CSR vectors are non-zero in a range of M's columns."""
    first, last = vectors.indptr[list(columns.indices(vectors.shape[0])[:2])]
    nonzero = vectors.data[first:last] != 0
    return np.bincount(vectors.indices[first:last], nonzero, vectors.shape[1]) > 0


def accurately_times(A: Enclosed, B: Matrix) -> Enclosed:
    if A.error is None and is_whole(B) and is_whole(A.matrix):
        return Enclosed(sp.csr_array(A.matrix @ B))
    left = densified_if_full(A.matrix)
    product, error = map(
        sp.csr_array, accurate_matmul(left, B if sp.issparse(left) else B.toarray())
    )
    return Enclosed(product, error if A.error is None else error + A.error @ abs(B))
