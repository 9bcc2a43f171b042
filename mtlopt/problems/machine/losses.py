"""The two machines: rMTL's hinge with a box for its dual, and FrMTL's square with a simplex."""

from functools import cached_property

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.problems.machine.program import Fit, Machine

_MOST_SCALING_STEPS = 20
# Enough to lift a margin that rounding left just short of its target.
_NUDGE = 1 + 1e-12


class RMTL(Machine):
    """min Omega(w) + sum_i cost_i max(0, target_i - y_i f(x_i))."""

    squared = False

    @cached_property
    def rounding_level(self) -> float:
        return EPSILON / max(1 / self.examples.cost.sum(), self.examples.diagonal.max())

    def feasible(self, dual: Array) -> Array:
        dual, sign = np.clip(dual, 0, self.upper), self.examples.sign
        if not self.free_bias or abs(excess := sign @ dual) <= 8 * EPSILON * dual.sum():
            return dual
        # Moving the entries that are off their bounds costs nothing to first order.
        room = np.minimum(dual, self.upper - dual)
        if abs(excess) <= room.sum():
            return dual - sign * room * (excess / room.sum())
        heavier = sign * excess > 0
        return np.where(heavier, dual * (dual[~heavier].sum() / dual[heavier].sum()), dual)

    def formula(self) -> str:
        return "Omega(w) + C * sum_i max(0, 1 - y_i f(x_i))"

    def latex(self) -> str:
        return r"\Omega(w) + C \sum_i \max(0,\, 1 - y_i f(x_i))"

    def _dual_value(self, dual: Array, curvature: float) -> float:
        return float(self.examples.target @ dual) - curvature / 2

    def _fit(self, scores: Array, penalty: float) -> Fit:
        sign, target, cost = self.examples.sign, self.examples.target, self.examples.cost
        offset = self._best_offset(scores) if self.free_bias else 0.0
        margins = sign * (scores + offset)
        scales = [1.0]
        # With a large C, it pays to enlarge a separating model until no margin falls short.
        if (short := margins < target).any() and margins[short].min() > 0:
            scales.append(_NUDGE * float((target[short] / margins[short]).max()))
        return min(
            Fit(s * s * penalty + float(cost @ np.maximum(target - s * margins, 0)), s, s * offset)
            for s in scales
        )

    def _best_offset(self, scores: Array) -> float:
        """A weighted quantile: each kink of the loss adds its example's cost to the slope."""
        sign, cost = self.examples.sign, self.examples.cost
        kinks = sign * self.examples.target - scores
        order = np.argsort(kinks)
        slopes = np.cumsum(cost[order]) - cost[sign > 0].sum()
        # Where the loss is flat between two kinks, take the middle.
        ends = np.searchsorted(slopes, np.array([-1e-9, 1e-9]) * cost.min())
        return float(kinks[order[np.minimum(ends, len(order) - 1)]].mean())


class FrMTL(Machine):
    """min Omega(w) - rho + sum_i cost_i max(0, rho - y_i f(x_i))^2 / 2."""

    squared = True

    @cached_property
    def rounding_level(self) -> float:
        return EPSILON / float(self.examples.cost.sum())

    def feasible(self, dual: Array) -> Array:
        dual = np.maximum(dual, 0)
        if not dual.any():
            dual = self.examples.cost
        return dual / dual.sum()

    def formula(self) -> str:
        return "Omega(w) - rho + C/2 * sum_i max(0, rho - y_i f(x_i))^2"

    def latex(self) -> str:
        return r"\Omega(w) - \rho + \frac{C}{2} \sum_i \max(0,\, \rho - y_i f(x_i))^2"

    def _dual_value(self, dual: Array, curvature: float) -> float:
        return -(curvature + float(dual @ (self.ridge * dual))) / 2

    def _fit(self, scores: Array, penalty: float) -> Fit:
        # The model rho u f costs rho^2 P(u) - rho, where P is a squared-hinge SVM's objective.
        # So Newton's method finds u, and then rho = 1 / (2P).
        margins, cost = self.examples.sign * scores, self.examples.cost
        weighted = cost * margins
        best, u, short = (float(cost.sum()) / 2, 0.0), 0.0, np.ones(len(cost), dtype=bool)
        for _ in range(_MOST_SCALING_STEPS):
            pull = weighted * short
            curvature = 2 * penalty + float(pull @ margins)
            previous, u = u, max(float(pull.sum()), 0.0) / curvature if curvature else 0.0
            slack = np.maximum(1 - u * margins, 0)
            best = min(best, (u * u * penalty + float(slack @ (cost * slack)) / 2, u))
            short = slack > 0
            if abs(u - previous) <= 1e-9 * u:
                break
        rho = 1 / (2 * best[0])
        return Fit(-rho / 2, rho * best[1], rho=rho)
