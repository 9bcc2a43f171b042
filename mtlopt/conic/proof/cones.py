"""The cones of a conic form, and proofs that a box of vectors lies in one of them or in its dual.

One object holds all cones of a kind and a size, a row of `rows` for each. Its `holds` takes a
vector's entries and their radii in that layout. It allows for its own rounding, and for one
rounding of each entry.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import gamma


@dataclass(frozen=True, eq=False)
class Cone:
    rows: Array
    kind: ClassVar[str]

    def holds(self, v: Array, radii: Array, dual: bool = False) -> Array:
        """For each cone, whether all of v +- radii is proved to be in it."""
        raise NotImplementedError

    def scalings(self) -> Array:
        """S, for the scalings that keep each cone: entry i may grow by exp(sum_k S[i, k] t_k)."""
        return np.ones((1, self.rows.shape[1], 1))


class Zero(Cone):
    """v = 0. Its dual holds everything."""

    kind = "zero"

    def holds(self, v: Array, radii: Array, dual: bool = False) -> Array:
        return dual | ((v == 0) & (radii == 0)).all(axis=1)


class Nonnegative(Cone):
    kind = "nonnegative"

    def holds(self, v: Array, radii: Array, dual: bool = False) -> Array:
        return np.asarray((v >= radii).all(axis=1))


@dataclass(frozen=True, eq=False)
class Power(Cone):
    """(h, w) with prod h_i^a_i >= |w| and h >= 0. Its dual has h_i / a_i for h_i.

    The exact weights sum to 1, and those given are within a rounding of them. One weight gives the
    second-order cone, and two halves the rotated one.
    """

    weights: Array
    kind = "power"

    @property
    def rounding(self) -> float:
        # A norm takes an operation an entry, and a mean three: a quotient, a power and a product.
        # Two more are the entries' own, and two the comparison's.
        return gamma(self.rows.shape[1] + 3 * self.weights.shape[1] + 4)

    def operands(self, v: Array, dual: bool) -> tuple[Array, Array]:
        """The mean of h and the norm of w, as columns."""
        heads, tail = np.hsplit(v, [self.weights.shape[1]])
        heads = np.maximum(heads, 0.0) / (self.weights if dual else 1.0)
        mean = np.prod(heads**self.weights, axis=1, keepdims=True)
        return mean, np.hypot.reduce(tail, axis=1, keepdims=True, initial=0.0)

    def holds(self, v: Array, radii: Array, dual: bool = False) -> Array:
        count = self.weights.shape[1]
        heads = (v - radii)[:, :count]
        mean, norm = self.operands(np.hstack([heads, (np.abs(v) + radii)[:, count:]]), dual)
        # A weight's rounding is magnified by the logarithm of its head.
        logs = np.abs(np.log(np.where(heads > 0, heads, 1.0))) + np.abs(np.log(self.weights))
        is_rounded = ~np.isin(self.weights, (0.5, 1.0)).all(axis=1)
        error = self.rounding + is_rounded * gamma(count + 2) * (logs + 1).sum(axis=1)
        return (heads >= 0).all(axis=1) & (norm[:, 0] <= mean[:, 0] * (1 - error))

    def scalings(self) -> Array:
        (count, size), heads = self.rows.shape, self.weights.shape[1]
        own = np.broadcast_to(np.eye(heads), (count, heads, heads))
        return np.hstack([own, np.repeat(self.weights[:, None], size - heads, axis=1)])


class Exponential(Cone):
    """The closure of x <= y log(z / y), y > 0. (u, v, w) is in its dual if (u - v, -u, w) is in."""

    kind = "exponential"

    @property
    def rounding(self) -> float:
        return gamma(8)  # y and z, their quotient, its logarithm (2), a product and two differences

    def operands(self, v: Array, dual: bool) -> tuple[Array, Array, Array]:
        return (v[:, 0] - v[:, 1], -v[:, 0], v[:, 2]) if dual else (v[:, 0], v[:, 1], v[:, 2])

    def holds(self, v: Array, radii: Array, dual: bool = False) -> Array:
        # The cone is convex, and each entry but one has a worse direction. That leaves two corners.
        corners = ([1, -1, -1], [-1, -1, -1]) if dual else ([1, 1, -1], [1, -1, -1])
        first, second = (self._has(v + radii * corner, dual) for corner in corners)
        return first & second

    def _has(self, v: Array, dual: bool) -> Array:
        x, y, z = self.operands(v, dual)
        curved = (y > 0) & (z > 0)
        most = y * np.log(np.where(curved, z, 1.0) / np.where(curved, y, 1.0))
        error = self.rounding * (np.abs(x) + 2 * y + np.abs(most))
        return np.where(curved, x + error <= most, (x <= 0) & (y == 0) & (z >= 0))

    def scalings(self) -> Array:
        return np.array([[[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]])  # scaling z only shifts x / y


class Semidefinite(Cone):
    """The lower triangle by rows, times sqrt(2) off the diagonal. It is its own dual."""

    kind = "semidefinite"

    @property
    def order(self) -> int:
        return math.isqrt(2 * self.rows.shape[1])

    @property
    def rounding(self) -> float:
        # With a unit diagonal the norm is at most the order. A scaled entry has met 8 roundings,
        # and LAPACK's eigenvalues are those of a matrix within about an operation a row.
        return self.order * gamma(self.order + 8)

    def matrices(self, v: Array) -> Array:
        i, j = np.tril_indices(self.order)
        full = np.empty((len(v), self.order, self.order))
        full[:, i, j] = full[:, j, i] = v / np.where(i == j, 1.0, math.sqrt(2))
        return full

    def scaled(self, v: Array) -> tuple[Array, Array]:
        """The roots of the diagonal, and the least eigenvalue once they are divided out.

        A row whose diagonal is not positive is left out, and has an infinite root.
        """
        diagonal = v[:, np.equal(*np.tril_indices(self.order))]
        root = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
        unit = self.matrices(v) / root[:, :, None] / root[:, None, :]
        unit[:, range(self.order), range(self.order)] = 1.0
        return root, np.linalg.eigvalsh(np.clip(np.nan_to_num(unit, nan=2.0), -2, 2))[:, 0]

    def holds(self, v: Array, radii: Array, dual: bool = False) -> Array:
        (i, j), (root, least) = np.tril_indices(self.order), self.scaled(v)
        # The norm of a symmetric matrix is at most its largest absolute row sum.
        spread = (
            (self.matrices(radii) / root[:, :, None] / root[:, None, :]).sum(axis=2).max(axis=1)
        )
        is_left_out = np.isinf(root[:, i]) | np.isinf(root[:, j])
        is_stray = is_left_out & ((v != 0) | (radii != 0))
        return ~is_stray.any(axis=1) & (least >= self.rounding + (1 + self.rounding) * spread)

    def scalings(self) -> Array:
        i, j = np.tril_indices(self.order)
        return (np.eye(self.order)[i] + np.eye(self.order)[j])[None] / 2
