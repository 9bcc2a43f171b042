"""Compiled passes of block coordinate descent over the rows of W.

Each minimises a quadratic model plus, for row j, `p[j, 0] |w|_1 + p[j, 1] |w|_2 + p[j, 2] |w|^2`.
A pass returns the size of its moves, measured as changes of the gradient.
"""

import math

import numpy as np
from numba import njit

from mtlopt.arrays import Array

_FAST = {"reassoc", "contract", "nsz", "arcp"}


@njit(cache=True, fastmath=_FAST)
def gram_passes(gram: Array, slope: Array, W: Array, penalties: Array, passes: int) -> float:
    """For one curvature matrix in all tasks. `slope` is the negative gradient, tasks x rows."""
    n_rows, n_tasks = W.shape
    row, moved = np.empty(n_tasks), 0.0
    for _ in range(passes):
        moved = 0.0
        for j in range(n_rows):
            curvature, column = gram[j, j], gram[j]
            for t in range(n_tasks):
                row[t] = slope[t, j] + curvature * W[j, t]
            length = _soft_threshold(row, penalties[j, 0])
            kept = length - penalties[j, 1]
            stiffness = curvature + 2 * penalties[j, 2]
            factor = kept / (length * stiffness) if kept > 0 and stiffness > 0 else 0.0
            for t in range(n_tasks):
                move = factor * row[t] - W[j, t]
                if move != 0.0:
                    W[j, t] = factor * row[t]
                    moved += (stiffness * move) ** 2
                    line = slope[t]
                    for k in range(n_rows):
                        line[k] -= move * column[k]
    return math.sqrt(moved)


@njit(cache=True, fastmath=_FAST)
def column_passes(
    starts: Array,
    rows: Array,
    entries: Array,
    bent: Array,
    curvatures: Array,
    slope: Array,
    W: Array,
    penalties: Array,
    passes: int,
) -> float:
    """For a CSC matrix with a column for each entry of W.

    `slope` is the negative derivative in each prediction, and `bent` is `entries` times the
    curvature of their rows.
    """
    n_rows, n_tasks = W.shape
    row, stiffness, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
    for _ in range(passes):
        moved = 0.0
        for j in range(n_rows):
            for t in range(n_tasks):
                pull = 0.0
                for k in range(starts[j * n_tasks + t], starts[j * n_tasks + t + 1]):
                    pull += entries[k] * slope[rows[k]]
                row[t] = pull + curvatures[j, t] * W[j, t]
                stiffness[t] = curvatures[j, t] + 2 * penalties[j, 2]
            _minimize_row(row, stiffness, penalties[j, 0], penalties[j, 1])
            for t in range(n_tasks):
                move = row[t] - W[j, t]
                if move != 0.0:
                    W[j, t] = row[t]
                    moved += (stiffness[t] * move) ** 2
                    for k in range(starts[j * n_tasks + t], starts[j * n_tasks + t + 1]):
                        slope[rows[k]] -= move * bent[k]
    return math.sqrt(moved)


@njit(cache=True, fastmath=_FAST)
def _soft_threshold(z: Array, threshold: float) -> float:
    """Shrink each entry in place, and return the norm."""
    squares = 0.0
    for t in range(len(z)):
        z[t] -= min(max(z[t], -threshold), threshold)
        squares += z[t] ** 2
    return math.sqrt(squares)


@njit(cache=True, fastmath=_FAST)
def _minimize_row(z: Array, stiffness: Array, entrywise: float, rowwise: float) -> None:
    """Replace z by the w that minimises `sum(stiffness w^2 / 2 - z w)` plus the two norms."""
    length, stiffest = _soft_threshold(z, entrywise), 0.0
    for t in range(len(z)):
        stiffest = max(stiffest, stiffness[t])
    if length <= rowwise or stiffest == 0.0:
        for t in range(len(z)):
            z[t] = 0.0
        return
    # Newton's method on 1 / |z / (stiffness r + rowwise)| = 1 rises to r = |w| from below.
    r = (length - rowwise) / stiffest
    for _ in range(50 if rowwise > 0 else 0):
        total, decline = 0.0, 0.0
        for t in range(len(z)):
            inverse = 1 / (stiffness[t] * r + rowwise)
            total += (z[t] * inverse) ** 2
            decline += (z[t] * inverse) ** 2 * inverse * stiffness[t]
        rise = (math.sqrt(total) - 1) * total / decline if decline > 0 else 0.0
        r += rise
        if rise <= 1e-8 * r:  # the next would be its square
            break
    for t in range(len(z)):
        z[t] = z[t] / (stiffness[t] + rowwise / r) if stiffness[t] > 0 else 0.0
