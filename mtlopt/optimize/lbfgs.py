"""Limited-memory BFGS (Nocedal, 1980), from a given approximation of the inverse Hessian.

    x += t p,   p = -H g

H is that approximation, updated by the last few steps s and changes of gradient y so that H y = s.
SciPy's takes no such approximation, and its own work would outweigh a sparse gradient.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.optimize.line_search import backtrack

# It keeps up to so many steps; fewer if they would have more than so many entries, but at least 3.
_MEMORY, _MOST_ENTRIES = 8, 1 << 24
_HALVINGS = 30


class Evaluated(NamedTuple):
    x: Array
    value: float
    gradient: Array


def descends(before: float, after: float, slope: float) -> bool:
    """Armijo's test, which lets pass what the values' rounding hides."""
    return after <= before + 1e-4 * slope + 16 * EPSILON * abs(before)


def lbfgs(
    evaluate: Callable[[Array], Evaluated], x: Array, precondition: Callable[[Array], Array]
) -> Iterator[tuple[Array, float]]:
    """Each iterate and its decrement <g, H g>, for as long as steps descend."""
    memory = min(max(_MOST_ENTRIES // max(x.size, 1), 3), _MEMORY)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)
    at, scale = evaluate(x), 1.0
    while True:
        p, shares = -at.gradient, []
        for s, y, curvature in reversed(pairs):
            shares.append(np.vdot(s, p) / curvature)
            p -= shares[-1] * y
        p = scale * precondition(p)
        for s, y, curvature in pairs:
            p += (shares.pop() - np.vdot(y, p) / curvature) * s
        yield at.x, -float(np.vdot(at.gradient, p))
        if (moved := _along(evaluate, at, p)) is None:
            return
        s, y, at = moved.x - at.x, moved.gradient - at.gradient, moved
        if (curvature := float(np.vdot(s, y))) > 0:
            pairs.append((s, y, curvature))
            scale = curvature / np.vdot(y, precondition(y))


def _along(evaluate: Callable[[Array], Evaluated], at: Evaluated, p: Array) -> Evaluated | None:
    def trial(length: float) -> Evaluated | None:
        moved = evaluate(at.x + length * p)
        return moved if descends(at.value, moved.value, length * slope) else None

    slope = float(np.vdot(at.gradient, p))
    return backtrack(trial, bool, _HALVINGS) if slope < 0 else None
