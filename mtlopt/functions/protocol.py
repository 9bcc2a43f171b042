"""The public protocol of a convex function. Built-in functions and users' penalties share it."""

import math
from typing import Any, Literal

import numpy as np

from mtlopt.arrays import EPSILON, Array

Separable = Literal["entry", "row", "column"]
#: The axes that run within one piece.
SUMMED_AXES = {"entry": (), "row": (1,), "column": (0,)}


class ConvexFunction:
    """A closed convex function f of one array. Each method and trait is optional.

    A bound rests on `value`, and on `conjugate` or `dual_norm`. The rest only steers the solvers.
    """

    #: p, where f(cW) = c^p f(W) for all c > 0. It lets the reference rescale the term exactly.
    degree: float | None = None
    #: "entry", "row" or "column", if f is a sum of a function of each. These may differ, as with a
    #: weight for each row. A norm that separates by row or by entry gets the working set.
    separable: Separable | None = None

    def value(self, W: Array) -> float:
        """f(W); infinite outside its domain."""
        raise self._missing("value")

    def gradient(self, W: Array) -> Array:
        """The gradient at W. Writing it declares that f is differentiable."""
        raise self._missing("gradient")

    def prox(self, W: Array, step: Any) -> Array:
        """The Z that minimises `step * f(Z) + |Z - W|^2 / 2`. By default, from the gradient."""
        # Malitsky and Mishchenko's steps (2020), which need no values to reach rounding.
        point, slope = W, step * self.gradient(W)
        rate, growth = 1.0, math.inf
        for _ in range(2000):
            move = rate * slope
            if np.linalg.norm(slope) <= 16 * EPSILON * np.linalg.norm(W) or not move.any():
                break
            point = point - move
            previous, slope = slope, step * self.gradient(point) + point - W
            if not (change := np.linalg.norm(slope - previous)):
                break
            new = min(math.sqrt(1 + growth) * rate, float(np.linalg.norm(move) / (2 * change)))
            rate, growth = new, new / rate
        return point

    def conjugate(self, G: Array) -> float:
        """The largest `<G, W> - f(W)` over W; infinite where there is none."""
        raise self._missing("conjugate")

    def dual_norm(self, G: Array) -> float:
        """Of a norm: the largest `<G, W>` over W of norm 1."""
        raise self._missing("dual_norm")

    def cvxpy(self, W: Any) -> Any:
        """f of a CVXPY expression: an expression, or (expression, constraints)."""
        raise self._missing("cvxpy")

    def prox_of_square(self, W: Array, step: float) -> Array | None:
        """Of a norm: the prox of its square. By default, that is found from `prox`."""
        return None

    def _missing(self, method: str) -> NotImplementedError:
        name = getattr(self, "name", type(self).__name__)
        what = "CVXPY form" if method == "cvxpy" else method.replace("_", " ")
        return NotImplementedError(f"{name} has no {what}: give it a `{method}` method")
