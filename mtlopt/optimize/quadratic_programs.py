"""Minimising x'H x / 2 - b'x over x >= floor, for a semidefinite H and a floor <= 0.

An active-set method with projected searches (More and Toraldo, 1991), from x = 0:

    d = inv(H) (b - H x) on the free entries, by Cholesky's method or by conjugate gradients
    x = max(x + t d, floor), for the first t of 1, 1/2, ... that descends; else to the first bound
    hold the entries that d took to their floor; if none, free all whose gradient is negative

SciPy's `nnls` takes longer to import than the solves that need this.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dposv

from mtlopt.arrays import Array
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.optimize.line_search import backtrack

# Of the unit diagonal. It keeps a step bounded along directions that have no curvature.
_DAMPING = 1e-10
# Solving more closely is wasted while the active set still changes.
_ROUGHLY = 0.1


class Hessian:
    """An H that is known by its products. It serves any number of programs, one at a time.

    Args:
        product: With H / units / units', whose diagonal is about 1.
        units: The roots of H's diagonal.
        accuracy: The share of the first projected gradient that may be left.
        most_products: For one program.
    """

    dtype: type = np.float32
    is_exact = False

    def __init__(
        self, product: Callable[[Array], Array], units: Array, accuracy: float, most_products: int
    ) -> None:
        self._product, self.units, self.accuracy = product, units, accuracy
        self.most_products = self.products_left = most_products

    def times(self, v: Array) -> Array:
        self.products_left -= 1
        return self._product(v)

    def solve(self, free: Array, rhs: Array, accuracy: float) -> Array:
        """On the entries that `free` marks. The others are 0, as they are in `rhs`."""
        return conjugate_gradients(
            lambda v: self.times(v) * free, rhs, max(accuracy, _ROUGHLY), self.products_left
        )


class DenseHessian(Hessian):
    """A small matrix, whose systems are solved exactly."""

    dtype, is_exact = np.float64, True

    def __init__(self, H: Array) -> None:
        units = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1.0))
        self._matrix = H / units / units[:, None]
        np.einsum("ii->i", self._matrix)[...] += _DAMPING
        super().__init__(self._matrix.dot, units, _DAMPING, 30 * len(H))

    def solve(self, free: Array, rhs: Array, accuracy: float) -> Array:
        """Zero, if rounding has made the matrix indefinite."""
        move = np.zeros(len(rhs))
        _, solved, failed = dposv(self._matrix[free].compress(free, axis=1).T, rhs[free])
        move[free] = 0.0 if failed else solved
        return move


def bounded_minimum(H: Hessian, b: Array, floor: Array) -> Array:
    """An entry on its floor is exactly there. A floor of -inf leaves an entry free."""
    # In these units single precision neither overflows nor underflows.
    size = float(np.abs(b / H.units).max(initial=0.0)) or 1.0
    with np.errstate(over="ignore"):
        rhs: Array = (b / H.units / size).astype(H.dtype)
        lowest = (floor * H.units / size).astype(H.dtype)
    x = _active_set(H, rhs, lowest)
    return np.where(x > lowest, np.maximum(x / H.units * size, floor), floor)


def _active_set(H: Hessian, b: Array, floor: Array) -> Array:
    x, residual, free = np.zeros_like(b), b, (floor < 0) | (b > 0)
    enough, H.products_left = H.accuracy * np.linalg.norm(b * free), H.most_products
    while H.products_left > 0:
        if not (size := np.linalg.norm(residual * free)) > enough:
            free = (x > floor) | (residual > 0)
            if not (size := np.linalg.norm(residual * free)) > enough:
                break
        move = H.solve(free, residual * free, float(enough / size))
        if (found := _projected_search(H, b, floor, x, residual, move)) is None:
            break
        x, residual = found
        held = free & (x <= floor) & (move < 0)
        # After a rough solve, finishing on one face is not worth its products.
        free = free & ~held if H.is_exact and held.any() else (x > floor) | (residual > 0)
    return x


def _projected_search(
    H: Hessian, b: Array, floor: Array, x: Array, residual: Array, move: Array
) -> tuple[Array, Array] | None:
    """A point along the projected move and its b - H x; None if only rounding is left."""

    def trial(length: float) -> tuple[Array, Array]:
        point = np.maximum(x + length * move, floor)
        return point, b - H.times(point)

    def descends(found: tuple[Array, Array]) -> bool:
        return (found[0] - x) @ (residual + found[1]) > 0

    past = np.flatnonzero(x + move < floor)
    if (found := backtrack(trial, descends, 10 if len(past) else 1)) or not len(past):
        return found
    lengths = (floor - x)[past] / move[past]
    point, first = np.maximum(x + lengths.min() * move, floor), past[lengths <= lengths.min()]
    point[first] = floor[first]
    return point, b - H.times(point)
