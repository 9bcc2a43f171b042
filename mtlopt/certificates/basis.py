"""Which entries of the duals the checker should recompute, to make A'y = 0 exact.

It needs one entry for each equation, such that those rows of A are independent. The correction is
smallest, in units of the widths, for the pivots of Gaussian elimination on
diag(widths) A.
"""

from dataclasses import dataclass, field

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from flint import ctx
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, Matrix
from mtlopt.certificates.archive import Document, refuse_past
from mtlopt.linalg.least_squares import NormalEquations
from mtlopt.recheck.archive import balls, summed
from mtlopt.recheck.arithmetic import BITS
from mtlopt.recheck.duals import MOST_BLOCK, exact_duals
from mtlopt.recheck.maps import Affine
from mtlopt.recheck.verdicts import Unconfirmed

# A pivot that needs no elimination is taken if it is this share of the largest in its column.
_THRESHOLD = 0.01
_TINY = np.finfo(float).tiny

#: For each dual, some floats that add up to it.
Digits = list[list[Array]]


@dataclass
class Basis:
    """Pivots in the order of their elimination. The last ones form dense `blocks`."""

    entries: list[int] = field(default_factory=list)
    equations: list[int] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)

    def add(self, entries: Array, equations: Array) -> None:
        self.entries += entries.tolist()
        self.equations += equations.tolist()

    def stated(self) -> Document:
        return {name: np.array(values, np.int64) for name, values in vars(self).items()}

    def complete(self, A: Matrix, B: Matrix, widths: Array, equations: Array) -> None:
        """Choose among all the rows of A, for the equations that are its columns.

        B is A with its columns recombined to be well conditioned, since floats cannot tell which
        rows of A itself are independent.
        """
        B = sp.csr_array(sp.diags_array(widths / (widths.max(initial=0.0) or 1.0)) @ B)
        # The checker eliminates in A, so whatever is not zero there must count as an entry.
        M = sp.csr_array(abs(B) + sp.diags_array(_TINY * (widths > 0)) @ (A != 0))
        M.eliminate_zeros()
        while len((singletons := _singleton_pivots(M))[0]):
            self.add(singletons[0], equations[singletons[1]])
            left = np.setdiff1d(np.arange(M.shape[1]), singletons[1])
            M, B, equations = M[:, left], B[:, left], equations[left]
        pattern = sp.bmat([[None, M], [M.T, None]])
        label = connected_components(pattern, directed=False)[1]
        by_row, by_column = label[: M.shape[0]], label[M.shape[0] :]
        for part in np.intersect1d(by_row, by_column):
            rows, columns = np.flatnonzero(by_row == part), np.flatnonzero(by_column == part)
            refuse_past(len(columns), MOST_BLOCK, "coupled equations in one dense block")
            block = B[rows][:, columns].toarray()
            block /= np.abs(block).max(axis=0) + _TINY
            places = la.lu(block, p_indices=True, overwrite_a=True)[0]
            chosen = rows[np.argsort(places)[: len(columns)]]
            self.add(chosen, equations[columns[: len(chosen)]])
            self.blocks.append(len(chosen))


def _singleton_pivots(M: Matrix) -> tuple[Array, Array]:
    """Rows with one entry that is large in its column, at most one for each column."""
    rows = np.flatnonzero(np.diff(M.indptr) == 1)
    if not len(rows):
        return rows, rows
    columns, sizes = M.indices[M.indptr[rows]], np.abs(M.data[M.indptr[rows]])
    order = np.argsort(-sizes)
    order = order[sizes[order] >= _THRESHOLD * abs(M).max(axis=0).toarray().ravel()[columns[order]]]
    chosen, first = np.unique(columns[order], return_index=True)
    return rows[order[first]], chosen


def low_digits(
    maps: list[Affine], duals: Digits, g: Array, basis: Document, M: Matrix, widths: Array
) -> Digits:
    """Any further digits of each dual that leave almost nothing for the basis to correct.

    A basis puts the whole correction on a few entries, and the first check proved a box only for
    the shortest one, in units of the widths. That one changes M'y as the basis's does.

    Args:
        maps, duals, g, basis: What the checker makes its exact duals from.
        M: Any well-conditioned matrix with the range of the free directions' columns.
    """
    try:
        with ctx.workprec(BITS):
            given = [summed(parts, A.size) for A, parts in zip(maps, duals, strict=True)]
            exact = exact_duals(maps, given, balls(g), basis)
            change = np.concatenate(exact) - np.concatenate(given)
    except Unconfirmed:  # the checker will name the cause
        return [[] for _ in maps]
    weights = (widths / (widths.max(initial=0.0) or 1.0)) ** 2
    low = weights * (M @ NormalEquations(M, weights).polished(M.T @ change.astype(float)))
    parts = np.split(low, np.cumsum([A.size for A in maps])[:-1])
    return [[part] if part.any() else [] for part in parts]


def null_vector(name: str, fixes: int, vector: Array) -> Document:
    places = np.flatnonzero(vector)
    return {"name": name, "fixes": int(fixes), "places": places, "values": vector.ravel()[places]}
