"""The free directions' matrix M, never formed: a small dense block for each task, and a border.

Each summand's rows of M are a panel of designs times a sparse matrix, or else just sparse. A column
that only one task's panels read is that task's *own*. The others, such as a graph's constant
vectors, are the *border*. So M'D^2 M is block diagonal but for its border, provided that D is zero
in the rows that meet two tasks' own columns. Those rows cannot move, nor can any that is inexact.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.least_squares import scaled
from mtlopt.linalg.rounding import UPWARD, gamma, power_of_two
from mtlopt.sums.algebra.enclosures import Enclosed, stacked
from mtlopt.sums.algebra.panels import Panel
from mtlopt.sums.proof.correction import LEAST_SQUARES, Columns
from mtlopt.threads import spans

# The entries of the blocks that are formed at once.
_AT_ONCE = 1 << 18
# The sparse factor of a panel is within this factor of 1, so that no underflow is magnified.
_RANGE = 1e20


class Rows(NamedTuple):
    """A summand's: the panel, if there is one, times the matrix."""

    panel: Panel | None
    matrix: Enclosed


class Blocks(NamedTuple):
    """Some tasks' shares of M'D^2 M, on their own columns and then their part of the border.

    Attributes:
        grams: Divided on both sides by `sizes`. One may stand for all the tasks.
        sizes: Powers of two, at least the lengths of the columns of D M within each task.
        is_idle: Which own columns have no length to speak of. Their diagonal is set to 1.
    """

    tasks: slice
    grams: Array
    sizes: Array
    is_idle: Array


