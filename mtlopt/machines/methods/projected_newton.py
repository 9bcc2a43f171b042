"""Projected Newton steps over a box QP's free coordinates, for when it is ill conditioned.

    d = -inv(H) slope;   pin the coordinates that d takes past a bound, and solve for the rest

Pinning needs no new factor: d gains inv(H) E y, where y puts the pinned coordinates E in place.
Under a free bias, the sum of x is pinned too, and its multiplier moves the bias.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.optimize.dual_qp import is_free

_MOST_FACTORS = 30
# A larger face is factorised only once.
_SMALL_FACE = 500
_MOST_PINNINGS = 8
_MOST_PINNED_SHARE = 1 / 4


#: What `cho_factor` gives.
_Factor = tuple[Array, bool]


class BoxQP(NamedTuple):
    """The dual on a working set, as `coordinate_steps` has it. Steps change it in place."""

    gram: Array
    x: Array
    gradient: Array
    bounds: tuple[Array, Array]
    ridge: Array
    width: float
    balance: Array


def projected_newton_steps(qp: BoxQP, largest: int) -> None:
    """A face is the set of free coordinates. One of over `largest` is left alone."""
    gram, x, gradient, (lower, upper), ridge, width, balance = qp
    if width:  # no coordinate crosses zero
        lower, upper = np.where(x > 0, 0, lower), np.where(x < 0, 0, upper)
    for _ in range(_MOST_FACTORS):
        free = np.flatnonzero(is_free(x, lower, upper, width))
        if not 0 < len(free) <= largest:
            return
        bias, total, rho = balance
        hessian = gram[free].take(free, axis=1)
        hessian += rho
        hessian[np.diag_indices(len(free))] += ridge[free]
        if (factor := _damped_factor(hessian)) is None:
            return
        slope = gradient[free] + bias + rho * total + width * np.sign(x[free])
        newton, low, high = -_solved(factor, slope), lower[free], upper[free]
        with np.errstate(divide="ignore", invalid="ignore"):
            lengths = (np.where(newton > 0, high, low) - x[free]) / newton
        first = min(float(lengths[newton != 0].min(initial=1.0)), 1.0)
        # Search along the projected path, from its first corner to the full step.
        path = np.geomspace(max(first * (1 + 1e-12), 1e-300), 1, 12)[:, None] * newton
        points = np.clip(x[free] + path, low, high)
        bias_steps = np.zeros(len(points))
        wanted_sum = x[free].sum() - total if rho else None
        if pinned := _pinned(factor, x[free] + newton, low, high, wanted_sum):
            points, bias_steps = np.vstack([points, pinned[0]]), np.append(bias_steps, pinned[1])
        changes = points - x[free]
        images = changes.astype(gram.dtype) @ hessian
        costs = changes @ slope + np.einsum("ij,ij->i", images, changes) / 2
        # The pinned point has the right sum, so it is compared under the bias that it implies.
        best = np.nanargmin(costs + bias_steps[-1] * changes.sum(axis=1))
        balance[0] += bias_steps[best]
        change = np.zeros(len(x))
        x[free], change[free] = points[best], changes[best]
        gradient += change.astype(gram.dtype) @ gram + ridge * change
        balance[1] += change.sum()
        if first >= 1 or len(free) > _SMALL_FACE:
            return


def _damped_factor(hessian: Array) -> _Factor | None:
    """Cholesky's, with the diagonal raised by its rounding; None if that is too little."""
    damped, size = hessian.copy(), len(hessian)
    damping = 16 * np.finfo(hessian.dtype).eps * hessian.diagonal().max() * math.sqrt(size)
    damped[np.diag_indices(size)] += damping
    try:
        return la.cho_factor(damped.T, lower=True, overwrite_a=True, check_finite=False)
    except la.LinAlgError:
        return None


def _solved(factor: _Factor, rhs: Array) -> Array:
    return la.cho_solve(factor, rhs.astype(factor[0].dtype), check_finite=False).astype(float)


def _pinned(
    factor: _Factor, minimum: Array, lower: Array, upper: Array, wanted_sum: float | None
) -> tuple[Array, float] | None:
    """The minimum with the coordinates that leave the box held on it, and the bias's change."""
    size, held = len(minimum), np.empty(0, np.intp)
    goals = np.array([] if wanted_sum is None else [wanted_sum])
    normals = np.ones((size, len(goals)))
    responses = _solved(factor, normals) if len(goals) else normals
    for _ in range(_MOST_PINNINGS):
        try:
            multipliers = np.linalg.solve(normals.T @ responses, goals - minimum @ normals)
        except np.linalg.LinAlgError:
            return None
        point = minimum + responses @ multipliers
        point[held] = goals[len(goals) - len(held) :]
        inside = np.clip(point, lower, upper)
        if not len(outside := np.flatnonzero(point != inside)):
            return point, 0.0 if wanted_sum is None else -float(multipliers[0])
        if len(held) + len(outside) > _MOST_PINNED_SHARE * size:
            return None
        units = np.zeros((size, len(outside)))
        units[outside, np.arange(len(outside))] = 1
        held, goals = np.append(held, outside), np.append(goals, inside[outside])
        normals = np.hstack([normals, units])
        responses = np.hstack([responses, _solved(factor, units)])
    return None
