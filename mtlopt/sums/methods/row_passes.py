"""Compiled passes of block coordinate descent over the rows of W (Tseng, 2001).

    w_j = prox of row j's penalty / L_j, at w_j + x_j . r / L_j;   r -= x_j (its change)

Each lowers `|r|^2 / 2` plus, for row j, `p[j, 0] |w|_1 + p[j, 1] |w|_2 + p[j, 2] |w|^2`, where r is
the `residual` of a least-squares problem in W, and L its squared column norms, the `curvatures`.
A pass returns the size of its moves, measured as changes of the gradient.
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.compiled import compiled

_FAST = {"reassoc", "contract", "nsz", "arcp"}


@compiled(fastmath=_FAST)
def dense_pass(
    columns: Array, curvatures: Array, residual: Array, W: Array, penalties: Array
) -> float:
    """For one dense design in all tasks, given as its columns. `residual` is tasks x samples."""
    n_rows, n_tasks = W.shape
    row, moved = np.empty(n_tasks), 0.0
    for j in range(n_rows):
        for t in range(n_tasks):
            correlation = 0.0
            for i in range(columns.shape[1]):
                correlation += columns[j, i] * residual[t, i]
            row[t] = correlation + curvatures[j] * W[j, t]
        length = _soft_threshold(row, penalties[j, 0])
        kept, hessian = length - penalties[j, 1], curvatures[j] + 2 * penalties[j, 2]
        factor = kept / (length * hessian) if kept > 0 and hessian > 0 else 0.0
        for t in range(n_tasks):
            move = factor * row[t] - W[j, t]
            if move != 0.0:
                W[j, t] = factor * row[t]
                moved += (hessian * move) ** 2
                for i in range(columns.shape[1]):
                    residual[t, i] -= move * columns[j, i]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def weighted_pass(
    columns: Array,
    slots: Array,
    starts: Array,
    shifts: Array,
    roots: Array,
    units: Array,
    size: float,
    slopes: Array,
    curvatures: Array,
    residual: Array,
    W: Array,
    penalties: Array,
) -> float:
    """For a `column_sets.Layout` in single precision, where x_j is units[j] * column * roots.

    `residual` is only the change in r, over `size`, and `slopes` are each x_j . r before any.
    """
    n_rows, n_tasks = W.shape
    row, hessian, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
    for j in range(n_rows):
        column = columns[slots[j]]
        for t in range(n_tasks):
            correlation, shift = np.float32(0.0), shifts[t]
            for i in range(starts[t], starts[t + 1]):
                correlation += column[i - shift] * roots[i] * residual[i]
            row[t] = slopes[j, t] + units[j] * size * correlation + curvatures[j, t] * W[j, t]
            hessian[t] = curvatures[j, t] + 2 * penalties[j, 2]
        _minimize_row(row, hessian, penalties[j, 0], penalties[j, 1])
        for t in range(n_tasks):
            move, shift = row[t] - W[j, t], shifts[t]
            if move != 0.0:
                W[j, t], factor = row[t], np.float32(move * units[j] / size)
                moved += (hessian[t] * move) ** 2
                for i in range(starts[t], starts[t + 1]):
                    residual[i] -= factor * column[i - shift] * roots[i]
    return math.sqrt(moved)


@compiled()
def gather(
    X: Array, samples: Array, features: Array, units: Array, columns: Array, rough: Array, at: int
) -> None:
    """Copy some entries of X, transposed, to the places from `at` on; to `rough`, over `units`."""
    for k in range(len(features)):
        inverse = 1 / units[k]
        for i in range(len(samples)):
            columns[k, at + i] = entry = X[samples[i], features[k]]
            rough[k, at + i] = entry * inverse


@compiled(fastmath=_FAST)
def dense_forward(columns: Array, slots: Array, starts: Array, shifts: Array, W: Array) -> Array:
    """The predictions of a `column_sets.Layout`."""
    predictions = np.zeros(starts[-1])
    for j in range(len(slots)):
        column = columns[slots[j]]
        for t in range(len(shifts)):
            weight, shift = W[j, t], shifts[t]
            if weight != 0.0:
                for i in range(starts[t], starts[t + 1]):
                    predictions[i] += weight * column[i - shift]
    return predictions


@compiled(fastmath=_FAST)
def dense_adjoint(
    columns: Array, slots: Array, starts: Array, shifts: Array, u: Array, is_squared: bool
) -> Array:
    """Each task's products of u with those columns, or with their squares."""
    sums = np.empty((len(slots), len(shifts)))
    for j in range(len(slots)):
        column = columns[slots[j]]
        for t in range(len(shifts)):
            total, shift = 0.0, shifts[t]
            for i in range(starts[t], starts[t + 1]):
                entry = column[i - shift]
                total += (entry * entry if is_squared else entry) * u[i]
            sums[j, t] = total
    return sums


