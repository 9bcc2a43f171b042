"""What comes between a method and the check. Nothing here is trusted.

x = clipped to its box, and moved to sum to zero if the bias is free       `Repair.feasible`
x gets more digits, where long features magnify its last bit               `feasibility/`
the model's scale, its free bias and FrMTL's rho = the best for its scores `Repair.best_scalars`
"""

from functools import cached_property

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.norms import bracketed_root
from mtlopt.machines.check import Scalars
from mtlopt.machines.feasibility.iterative_refinement import Refinement
from mtlopt.machines.form import ILL_CONDITIONED, Machine, Proposal
from mtlopt.optimize.dual_qp import dual_box
from mtlopt.optimize.line_search import exact_length

_MOST_SCALING_STEPS = 20
_FALLBACK_SUPPORT = 64


class Repair:
    def __init__(self, machine: Machine, tol: float = 0.0) -> None:
        self.machine, self.loss, self._tol = machine, machine.loss, tol
        self.lower, self.upper = dual_box(self.loss)
        _, linear, self.width = self.loss.conjugate_pieces or (0.0, 0.0, 0.0)
        #: The scores at which a loss with a kink has it, give or take `width`.
        self.target = linear - machine.centered

    def __call__(self, proposal: Proposal) -> Proposal:
        dual = self.feasible(np.nan_to_num(proposal.dual, posinf=0, neginf=0))
        if self.machine.examples.is_linear:
            is_noisy = self.machine.conditioning.max() > ILL_CONDITIONED
        else:
            is_noisy = proposal.weights is not None and proposal.pivots is None
        if not is_noisy or self._refinement is None:
            return proposal._replace(dual=dual)
        dual, low = self._refinement(dual, proposal.weights)
        return proposal._replace(dual=dual, low=low if low.any() else None)

    @cached_property
    def _refinement(self) -> Refinement | None:
        if (explicit := self.machine.explicit) is None:
            return None
        return Refinement(self.machine, explicit, self.lower, self.upper, self._tol)

    def feasible(self, dual: Array) -> Array:
        dual = np.clip(dual, self.lower, self.upper)
        if self.machine.learns_margin and not dual.any():
            # Any x but 0 proves something, and a small support is quick to check.
            some = slice(None, None, -(-len(dual) // _FALLBACK_SUPPORT))
            dual[some] = (self.machine.signs * self.loss.weights)[some]
            return dual
        if not self.machine.free_bias or abs(excess := dual.sum()) <= EPSILON * np.abs(dual).sum():
            return dual
        # Moving the entries that are off their bounds costs nothing to first order.
        slack = self._slack(dual)
        if abs(excess) <= slack.sum():
            return np.clip(dual - slack * (excess / slack.sum()), self.lower, self.upper)
        heavier = dual * excess > 0
        return np.where(heavier, dual * (dual[~heavier].sum() / -dual[heavier].sum()), dual)

    def best_scalars(self, scores: Array, radius: Array, penalty: float) -> Scalars:
        """Choose the model's scale, its free bias and FrMTL's rho."""
        if self.machine.learns_margin:
            return self._best_margin(scores, radius, penalty)
        bias, signs = self.best_bias(scores), self.machine.signs
        scales = [1.0]
        if not self.loss.smooth and self.loss.natural_scale:
            # With a large C, it pays to enlarge a separating model until no margin falls short.
            margins, wanted = signs * (scores + bias), signs * self.target
            margins -= radius + 4 * EPSILON * (np.abs(margins) + abs(bias) + np.abs(wanted))
            if (short := margins < wanted).any() and margins[short].min() > 0:
                scales.append(float((wanted[short] / margins[short]).max()))
        fits = [(self._cost(scores, radius, penalty, s, bias), s, s * bias) for s in scales]
        _, scale, bias = min([self._constant_fit, *fits])
        return Scalars(scale, self.machine.level + bias)

    def _cost(
        self, scores: Array, radius: Array, penalty: float, scale: float, bias: float
    ) -> float:
        z = scale * (scores + bias) + self.machine.centered
        rounding = (
            0.0 if self.loss.smooth else self.loss.max_change(z, radius + EPSILON * np.abs(z))
        )
        return scale**2 * penalty + self.loss.value(z) + rounding

    @cached_property
    def _constant_fit(self) -> tuple[float, float, float]:
        bias = self.best_bias(np.zeros(len(self.target)))
        return self.loss.value(bias + self.machine.centered), 0.0, bias

    @cached_property
    def _kinks(self) -> tuple[Array, Array, Array, Array] | None:
        return self.loss.linear_segments()

    def _slack(self, dual: Array) -> Array:
        """How far each entry can move before it meets a bound, or a kink of the conjugate."""
        size = np.abs(dual) if self.width else np.full(len(dual), np.abs(dual).max())
        if self.loss.conjugate_pieces is None and self._kinks is not None:
            example, left, _, _ = self._kinks
            np.minimum.at(size, example, np.abs(dual[example] + self.loss.weights[example] * left))
        return np.clip(np.minimum(dual - self.lower, self.upper - dual), 0, size)

    def best_bias(self, scores: Array) -> float:
        """It is measured from the machine's level."""
        if not self.machine.free_bias:
            return 0.0
        if self.loss.smooth:
            return self._stationary_bias(scores + self.machine.centered)
        z = scores + self.machine.centered
        if self._kinks is None:
            far = 1e3 * (self.machine.unit + float(np.abs(z).max()))
            return bracketed_root(lambda b: float(self.loss.gradient(z + b).sum()), -far, far)
        # A weighted quantile: each kink adds to the slope what its example's x can change by.
        example, left, right, places = self._kinks
        kinks, jumps = places - z[example], self.loss.weights[example] * (right - left)
        order = np.argsort(kinks)
        slopes = np.cumsum(jumps[order]) - self.upper.sum()
        # Where the loss is flat between two kinks, take the middle.
        ends = np.searchsorted(slopes, np.array([-1e-9, 1e-9]) * jumps.min())
        return float(kinks[order[np.minimum(ends, len(order) - 1)]].mean())

    def _stationary_bias(self, z: Array) -> float:
        bias, step = -float(z.mean()), 0.0
        # A step that is tiny beside this is only rounding.
        size = self.loss.natural_scale or float(np.abs(z + bias).mean())

        def slope(length: float) -> tuple[float, float]:
            at = z + (bias + length * step)
            return step * self.loss.gradient(at).sum(), step**2 * self.loss.curvature(at).sum()

        for _ in range(6):  # each search gains three digits or more
            step = -self.loss.gradient(z + bias).sum() / self.loss.curvature(z + bias).sum()
            if not abs(step) > EPSILON * (abs(bias) + size):
                break
            bias += step * exact_length(slope)
        return float(bias)

    def _best_margin(self, scores: Array, radius: Array, penalty: float) -> Scalars:
        # The model rho u f costs rho^2 P(u) - rho, where P is a squared-hinge SVM's objective.
        # So Newton's method finds u, and then rho = 1 / (2P).
        margins, cost = self.machine.signs * scores, 2 * self.loss.weights
        weighted = cost * margins
        best, u, short = (float(cost.sum()) / 2, 0.0), 0.0, np.ones(len(cost), dtype=bool)
        for _ in range(_MOST_SCALING_STEPS):
            active = weighted * short
            curvature = 2 * penalty + float(active @ margins)
            previous, u = u, max(float(active.sum()), 0.0) / curvature if curvature else 0.0
            slack = np.maximum(1 - u * margins, 0)
            best = min(best, (u * u * penalty + float(slack @ (cost * slack)) / 2, u))
            short = slack > 0
            if abs(u - previous) <= 1e-9 * u:
                break
        # With a large C, even a shortfall of rounding size costs more than enlarging the model.
        if (least := float((margins - radius).min())) > 0:
            u = (1 + 16 * EPSILON) / least
            rounding = float(cost @ (best[1] * radius + 2 * EPSILON) ** 2)
            best = (u * u * penalty, u) if u * u * penalty < best[0] + rounding else best
        rho = 1 / (2 * best[0]) if best[0] > 0 else 1.0
        return Scalars(rho * best[1], rho=rho)
