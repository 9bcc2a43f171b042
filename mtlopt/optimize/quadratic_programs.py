"""Small dense quadratic programs with lower bounds.

SciPy's `nnls` would do, but importing its package takes longer than the solves that need this.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from mtlopt.arrays import Array

# Of the unit diagonal. It keeps a step bounded along directions that have no curvature.
_DAMPING = 1e-10


def partly_bounded_minimum(H: Array, b: Array, floor: Array) -> Array:
    """Minimise x'H x / 2 - b'x, for a semidefinite H, with x's last entries at least floor <= 0.

    The free entries are eliminated first. If rounding defeats that, the answer is zero.
    """
    diagonal, free = H.diagonal(), len(b) - len(floor)
    units = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    H, b = H / units / units[:, None] + _DAMPING * np.eye(len(b)), b / units
    try:
        given = _solved(H[:free, :free], np.column_stack([H[:free, free:], b[:free]]))
        left = np.column_stack([H[free:, free:], b[free:]]) - H[free:, :free] @ given
        lowest = floor * units[free:]
        bounded = _by_active_sets(left[:, :-1], left[:, -1], lowest)
    except np.linalg.LinAlgError:
        return np.zeros(len(b))
    x = np.append(given[:, -1] - given[:, :-1] @ bounded, bounded) / units
    x[free:][bounded <= lowest] = floor[bounded <= lowest]
    return x


def _by_active_sets(H: Array, b: Array, floor: Array) -> Array:
    """From zero, always downhill (Nocedal and Wright, Numerical Optimization, section 16.5)."""
    x, is_free = np.zeros(len(b)), (floor < 0) | (b > 0)
    for _ in range(3 * len(b)):
        move, free = np.zeros(len(b)), np.flatnonzero(is_free)
        move[free] = _solved(H[free[:, None], free], (b - H @ x)[free])
        if len(past := np.flatnonzero(x + move < floor)):
            lengths = (floor - x)[past] / move[past]
            first = past[lengths <= lengths.min()]
            x = np.maximum(x + lengths.min() * move, floor)
            x[first], is_free[first] = floor[first], False
            continue
        x += move
        if not (pull := np.where(is_free, 0.0, b - H @ x)).max() > 0:
            break
        is_free[pull.argmax()] = True
    return x


def _solved(H: Array, b: Array) -> Array:
    if not len(b):
        return b
    _, x, failed = dposv(H, b)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return x
