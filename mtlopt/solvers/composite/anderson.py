"""Anderson acceleration of a firmly non-expansive iteration, with safeguards."""

import math

import numpy as np
from scipy.linalg.lapack import dposv

from mtlopt.arrays import Array

# Insisting on a monotone residual throws away the steps that cross a kink.
_TOLERATED_GROWTH = 2.0


class Anderson:
    """Turns each point and its residual `step(point) - point` into the next point to try.

    An extrapolated point whose residual has grown is dropped for the plain step that it replaced.
    """

    def __init__(self, size: int, memory: int) -> None:
        self._residual_changes = np.empty((memory, size))
        self._image_changes = np.empty((memory, size))
        self._products = np.zeros((memory, memory))
        self.reset()

    def reset(self) -> None:
        self._count, self._shortest = 0, math.inf
        self._last: tuple[Array, Array] | None = None

    def next(self, point: Array, residual: Array, length: float) -> Array:
        """`length` is the residual's norm."""
        if self._count and self._last and not length <= _TOLERATED_GROWTH * self._shortest:
            plain = self._last[0]
            self.reset()
            return plain
        image, self._shortest = point + residual, min(self._shortest, length)
        last, self._last = self._last, (image, residual)
        if last is None or not length:
            return image
        memory = len(self._products)
        slot, used = self._count % memory, min(self._count + 1, memory)
        self._count += 1
        changes = self._residual_changes[:used]
        np.subtract(image, last[0], out=self._image_changes[slot])
        np.subtract(residual, last[1], out=changes[slot])
        self._products[slot, :used] = self._products[:used, slot] = changes @ changes[slot]
        products = self._products[:used, :used].copy()
        # The residual's share keeps the weights bounded while the iteration merely drifts.
        products.flat[:: used + 1] = products.diagonal() * (1 + 1e-10) + 1e-8 * length**2
        _, weights, failed = dposv(products, changes @ residual)
        if failed:
            return image
        correction = weights @ self._image_changes[:used]
        # Every fixed point lies beyond the plain step, so never fall back from it.
        if (retreat := correction @ residual) > 0:
            correction -= retreat / length**2 * residual
        return image - correction
