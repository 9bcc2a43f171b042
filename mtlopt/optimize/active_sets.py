"""Many small quadratic programs, each by a compiled active-set method:

    min  v'H v / 2 - b'v    over  lower <= v <= upper,  with  E v = 0

The method of multipliers (Rockafellar, 1976) leaves only the box, so any start will do. With
K = H + rho E'E, a round minimises over the box as Stark and Parker (1995) do, and then moves y:

    g = H v - b + E'(y + rho E v)
    step by -inv(K) g on the free entries, as far as the first bound, and hold what meets it
    after a whole step, free the held entry whose g points furthest inside
    once there is none,  y += rho E v

Cholesky's factor of K on the free entries is updated as they change (Golub and Van Loan, Matrix
Computations, section 6.5.4). Each round finds g afresh, and so also refines the last one's answer.
"""

from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.compiled import compiled

# Of K's diagonal. It keeps a step bounded along directions that have no curvature.
_DAMPING = 1e-13
_STEPS_PER_ENTRY = 20
# Long chains of rows slow the multipliers. Where a round leaves this share, rho is raised.
_SLOW, _STIFFER = 0.05, 300.0

# Whole-array expressions, and a wrapper for each helper, would double the time to compile.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_compiled = compiled(**_OPTIONS, no_cpython_wrapper=True)


@_compiled
def _append(K: Array, L: Array, free: Array, count: int, entry: int) -> None:
    row, left = L[count], K[entry, entry]
    for i in range(count):
        value, above = K[entry, free[i]], L[i]
        for j in range(i):
            value -= above[j] * row[j]
        row[i] = value / above[i]
        left -= row[i] ** 2
    row[count] = np.sqrt(max(left, 0.0) + _DAMPING * max(K[entry, entry], 1.0))
    free[count] = entry


@_compiled
def _remove(L: Array, free: Array, count: int, place: int) -> None:
    for i in range(place, count - 1):
        free[i] = free[i + 1]
        for j in range(i + 2):
            L[i, j] = L[i + 1, j]
    for i in range(place, count - 1):  # a rotation clears each entry above the diagonal
        length = np.sqrt(L[i, i] ** 2 + L[i, i + 1] ** 2)
        cos, sin = L[i, i] / length, L[i, i + 1] / length
        for k in range(i, count - 1):
            first, second = L[k, i], L[k, i + 1]
            L[k, i], L[k, i + 1] = cos * first + sin * second, cos * second - sin * first


@_compiled
def _newton_step(L: Array, free: Array, count: int, g: Array, step: Array) -> None:
    for i in range(count):
        value, row = -g[free[i]], L[i]
        for j in range(i):
            value -= row[j] * step[j]
        step[i] = value / row[i]
    for i in range(count - 1, -1, -1):
        row = L[i]
        step[i] = value = step[i] / row[i]
        for j in range(i):
            step[j] -= value * row[j]


@_compiled
def _add(total: Array, factor: float, row: Array) -> None:
    for j in range(len(total)):
        total[j] += factor * row[j]


@_compiled
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@_compiled
def _largest(values: Array) -> float:
    """In size."""
    largest = 0.0
    for j in range(len(values)):
        largest = max(largest, abs(values[j]))
    return largest


@_compiled
def _over_box(
    K: Array,
    L: Array,
    free: Array,
    count: int,
    g: Array,
    v: Array,
    box: tuple[Array, Array],
    noise: float,
) -> tuple[int, Array]:
    """It moves v, and returns how many entries are then free, and the move without v's rounding."""
    (lower, upper), step, moved = box, np.empty(len(v)), np.empty(len(v))
    may_enter, entered = np.empty(len(v), np.intp), -1
    for j in range(len(v)):
        may_enter[j], moved[j] = lower[j] < upper[j], 0.0
    for i in range(count):
        may_enter[free[i]] = False
    for _ in range(_STEPS_PER_ENTRY * len(v)):
        _newton_step(L, free, count, g, step)
        length, blocking, edge = 1.0, -1, 0.0
        for i in range(count):
            j = free[i]
            bound = upper[j] if step[i] > 0 else lower[j]
            if abs(bound - v[j]) < length * abs(step[i]):
                length, blocking, edge = abs((bound - v[j]) / step[i]), i, bound
        for i in range(count):
            j, change = free[i], length * step[i]
            v[j], moved[j] = min(max(v[j] + change, lower[j]), upper[j]), moved[j] + change
            _add(g, change, K[j])
        if blocking >= 0:
            j = free[blocking]
            v[j], may_enter[j] = edge, length > 0 or j != entered  # else rounding let it in
            _remove(L, free, count, blocking)
            count -= 1
            continue
        entered, steepest = -1, noise
        for j in range(len(v)):
            inward = g[j] if v[j] == upper[j] else -g[j]
            if may_enter[j] and inward > steepest:
                entered, steepest = j, inward
        if entered < 0:
            break
        _append(K, L, free, count, np.intp(entered))  # a literal would compile it twice
        count, may_enter[entered] = count + 1, False
    return count, moved


