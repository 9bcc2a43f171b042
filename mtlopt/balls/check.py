"""The smallest ball about some points, and its check.

    min R^2 + C sum_i max(0, d_i(c) - R^2),    d_i(c) = |phi(x_i) - c|^2 + delta_i^2

d_i is point i's *reach*, and an infinite C encloses every point. For 0 <= a <= C with the sum s,
the objective is at least (1 - s) R^2 + sum_i a_i d_i(c). That sum is least at the mean of the
points under a / s, and R^2 lies between 0 and the objective. So the optimum is at least

    min(s, 1) (sum_i a_i d_i(0) / s - |that mean|^2).
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.balls.algebra.clouds import center_products
from mtlopt.balls.form import Ball, Proposal
from mtlopt.core.evidence import Evidence
from mtlopt.linalg.rounding import UNIT, Rounded, added, gamma, scaled, total

# Gathering more than this share of the rows is slower than one product with them all.
_MOST_GATHERED = 0.1


class _Survey(NamedTuple):
    """The dual value, and reaches that are each within `slip`. Other rows reach less than these."""

    dual: Rounded
    rows: Array
    reaches: Array
    slip: float
    center: Array | None = None


def check(ball: Ball, witness: Proposal) -> Evidence:
    """A centre without weights gets its value, and no bound."""
    support, weights = np.array(witness.support, np.intp), np.array(witness.weights, float)
    center = None if witness.center is None else np.array(witness.center, float)
    if not _is_feasible(ball, support, weights, center):
        return Evidence()
    order = np.argsort(support)
    support, weights, mass = support[order], weights[order], math.fsum(weights)
    alpha = weights / (mass or 1.0)
    if ball.points.kernel is None:
        survey = _in_ordinary_space(ball, support, alpha, center)
        cause = "float64 cannot place a centre so far from the origin: subtract the points' mean"
    else:
        survey = _in_feature_space(ball, support, alpha)
        cause = "the radius is tiny beside the kernel's values: centre the points, or raise gamma"
    radius, primal = _best_radius(ball, survey.reaches, survey.slip)
    point = {"radius": np.array(radius), "support": support, "weights": alpha}
    if survey.center is not None:
        point["center"] = survey.center
        if center is None and primal.value > survey.dual.value:
            # Rounding the centre itself costs up to this much, which no solving removes.
            lost = 2 * radius * UNIT * math.sqrt(survey.center @ survey.center)
            lost = min(lost, primal.value - survey.dual.value) / 2
            primal = Rounded(primal.value - lost, primal.error + lost + 2 * UNIT * primal.value)
    dual = scaled(min(mass, 1.0), survey.dual) if mass else Rounded(-math.inf)
    duals = {"support": support, "weights": weights}
    products = {"rows": survey.rows, "reaches": survey.reaches}
    read = Proposal(support, weights)
    return Evidence(primal, dual, point, duals, primal.upper == 0, cause, products, witness=read)


def _is_feasible(ball: Ball, support: Array, weights: Array, center: Array | None) -> bool:
    if support.ndim != 1 or support.shape != weights.shape:
        return False
    if center is None:
        has_center = len(support) > 0
    else:
        is_ordinary = ball.points.kernel is None and center.shape == ball.points.origin.shape
        has_center = is_ordinary and bool(np.isfinite(center).all())
    is_inside = (support >= 0) & (support < len(ball)) & (weights > 0) & (weights <= min(ball.C, 2))
    return has_center and bool(is_inside.all()) and len(np.unique(support)) == len(support)


def _dual(ball: Ball, support: Array, alpha: Array, norm: float, rounding: float) -> Rounded:
    # By Jensen's inequality, the terms of the mean's squared `norm` add up to at most `height`.
    height = float(alpha @ ball.heights[support])
    return Rounded(height - norm, 2 * rounding * abs(height))


def _in_ordinary_space(ball: Ball, support: Array, alpha: Array, center: Array | None) -> _Survey:
    points, heights = ball.points, ball.heights
    points.check_unchanged()
    mean = alpha @ points[support]
    rounding = gamma(int(np.count_nonzero(mean)) + points.length + 2 * len(support) + 10)
    dual = _dual(ball, support, alpha, float(mean @ mean), rounding)
    center = points.origin + mean if center is None else center
    shift = center - points.origin
    # An entry meets two subtractions, a sum along its row, and the additions of the other terms.
    norm, rounding = total(shift * shift, 3), gamma(points.length + 6)
    # Some point reaches the dual value, and by the triangle inequality none near the origin does.
    level = max(dual.lower, 0.0) if math.isinf(ball.C) else 0.0
    near = max(math.sqrt(level) * (1 - rounding) - math.sqrt(norm.upper) * (1 + rounding), 0.0)
    rows = np.flatnonzero(heights >= near**2)
    if len(rows) <= _MOST_GATHERED * len(ball):
        heights = heights[rows]
        reaches = points[rows] @ (-2 * shift)
    else:
        rows, reaches = np.arange(len(ball)), points.products(-2 * shift)
    reaches += heights
    reaches += norm.value
    slip = rounding * (math.sqrt(heights.max()) + math.sqrt(norm.value)) ** 2 + norm.error
    return _Survey(dual, rows, reaches, slip, center)


def _in_feature_space(ball: Ball, support: Array, alpha: Array) -> _Survey:
    points, rows = ball.points, np.arange(len(ball))
    if points.coincide:
        reaches = np.zeros(len(ball)) if ball.delta is None else ball.delta**2
        return _Survey(total(alpha * reaches[support], 4), rows, reaches, UNIT * reaches.max())
    anchors = points.anchors(support)
    products = center_products(points.kernel, points.X, anchors, alpha)
    norm = float(alpha @ products[support])
    rounding = points.kernel.rounding(points.X, anchors) + gamma(2 * len(support) + 8)
    # A reach is k_ii - 2 <phi_i, c> + |c|^2, and none of the three exceeds the greatest height.
    slip = 4 * rounding * float(ball.heights.max())
    dual = _dual(ball, support, alpha, norm, rounding)
    return _Survey(dual, rows, ball.heights - 2 * products + norm, slip)


def _best_radius(ball: Ball, reaches: Array, slip: float) -> tuple[float, Rounded]:
    """The radius that leaves out as many points as C allows, and the objective with it."""
    outside = min(int(1 / ball.C), len(reaches) - 1)
    edge = np.partition(reaches, -1 - outside)[-1 - outside] if outside else reaches.max()
    # Rounded upward, so that its exact square is no less than the exact reach.
    radius = math.sqrt(max(edge + slip, 0.0)) * (1 + 4 * UNIT)
    # The objective is taken `slip` too high, which is also the most that it can be too high by.
    value = added(Rounded(radius * radius - slip, slip + 2 * UNIT * radius * radius))
    if outside:
        excess = total(reaches[reaches > edge] - edge)
        value = added(value, scaled(ball.C, excess))
    return radius, value
