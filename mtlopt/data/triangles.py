"""Many rows reduced to the triangular factor of a QR decomposition, and the rounding that costs.

With A = [1, rows - origin], each row times the root of its weight, the error of |R v| against |A v|
is bounded twice. Householder's method is backward stable, which suits nearly dependent columns but
is far too cautious for many columns. So R'R is also measured against A'A, which suits many columns
but squares their condition number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import EPSILON, Array

# Rows go in blocks of at least this many, since both bounds grow with a block's length.
_BLOCK = 256
# The unit roundoff, and a hundredth more for the terms of second order.
_ROUNDING = 0.505 * EPSILON


@dataclass(frozen=True, eq=False)
class Triangle:
    """Each of the two bounds holds on its own, for every v.

    Attributes:
        origin: Near the rows' mean, and equal to each constant column.
        count: The number of rows, or the sum of their weights.
        row_errors: r, with | |A v| - |R v| | <= r . |v|.
        gram_errors: g, with | |A v|^2 - |R v|^2 | <= (g . |v|)^2.
    """

    R: Array
    origin: Array
    count: float
    row_errors: Array
    gram_errors: Array

    @classmethod
    def of_rows(
        cls, rows: Array, weights: Array | None = None, remainders: Array | None = None
    ) -> "Triangle":
        """`weights` are positive. `remainders` are what rounding took from the last columns."""
        count, width = rows.shape
        sample = rows[:: 1 + count // _BLOCK]
        if weights is None:
            origin = rows[0] + (sample - rows[0]).mean(axis=0)
        else:
            origin = rows[0] + weights @ (rows - rows[0]) / weights.sum()
        blocks = _blocks(count, width + 1)
        A = blocks.reshape(-1, width + 1)[:count]
        A[:, 0] = 1.0
        np.subtract(rows, origin, out=A[:, 1:])
        roundings, total = 1, float(count)
        if remainders is not None:
            A[:, -remainders.shape[1] :] += remainders
            roundings += 3  # an inexact difference is far larger than its remainder
        if weights is not None:
            A *= np.sqrt(weights)[:, None]
            roundings, total = roundings + 2, math.fsum(weights.tolist())
        R, row_errors, gram_errors = _reduced(blocks, roundings)
        return cls(R, origin, total, row_errors, gram_errors)

    @classmethod
    def merged(cls, parts: Sequence["Triangle"]) -> "Triangle":
        """Of all the parts' rows."""
        counts, origins = np.array([p.count for p in parts]), np.array([p.origin for p in parts])
        origin = origins[0] + counts @ (origins - origins[0]) / counts.sum()
        moved = [part._from(origin) for part in parts]
        R, row_errors, gram_errors = _reduced(_in_blocks(np.vstack([part.R for part in moved])))
        row_errors += np.linalg.norm([part.row_errors for part in moved], axis=0)
        gram_errors = np.linalg.norm([gram_errors, *(part.gram_errors for part in moved)], axis=0)
        return cls(R, origin, math.fsum(counts), row_errors, gram_errors)

    def on_columns(self, columns: Array) -> "Triangle":
        """Of those columns of the rows alone. Below its first row, R is then not triangular."""
        kept = np.append(0, 1 + columns)
        errors = self.row_errors[kept], self.gram_errors[kept]
        return Triangle(self.R[:, kept], self.origin[columns], self.count, *errors)

    def _from(self, origin: Array) -> "Triangle":
        """Measured from another origin, which adds a multiple of the ones to each column."""
        shift, R = np.append(0.0, self.origin - origin), self.R.copy()
        R[0] += R[0, 0] * shift
        sizes = np.abs(self.R[0]) + np.abs(R[0, 0] * shift)
        rows, gram = (e + e[0] * np.abs(shift) for e in (self.row_errors, self.gram_errors))
        gram = np.hypot(gram, np.sqrt(4 * EPSILON) * sizes)
        return Triangle(R, origin, self.count, rows + 2 * EPSILON * sizes, gram)


def _blocks(n_rows: int, width: int) -> Array:
    """Zeros, with space for so many rows."""
    count = -(-n_rows // max(_BLOCK, 8 * width))
    return np.zeros((count, -(-n_rows // count), width))


def _in_blocks(rows: Array) -> Array:
    blocks = _blocks(*rows.shape)
    blocks.reshape(-1, rows.shape[1])[: len(rows)] = rows
    return blocks


def _reduced(blocks: Array, roundings: int = 1) -> tuple[Array, Array, Array]:
    """R and its two errors, for entries that may each have been rounded so many times."""
    count, length, width = blocks.shape
    gram, operations = (blocks.mT @ blocks).sum(axis=0), roundings
    while True:
        # Each of `width` reflections moves a column by at most so many roundings of its length.
        operations += (6 * blocks.shape[1] + 41) * min(blocks.shape[1:])
        factors = np.asarray(np.linalg.qr(blocks, mode="r"))
        if len(factors) == 1:
            break
        blocks = _in_blocks(factors.reshape(-1, width))
    R, lengths = factors[0], np.sqrt(gram.diagonal())
    R[np.abs(R) < EPSILON**2 * lengths] = 0.0  # dependent columns leave entries that underflow
    unit = np.where(lengths > 0, lengths, 1.0)
    measured = np.max(np.abs(gram - R.T @ R) / unit / unit[:, None])
    gram_share = measured + _ROUNDING * (count + length + len(R) + 2 + 2 * roundings)
    return R, _ROUNDING * operations * lengths, np.sqrt(gram_share) * lengths