@_compiled
def _minimize(
    H: Array,
    b: Array,
    E: Array,
    box: tuple[Array, Array],
    v: Array,
    y: Array,
    K: Array,
    L: Array,
    rho: float,
    rounds: int,
    slowest: float,
) -> bool:
    """False if it gave up, as a round left more than the `slowest` share of the misses."""
    size, free = len(v), np.empty(len(v), np.intp)
    for j in range(size):
        for k in range(size):
            K[j, k] = H[j, k]
        for i in range(len(E)):
            if E[i, j]:
                _add(K[j], rho * E[i, j], E[i])
    count, last, last_miss = np.intp(0), np.inf, np.inf
    g, misses = np.empty(size), np.empty(len(E))
    for j in range(size):
        if box[0][j] < v[j] < box[1][j]:
            _append(K, L, free, count, j)
            count += 1
    for _ in range(rounds):
        for j in range(size):
            g[j] = -b[j]
        for j in range(size):
            if v[j]:
                _add(g, v[j], H[j])
        for i in range(len(E)):
            misses[i] = _dot(E[i], v)
            _add(g, y[i] + rho * misses[i], E[i])
        noise = 8 * EPSILON * max(_largest(b), _largest(v))
        count, moved = _over_box(K, L, free, count, g, v, box, noise)
        worst = 0.0
        for i in range(len(E)):
            miss = misses[i] + _dot(E[i], moved)
            y[i], worst = y[i] + rho * miss, max(worst, abs(miss))
        change = max(_largest(moved), worst)
        if change <= noise or last <= change <= noise / np.sqrt(EPSILON):
            break
        if worst > max(slowest * last_miss, noise):
            return False
        last, last_miss = change, max(worst, noise)
    return True


@_compiled
def _substitute(E: Array, box: tuple[Array, Array], v: Array) -> None:
    """Make E v = 0 hold to the rounding of each row's own terms, as far as E is triangular.

    A free entry that just one row reads can settle that row, after the others have been settled.
    """
    (lower, upper), (m, size) = box, E.shape
    readers, is_left = np.empty(size, np.intp), np.empty(m, np.intp)
    for j in range(size):
        readers[j] = 0
    for i in range(m):
        is_left[i] = True
        for j in range(size):
            readers[j] += E[i, j] != 0 and lower[j] < v[j] < upper[j]
    rows, pivots, count, before = np.empty(m, np.intp), np.empty(m, np.intp), 0, -1
    while count > before:
        before = count
        for i in range(m):
            pivot, largest = -1, 0.0
            for j in range(size if is_left[i] else 0):
                if readers[j] == 1 and abs(E[i, j]) > 0:
                    room = abs(E[i, j]) * min(v[j] - lower[j], upper[j] - v[j], abs(v[j]) + 1)
                    pivot, largest = (j, room) if room > largest else (pivot, largest)
            if pivot >= 0:
                rows[count], pivots[count], is_left[i] = i, pivot, False
                count += 1
                for j in range(size):
                    readers[j] -= E[i, j] != 0
    for k in range(count - 1, -1, -1):
        row, j = E[rows[k]], pivots[k]
        v[j] = 0.0
        v[j] = min(max(-_dot(row, v) / row[j], lower[j]), upper[j])


@compiled(**_OPTIONS)
def minimize_each(
    H: Array,
    b: Array,
    E: Array,
    lower: Array,
    upper: Array,
    v: Array,
    y: Array,
    rho: float,
    rounds: int,
) -> None:
    """Every array has a program along its first axis, but H may have one for all.

    It improves v, which is in its box, and y in place. H's diagonal and E's rows are about 1.
    """
    size = v.shape[1]
    K, L = np.empty((size, size)), np.empty((size, size))
    for t in range(len(v)):
        own, box = H[t % len(H)], (lower[t], upper[t])
        stiffness, slowest = rho, _SLOW
        while not _minimize(own, b[t], E[t], box, v[t], y[t], K, L, stiffness, rounds, slowest):
            stiffness, slowest = _STIFFER * rho, np.inf
        _substitute(E[t], box, v[t])
