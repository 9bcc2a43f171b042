"""Minimising a'Ha - b'a over the simplex, for a PSD matrix H that is never formed.

With H the Gram matrix of some points and b = diag(H) + delta^2, this is the dual of their
enclosing ball, and its value is -R^2. FrMTL is the case of a constant b. The method is the
active set of Wolfe (1976): bring in the point of least gradient, move to the minimum over the
support's affine hull, and drop each weight that meets a bound on the way.

    qp = SimplexQP(lambda indices: H[indices], np.diag(H), b)
    qp.solve()                      # exactly; or
    for _ in core_set(qp, eps):     # the core vector machine, a point a step
        qp.weights, qp.gradient, qp.value, qp.gap
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy.linalg.blas import drot
from scipy.linalg.lapack import dpstrf, dtrtrs

from mtlopt.arrays import EPSILON, Array

#: Maps k indices to those columns of H, as the rows of a k x N array.
Columns: TypeAlias = Callable[[Array], Array]

_BLOCK_ENTRIES = 1 << 20


class SimplexQP:
    """An active-set method whose weights are always optimal for their own support.

    The support stays affinely independent, so H may be singular. With m points in it, a step
    costs one new column, O(m^2) to update a Cholesky factor and O(mN) for the gradient.

    Args:
        columns: Gives columns of H on demand.
        diagonal: The diagonal of H.
        linear: The vector b, or one number for all its entries.
        start: Weights to start from. They need not be feasible. By default, the best vertex.
        cache_bytes: The most memory for columns. Those that don't fit are recomputed each step.
        cap: The most weight for one point. With a cap, `start` must be feasible and have a weight
            strictly inside its bounds; its own sum is kept; and `linear` is b less twice H times
            the weights that start at the cap.

    Attributes:
        weights: The current point of the simplex, with exact zeros. Steps change it in place.
        support: The indices of its entries that are on no bound, in no particular order.
        gradient: 2 H weights - b.
    """

    def __init__(
        self,
        columns: Columns,
        diagonal: Array,
        linear: Array | float,
        *,
        start: Array | None = None,
        cache_bytes: int = 1 << 30,
        cap: float = math.inf,
    ) -> None:
        self._cap = cap
        self._linear = np.broadcast_to(linear, diagonal.shape)
        self._cache = _ColumnCache(columns, len(diagonal), cache_bytes)
        # H + shift 11' has the same minimiser, and is definite on affinely independent points.
        self._shift = float(diagonal.max()) or float(np.abs(linear).max()) or 1.0
        self._rounding = 4 * EPSILON * (self._shift + float(np.abs(linear).max()))
        self.weights = np.zeros(len(diagonal))
        self.support: Array = np.empty(0, dtype=np.intp)
        if start is not None and (start > 0).any():
            self._begin_at(start)
        else:
            self.weights[np.argmin(diagonal - linear)] = 1.0
            self._begin_at(self.weights.copy())

    @property
    def value(self) -> float:
        """a'Ha - b'a at the current weights."""
        return float(self.weights @ (self.gradient - self._linear)) / 2

    @property
    def gap(self) -> float:
        """How far `value` can be above the minimum."""
        return float(self.weights @ self.gradient - self.gradient.min())

    def step(self, among: Array | None = None) -> int | None:
        """Bring in the point that gains most, out of all or of the indices `among`.

        Returns:
            Its index, or None if those points are optimal to within rounding.
        """
        gradient = self.gradient
        index = int(np.argmin(gradient) if among is None else among[np.argmin(gradient[among])])
        level = gradient[self.support]
        gain = level.min() - gradient[index]
        if self._cap < math.inf:
            gains = np.where(
                self.weights < self._cap, level.min() - gradient, gradient - level.max()
            )
            gain = gains[index := int(np.argmax(gains))]
        # The gradient is constant on the support, so its spread there measures the noise.
        if gain <= max(np.ptp(level), self._rounding):
            return None
        self._enter(index, abs(float(level.mean() - gradient[index])))
        self._refresh()
        return index

    def solve(self, max_steps: int | None = None) -> bool:
        """Step to the exact minimum, and say whether it was reached within `max_steps`."""
        most = 20 * len(self.weights) if max_steps is None else max_steps
        return any(self.step() is None for _ in range(most))

    def _enter(self, index: int, descent: float) -> None:
        """Shift weight to a point, or from a capped one, while the support stays stationary."""
        column = self._cache.column(index)
        own, sign, left = column[index] + self._shift, 1.0, self._cap
        if self.weights[index] > 0:
            sign, self._linear = -1.0, self._linear + 2 * self._cap * column
        while len(self.support):
            row = self._factor.forward(column[self.support] + self._shift)
            ones = self._factor.forward(np.ones(len(row)))
            pivot = max(own - row @ row, EPSILON * own)
            excess = (1 - ones @ row) / (ones @ ones)
            # The point's projection on the support's affine hull, and its squared distance.
            projection = self._factor.backward(row + excess * ones)
            curvature = pivot + excess**2 * (ones @ ones)
            length, blocker = self._move(-sign * projection, min(descent / (2 * curvature), left))
            self.weights[index] += sign * length
            if blocker is None and length == left:  # it has crossed to its other bound
                self._fix_at_bound(index)
                return
            if blocker is None:
                break
            left -= length
            descent = max(descent - 2 * length * curvature, 0.0)
            self._drop(blocker)
        else:
            row, pivot = np.empty(0), own
        self._factor.append(row, math.sqrt(pivot))
        self.support = np.append(self.support, index)

    def _move(self, direction: Array, longest: float) -> tuple[float, int | None]:
        """The ratio test: move the support's weights; return how far, and which one blocked."""
        weights = self.weights[self.support]
        ratios = np.full(len(weights), np.inf)
        ends = np.where(direction < 0, 0.0, self._cap)
        np.divide(ends - weights, direction, out=ratios, where=direction != 0)
        first = int(np.argmin(ratios))
        length = min(float(ratios[first]), longest)
        self.weights[self.support] = np.clip(weights + length * direction, 0, self._cap)
        return length, first if ratios[first] <= longest else None

    def _drop(self, position: int) -> None:
        self._fix_at_bound(self.support[position])
        self._factor.delete(position)
        self.support = np.delete(self.support, position)

    def _fix_at_bound(self, index: int) -> None:
        """Put a weight on its nearer bound. One at the cap becomes part of the linear term."""
        if self.weights[index] > self._cap / 2:
            self.weights[index] = self._cap
            self._linear = self._linear - 2 * self._cache.product(np.array([index]), self.weights)
        else:
            self.weights[index] = 0.0
        self._cache.release(index)

    def _refresh(self) -> None:
        if self._cap == math.inf:
            self.weights /= self.weights.sum()
        self.gradient = 2 * self._cache.product(self.support, self.weights) - self._linear

    def _begin_at(self, start: Array) -> None:
        """Keep an affinely independent part of a point's support, and minimise over it."""
        given = np.flatnonzero((start > 0) & (start < self._cap))
        gram = self._cache.submatrix(given)
        lower, order, rank, _ = dpstrf(gram + self._shift, lower=1)
        kept = order[:rank] - 1
        self._factor = _Cholesky(np.tril(lower[:rank, :rank]))
        self.support = given[kept]
        for index in np.setdiff1d(given, self.support):
            self._cache.release(index)
        if self._cap == math.inf:
            self.weights[self.support] = start[self.support] / start[self.support].sum()
        else:
            self.weights[:] = start
            self.weights[np.setdiff1d(given, self.support)] = 0.0
        while True:
            free = self.weights[given] * (self.weights[given] < self._cap)
            gradient = 2 * (gram @ free) - self._linear[given]
            half = gradient[np.searchsorted(given, self.support)] / 2
            slope = self._factor.forward(half - half.mean())
            ones = self._factor.forward(np.ones(len(half)))
            newton = self._factor.backward(ones * (ones @ slope) / (ones @ ones) - slope)
            _, blocker = self._move(newton, 1.0)
            if blocker is None or len(self.support) == 1:
                return self._refresh()
            self._drop(blocker)


