"""The check's one convention: free columns that are dependent to within rounding are dependent.

Every category beside an intercept has a minimiser only in the data's last bits. So the witness may
name a column j and a null vector n of the user's own, uncentred M. It is accepted if

    |M n| <= 16 u |M| |n|, entry by entry,    and    |M n| <= sqrt(u) |M_j n_j| in length,

and n is zero in every other such column. The second condition makes j a real part of n. That
variable is then taken as fixed at 0. A row whose dual is zero and stays so is no part of the bound,
and so is exempt. The rows that stand for a factored quadratic are a rotation of the user's, which
has no entries of its own: each may be off by 256 u times the greatest of their |M| |n|.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.rounding import DEPENDENT, UNIT
from mtlopt.sums.algebra.enclosures import Enclosed
from mtlopt.sums.proof.free_directions import accurately_times, uses

_ROTATED, _IN_LENGTH = 256 * UNIT, UNIT**0.5


class Aliasing(NamedTuple):
    """The columns of M that are fixed at 0, and a null vector for each, as a sparse column."""

    fixed: Array
    vectors: Matrix


class _Entries(NamedTuple):
    row: Array
    vector: Array
    sizes: Array


class NullResiduals:
    """|M n| for each vector n, row by row, beside what the convention allows."""

    def __init__(self, uncentred: Enclosed, aliasing: Aliasing, is_rotated: Array) -> None:
        (fixed, vectors), M = aliasing, uncentred.matrix
        self._count, (product, error) = len(fixed), accurately_times(uncentred, vectors)
        residuals = sp.coo_array(abs(product) if error is None else abs(product) + error)
        self._residuals = _Entries(residuals.row, residuals.col, residuals.data)
        self._is_too_far = np.zeros(0, bool)
        if residuals.nnz:
            terms = sp.csr_array(abs(M) @ abs(vectors))
            allowed = DEPENDENT * terms[residuals.row, residuals.col]
            if is_rotated.any():
                greatest = terms[is_rotated].max(axis=0).toarray().ravel()
                allowed += _ROTATED * greatest[residuals.col] * is_rotated[residuals.row]
            self._is_too_far = ~(residuals.data <= allowed)
        block, own = vectors[fixed], M[:, fixed].tocoo()
        self._own = _Entries(own.row, own.col, np.abs(own.data * block.diagonal()[own.col]))
        # Lengths are measured against the fixed column's largest entry, so that none underflows.
        self._unit = np.zeros(len(fixed))
        np.maximum.at(self._unit, own.col, self._own.sizes)
        is_alone = np.bincount(block.indices, block.data != 0, len(fixed)) == 1
        self._is_well_formed = is_alone & (self._unit > 0) & np.isfinite(self._unit)

    def hold(self, rows: Array) -> Array:
        """Which of the vectors are accepted, if only these rows count."""
        unit = np.where(self._is_well_formed, self._unit, 1.0)
        residual, own = (
            self._sums(each, (each.sizes / unit[each.vector]) ** 2, rows)
            for each in (self._residuals, self._own)
        )
        is_near = self._sums(self._residuals, self._is_too_far, rows) == 0
        return self._is_well_formed & is_near & (residual <= _IN_LENGTH**2 * own)

    def are_exact(self, rows: Array) -> Array:
        return self._sums(self._residuals, self._residuals.sizes, rows) == 0

    def _sums(self, entries: _Entries, values: Array, rows: Array) -> Array:
        return np.bincount(entries.vector, np.where(rows[entries.row], values, 0.0), self._count)


def spares_intercepts(aliasing: Aliasing, n_constants: int) -> Array:
    """Which vectors fix no intercept by way of a feature, since centring changes what it is."""
    uses_features = uses(aliasing.vectors, slice(n_constants, None))
    return ~(uses_features & (aliasing.fixed < n_constants))
