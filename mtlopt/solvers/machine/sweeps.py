"""The compiled inner loops of coordinate descent.

`balance` holds the free bias, y'a, and the weight of the pull toward y'a = 0: the method of
multipliers, which lets one coordinate move at a time. It is all zero where the bias is not free.
"""

import numpy as np
from numba import njit

from mtlopt.arrays import Array

Csr = tuple[Array, Array, Array]

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@_compiled
def gram_sweeps(
    gram: Array,
    order: Array,
    x: Array,
    gradient: Array,
    bounds: tuple[Array, Array],
    ridge: Array,
    balance: Array,
    tolerance: float,
    most_steps: int,
) -> float:
    """Minimise a QP in a box, moving only the coordinates that are nearly the worst.

    That does almost as well as the greedy rule, and leaves a step as one vectorised update.

    Returns:
        The largest violation of the optimality conditions that is left.
    """
    lower, upper = bounds
    bias, total, pull = balance
    threshold, worst, steps = np.inf, np.inf, 0
    while worst > tolerance and steps < most_steps:
        worst = abs(pull * total)
        for i in order:
            slope = gradient[i] + bias + pull * total
            if x[i] <= lower[i] if slope > 0 else x[i] >= upper[i]:
                continue
            worst = max(worst, abs(slope))
            if abs(slope) > threshold:
                row = gram[i]
                moved = min(max(x[i] - slope / (row[i] + ridge[i] + pull), lower[i]), upper[i])
                change, x[i] = moved - x[i], moved
                for j in range(len(gradient)):
                    gradient[j] += change * row[j]
                gradient[i] += change * ridge[i]
                total += change
                steps += 1
        bias += pull * total
        threshold = worst / 3
        steps += 1
    balance[0], balance[1] = bias, total
    return worst


@_compiled
def linear_sweep(
    rows: Array,
    table: Array,
    columns: Array,
    entries: Array,
    reads: Csr,
    writes: Csr,
    constant: float,
    state: Array,
    balance: Array,
    slack: float,
) -> tuple[int, float, float]:
    """One pass over some examples, for weights `reads @ state` and M = reads writes'.

    An example's numbers share a row of `table`, so that a random visit misses the cache once.
    Those at a bound with more than `slack` to spare are dropped from `rows`.

    Returns:
        How many rows are kept, an estimate of the duality gap, and the largest violation.
    """
    bias, total, pull = balance
    kept, gap, worst = 0, 0.0, 0.0
    for i in rows:
        dual, sign, target, ridge, upper, diagonal, task, begin, end = table[i]
        t = int(task)
        where, values = columns[int(begin) : int(end)], entries[int(begin) : int(end)]
        score = bias + pull * total
        for link in range(reads[0][t], reads[0][t + 1]):
            weights = state[reads[1][link]]
            part = constant * weights[-1]
            for k in range(len(values)):
                part += values[k] * weights[np.uintp(where[k])]
            score += reads[2][link] * part
        slope = sign * score + ridge * dual - target
        room = dual if slope > 0 else upper - dual
        if room > 0 or abs(slope) <= slack:
            rows[kept] = i
            kept += 1
        if room <= 0 or slope == 0:
            continue
        worst = max(worst, abs(slope))
        gap += slope * slope / (2 * ridge) if ridge > 0 else abs(slope) * room
        table[i, 0] = min(max(dual - slope / (diagonal + ridge + pull), 0.0), upper)
        change = sign * (table[i, 0] - dual)
        total += change
        for link in range(writes[0][t], writes[0][t + 1]):
            weights, amount = state[writes[1][link]], change * writes[2][link]
            weights[-1] += amount * constant
            for k in range(len(values)):
                weights[np.uintp(where[k])] += amount * values[k]
    balance[0], balance[1] = bias + pull * total, total
    return kept, gap, worst
