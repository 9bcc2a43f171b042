"""From the sums of one pass, a convex function of few variables that is below the loss everywhere.

In the terms of `workers`, take the duals v_i = y_i + (r_i / l_i) q_i . h. For any h of length at
most 1 in each task, every one of them is in its interval, and so in its conjugate's domain. Their
products with the coordinates are g + H h. So with p the stand-ins' predictions, and p0 those at
the pass's point,

    loss(p) >= constant + sum_t <g_t, p_t - p0_t> + |H_t (p_t - p0_t)|

where the constant is the loss at p0, less the deficit. A bound for the sum with this minorant in
the loss's place is a bound for the true sum, and the sums' own check finds it. Whatever correction
makes its dual exact, for intercepts, free columns or constraints, is then one of these v.

The conjugate is <y, p0> - constant on the ellipsoids g + H h. Those are known only to within
rounding. Let s be at most the least singular value of the exact H, and h any guess. If
|h| + |y - g - H h| / s <= 1, then y lies in the exact ellipsoid.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Function
from mtlopt.linalg.rounding import UNIT, UPWARD, Rounded, added, gamma, total
from mtlopt.sums.partitioned.workers import Sums


@dataclass(frozen=True, eq=False)
class Minorant(Function):
    """Arrays by task are padded. A task that is not counted has no coordinates in use.

    Attributes:
        centre: p0, which is within `centre_error` of the exact one.
        constant: At most the exact one.
        gradient_error: By task, the length of the error of g; `hessian_error` is the norm of H's.
    """

    is_used: Array
    centre: Array
    centre_error: Array
    constant: float
    gradients: Array
    hessians: Array
    gradient_error: Array
    hessian_error: Array
    natural_scale: float = 0.0

    # It costs nothing here. It tells the check that these rows are a rotation of the user's.
    relative_error = UNIT

    @classmethod
    def of(
        cls, sums: Sums, is_used: Array, errors: Array, centre: tuple[Array, Array], scale: float
    ) -> "Minorant":
        """`errors` are those of the coordinates."""
        T, K = is_used.shape
        gradients, hessians = np.zeros((T, K)), np.zeros((T, K, K))
        for t, own in sums.by_task.items():
            if k := int(is_used[t].sum()):
                hessians[t, :k, :k], gradients[t, :k] = own[:-1], own[-1]
        errors = np.where(is_used[:, 0], errors + (1 + errors) * sums.share, 0.0)
        shares = UPWARD * (gamma(sums.additions + 2) + errors)
        with np.errstate(invalid="ignore"):
            bounds = shares * sums.sizes, shares * np.trace(hessians, axis1=1, axis2=2)
        constant = added(sums.value, Rounded(-sums.deficit)).lower
        return cls(is_used, *centre, constant, gradients, hessians, *bounds, scale)

    def padded(self, entries: Array) -> Array:
        padded = np.zeros(self.is_used.shape)
        padded[self.is_used] = entries
        return padded

    def value(self, z: Array) -> float:
        step = self.padded(z - self.centre)
        cones = np.linalg.norm(np.einsum("tij,tj->ti", self.hessians, step), axis=1)
        return self.constant + float(np.vdot(self.gradients, step) + cones.sum())

    def gradient(self, z: Array) -> Array:
        return self.gradients[self.is_used]

    def conjugate(self, y: Array) -> float:
        return self.conjugate_within(y, np.zeros(y.shape)).value

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        if not np.all(self.distances(y, radius) <= 1):
            return Rounded(math.inf)
        moved = radius * np.abs(self.centre) + (np.abs(y) + radius) * self.centre_error
        return added(total(y * self.centre), Rounded(-self.constant, UPWARD * float(moved.sum())))

    def distances(self, y: Array, radius: Array) -> Array:
        """By task, at least the |h| of every dual within `radius` of y."""
        inverses, least = self._inverses
        change = self.padded(y) - self.gradients
        h = np.einsum("tij,tj->ti", inverses, change)
        left = np.abs(change - np.einsum("tij,tj->ti", self.hessians, h))
        terms = np.abs(change) + np.einsum("tij,tj->ti", np.abs(self.hessians), np.abs(h))
        left += gamma(h.shape[1] + 2) * terms + self.padded(np.broadcast_to(radius, y.shape))
        lengths = _lengths(h)
        residual = _lengths(left) + self.gradient_error + self.hessian_error * lengths
        with np.errstate(divide="ignore", invalid="ignore"):
            found = np.where(least > 0, UPWARD * (lengths + residual / least), np.inf)
        # Where all of a task's duals are 0, so is their product, with no rounding.
        is_exact = (residual == 0) & (lengths == 0) & (self.hessian_error == 0)
        return np.where(self.is_used[:, 0] & ~is_exact, found, 0.0)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.diagonal(self.hessians, axis1=1, axis2=2)[self.is_used]

    @cached_property
    def _inverses(self) -> tuple[Array, Array]:
        """Approximate ones, G; and s, which is (1 - |I - G H|) / |G| less the error of H."""
        K, pairs = self.is_used.shape[1], self.is_used[:, :, None] & self.is_used[:, None]
        H = np.where(np.isfinite(self.hessians), self.hessians, 0.0)
        G = np.linalg.pinv(H, rcond=UNIT, hermitian=True) * pairs
        misses = np.abs(np.eye(K) * pairs - G @ H) + gamma(K + 1) * (np.abs(G) @ np.abs(H) + pairs)
        miss, norm = (UPWARD * _lengths(each.reshape(len(H), -1)) for each in (misses, G))
        with np.errstate(divide="ignore", invalid="ignore"):
            return G, (1 - miss) / norm / UPWARD - UPWARD * self.hessian_error


def _lengths(rows: Array) -> Array:
    """Without squares that underflow."""
    largest = np.abs(rows).max(axis=1)
    return largest * np.linalg.norm(rows / np.where(largest > 0, largest, 1.0)[:, None], axis=1)