def core_set(qp: SimplexQP, eps: float = 0.0) -> Iterator[int]:
    """The core vector machine: add the farthest point to a core set, solve on it, and repeat.

    It ends once every point is within (1 + eps) R of the centre, where R^2 = -qp.value. For
    FrMTL, b = max diag(H) makes this the paper's test. With eps = 0 it ends at the minimum.

    Yields:
        The size of the core set, at the start and after each point; read the rest from `qp`.
    """
    core = qp.support.copy()
    while True:
        yield len(core)
        if qp.gap <= -qp.value * eps * (2 + eps) or (farthest := qp.step()) is None:
            return
        core = np.union1d(core, [farthest])
        for _ in range(20 * len(core)):
            if qp.step(among=core) is None:
                break


class _Cholesky:
    """A lower triangular factor, with spare capacity so that it grows and shrinks in place."""

    def __init__(self, lower: Array) -> None:
        self._size = len(lower)
        self._reserve(lower)

    def forward(self, vector: Array) -> Array:
        return dtrtrs(self._lower[:, : self._size], vector, lower=1)[0]

    def backward(self, vector: Array) -> Array:
        return dtrtrs(self._lower[:, : self._size], vector, lower=1, trans=1)[0]

    def append(self, row: Array, corner: float) -> None:
        size = self._size
        if size == len(self._lower):
            self._reserve(self._lower)
        self._lower[size, :size] = row
        self._lower[size, size] = corner
        self._size += 1

    def delete(self, position: int) -> None:
        """Remove a row, and rotate neighbouring columns until the rest is triangular again."""
        self._size -= 1
        lower, size = self._lower, self._size
        lower[position:size, : size + 1] = lower[position + 1 : size + 1, : size + 1]
        for k in range(position, size):
            left, right = lower[k:size, k], lower[k:size, k + 1]
            norm = math.hypot(left[0], right[0])
            drot(left, right, left[0] / norm, right[0] / norm, overwrite_x=1, overwrite_y=1)

    def _reserve(self, lower: Array) -> None:
        capacity = 3 * len(lower) // 2 + 16
        self._lower = np.zeros((capacity, capacity), order="F")
        self._lower[: len(lower), : len(lower)] = lower


