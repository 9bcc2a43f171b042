"""`correction` for `task_columns`: how far a dual y is from one with M'y* = 0, task by task.

Let Q = D M, with its columns scaled, and y* = y - D z. Task t has the rows [Q_t B_t], on its own
columns and on the border. Let |M'y| be at most g_t in length on Q_t, and g entry by entry on B.

1. If s_t is at most the least singular value of Q_t, the least z that settles those columns has a
   length of at most l_t = g_t / s_t. An entry of any vector in the range of Q_t is at most
   h_i = min(1, |Q_i| / s_t) times its length.
2. That leaves at most g' = g + sum_t l_t (the lengths of B_t's columns) on the border. Let Z be B
   less its projection on each Q_t, so that Z'Z is the Schur complement, and let s^2 be at most its
   least eigenvalue. Then Z w settles the border and disturbs nothing else, for a w with
   |w| <= |g'| / s^2 and |Z w| <= |g'| / s. So

    |z_i|  <=  h_i l_t + min(|g'| / s, (|B_i| + h_i |B_t|) |w|).

For s_t and s, take from the diagonal of the task's computed Gram matrix as much as its error's norm
can be. That leaves a matrix [A U; U' C] below the exact one in the semidefinite order, which least
eigenvalues and Schur complements respect. For any F with |F A F' - I| <= e < 1,

    inv(A) <= F'F / (1 - e),   so   s_t^2 >= (1 - e) / |F|^2,   U' inv(A) U <= (FU)'(FU) / (1 - e).

Here e is measured, so no factorisation is trusted. Norms of matrices are Frobenius's.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.linalg.cholesky import inverse_factors
from mtlopt.linalg.least_squares import scaled
from mtlopt.linalg.rounding import UPWARD, gamma, power_of_two
from mtlopt.linalg.singular_values import least_eigenvalue
from mtlopt.sums.proof.correction import LEAST_SQUARES
from mtlopt.sums.proof.task_columns import TaskColumns


class TaskSensitivity(NamedTuple):
    """What does not depend on the dual.

    Attributes:
        scales: Of each column of M, and a last 0 for the slots that are padding.
        sizes: At least the length of each slot's column within its task, before it is scaled.
        own: Each s_t.
        border: s.
        leverages: Each h_i.
        reaches: Each |B_i| + h_i |B_t|.
    """

    columns: TaskColumns
    D: Array
    scales: Array
    sizes: Array
    own: Array
    border: float
    leverages: Array
    reaches: Array

    def radii(self, residual: Array) -> Array:
        """At least |y* - y|."""
        columns, k = self.columns, self.columns.n_own
        g = np.append(residual, 0.0)
        lengths = _norms((g * self.scales)[columns.slots[:, :k]]) / self.own
        z = self.leverages * lengths[columns.row_task]
        if len(columns.border):
            added = (lengths[:, None] * self.sizes[:, k:]).ravel()
            g += np.bincount(columns.slots[:, k:].ravel(), added, len(g))
            most = _norms((g * self.scales)[None, columns.border])[0] / self.border
            z += most * np.minimum(self.reaches / self.border, 1.0)
        return self.D * z


def task_sensitivity(columns: TaskColumns, D: Array, kept: Array) -> TaskSensitivity | None:
    """For widths D, and the columns whose equations are to hold."""
    D, slots, k = D / (D.max() or 1.0), columns.slots, columns.n_own
    if D[~columns.is_movable].any():
        return None
    kept, sizes, own = np.append(kept, False), np.empty(slots.shape), np.empty(len(slots))
    outer = columns.outer_rows(D)
    schur = outer.T @ outer
    # What summing the border's shares may lose, for each unit of an entry's size.
    summing = gamma(len(slots) + outer.shape[0] + 8)
    for tasks, G, its_sizes, is_idle in columns.blocks(D, kept[:-1]):
        if (kept[slots[tasks, :k]] & is_idle).any():
            return None
        np.einsum("tii->ti", G)[...] -= 2 * slots.shape[1] * columns.rounding
        if (found := _eliminated(G, k, summing)) is None:
            return None
        sizes[tasks], own[tasks] = its_sizes, found[0]
        if len(columns.border):
            shares = found[1] * its_sizes[:, k:, None] * its_sizes[:, None, k:]
            schur = schur + columns.on_border(shares, tasks)

    squares = np.bincount(slots.ravel(), sizes.ravel() ** 2, len(kept))
    squares[columns.border] += outer.power(2).sum(axis=0) + LEAST_SQUARES
    is_border = np.zeros(len(kept), bool)
    is_border[columns.border] = True
    scales = np.where(is_border, 1 / power_of_two(np.sqrt(squares)), 0.0)
    scales[slots[:, :k]] = 1 / sizes[:, :k]
    scales *= kept
    leverages = D * columns.row_sizes((scales * ~is_border)[:-1]) / own[columns.row_task]
    leverages = np.minimum(leverages, 1.0)
    least, reaches = math.inf, np.zeros(())
    if (chosen := kept[columns.border]).any():
        units = scales[columns.border]
        S = scaled(sp.csr_array(schur + schur.T) / 2, units, units)[chosen][:, chosen]
        # The outer rows' scaled Gram matrix has entries of at most 1.
        least = least_eigenvalue(S, 2 * summing * S.shape[0] * bool(outer.nnz))
        reaches = leverages * _norms(sizes[:, k:] * scales[slots[:, k:]])[columns.row_task]
        reaches += D * columns.row_sizes((scales * is_border)[:-1])
    if not least > 0:
        return None
    return TaskSensitivity(columns, D, scales, sizes, own, math.sqrt(least), leverages, reaches)


def _eliminated(G: Array, k: int, summing: float) -> tuple[Array, Array] | None:
    """Each s_t; and a matrix that stays below each Schur complement when they are summed."""
    A, U, C = G[:, :k, :k], G[:, :k, k:], G[:, k:, k:]
    if not np.isfinite(G).all():
        return None
    try:
        F = inverse_factors(A) if k else A
    except np.linalg.LinAlgError:
        return None
    size = _norms(F)
    e = UPWARD * (_norms(F @ A @ F.mT - np.eye(k)) + gamma(2 * k + 2) * size**2 * _norms(A))
    if not np.all(e <= 0.5):  # and then 1 / (1 - e) <= 1 + 2 e
        return None
    Z = F @ U
    S, z, lost = C - Z.mT @ Z, _norms(Z), gamma(k) * size * _norms(U)
    error = 2 * e * z**2 + 2 * lost * (2 * z + lost) + gamma(k + 2) * (z**2 + _norms(C))
    error += 2 * summing * (_norms(S) + error)
    np.einsum("tii->ti", S)[...] -= UPWARD * error[:, None]
    return np.sqrt(1 - e) / np.maximum(size, 1.0), S


def _norms(stack: Array) -> Array:
    """Of each vector or matrix. One whose squares may have underflowed gets its sum of sizes."""
    flat = stack.reshape(len(stack), -1)
    squares = np.einsum("ti,ti->t", flat, flat)
    if (is_tiny := squares < LEAST_SQUARES).any():
        return np.where(is_tiny, np.abs(flat).sum(axis=1), np.sqrt(squares))
    return np.sqrt(squares)