class TaskColumns:
    """It has the products of `correction.Columns`, with no scaling.

    Attributes:
        slots: For each task, its own columns and then its part of the border, padded with `count`.
        n_own: How many slots are for own columns.
        border: The border's columns.
        row_task: The task of each row; 0 for one that has none.
        is_movable: The rows in which D need not be zero.
        has_ties: Whether any other row is not zero.
        in_panel: The rows that are a panel's.
        rounding: At least the error in any entry of the `grams` of `Blocks`.
    """

    def __init__(self, parts: Sequence[Rows]) -> None:
        panels = [panel for panel, _ in parts if panel]
        J, error = stacked([part.matrix for part in parts])
        self._inner, self._J = Columns(J, error), J
        self._panels, T, self.count = [part.panel for part in parts], panels[0].n_tasks, J.shape[1]
        heights = [part.matrix.matrix.shape[0] for part in parts]
        self._ends = np.cumsum(heights)
        is_load = np.repeat([panel is not None for panel in self._panels], heights)
        task = np.concatenate(
            [
                np.arange(n) // (p.width if p else n + 1)
                for p, n in zip(self._panels, heights, strict=True)
            ]
        )

        entries = J.tocoo()
        row, column, loads = entries.row, entries.col, is_load[entries.row]
        first, last = _extremes(column[loads], task[row[loads]], self.count)
        owner = np.where(first == last, first, -1)
        self.border, owned = np.flatnonzero(owner < 0), owner[column] >= 0
        first, last = _extremes(row[owned], owner[column[owned]], len(task))
        task = np.where(is_load, task, last)
        may_move = is_load | ((last <= first) & (np.diff(J.indptr) > 0))
        may_move &= True if error is None else np.diff(error.indptr) == 0
        self.has_ties = bool(np.diff(J.indptr)[~may_move].any())
        local = self._in_slots(entries, np.where(may_move, task, -1), owner, T)

        by_row = list(
            zip(
                self._panels, *(np.split(a, self._ends[:-1]) for a in (task, may_move)), strict=True
            )
        )
        self.row_task = np.concatenate([p.row_tasks() if p else own for p, own, _ in by_row]).clip(
            0
        )
        counts = [len(p.row_tasks()) if p else len(own) for p, own, _ in by_row]
        self._row_ends = np.cumsum(counts)
        self.in_panel = np.repeat([panel is not None for panel in self._panels], counts)
        self.is_movable = self.in_panel.copy()
        self.is_movable[~self.in_panel] = may_move[~is_load]

        self._lifts = [local[end - n : end] for n, end in zip(heights, self._ends, strict=True)]
        in_J, in_M = np.flatnonzero(~is_load), np.flatnonzero(~self.in_panel)
        is_tasked = may_move[in_J] & (task[in_J] >= 0)
        order = np.flatnonzero(is_tasked)[np.argsort(task[in_J[is_tasked]], kind="stable")]
        self._sparse, self._sparse_rows = local[in_J[order]], in_M[order]
        self._starts = np.searchsorted(task[in_J[order]], np.arange(T + 1))
        is_outer = may_move[in_J] & ~is_tasked
        self._outer, self._outer_rows = J[in_J[is_outer]][:, self.border], in_M[is_outer]

        terms = int(np.diff(self._starts).max()) + 3 + len(parts)
        self.rounding = gamma(terms + max(p.operations + 2 * p.width for p in panels))
        self._is_lift_alike = [
            p is None or _is_alike(P, T) for p, P in zip(self._panels, self._lifts, strict=True)
        ]
        self._is_sparse_alike = _is_alike(self._sparse, T) and np.ptp(np.diff(self._starts)) == 0
        sizes = np.abs(J.data[np.repeat(is_load, np.diff(J.indptr))])
        is_moderate = np.all((sizes < _RANGE) & ((sizes > 1 / _RANGE) | (sizes == 0)))
        #: Slack variables, for one, would make each task's part of the border far too wide.
        self.is_usable = bool(is_moderate) and self.slots.shape[1] <= 2 * sum(
            p.width for p in panels
        )

    def _in_slots(self, entries: sp.coo_array, task: Array, owner: Array, T: int) -> Matrix:
        """It sets the slots, and returns the rows that have a task, with a column for each slot."""
        is_kept = task[entries.row] >= 0
        row, column = entries.row[is_kept], entries.col[is_kept]
        group = 2 * task[row].astype(np.int64) + (owner[column] < 0)
        keys, index = np.unique(group * self.count + column, return_inverse=True)
        group, column = np.divmod(keys, self.count)
        widths = np.bincount(group, minlength=2 * T)
        self.n_own = int(widths[::2].max())
        slot = np.arange(len(keys)) - (np.cumsum(widths) - widths)[group] + group % 2 * self.n_own
        self.slots = np.full((T, self.n_own + widths[1::2].max()), self.count)
        self.slots[group // 2, slot] = column
        shape = len(task), self.slots.shape[1]
        return sp.csr_array((entries.data[is_kept], (row, slot[index])), shape)

    def times(self, x: Array) -> Array:
        """M x."""
        parts = zip(self._panels, np.split(self._J @ x, self._ends[:-1]), strict=True)
        return np.concatenate([p.forward(v.reshape(-1, p.width)) if p else v for p, v in parts])

    def row_sizes(self, x: Array) -> Array:
        """At least |M| x, in the rows that can move."""
        parts = zip(self._panels, np.split(abs(self._J) @ x, self._ends[:-1]), strict=True)
        return np.concatenate(
            [p.forward_size(v.reshape(-1, p.width)) if p else v for p, v in parts]
        )

    def adjoint(self, y: Array) -> Array:
        """M'y."""
        loads = [panel.adjoint(own) if panel else own for panel, own in self._parts(y)]
        return self._inner.adjoint(np.concatenate(loads, axis=None)) / self._inner.scales

    def magnitudes(self, y: Array) -> Array:
        """At least |M|' |y|."""
        return self._inner.magnitudes(self._load_sizes(np.abs(y))) / self._inner.scales

    def meets(self, rows: Array) -> Array:
        """Which columns may be non-zero in some of these rows."""
        return self._inner.meets(self._load_sizes(1.0 * rows) > 0)

    def residual(self, y: Array, radius: Array | None, is_accurate: bool) -> Array:
        """At least |M'y| in each column, for every dual within `radius` of y."""
        pairs = []
        for panel, own in self._parts(y):
            if panel is None:
                pairs.append((own, np.zeros(len(own))))
                continue
            size, operations = panel.adjoint_size(_clear_of_underflow(own))
            if is_accurate:  # where one rounding is left, that of centring
                value, error = panel.accurate_adjoint(own)
                pairs.append((value, error + gamma(1) * size))
            else:
                pairs.append((panel.adjoint(own), gamma(operations) * size))
        loads, errors = (np.concatenate(each, axis=None) for each in zip(*pairs, strict=True))
        errors += 0.0 if radius is None else self._load_sizes(_clear_of_underflow(radius))
        # Sums over all the tasks are short beside the products, so they get twice the precision.
        is_accurate |= len(self.border) > 0
        return self._inner.residual(loads, errors, is_accurate) / self._inner.scales

    def is_alike(self, D: Array) -> bool:
        """Whether one block stands for all the tasks."""
        if len(self.border) or not all(self._is_lift_alike):
            return False
        if (own := D[self._sparse_rows]).any() and not (
            self._is_sparse_alike and _has_equal_rows(own, len(self.slots))
        ):
            return False
        return all(panel.is_alike(own) for panel, own in self._parts(D) if panel)

    def blocks(self, D: Array, kept: Array) -> Iterator[Blocks]:
        """With Q = D [X_1 ...] and the sparse factor P, a panel adds P'(Q'Q)P to a task's block.

        The terms of entry jk add up in size to at most c_j c_k, where c is |P|' times the lengths
        of Q's columns. Over all the panels and sparse rows, the squares of c add. Columns that are
        not `kept` count as zero.
        """
        (T, K), kept = self.slots.shape, np.append(kept, False)[self.slots]
        is_alike = self.is_alike(D) and _has_equal_rows(kept, T)
        panels = [
            (panel, own, P, panel.is_alike(own), same)
            for (panel, own), P, same in zip(
                self._parts(D), self._lifts, self._is_lift_alike, strict=True
            )
            if panel
        ]
        for tasks in spans(1 if is_alike else T, max(_AT_ONCE // K**2, 1)):
            check_time()
            G, one = self._sparse_grams(D, tasks), slice(0, 1)
            squares = np.einsum("tii->ti", G).copy()
            for panel, own, lift, has_one_gram, has_one_lift in panels:
                H, m = panel.grams(own, one if has_one_gram else tasks), panel.width
                some = one if has_one_lift else tasks
                P = lift[some.start * m : some.stop * m].toarray().reshape(-1, m, K)
                G += H if np.array_equal(P, np.eye(m)[None]) else P.mT @ H @ P
                squares += (np.sqrt(np.einsum("tii->ti", H))[:, None] @ np.abs(P))[:, 0] ** 2
            is_idle = ~(kept[tasks] & (squares > LEAST_SQUARES))[:, : self.n_own]
            sizes = power_of_two(UPWARD * np.sqrt(squares + LEAST_SQUARES))
            G *= (scales := kept[tasks] / sizes)[:, None]
            G *= scales[:, :, None]
            np.einsum("tii->ti", G)[:, : self.n_own][is_idle] = 1.0
            yield Blocks(slice(0, T) if is_alike else tasks, G, sizes, is_idle)

    def on_border(self, shares: Array, tasks: slice) -> Matrix:
        """The sum of a matrix for each of these tasks, each on its task's part of the border."""
        places = np.searchsorted(self.border, self.slots[tasks, self.n_own :])
        patterns, label = places[:1], np.zeros(len(places), np.intp)
        if not _has_equal_rows(places, len(places)):
            patterns, label = np.unique(places, axis=0, return_inverse=True)
        members = sp.csr_array((np.ones(len(places)), (label.ravel(), np.arange(len(places)))))
        sums, n = members @ shares.reshape(len(places), -1), len(self.border)
        rows, columns = np.broadcast_arrays(patterns[:, :, None], patterns[:, None])
        return sp.csr_array((sums.ravel(), (rows.ravel(), columns.ravel())), (n + 1, n + 1))[:n, :n]

    def outer_rows(self, D: Array) -> Matrix:
        """Those of D M that meet only the border, on it."""
        return scaled(self._outer, D[self._outer_rows], None)

    def _sparse_grams(self, D: Array, tasks: slice) -> Array:
        K, starts = self.slots.shape[1], self._starts[tasks.start : tasks.stop + 1]
        shape, rows = (len(starts) - 1, K, K), slice(starts[0], starts[-1])
        if not (weights := D[self._sparse_rows[rows]]).any():
            return np.zeros(shape)
        Q = scaled(self._sparse[rows], weights, None)
        shifts = np.repeat(K * np.arange(shape[0]), np.diff(Q.indptr[starts - starts[0]]))
        apart = sp.csr_array(
            (Q.data, Q.indices + shifts, Q.indptr), (Q.shape[0], math.prod(shape[:2]))
        )
        return (apart.T.tocsr() @ Q).toarray().reshape(shape)

    def _parts(self, by_row: Array) -> Iterator[tuple[Panel | None, Array]]:
        return zip(self._panels, np.split(by_row, self._row_ends[:-1]), strict=True)

    def _load_sizes(self, size: Array) -> Array:
        parts = [panel.adjoint_size(own).size if panel else own for panel, own in self._parts(size)]
        return np.concatenate(parts, axis=None)


def _clear_of_underflow(y: Array) -> Array:
    """At least |y|, and with a square that is not 0 unless it is."""
    return np.maximum(np.abs(y), LEAST_SQUARES**0.5 * (y != 0))


def _extremes(labels: Array, values: Array, count: int) -> tuple[Array, Array]:
    """The least and the greatest value under each label; or else a large one, and -1."""
    least, greatest = np.full(count, np.iinfo(np.intp).max), np.full(count, -1)
    np.minimum.at(least, labels, values)
    np.maximum.at(greatest, labels, values)
    return least, greatest


def _has_equal_rows(values: Array, count: int) -> bool:
    """Whether they fall into so many equal runs."""
    if values.size % count:
        return False
    runs = values.reshape(count, values.size // count)
    return bool(np.all(runs == runs[0]))


def _is_alike(matrix: Matrix, T: int) -> bool:
    return all(_has_equal_rows(a, T) for a in (np.diff(matrix.indptr), matrix.indices, matrix.data))