class _ColumnCache:
    """The support's columns, as many as fit."""

    def __init__(self, columns: Columns, n: int, cache_bytes: int) -> None:
        self._columns = columns
        self._block = max(1, _BLOCK_ENTRIES // n)
        # Pages that are never written cost nothing.
        self._store = np.empty((min(n, cache_bytes // (8 * n)), n))
        self._slot = np.full(n, -1)
        self._free = list(reversed(range(len(self._store))))
        self._used = 0

    def column(self, index: int) -> Array:
        return next(self._compute(np.array([index])))[1][0]

    def submatrix(self, indices: Array) -> Array:
        return np.vstack([block[:, indices] for _, block in self._compute(indices)])

    def product(self, support: Array, weights: Array) -> Array:
        """H @ weights, for weights that are zero off the support."""
        slots = self._slot[support]
        by_slot = np.zeros(self._used)
        by_slot[slots[slots >= 0]] = weights[support[slots >= 0]]
        total = by_slot @ self._store[: self._used]
        for indices, block in self._compute(support[slots < 0]):
            total += weights[indices] @ block
        return total

    def release(self, index: int) -> None:
        if self._slot[index] >= 0:
            self._free.append(int(self._slot[index]))
            self._slot[index] = -1

    def _compute(self, wanted: Array) -> Iterator[tuple[Array, Array]]:
        for begin in range(0, len(wanted), self._block):
            indices = wanted[begin : begin + self._block]
            block = self._columns(indices)
            for index, column in zip(indices[: len(self._free)], block, strict=False):
                slot = self._slot[index] = self._free.pop()
                self._store[slot] = column
                self._used = max(self._used, slot + 1)
            yield indices, block
