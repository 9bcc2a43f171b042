"""Dependence among the user's own columns, which z-scores are too rough to show.

Column j *depends* on some others if, for M = [1, those columns] and some n,

    |x_j - M n| <= 16 u (|x_j| + |M| |n|),    entry by entry, with u = 2^-53.

Class profiles see only the sums over each class and over all rows. There both sides are so summed.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array, Matrix, dense
from mtlopt.linalg.rounding import UNIT, accurate_matmul, gamma
from mtlopt.threads import spans

_ROUNDING = 16 * UNIT
_BLOCK_ENTRIES = 1 << 18
_REFINEMENTS = 3
# Sums of integers up to this size, one for each class, are exact.
_LARGEST_INTEGER = 2**30


@dataclass(frozen=True, eq=False)
class Source:
    """The raw X behind a design and, if that holds class profiles, the 0/1 label matrix C."""

    X: Matrix
    indicator: Array | None = None
    _known: dict[tuple[bytes, bytes], Array] = field(default_factory=dict, repr=False)

    def depend(self, columns: Array, others: Array) -> Array:
        """Which of some columns are shown to depend on the others."""
        if (key := (columns.tobytes(), others.tobytes())) not in self._known:
            M = np.column_stack([np.ones(self.X.shape[0]), self._scaled(others)])
            blocks = spans(len(columns), max(_BLOCK_ENTRIES // len(M), 1))
            found = [self._is_spanned(self._scaled(columns[block]), M) for block in blocks]
            self._known[key] = np.concatenate([np.zeros(0, bool), *found])
        return self._known[key]

    @cached_property
    def orthogonal(self) -> Array | None:
        """Integer columns N such that C N is the same in every row, so that N'A is exactly 0.

        One class for each row gives such a column, and so does an empty or a repeated label.
        """
        if (C := self.indicator) is None:
            return None
        centred = C - C.mean(axis=0)
        R, order = la.qr(centred.T @ centred, mode="r", pivoting=True)
        pivots = np.abs(R.diagonal())
        rank = int(np.count_nonzero(pivots > EPSILON * sum(C.shape) * pivots[0]))
        shares = la.solve_triangular(R[:rank, :rank], R[:rank, rank:])
        N = np.rint(np.vstack([-shares, np.eye(len(R) - rank)]))[np.argsort(order)]
        N = N[:, np.abs(N).max(axis=0) <= _LARGEST_INTEGER]
        return N[:, np.ptp(C @ N, axis=0) == 0]

    @cached_property
    def _groups(self) -> Array | None:
        C = self.indicator
        return None if C is None else np.vstack([C.T, np.ones(len(C))])

    def _scaled(self, columns: Array) -> Array:
        """By powers of two, which changes no digit."""
        block = dense(self.X[:, columns])
        return np.ldexp(block, -np.frexp(np.abs(block).max(axis=0, initial=0))[1])

    def _seen(self, values: Array) -> Array:
        return values if self._groups is None else self._groups @ values

    def _is_spanned(self, Y: Array, M: Array) -> Array:
        means = np.r_[0, M[:, 1:].mean(axis=0)]
        basis = self._seen(M - means)
        lengths = np.linalg.norm(basis, axis=0).clip(np.finfo(float).tiny)
        inverse = np.linalg.pinv(basis / lengths) / lengths[:, None]
        n = np.zeros((M.shape[1], Y.shape[1]))
        for _ in range(_REFINEMENTS):
            step = inverse @ self._misses(Y, M, n)[0]
            step[0] -= means @ step
            n += step
        is_spanned = self._holds(Y, M, n)
        if not is_spanned.all():  # where a row is all zeros, the least constant is too much
            n[0] = 0
            is_spanned |= self._holds(Y, M, n)
        return is_spanned

    def _holds(self, Y: Array, M: Array, n: Array) -> Array:
        misses, errors = self._misses(Y, M, n)
        sizes = self._seen(np.abs(Y) + np.abs(M) @ np.abs(n)) * (1 - gamma(sum(M.shape) + 8))
        return ((np.abs(misses) + errors <= _ROUNDING * sizes) & np.isfinite(sizes)).all(axis=0)

    def _misses(self, Y: Array, M: Array, n: Array) -> tuple[Array, Array]:
        """Y - M n as the design sees it, and its errors."""
        fitted, errors = accurate_matmul(M, n)
        misses = Y - fitted
        errors += UNIT * np.abs(misses)
        if self._groups is None:
            return misses, errors
        sums, more = accurate_matmul(self._groups, misses)
        return sums, more + self._groups @ errors
