"""Anderson acceleration (Anderson, 1965; in the form of Walker and Ni, 2011).

For an iteration x -> g(x) with residuals r = g(x) - x, and the last few changes of r and of g,

    gamma = argmin |r - (changes of r) gamma|;   x = g(x) - (changes of g) gamma
"""

import math
from typing import SupportsFloat

import numpy as np
from scipy.linalg.lapack import dposv

from mtlopt.arrays import Array

# Insisting on a monotone residual throws away the steps that cross a kink.
_TOLERATED_GROWTH = 2.0


class Anderson:
    """For a firmly non-expansive iteration: turns each point and its residual into the next point.

    An extrapolated point whose residual has grown is dropped for the plain step that it replaced.
    """

    def __init__(self, size: int, memory: int) -> None:
        self._residual_changes, self._image_changes = np.empty((2, memory, size))
        self._residual, self._image = np.empty((2, size))  # the latest
        # Of the residual's changes with each other, and with the latest residual.
        self._products, self._overlaps = np.zeros((memory, memory)), np.zeros(memory)
        self.reset()

    def reset(self) -> None:
        self._count, self._shortest = -1, math.inf

    def release(self) -> None:
        """Reset it, and give back the history's memory until it is written again."""
        self._residual_changes, self._image_changes = np.empty((2, *self._image_changes.shape))
        self.reset()

    def advance(self, point: Array, residual: Array, length: float) -> None:
        """Move `point`, in place. `length` is the residual's norm; the residual is overwritten."""
        if self._count > 0 and not length <= _TOLERATED_GROWTH * self._shortest:
            point[:] = self._image
            self.reset()
            return
        point += residual
        self._record(point, residual, length)
        if self._count > 0 and length and (weights := self._weights(length)) is not None:
            correction = np.matmul(weights, self._image_changes[: len(weights)], out=residual)
            point -= correction
            # Every fixed point lies beyond the plain step, so never fall back from it.
            if (retreat := correction @ self._residual) > 0:
                point += np.multiply(retreat / length**2, self._residual, out=correction)

    def _record(self, image: Array, residual: Array, length: float) -> None:
        if self._count >= 0:
            slot = self._count % len(self._products)
            changes = self._residual_changes[: self._count + 1]
            np.subtract(image, self._image, out=self._image_changes[slot])
            np.subtract(residual, self._residual, out=changes[slot])
            # One pass gives both: a product with the change is the change of the products.
            used, overlaps = slice(len(changes)), changes @ residual
            products = overlaps - self._overlaps[used]
            products[slot], self._overlaps[used] = changes[slot] @ changes[slot], overlaps
            self._products[slot, used] = self._products[used, slot] = products
        self._image[:], self._residual[:] = image, residual
        self._count, self._shortest = self._count + 1, min(self._shortest, length)

    def _weights(self, length: float) -> Array | None:
        used = slice(self._count)
        return _cancelling(self._products[used, used], self._overlaps[used], length)


def extrapolation(points: Array) -> Array | None:
    """For some plain iterates in a row, the weights of all but the first that make the next."""
    residuals = np.diff(points.reshape(len(points), -1), axis=0)
    changes = np.diff(residuals, axis=0)
    gamma = _cancelling(changes @ changes.T, changes @ residuals[-1], np.linalg.norm(residuals[-1]))
    return None if gamma is None else np.diff(gamma, prepend=0.0, append=1.0)


def _cancelling(products: Array, overlaps: Array, length: SupportsFloat) -> Array | None:
    # The residual's share keeps gamma bounded while the iteration merely drifts.
    damping = 1e-10 * products.diagonal() + 1e-8 * float(length) ** 2
    _, gamma, failed = dposv(products + np.diag(damping), overlaps)
    return None if failed else gamma
