"""Compiled passes of block coordinate descent over the rows of W (Tseng, 2001).

    w_j = prox of row j's penalty / L_j, at w_j - x_j . slope / L_j;   slope += x_j (its change)

Each lowers `|slope|^2 / 2` plus, for row j, `p[j, 0] |w|_1 + p[j, 1] |w|_2 + p[j, 2] |w|^2`, where
`slope` is the residual of a least-squares problem in W and `curvatures` its squared column norms.
A pass returns the size of its moves, measured as changes of the gradient.
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.compiled import compiled

_FAST = {"reassoc", "contract", "nsz", "arcp"}


@compiled(fastmath=_FAST)
def dense_pass(
    columns: Array, curvatures: Array, slope: Array, W: Array, penalties: Array
) -> float:
    """For one dense design in all tasks, given as its columns. `slope` is tasks x samples."""
    n_rows, n_tasks = W.shape
    row, moved = np.empty(n_tasks), 0.0
    for j in range(n_rows):
        for t in range(n_tasks):
            pull = 0.0
            for i in range(columns.shape[1]):
                pull += columns[j, i] * slope[t, i]
            row[t] = pull + curvatures[j] * W[j, t]
        length = _soft_threshold(row, penalties[j, 0])
        kept, stiffness = length - penalties[j, 1], curvatures[j] + 2 * penalties[j, 2]
        factor = kept / (length * stiffness) if kept > 0 and stiffness > 0 else 0.0
        for t in range(n_tasks):
            move = factor * row[t] - W[j, t]
            if move != 0.0:
                W[j, t] = factor * row[t]
                moved += (stiffness * move) ** 2
                for i in range(columns.shape[1]):
                    slope[t, i] -= move * columns[j, i]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def stacked_pass(
    starts: Array, columns: Array, curvatures: Array, slope: Array, W: Array, penalties: Array
) -> float:
    """For a dense design's columns, in which task t has the samples from `starts[t]` on."""
    n_rows, n_tasks = W.shape
    row, stiffness, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
    for j in range(n_rows):
        column = columns[j]
        for t in range(n_tasks):
            pull = 0.0
            for i in range(starts[t], starts[t + 1]):
                pull += column[i] * slope[i]
            row[t] = pull + curvatures[j, t] * W[j, t]
            stiffness[t] = curvatures[j, t] + 2 * penalties[j, 2]
        _minimize_row(row, stiffness, penalties[j, 0], penalties[j, 1])
        for t in range(n_tasks):
            move = row[t] - W[j, t]
            if move != 0.0:
                W[j, t] = row[t]
                moved += (stiffness[t] * move) ** 2
                for i in range(starts[t], starts[t + 1]):
                    slope[i] -= move * column[i]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def sparse_pass(
    starts: Array,
    rows: Array,
    entries: Array,
    curvatures: Array,
    slope: Array,
    W: Array,
    penalties: Array,
) -> float:
    """For a CSC matrix with a column for each entry of W."""
    n_rows, n_tasks = W.shape
    row, stiffness, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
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
                    slope[rows[k]] -= move * entries[k]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def shared_pass(
    starts: Array,
    rows: Array,
    entries: Array,
    roots: Array,
    curvatures: Array,
    slope: Array,
    W: Array,
    penalties: Array,
) -> float:
    """For one CSC design, whose rows each task scales by `roots`. `slope` is samples x tasks."""
    n_rows, n_tasks = W.shape
    row, stiffness, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
    for j in range(n_rows):
        for t in range(n_tasks):
            row[t] = curvatures[j, t] * W[j, t]
            stiffness[t] = curvatures[j, t] + 2 * penalties[j, 2]
        for k in range(starts[j], starts[j + 1]):
            entry, scales, own = entries[k], roots[rows[k]], slope[rows[k]]
            for t in range(n_tasks):
                row[t] += entry * scales[t] * own[t]
        _minimize_row(row, stiffness, penalties[j, 0], penalties[j, 1])
        for t in range(n_tasks):
            row[t], W[j, t] = row[t] - W[j, t], row[t]
            moved += (stiffness[t] * row[t]) ** 2
        for k in range(starts[j], starts[j + 1] if row.any() else starts[j]):
            entry, scales, own = entries[k], roots[rows[k]], slope[rows[k]]
            for t in range(n_tasks):
                own[t] -= entry * scales[t] * row[t]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def _soft_threshold(z: Array, threshold: float) -> float:
    """Shrink each entry in place, and return the norm."""
    squares = 0.0
    for t in range(len(z)):
        z[t] -= min(max(z[t], -threshold), threshold)
        squares += z[t] ** 2
    return math.sqrt(squares)


@compiled(fastmath=_FAST)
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
