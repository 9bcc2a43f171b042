"""The check of a ball (`form.py`). The upper bound is the best radius about the proposed centre.

For 0 <= a <= C with the sum s, the objective is at least (1 - s) R^2 + sum_i a_i d_i(c). That sum
is least at the mean of the points under a / s, and R^2 lies between 0 and the objective. So the
optimum is at least

    min(s, 1) (sum_i a_i d_i(0) / s - |that mean|^2).
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.balls.algebra.clouds import Cloud, KernelCloud, center_products
from mtlopt.balls.form import Ball, Proposal
from mtlopt.core.evidence import Evidence
from mtlopt.linalg.rounding import UNIT, Rounded, added, gamma, scaled, total

# Gathering more than this share of the rows is slower than one product with them all.
_MOST_GATHERED = 0.1


class _Measured(NamedTuple):
    """The dual value, and distances that are each within `error`. Other rows are nearer."""

    dual: Rounded
    rows: Array
    distances: Array
    error: float
    center: Array | None = None


def check(ball: Ball, proposal: Proposal) -> Evidence:
    """A centre without weights gets its value, and no bound."""
    support, weights = np.array(proposal.support, np.intp), np.array(proposal.weights, float)
    center = None if proposal.center is None else np.array(proposal.center, float)
    if not _is_feasible(ball, support, weights, center):
        return Evidence()
    order = np.argsort(support)
    support, weights, mass = support[order], weights[order], math.fsum(weights)
    alpha = weights / (mass or 1.0)
    if isinstance(ball.points, Cloud):
        measured = _in_ordinary_space(ball, ball.points, support, alpha, center)
        cause = "float64 cannot place a centre so far from the origin: subtract the points' mean"
    else:
        measured = _in_feature_space(ball, ball.points, support, alpha)
        cause = "the radius is tiny beside the kernel's values: centre the points, or raise gamma"
    radius, primal = _best_radius(ball, measured.distances, measured.error)
    point = {"radius": np.array(radius), "support": support, "weights": alpha}
    if measured.center is not None:
        point["center"] = measured.center
        if center is None and primal.value > measured.dual.value:
            # Rounding the centre itself costs up to this much, which no solving removes.
            lost = 2 * radius * UNIT * math.sqrt(measured.center @ measured.center)
            lost = min(lost, primal.value - measured.dual.value) / 2
            primal = Rounded(primal.value - lost, primal.error + lost + 2 * UNIT * primal.value)
    dual = scaled(min(mass, 1.0), measured.dual) if mass else Rounded(-math.inf)
    duals = {"support": support, "weights": weights}
    products = {"rows": measured.rows, "distances": measured.distances}
    read = Proposal(support, weights)
    return Evidence(primal, dual, point, duals, primal.upper == 0, cause, products, witness=read)


def _is_feasible(ball: Ball, support: Array, weights: Array, center: Array | None) -> bool:
    if support.ndim != 1 or support.shape != weights.shape:
        return False
    if center is None:
        has_center = len(support) > 0
    else:
        is_ordinary = isinstance(ball.points, Cloud) and center.shape == ball.points.origin.shape
        has_center = is_ordinary and bool(np.isfinite(center).all())
    is_inside = (support >= 0) & (support < len(ball)) & (weights > 0) & (weights <= min(ball.C, 2))
    return has_center and bool(is_inside.all()) and len(np.unique(support)) == len(support)


def _dual(ball: Ball, support: Array, alpha: Array, norm: float, rounding: float) -> Rounded:
    # By Jensen's inequality, the terms of the mean's squared `norm` add up to at most `moment`.
    moment = float(alpha @ ball.from_origin[support])
    return Rounded(moment - norm, 2 * rounding * abs(moment))


def _in_ordinary_space(
    ball: Ball, points: Cloud, support: Array, alpha: Array, center: Array | None
) -> _Measured:
    from_origin = ball.from_origin
    points.check_unchanged()
    mean = alpha @ points[support]
    rounding = gamma(int(np.count_nonzero(mean)) + points.length + 2 * len(support) + 10)
    dual = _dual(ball, support, alpha, float(mean @ mean), rounding)
    center = points.origin + mean if center is None else center
    shift = center - points.origin
    # An entry meets two subtractions, a sum along its row, and the additions of the other terms.
    norm, rounding = total(shift * shift, 3), gamma(points.length + 6)
    # Some distance is at least the dual value; by the triangle inequality, none near the origin.
    level = max(dual.lower, 0.0) if math.isinf(ball.C) else 0.0
    near = max(math.sqrt(level) * (1 - rounding) - math.sqrt(norm.upper) * (1 + rounding), 0.0)
    rows = np.flatnonzero(from_origin >= near**2)
    if len(rows) <= _MOST_GATHERED * len(ball):
        from_origin = from_origin[rows]
        distances = points[rows] @ (-2 * shift)
    else:
        rows, distances = np.arange(len(ball)), points.products(-2 * shift)
    distances += from_origin
    distances += norm.value
    error = rounding * (math.sqrt(from_origin.max()) + math.sqrt(norm.value)) ** 2 + norm.error
    return _Measured(dual, rows, distances, error, center)


def _in_feature_space(ball: Ball, points: KernelCloud, support: Array, alpha: Array) -> _Measured:
    rows = np.arange(len(ball))
    if points.coincide:
        distances = np.zeros(len(ball)) if ball.delta is None else ball.delta**2
        return _Measured(
            total(alpha * distances[support], 4), rows, distances, UNIT * distances.max()
        )
    anchors = points.anchors(support)
    products = center_products(points.kernel, points.X, anchors, alpha)
    norm = float(alpha @ products[support])
    rounding = points.kernel.rounding(points.X, anchors) + gamma(2 * len(support) + 8)
    # A distance is k_ii - 2 <phi_i, c> + |c|^2, and none of the three exceeds the greatest d_i(0).
    error = 4 * rounding * float(ball.from_origin.max())
    dual = _dual(ball, support, alpha, norm, rounding)
    return _Measured(dual, rows, ball.from_origin - 2 * products + norm, error)


def _best_radius(ball: Ball, distances: Array, error: float) -> tuple[float, Rounded]:
    """The radius that leaves out as many points as C allows, and the objective with it."""
    outside = min(int(1 / ball.C), len(distances) - 1)
    edge = np.partition(distances, -1 - outside)[-1 - outside] if outside else distances.max()
    # Rounded upward, so that its exact square is no less than the exact distance.
    radius = math.sqrt(max(edge + error, 0.0)) * (1 + 4 * UNIT)
    # The objective is taken `error` too high, which is also the most that it can be too high by.
    value = added(Rounded(radius * radius - error, error + 2 * UNIT * radius * radius))
    if outside:
        excess = total(distances[distances > edge] - edge)
        value = added(value, scaled(ball.C, excess))
    return radius, value