@compiled(fastmath=_FAST)
def sparse_pass(
    starts: Array,
    rows: Array,
    entries: Array,
    curvatures: Array,
    residual: Array,
    W: Array,
    penalties: Array,
    order: Array,
) -> float:
    """For a CSC matrix with a column for each entry of W."""
    n_tasks = W.shape[1]
    row, hessian, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
    for j in order:
        for t in range(n_tasks):
            correlation = 0.0
            for k in range(starts[j * n_tasks + t], starts[j * n_tasks + t + 1]):
                correlation += entries[k] * residual[rows[k]]
            row[t] = correlation + curvatures[j, t] * W[j, t]
            hessian[t] = curvatures[j, t] + 2 * penalties[j, 2]
        _minimize_row(row, hessian, penalties[j, 0], penalties[j, 1])
        for t in range(n_tasks):
            move = row[t] - W[j, t]
            if move != 0.0:
                W[j, t] = row[t]
                moved += (hessian[t] * move) ** 2
                for k in range(starts[j * n_tasks + t], starts[j * n_tasks + t + 1]):
                    residual[rows[k]] -= move * entries[k]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def shared_pass(
    starts: Array,
    rows: Array,
    entries: Array,
    roots: Array,
    curvatures: Array,
    residual: Array,
    W: Array,
    penalties: Array,
    order: Array,
) -> float:
    """For one CSC design, whose rows each task scales by `roots`. `residual` is samples x tasks."""
    n_tasks = W.shape[1]
    row, hessian, moved = np.empty(n_tasks), np.empty(n_tasks), 0.0
    for j in order:
        for t in range(n_tasks):
            row[t] = curvatures[j, t] * W[j, t]
            hessian[t] = curvatures[j, t] + 2 * penalties[j, 2]
        for k in range(starts[j], starts[j + 1]):
            entry, scales, own = entries[k], roots[rows[k]], residual[rows[k]]
            for t in range(n_tasks):
                row[t] += entry * scales[t] * own[t]
        _minimize_row(row, hessian, penalties[j, 0], penalties[j, 1])
        for t in range(n_tasks):
            row[t], W[j, t] = row[t] - W[j, t], row[t]
            moved += (hessian[t] * row[t]) ** 2
        for k in range(starts[j], starts[j + 1] if row.any() else starts[j]):
            entry, scales, own = entries[k], roots[rows[k]], residual[rows[k]]
            for t in range(n_tasks):
                own[t] -= entry * scales[t] * row[t]
    return math.sqrt(moved)


@compiled(fastmath=_FAST)
def measure(W: Array, slope: Array, penalties: Array, fit: float) -> tuple[Array, float]:
    """Each row's distance from the slope to the penalties' subdifferential; and about what gap the
    check would find, where the loss is `fit`.

    A row with a ridge adds its violation's square. Without one, the slope must be scaled into the
    norms' dual balls, and then what is left of the norms after pairing with it is the gap.
    """
    n_rows, n_tasks = W.shape
    violation, value, gap, excess, norms, paired = np.empty(n_rows), fit, 0.0, 0.0, 0.0, 0.0
    for j in range(n_rows):
        entrywise, rowwise, ridge = penalties[j, 0], penalties[j, 1], penalties[j, 2]
        sizes, squares, pairing, beyond, off = 0.0, 0.0, 0.0, 0.0, 0.0
        for t in range(n_tasks):
            sizes, squares = sizes + abs(W[j, t]), squares + W[j, t] ** 2
            pairing += slope[j, t] * W[j, t]
            beyond += max(abs(slope[j, t]) - entrywise, 0.0) ** 2
        length, outside = math.sqrt(squares), max(math.sqrt(beyond) - rowwise, 0.0)
        for t in range(n_tasks if length else 0):
            rest = slope[j, t] - (rowwise / length + 2 * ridge) * W[j, t]
            taken = math.copysign(entrywise, W[j, t])
            off += (rest - taken if W[j, t] else max(abs(rest) - entrywise, 0.0)) ** 2
        violation[j], cost = math.sqrt(off) if length else outside, entrywise * sizes
        cost += rowwise * length
        value += cost + ridge * squares
        if ridge > 0:
            gap += violation[j] ** 2 / (4 * ridge)
        elif entrywise + rowwise > 0:
            excess = max(excess, outside / (entrywise + rowwise))
            norms, paired = norms + cost, paired + pairing
    scale = 1 / (1 + excess)
    gap += abs(norms - scale * paired) + (1 - scale) ** 2 * abs(fit)
    return violation, gap / abs(value) if gap < abs(value) else 1.0 * (gap != 0)


@compiled(fastmath=_FAST)
def _soft_threshold(z: Array, threshold: float) -> float:
    """Shrink each entry in place, and return the norm."""
    squares = 0.0
    for t in range(len(z)):
        z[t] -= min(max(z[t], -threshold), threshold)
        squares += z[t] ** 2
    return math.sqrt(squares)


@compiled(fastmath=_FAST)
def _minimize_row(z: Array, hessian: Array, entrywise: float, rowwise: float) -> None:
    """Replace z by the w that minimises `sum(hessian w^2 / 2 - z w)` plus the two norms."""
    length, largest = _soft_threshold(z, entrywise), 0.0
    for t in range(len(z)):
        largest = max(largest, hessian[t])
    if length <= rowwise or largest == 0.0:
        for t in range(len(z)):
            z[t] = 0.0
        return
    # Newton's method on 1 / |z / (hessian r + rowwise)| = 1 rises to r = |w| from below.
    r = (length - rowwise) / largest
    for _ in range(50 if rowwise > 0 else 0):
        total, decline = 0.0, 0.0
        for t in range(len(z)):
            inverse = 1 / (hessian[t] * r + rowwise)
            total += (z[t] * inverse) ** 2
            decline += (z[t] * inverse) ** 2 * inverse * hessian[t]
        rise = (math.sqrt(total) - 1) * total / decline if decline > 0 else 0.0
        r += rise
        if rise <= 1e-8 * r:  # the next would be its square
            break
    for t in range(len(z)):
        z[t] = z[t] / (hessian[t] + rowwise / r) if hessian[t] > 0 else 0.0
