"""A smooth piece needs no barrier: y = f'(z), and dy = f''(z) dz.

Its steps are damped as for a generalised self-concordant function (Sun and Tran-Dinh, 2019), and
its Newton decrement stands in for the products.
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.pieces import Smooth
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths


class NoBarrier(Barrier):
    is_curved, degree = True, 1.0

    def __init__(self, piece: Smooth, weight: float, mu: float) -> None:
        self._piece, self._weight, self._decrement = piece, weight, mu
        self.y = self.diagonal = np.zeros(len(piece.positions))
        self._spread = 1.0

    def linearize(self, z: Array) -> None:
        self.y, self.dense = (self._weight * each for each in self._piece.derivatives(z))

    def shift(self, mu: float | None) -> Array:
        return np.zeros(len(self.y))

    def longest_steps(self, dz: Array) -> Lengths:
        self._dy, self._spread = self.hessian_product(dz), float(np.ptp(dz))
        self._decrement = abs(float(dz @ self._dy))
        longest = max(math.log1p(self._spread), 1.0) / self._spread if self._spread else math.inf
        return Lengths(longest, longest)

    def complementarity(self, lengths: Lengths) -> float:
        return self._decrement * min(1 - lengths.primal + self._spread, 1.0) ** 2

    def move(self, lengths: Lengths) -> None:
        self.y = self.y + lengths.dual * self._dy
        self._decrement, self._spread = self.complementarity(lengths), 1.0
