"""Newton's method on the weights of explicit features.

Both machines have multipliers a = clip(center + slope cost (target - margin), 0, upper).
With center 0 and slope 1, that is FrMTL's squared hinge itself. For rMTL it is the hinge with its
corner rounded, and moving the center to a is the method of multipliers, which ends at the hinge.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.problems.machine.features import Features
from mtlopt.problems.machine.program import Machine, Proposal
from mtlopt.solvers.machine.newton_system import NewtonSystem

_MOST_STEPS = 1_000
_MOST_STEPS_WITHOUT_GAIN = 60
_MOST_LINE_STEPS = 40
_SLOPE_GROWTH = 4.0
_STEEPEST = 1e6
_STIFFEST_START = 1e4


class Iterate(NamedTuple):
    """A point, with its objective and relative gap as an SVM on these features alone."""

    dual: Array
    features: Features
    weights: Array
    objective: float
    gap: float

    @property
    def proposal(self) -> Proposal:
        return Proposal(self.dual, self.features, self.weights)


def newton_steps(
    program: Machine, features: Features, weights: Array, dual: Array, memory: float
) -> Iterator[Iterate]:
    """Yield the starting point and every step after it, until rounding stops the progress."""
    state = _State(program, features, weights, dual, memory)
    best, best_step = np.inf, 0
    for step in range(_MOST_STEPS):
        objective, stationarity, complementarity = state.measure()
        gap = (stationarity + complementarity) / objective if objective > 0 else 0.0
        yield Iterate(state.dual, features, state.weights, objective, gap)
        if gap * objective < 0.99 * best:
            best, best_step = gap * objective, step
        if gap <= EPSILON or step - best_step > _MOST_STEPS_WITHOUT_GAIN:
            return
        if not program.squared and (stationarity <= 0.2 * complementarity or state.settled):
            state.move_center()
        state.step(accuracy=min(0.1, max(gap, 1e-8) ** 0.25))


class _State:
    def __init__(
        self, program: Machine, features: Features, weights: Array, dual: Array, memory: float
    ) -> None:
        self.program, self.examples, self.features = program, program.examples, features
        self.M = self.examples.task_kernel
        self.system = NewtonSystem(features, self.examples.cost, memory)
        self.center: Array | float = 0.0
        self.slope = 1.0
        if not program.squared:
            # Multipliers may be as small as 1 / G_ii, which a steep first slope cannot resolve.
            stiffness = float(np.mean(self.examples.cost * self.examples.diagonal))
            self.center, self.slope = dual, 1 / (2 + stiffness / _STIFFEST_START)
        self.weights, self.bias = weights, 0.0
        self.shortfall = self.examples.target.copy()
        if weights.any():
            self.shortfall -= self.examples.sign * features.scores(self.M @ weights)
        #: Whether the last step left every example on its side, and so ended at the minimum.
        self.settled = False
        self._refresh()

    def measure(self) -> tuple[float, float, float]:
        """The objective, and the two parts of the gap."""
        cost, excess = self.examples.cost, np.maximum(self.shortfall, 0)
        penalty = float(np.vdot(self.weights, self.M @ self.weights)) / 2
        stationarity = float(np.vdot(self.descent, self.M @ self.descent)) / 2
        if self.program.squared:
            return penalty + float(self.dual @ excess) / 2, stationarity, 0.0
        loss = float(cost @ excess)
        stationarity += abs(self.imbalance) * (1 + abs(self.bias))
        return penalty + loss, stationarity, max(loss - float(self.dual @ self.shortfall), 0.0)

    def move_center(self) -> None:
        self.center, self.slope = self.dual, min(self.slope * _SLOPE_GROWTH, _STEEPEST)
        self._refresh()

    def step(self, accuracy: float) -> None:
        sides = self._sides()
        direction, bias_step = self._direction(sides == 1, accuracy)
        image = self.M @ direction
        gain = self.examples.sign * (self.features.scores(image) + bias_step)
        length = self._line_search(
            float(np.vdot(self.weights, image)), float(np.vdot(direction, image)), gain
        )
        self.weights = self.weights + length * direction
        self.bias += length * bias_step
        self.shortfall -= length * gain
        self._refresh()
        self.settled = np.array_equal(sides, self._sides())

    def _sides(self) -> Array:
        """0 for a multiplier at zero, 1 for one in play, 2 for one at its upper bound."""
        return (self.dual > 0).astype(np.int8) + (self.dual >= self.program.upper)

    def _unclipped(self) -> Array:
        return self.center + self.slope * self.examples.cost * self.shortfall

    def _refresh(self) -> None:
        self.dual = np.clip(self._unclipped(), 0, self.program.upper)
        coefficients = self.examples.sign * self.dual
        self.descent = self.features.gather(coefficients) - self.weights
        self.imbalance = float(coefficients.sum()) if self.program.free_bias else 0.0

    def _direction(self, in_play: Array, accuracy: float) -> tuple[Array, float]:
        self.system.update(in_play)
        if not self.program.free_bias:
            return self.system.solve([self.descent], self.slope, accuracy)[0], 0.0
        # The free bias is one more unknown, eliminated through its Schur complement.
        weight = self.slope * self.examples.cost * in_play
        coupling = self.features.gather(weight)
        plain, response = self.system.solve([self.descent, coupling], self.slope, accuracy / 10)
        image = self.M @ coupling
        own = float(weight.sum()) or self.slope * float(self.examples.cost.min())
        schur = max(own - float(np.vdot(image, response)), 16 * EPSILON * own)
        bias_step = (self.imbalance - float(np.vdot(image, plain))) / schur
        return plain - bias_step * response, bias_step

    def _line_search(self, linear: float, quadratic: float, gain: Array) -> float:
        """The root of the piecewise linear derivative, by Newton's method within a bracket."""
        start, rate = self._unclipped(), self.slope * self.examples.cost * gain
        low, high, length = 0.0, np.inf, 1.0
        initial = abs(linear - float(self.dual @ gain))
        for _ in range(_MOST_LINE_STEPS):
            unclipped = start - length * rate
            dual = np.clip(unclipped, 0, self.program.upper)
            derivative = linear + length * quadratic - float(dual @ gain)
            if abs(derivative) <= 1e-3 * initial:
                return length
            low, high = (length, high) if derivative < 0 else (low, length)
            curvature = quadratic + float((rate * (dual == unclipped)) @ gain)
            length -= derivative / curvature if curvature > 0 else np.inf
            if not low < length < high:
                length = 2 * low if high == np.inf else math.sqrt(low * high) or high / 8
        return low
