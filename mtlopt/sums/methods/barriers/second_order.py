"""The barrier of l2 norms."""

from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.pieces import Balls
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths, reciprocal

Vector = tuple[Any, Array]  # in each group's cone: its head, and its entries


class ConeBarrier(Barrier):
    """s = (t, scale z) and d = (radius, -y / scale) lie in second-order cones, and s o d = k mu e.

    A cone of k entries counts as k products, or a large one would near its edge long before the
    other terms did, and cut every step short.

    The scaling W has W d = W^-1 s = lam, and W^2 = eta^2 (2 w w' - J), with J = diag(1, -I).
    """

    def __init__(self, piece: Balls, weight: float, z: Array, mu: float) -> None:
        self.group = self._group = piece.group
        self._scale, radii, z = piece.scale, weight * piece.radii, piece.scale * z
        self._shares = np.bincount(piece.group)
        self._s: Vector = self._shares * mu / radii + 2 * np.sqrt(self._dots(z, z)), z
        self._d: Vector = radii, np.zeros(len(z))
        self._ds = self._dd = 0.0, np.zeros(len(z))
        self.y, self.degree = np.zeros(len(z)), self._shares.sum()

    def _dots(self, a: Array, b: Array) -> Array:
        return np.bincount(self._group, a * b)

    def _root_determinant(self, v: Vector) -> Array:
        norms = np.sqrt(self._dots(v[1], v[1]))
        return np.sqrt((v[0] - norms) * (v[0] + norms))

    def _boosted(self, v: Vector, sign: int) -> Vector:
        """W v, or W^-1 v."""
        (w0, w1), factor = self._w, self._eta**sign
        dots = self._dots(w1, v[1])
        along = (dots / (1 + w0) + sign * v[0])[self._group]
        return factor * (w0 * v[0] + sign * dots), factor[self._group] * (v[1] + along * w1)

    def linearize(self, z: Array) -> None:
        (s0, s1), (d0, d1), group = self._s, self._d, self._group
        self._roots = s, d = self._root_determinant(self._s), self._root_determinant(self._d)
        twice = np.sqrt(2 + 2 * (s0 * d0 + self._dots(s1, d1)) / (s * d))
        self._w = (s0 / s + d0 / d) / twice, (s1 / s[group] - d1 / d[group]) / twice[group]
        self._eta = np.sqrt(s / d)
        self.diagonal = self._scale**2 * (d / s)[group]
        self.rank_one = self._scale * self._w[1] * np.sqrt(d / s / (self._w[0] ** 2 - 0.5))[group]

    def shift(self, mu: float | None) -> Array:
        """From ds + W^2 dd = mu d^-1 - s - W (lam \\ (W^-1 ds o W dd)), the last as predicted."""
        (s0, s1), (d0, d1), group = self._s, self._d, self._group
        r0, r1 = -s0, -s1
        if mu is not None:
            (a0, a1), (b0, b1) = self._boosted(self._ds, -1), self._boosted(self._dd, 1)
            c0, c1 = a0 * b0 + self._dots(a1, b1), a0[group] * b1 + b0[group] * a1
            l0, l1 = self._boosted(self._d, 1)
            q0 = (l0 * c0 - self._dots(l1, c1)) / (self._roots[0] * self._roots[1])
            e0, e1 = self._boosted((q0, (c1 - q0[group] * l1) / l0[group]), 1)
            centring = self._shares * mu / self._roots[1] ** 2
            r0, r1 = r0 + centring * d0 - e0, r1 - centring[group] * d1 - e1
        self._dt, self._shift = r0, -self.hessian_product(r1 / self._scale)
        return self._shift

    def longest_steps(self, dz: Array) -> Lengths:
        (w0, w1), dy = self._w, (self.hessian_product(dz) + self._shift) / self._scale
        dt = self._dt + 2 * self._eta**2 * w0 * self._dots(w1, dy)
        self._ds, self._dd = (dt, self._scale * dz), (0.0, -dy)
        return Lengths(*map(self._longest, (self._s, self._d), (self._ds, self._dd), self._roots))

    def _longest(self, v: Vector, change: Vector, root: Array) -> float:
        """The boost that takes v to the cone's axis shows how fast it nears the edge."""
        along = (v[0] * change[0] - self._dots(v[1], change[1])) / root
        across = change[1] - ((along + change[0]) / (v[0] + root))[self._group] * v[1]
        return reciprocal(np.max((np.sqrt(self._dots(across, across)) - along) / root))

    def _moved(self, lengths: Lengths) -> list[Vector]:
        each = zip((self._s, self._d), (self._ds, self._dd), lengths, strict=True)
        return [(v[0] + length * dv[0], v[1] + length * dv[1]) for v, dv, length in each]

    def complementarity(self, lengths: Lengths) -> float:
        s, d = self._moved(lengths)
        return float(s[0] @ d[0] + s[1] @ d[1])

    def move(self, lengths: Lengths) -> None:
        self._s, self._d = self._moved(lengths)
        self.y = -self._scale * self._d[1]
