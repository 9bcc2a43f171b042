"""The barriers of linear inequalities: for entrywise functions, and for largest entries."""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.pieces import Balls, Intervals
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths, reciprocal


class _Orthant(Barrier):
    """Non-negative pairs: `_primal` moves with x, and `_dual` with y."""

    _primal: Array
    _dual: Array

    def _wanted(self, mu: float | None) -> Array:
        """The change of each product, less the second-order part that was predicted."""
        if mu is None:
            return -self._primal * self._dual
        return mu - self._d_primal * self._d_dual - self._primal * self._dual

    def _longest(self, d_primal: Array, d_dual: Array) -> Lengths:
        self._d_primal, self._d_dual = d_primal, d_dual
        shares = d_primal / self._primal, d_dual / self._dual
        return Lengths(*(reciprocal(-share.min(initial=0.0)) for share in shares))

    def _moved(self, lengths: Lengths) -> tuple[Array, Array]:
        if not any(lengths):
            return self._primal, self._dual
        return (
            self._primal + lengths.primal * self._d_primal,
            self._dual + lengths.dual * self._d_dual,
        )

    def complementarity(self, lengths: Lengths) -> float:
        return float(np.vdot(*self._moved(lengths)))

    def move(self, lengths: Lengths) -> None:
        self._primal, self._dual = self._moved(lengths)


class IntervalBarrier(_Orthant):
    """z - g'(y) = p - q,   p (most - y) = mu,   q (y - least) = mu; a row for each finite end.

    A piece's entries have the same ends finite. The primals are p and q.
    """

    def __init__(
        self, piece: Intervals, weight: float, z: Array, size: Array, mu: float, softness: float
    ) -> None:
        least, most = weight * piece.least, weight * piece.most
        self._derivatives, self._weight = piece.derivatives, weight
        has_least, has_most = np.isfinite(least[0]), np.isfinite(most[0])
        if has_least != has_most:  # a slack that starts far too small makes the steps diverge
            near = np.where(has_least, least + mu / size, most - mu / size)
            size = np.maximum(size, np.abs(z - piece.derivatives(near / weight)[0]))
        slack = (most - least) / 2 if has_least and has_most else mu / size
        self.y = least + slack if has_least else most - slack if has_most else np.zeros(len(size))
        self._signs = np.array([1.0, -1.0])[[has_most, has_least]]
        self._dual = np.tile(slack, (len(self._signs), 1))
        self._primal, self.degree = mu / self._dual, self._dual.size
        self.is_curved = bool(np.any(piece.derivatives(self.y / weight)[1]))
        is_equation = not (self.degree or self.is_curved)
        self._softness = softness * size**2 / mu if is_equation else 0.0

    def linearize(self, z: Array) -> None:
        slope, curvature = self._derivatives(self.y / self._weight)
        self._residual, self._ratios = (
            z - slope - self._signs @ self._primal,
            self._primal / self._dual,
        )
        self.diagonal = 1 / (self._ratios.sum(axis=0) + (curvature / self._weight + self._softness))

    def shift(self, mu: float | None) -> Array:
        self._targets = self._wanted(mu) / self._dual
        self._shift = self.diagonal * (self._residual - self._signs @ self._targets)
        return self._shift

    def longest_steps(self, dz: Array) -> Lengths:
        self._dy = self.diagonal * dz + self._shift
        d_slack = -self._signs[:, None] * self._dy
        return self._longest(self._targets - self._ratios * d_slack, d_slack)

    def move(self, lengths: Lengths) -> None:
        super().move(lengths)
        self.y = self.y + lengths.dual * self._dy


class MaximumBarrier(_Orthant):
    """p (t - z) = mu,   q (t + z) = mu,   y = p - q, and p + q sums to each group's radius.

    The duals are p and q.
    """

    _SIGNS = np.array([[1.0], [-1.0]])

    def __init__(self, piece: Balls, weight: float, z: Array, mu: float) -> None:
        self.group = self._group = piece.group
        self._radii, counts = weight * piece.radii, np.bincount(piece.group)
        shares = (self._radii / counts / 2)[piece.group]
        self._dual = np.array([shares, shares])
        self._primal = mu / shares + 2 * np.abs(z).max() - self._SIGNS * z
        self.y, self.degree = np.zeros(len(z)), 2 * len(z)

    def _total(self, pairs: Array) -> Array:
        return np.bincount(self._group, pairs.sum(axis=0))

    def linearize(self, z: Array) -> None:
        self._ratios = ratios = self._dual / self._primal
        self.diagonal, self._imbalance = ratios[0] + ratios[1], ratios[0] - ratios[1]
        self._precision = self._total(ratios)
        self.rank_one = self._imbalance / np.sqrt(self._precision)[self._group]

    def shift(self, mu: float | None) -> Array:
        self._targets = targets = self._wanted(mu) / self._primal
        self._dt = (self._total(self._dual + targets) - self._radii) / self._precision
        return targets[0] - targets[1] - self._imbalance * self._dt[self._group]

    def longest_steps(self, dz: Array) -> Lengths:
        dt = self._dt + np.bincount(self._group, self._imbalance * dz) / self._precision
        slacks = dt[self._group] - self._SIGNS * dz
        return self._longest(slacks, self._targets - self._ratios * slacks)

    def move(self, lengths: Lengths) -> None:
        super().move(lengths)
        self.y = self._dual[0] - self._dual[1]
