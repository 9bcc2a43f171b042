"""The check's one convention: free columns that are dependent to within rounding are dependent.

Every category beside an intercept has a minimiser only in the data's last bits. So the witness may
name a column j and a null vector n of the user's own, uncentred M. It is accepted if

    |M n| <= 16 u |M| |n|, entry by entry,    and    |M n| <= sqrt(u) |M_j n_j| in length,

and n is zero in every other such column. The second condition makes j a real part of n. That
variable is then taken as fixed at 0. A row whose dual is zero and stays so is no part of the bound,
and so is exempt. The rows that stand for a factored quadratic are a rotation of the user's, which
has no entries of its own: each may miss by 256 u times the greatest of their |M| |n|.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.enclosures import Enclosed
from mtlopt.linalg.rounding import UNIT
from mtlopt.proof.free_directions import accurately_times

_ENTRYWISE, _ROTATED, _IN_LENGTH = 16 * UNIT, 256 * UNIT, UNIT**0.5


class Aliasing(NamedTuple):
    """The columns of M that are fixed at 0, and a null vector for each, as a sparse column."""

    fixed: Array
    vectors: Matrix


class Misses:
    """How far each null vector is from one, row by row."""

    def __init__(self, uncentred: Enclosed, aliasing: Aliasing, is_rotated: Array) -> None:
        fixed, vectors = aliasing
        product, error = accurately_times(uncentred, vectors)
        self._misses = sp.csr_array((abs(product) + error).T)
        terms = sp.csr_array((abs(uncentred.matrix) @ abs(vectors)).T)
        excess = sp.coo_array(self._misses - _ENTRYWISE * terms)
        if is_rotated.any():
            greatest = (terms * is_rotated).max(axis=1).toarray().ravel()
            excess.data -= _ROTATED * greatest[excess.row] * is_rotated[excess.col]
        self._too_far = sp.csr_array(excess) > 0
        block = vectors[fixed]
        self._own = sp.csr_array((uncentred.matrix[:, fixed] * block.diagonal()).T)
        # Lengths are measured against the fixed column's largest entry, so that none underflows.
        self._unit = abs(self._own).max(axis=1).toarray().reshape(-1, 1)
        self._is_sound = (block != 0).sum(axis=0) == 1
        self._is_sound &= (self._unit.ravel() > 0) & np.isfinite(self._misses.sum(axis=1))

    def hold(self, rows: Array) -> Array:
        """Which of the vectors are accepted, if only these rows count."""
        unit = np.where(self._unit > 0, self._unit, 1.0)
        miss, own = ((each / unit).power(2) @ rows for each in (self._misses, self._own))
        return self._is_sound & (self._too_far @ rows == 0) & (miss <= _IN_LENGTH**2 * own)

    def are_exact(self, rows: Array) -> Array:
        return self._misses @ rows == 0


def spares_intercepts(aliasing: Aliasing, n_constants: int) -> Array:
    """Which vectors fix no intercept by way of a feature, since centring changes what it is."""
    uses_features = abs(aliasing.vectors[n_constants:]).sum(axis=0) > 0
    return ~(uses_features & (aliasing.fixed < n_constants))
