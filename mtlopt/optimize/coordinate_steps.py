"""The compiled inner loops of coordinate descent (Hsieh and others, 2008).

    x_i = the minimiser along coordinate i, clipped to its box

`balance` holds the free bias, the sum of x, and the penalty parameter rho of sum(x) = 0. This
method of multipliers lets one coordinate move at a time. rho is 0 where the bias is not free.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mtlopt.arrays import Array
from mtlopt.compiled import compiled

Csr = tuple[Array, Array, Array]

MOST_COORDINATES = 1 << 16
_BIAS_RATE = 0.02
# An example with no features has no curvature, and steps straight to a bound.
_FLATTEST = 1e-200
# How many visits ahead to ask for an example's data, and the most entries of it to ask for.
_AHEAD, _PREFETCHED = 4, 128

_compiled = compiled(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@_compiled
def _stepped(
    x: float, slope: float, length: float, width: float, lower: float, upper: float
) -> float:
    """A proximal step on width |x|, within the bounds."""
    moved = max(x - length * (slope + width), 0.0) + min(x - length * (slope - width), 0.0)
    return min(max(moved, lower), upper)


@_compiled
def greedy_steps(
    gram: Array,
    x: Array,
    gradient: Array,
    bounds: tuple[Array, Array],
    ridge: Array,
    width: float,
    balance: Array,
    relaxation: float,
    tolerance: float,
    most_steps: int,
) -> int:
    """Minimise a QP in a box by always moving the worst coordinate, and return the steps taken.

    They are fewer than `most_steps` only if `tolerance` was met.
    """
    lower, upper = bounds
    bias, total, rho = balance
    may_fall, may_rise = (x > lower).astype(gram.dtype), (x < upper).astype(gram.dtype)
    violation = np.empty(len(x), np.float32)
    # Positive floats sort like their bits. With the index in the low bits, finding the worst
    # coordinate is an integer maximum, which vectorises where an argmax does not.
    bits = violation.view(np.int32)
    i, steps, change, kink = 0, 0, gram.dtype.type(0), gram.dtype.type(width)
    while steps < most_steps:
        row, shift = gram[i], gram.dtype.type(bias + rho * total)
        if width == 0:
            for j in range(len(x)):
                gradient[j] += change * row[j]
                slope = gradient[j] + shift
                violation[j] = abs(max(slope * may_fall[j], -slope * may_rise[j]))
        else:
            for j in range(len(x)):
                gradient[j] += change * row[j]
                falling = gradient[j] + shift + (kink if x[j] > 0 else -kink)
                rising = gradient[j] + shift + (kink if x[j] >= 0 else -kink)
                violation[j] = abs(max(falling * may_fall[j], -rising * may_rise[j], kink - kink))
        best = np.int32(0)
        for j in range(len(x)):
            best = max(best, np.int32(bits[j] & -MOST_COORDINATES | j))
        i, change = int(best & (MOST_COORDINATES - 1)), gram.dtype.type(0)
        # Repairing the sum moves the gradient by much more than the weak penalty does.
        if violation[i] <= tolerance and abs(rho * total) <= tolerance / 100:
            break
        steps += 1
        if violation[i] > 0:
            length = relaxation / max(gram[i, i] + ridge[i] + rho, _FLATTEST)
            moved = _stepped(x[i], gradient[i] + shift, length, width, lower[i], upper[i])
            total += moved - x[i]
            change, x[i] = gram.dtype.type(moved - x[i]), moved
            gradient[i] += change * ridge[i]
            may_fall[i], may_rise[i] = moved > lower[i], moved < upper[i]
        bias += _BIAS_RATE * rho * total
    for j in range(len(x)):
        gradient[j] += change * gram[i, j]
    balance[0], balance[1] = bias, total
    return steps


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading the cache line at an address. It is a hint, and cannot fault."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.intp), emit


@_compiled
def linear_sweep(
    rows: Array,
    table: Array,
    columns: Array,
    entries: Array,
    reads: Csr,
    writes: Csr,
    constant: float,
    width: float,
    state: Array,
    balance: Array,
    slack: float,
) -> tuple[int, float, float]:
    """One pass over some examples, for weights `reads @ state` and M = reads writes'.

    An example's numbers share a row of `table`, since random visits mostly wait for memory.
    Those at a bound with more than `slack` to spare are dropped from `rows`.

    Returns:
        How many rows are kept, an estimate of the duality gap, and the largest violation.
    """
    bias, total, rho = balance
    kept, gap, worst = 0, 0.0, 0.0
    for visit, i in enumerate(rows):
        if visit + 2 * _AHEAD < len(rows):
            later = table.ctypes.data + rows[visit + 2 * _AHEAD] * table.strides[0]
            _prefetch(later)
            _prefetch(later + table.strides[0] - 1)
            first, last = int(table[rows[visit + _AHEAD], -2]), int(table[rows[visit + _AHEAD], -1])
            for k in range(first, min(last, first + _PREFETCHED) + 7, 8):
                _prefetch(entries.ctypes.data + k * entries.itemsize)
                _prefetch(columns.ctypes.data + k * columns.itemsize)
        x, target, ridge, lower, upper, diagonal, task, begin, end = table[i]
        t = int(task)
        where, values = columns[int(begin) : int(end)], entries[int(begin) : int(end)]
        score = bias + rho * total
        for link in range(reads[0][t], reads[0][t + 1]):
            weights = state[reads[1][link]]
            part = constant * weights[-1]
            for k in range(len(values)):
                part += values[k] * weights[np.uintp(where[k])]
            score += reads[2][link] * part
        slope = score + ridge * x - target
        falling = slope + (width if x > 0 else -width) if x > lower else -np.inf
        rising = slope + (width if x >= 0 else -width) if x < upper else np.inf
        violation = max(falling, -rising)
        if violation >= -slack:
            rows[kept] = i
            kept += 1
        if violation <= 0:
            continue
        worst = max(worst, violation)
        to_bound = x - lower if falling > 0 else upper - x
        gap += violation * violation / (2 * ridge) if ridge > 0 else violation * to_bound
        length = 1 / max(diagonal + ridge + rho, _FLATTEST)
        table[i, 0] = _stepped(x, slope, length, width, lower, upper)
        change = table[i, 0] - x
        total += change
        for link in range(writes[0][t], writes[0][t + 1]):
            weights, amount = state[writes[1][link]], change * writes[2][link]
            weights[-1] += amount * constant
            for k in range(len(values)):
                weights[np.uintp(where[k])] += amount * values[k]
    balance[0], balance[1] = bias + rho * total, total
    return kept, gap, worst
