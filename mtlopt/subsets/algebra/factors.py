"""A square root and a triangular factor, each with an error measured from its residuals.

So neither rests on the accuracy of LAPACK. Matrix norms are Frobenius norms. For any Q, the nearest
matrix with orthonormal columns is within |Q'Q - I| of it, its loss of orthogonality.
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array, frozen
from mtlopt.linalg.rounding import gamma
from mtlopt.subsets.algebra.standardized import Design

_BLOCK_ENTRIES = 1 << 18


class Targets(NamedTuple):
    """A computed matrix that stands for an exact B.

    B splits into B N N', no larger than `omitted`, and the rest, which is within `error` of
    `matrix`. The columns of N, `null_space`, are orthonormal. A square root has only half the
    digits in a null space, and keeping that part apart lets it count only as a square.
    """

    matrix: Array
    error: float
    null_space: Array
    omitted: float


def length(array: Array) -> float:
    """At least the Frobenius norm."""
    return math.sqrt(np.vdot(array, array)) * (1 + gamma(array.size + 3))


def psd_root(S: Array, error: float) -> Targets:
    """The symmetric root of the positive part of a symmetric matrix that is within `error` of S."""
    values, V = np.linalg.eigh(S)
    c, loss = len(S), _orthogonality_loss(V)
    residuals = np.linalg.norm(S @ V - V * values, axis=0) + error + 2 * gamma(c + 2) * length(S)
    # Expand v in exact eigenvectors. With r = |S v - x v|, |root(S) v - sqrt(x) v| <= r / sqrt(x),
    # and |root(S) v|^2 <= x + r. Where x is of the order of r, the second says more.
    kept = values > 16 * residuals
    roots = np.sqrt(values[kept])
    omitted = math.sqrt(np.sum(np.maximum(values[~kept], 0) + residuals[~kept]))
    # That loss counts twice: V V' is not I, and the kept vectors overlap the others.
    radius = length(residuals[kept] / roots) + 2 * loss * roots[-1] + gamma(c + 3) * roots.sum()
    root = frozen((V[:, kept] * roots) @ V[:, kept].T)
    return Targets(root, float(radius) * (1 + loss), frozen(V[:, ~kept]), omitted * (1 + loss))


def triangular(A: Design, B: Targets) -> tuple[Design, Targets]:
    """R, where [A B] = Q R and Q has orthonormal columns. So every |A W - B| is as it was."""
    m, d = A.shape
    width = d + B.matrix.shape[1]
    R, errors = np.empty((0, width)), np.zeros(width)
    step = max(4 * width, _BLOCK_ENTRIES // width)
    for start in range(0, m, step):
        rows = slice(start, start + step)
        block = np.vstack([R, np.hstack([A.rows(rows), B.matrix[rows]])])
        Q, R = _qr(block)
        block -= Q @ R
        # Each column is off by its residual, that product's rounding, and Q's lost orthogonality.
        share = gamma(width + 2) * math.sqrt(width) + _orthogonality_loss(Q)
        errors += np.sqrt(np.einsum("ij,ij->j", block, block)) + share * np.linalg.norm(R, axis=0)
    design = Design(frozen(R[:, :d].copy()), None, A.error + float(errors[:d].max()), A.resolution)
    return design, B._replace(matrix=frozen(R[:, d:].copy()), error=B.error + length(errors[d:]))


def _qr(tall: Array) -> tuple[Array, Array]:
    """LAPACK's recursive QR, which is the quick one for a tall matrix. It gives Q = I - V T V'."""
    from scipy.linalg.lapack import dgeqrt

    width = tall.shape[1]
    V, T, _ = dgeqrt(width, tall)
    R = np.triu(V[:width])
    V[:width] = np.tril(V[:width], -1) + np.eye(width)
    Q = V @ (-np.triu(T) @ V[:width].T)
    Q[:width] += np.eye(width)
    return Q, R


def _orthogonality_loss(Q: Array) -> float:
    rows, columns = Q.shape
    return length(Q.T @ Q - np.eye(columns)) + gamma(rows + 1) * columns
