"""The products of a few tasks with one sparse X, made together. `lanes` defines the words."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, frozen
from mtlopt.linalg.designs import Design

#: So many floats fill a cache line, which is what a sparse product waits for at each entry.
LANES = 8


def has_shared_rows(design: Design) -> bool:
    """Whether all tasks draw on the same rows of a sparse X."""
    is_shared = design.task is None or design.sample is not None or design.source[1] == 1
    return is_shared and sp.issparse(design.distinct_rows)


def lines_of(A: sp.csr_array | sp.csc_array) -> Any:
    from mtlopt.optimize.lanes import Lines  # loads Numba

    return Lines(A.indptr.astype(np.uint64), A.indices.astype(np.uint32), frozen(A.data.view()))


class SparseLines:
    """Those rows, by row and by column, as the compiled loops read them."""

    def __init__(self, design: Design) -> None:
        X = design.distinct_rows
        self.shape, self.width = X.shape, (0,) * (1 if design.source[1] == 1 else LANES)
        self.rows, self.columns = lines_of(sp.csr_array(X)), lines_of(sp.csc_array(X))


class SideBySide:
    """For the design of up to `LANES` tasks, and the lines of the whole that it is part of."""

    def __init__(self, design: Design, lines: SparseLines) -> None:
        self.lines, self.width, self.count = lines, lines.width, design.source[1]
        self._cells: Any = None
        if design.sample is not None:
            self._cells = design.sample * len(self.width) + design.task

    def zeros(self, rows: int) -> Array:
        """A table in which no row straddles two cache lines."""
        size = rows * len(self.width)
        spare = np.zeros(size + LANES)
        start = -spare.ctypes.data // spare.itemsize % LANES
        return spare[start : start + size].reshape(rows, len(self.width))

    def padded(self, columns: Array) -> Array:
        """The table of an array with a column for each task."""
        table = self.zeros(len(columns))
        table[:, : self.count] = columns
        return table

    def table(self, x: Array) -> Array:
        """That of a number for each prediction, with zeros where a task lacks the row."""
        if self._cells is None:
            return self.padded(x.reshape(-1, self.count))
        table = self.zeros(self.lines.shape[0])
        table.ravel()[self._cells] = x
        return table

    def entries(self, table: Array) -> Array:
        """The inverse of `table`, ravelled."""
        return table[:, : self.count].ravel() if self._cells is None else table.ravel()[self._cells]

    def forward(self, W: Array) -> Array:
        return self.entries(self.product(self.lines.rows, self.padded(W)))

    def adjoint(self, x: Array) -> Array:
        return self.product(self.lines.columns, self.table(x))[:, : self.count]

    def product(self, lines: Any, table: Array, chosen: Array | None = None) -> Array:
        """Of the rows or the columns, or of some of them, with a table."""
        from mtlopt.optimize.lanes import add_product

        chosen = np.arange(len(lines.starts) - 1) if chosen is None else chosen
        add_product(lines, chosen, table, out := self.zeros(len(chosen)), self.width)
        return out

    def combination(self, chosen: Array, S: Array) -> Array:
        """The table of X[:, chosen] S."""
        from mtlopt.optimize.lanes import add_columns

        moved, out = np.flatnonzero(S.any(axis=1)), self.zeros(self.lines.shape[0])
        add_columns(self.lines.columns, chosen[moved], S[moved], out, self.width)
        return out
