"""Newton's method on the weights of explicit features (Keerthi and DeCoste, 2005).

    x = -loss'(scores);   (I + Gram M) D = features'x - U;   U += t D

A loss with kinks has x = clip(center + rho (target - scores)) instead, which rounds its corners.
Moving the center to x is the method of multipliers, which ends at the loss itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.core.method import Progress
from mtlopt.machines.algebra.features import Features
from mtlopt.machines.form import ILL_CONDITIONED, Machine
from mtlopt.machines.methods.dual import Dual
from mtlopt.machines.methods.newton_system import NewtonSystem
from mtlopt.optimize.augmented_newton import Line, augmented_newton

_MOST_STEPS = 1_000
_MOST_STEPS_WITHOUT_GAIN = 60
_STEPS_PER_REPORT = 5
_LEAST_GAIN = 1e-8
_STEEPEST = 1e6
_STIFFEST_START = 1e4
_LEAP = 100.0
# On new features, the multipliers go back about one round.
_SOFTENING = 4.0
# The repair removes this share of a stiff column's sum at no cost that matters.
_NOISE = 1e-11


class Iterate(NamedTuple):
    """A point, with its objective and relative gap as a machine on these features alone."""

    dual: Array
    weights: Array
    objective: float
    gap: float
    bias: float
    rho: float


def proposals_of_newton(
    machine: Machine, x: Array, progress: Progress, memory: float, rarity: int = 1
) -> Iterator[tuple[Array, Array]]:
    """The x and U that are worth a check, on a linear kernel's own features.

    Where checks are costly, `rarity` says by what factor to ask for fewer.
    """
    features, e = machine.features, machine.examples
    # Sparse or wide rows make a product with the data cheaper than one with the Gram matrices.
    stored = e.X.nnz / e.X.shape[0] if sp.issparse(e.X) else features.size
    if features.size > 300 and e.n_tasks * features.size**2 > 20 * len(e) * stored:
        memory = 0
    weights = features.gather(x) if x.any() else np.zeros((e.n_tasks, features.size))
    # A stiff column's weights cannot be rebuilt from x, whose noise it magnifies.
    weights[:, machine.conditioning > ILL_CONDITIONED] = 0
    for step, iterate in enumerate(newton_steps(machine, features, weights, x, memory), start=1):
        is_due = step % (rarity * _STEPS_PER_REPORT) == 0 or progress.seconds_left <= 0
        if iterate.gap <= 10 / rarity * progress.tol or is_due:
            yield iterate.dual, iterate.weights
    yield iterate.dual, iterate.weights


def newton_steps(
    machine: Machine,
    features: Features,
    weights: Array,
    dual: Array,
    memory: float,
    earlier: Iterate | None = None,
) -> Iterator[Iterate]:
    """Yield the starting point and every step after it, until rounding stops the progress.

    An `earlier` iterate, on like features, hands on its free bias and its rho.
    """
    state = _Lagrangian(machine, features, weights, dual, memory, not machine.loss.smooth, earlier)
    yield from _until_stalled(state)
    if not state.has_multipliers and state.dual.is_exact and state.bend > ILL_CONDITIONED:
        # Where huge features separate the classes, a smooth loss is as good as a constraint.
        yield from _until_stalled(
            _Lagrangian(machine, features, 0 * weights, 0 * dual, memory, True)
        )


def _until_stalled(state: "_Lagrangian") -> Iterator[Iterate]:
    best, lowest, patience = np.inf, np.inf, 0
    for _ in zip(range(_MOST_STEPS), augmented_newton(state), strict=False):
        yield Iterate(state.x, state.weights, state.objective, state.gap, state.bias, state.rho)
        patience += 1
        if state.gap * state.objective < 0.99 * best or state.is_idle:
            best, patience = state.gap * state.objective, 0
        if state.objective < (1 - _LEAST_GAIN) * lowest:
            lowest, patience = state.objective, 0
        if not state.gap > EPSILON or patience > _MOST_STEPS_WITHOUT_GAIN:
            return


class _Lagrangian:
    def __init__(
        self,
        machine: Machine,
        features: Features,
        weights: Array,
        x: Array,
        memory: float,
        has_multipliers: bool,
        earlier: Iterate | None = None,
    ) -> None:
        self.machine, self.features, self.M = machine, features, machine.examples.task_kernel
        self.dual = dual = Dual(machine)
        self.has_multipliers, self.center = has_multipliers, x
        self.rho, self.objective, self.gap = 1.0, np.inf, np.inf
        #: Whether the last round was too soft to change anything, and the objective it ended at.
        self.is_idle, self._last_round = False, np.inf
        self.bend = float(np.mean(dual.cost * machine.examples.rough_diagonal))
        self._score_unit = dual.unit if dual.is_kinked else 1.0
        if has_multipliers:
            # Multipliers may be as small as 1 / G_ii, which a steep first slope cannot resolve.
            self.rho = 1 / (2 * self._score_unit + self.bend / _STIFFEST_START)
            if earlier:
                self.rho = max(self.rho, earlier.rho / _SOFTENING)
        self.noise, extents = np.zeros(features.size), np.ones(features.size)
        if machine.examples.is_linear and features is machine.features:
            extents[:-1] = features.extents[:-1]
            if len(noisy := np.flatnonzero(machine.conditioning[:-1] > ILL_CONDITIONED)):
                extents[noisy] = _usual_sizes(machine.examples.X[:, noisy])
                self.noise[noisy] = _NOISE * extents[noisy]
        # With no example in play, a stiff column's step would be too long for any line search.
        damping = self.noise * extents * dual.cost.min() / 100
        self.system = NewtonSystem(features, extents, damping, memory)
        self.weights, self.bias = weights, earlier.bias if earlier else 0.0
        #: target - scores. Kept up step by step, it has all its digits where it is near zero.
        self.shortfall = dual.target.copy() if dual.is_exact else -machine.centered
        self.shortfall -= self.bias
        if weights.any():
            self.shortfall -= features.scores(self.M @ weights)
        #: Whether the last step left every example on its side, and so ended at the minimum.
        self.settled = False
        self.x, self._sums = np.zeros(len(x)), np.zeros(weights.shape)
        self._refresh()

    def stationarity(self) -> tuple[float, float]:
        """It also measures `objective` and `gap`, which is the sum of two parts."""
        dual, x, descent = self.dual, self.x, self.descent
        if self.noise.any():
            noise = np.outer(self.machine.examples.task_sums(np.abs(x)), self.noise)
            descent = descent - np.clip(descent, -noise, noise)
        stationarity = float(np.vdot(descent, self.M @ descent)) / 2
        stationarity += abs(self.imbalance) * (dual.unit + abs(self.bias))
        loss, complementarity = self._loss(), 0.0
        if self.has_multipliers:
            complementarity = max(loss - self._proved_by(x), 0.0)
        self.objective = float(np.vdot(self.weights, self.M @ self.weights)) / 2 + loss
        self.gap = (stationarity + complementarity) / self.objective if self.objective > 0 else 0.0
        return stationarity, np.inf if self.settled else 0.2 * complementarity

    def max_rho(self) -> float:
        return _STEEPEST / self._score_unit

    def recenter(self, rho: float) -> None:
        if not self.has_multipliers:
            return
        is_unchanged = abs(self.objective - self._last_round) <= 1e-3 * self.objective
        self.is_idle = is_unchanged and self.gap > 0.5 and rho * _LEAP * self._score_unit < 1
        self.center, self._last_round = self.x, self.objective
        self.rho = rho * _LEAP if self.is_idle else rho
        self._refresh()

    def newton_line(self) -> Line:
        direction, bias_step = self._direction(min(0.1, max(self.gap, 1e-8) ** 0.25))
        image = self.M @ direction
        gain = self.features.scores(image) + bias_step
        linear, quadratic = float(np.vdot(self.weights, image)), float(np.vdot(direction, image))
        squares = gain * gain

        def slope(length: float) -> tuple[float, float]:
            x, curvature = self.x, self.curvature
            if length:
                x, curvature = self._multipliers(self.shortfall - length * gain)
            first = linear + length * quadratic - float(x @ gain)
            return first, quadratic + self.rho * float(curvature @ squares)

        def move(length: float) -> None:
            x, curvature = self.x, self.curvature
            self.weights = self.weights + length * direction
            self.bias += length * bias_step
            self.shortfall -= length * gain
            self._refresh()
            self.settled = self.has_multipliers and bool(
                np.array_equal(curvature, self.curvature)
                and ((x == self.x) | (curvature > 0)).all()
            )

        return Line(slope, move)

    def _loss(self) -> float:
        dual, shortfall = self.dual, self.shortfall
        if not dual.is_exact:
            return self.machine.loss.value(-shortfall)
        if dual.is_kinked:
            beyond = _shrunk(shortfall, dual.width)
            return float(np.maximum(dual.upper * beyond, dual.lower * beyond).sum())
        if self.has_multipliers:
            return self._proved_by(np.clip(dual.cost * shortfall, dual.lower, dual.upper))
        return self._proved_by(self.x)

    def _proved_by(self, x: Array) -> float:
        """The least that the loss can be, by Fenchel's inequality."""
        dual = self.dual
        if dual.is_kinked:
            return float(x @ self.shortfall) - (dual.width and dual.width * float(np.abs(x).sum()))
        return float(x @ self.shortfall - x @ (dual.ridge * x) / 2)

    def _multipliers(self, shortfall: Array) -> tuple[Array, Array]:
        """x, and how fast it falls as each score rises, per unit of rho."""
        dual, loss = self.dual, self.machine.loss
        if not dual.is_exact:
            x, curvature = -loss.gradient(-shortfall), loss.curvature(-shortfall)
            # A loss that dies away bends no more than it slopes, whatever floor its model has.
            dies = (dual.lower == 0) | (dual.upper == 0)
            return x, np.minimum(curvature, np.abs(x), out=curvature, where=dies)
        free, cost = dual.cost * shortfall, dual.cost
        if self.has_multipliers:
            free *= self.rho
            free += self.center
            if not dual.is_kinked:
                free, cost = free / (1 + self.rho), cost / (1 + self.rho)
        if dual.width:
            free = _shrunk(free, self.rho * dual.width * dual.cost)
        x = np.minimum(np.maximum(free, dual.lower), dual.upper)
        return x, cost * ((x == free) & (x != 0) if dual.width else x == free)

    def _refresh(self) -> None:
        before, (self.x, self.curvature) = self.x, self._multipliers(self.shortfall)
        # Under a kink few multipliers move. A stiff column cannot bear the rounding of updates.
        if self.dual.is_kinked and not self.machine.examples.is_linear:
            self._sums += self.features.gather(self.x - before)
        else:
            self._sums = self.features.gather(self.x)
        self.descent = self._sums - self.weights
        self.imbalance = float(self.x.sum()) if self.machine.free_bias else 0.0

    def _direction(self, accuracy: float) -> tuple[Array, float]:
        weight = self.rho * self.system.update(self.curvature, accuracy)
        if not self.machine.free_bias:
            return self.system.solve([self.descent], self.rho, accuracy)[0], 0.0
        # The free bias is one more unknown, eliminated through its Schur complement.
        coupling = self.features.gather(weight)
        # A stiff column far from zero is nearly a bias itself, and leaves a tiny complement.
        accuracy /= 1e6 if self.noise.any() else 10
        plain, response = self.system.solve([self.descent, coupling], self.rho, accuracy)
        image = self.M @ response
        own = float(weight.sum()) or self.rho * float(self.dual.cost.min())
        if self.noise.any() and weight.any():  # the same as below, but nothing cancels
            schur = float(
                weight @ (1 - self.features.scores(image)) ** 2 + np.vdot(image, response)
            )
        else:
            schur = max(own - float(np.vdot(image, coupling)), 16 * EPSILON * own)
        bias_step = (self.imbalance - float(np.vdot(image, self.descent))) / schur
        return plain - bias_step * response, bias_step


def _usual_sizes(X: Matrix) -> Array:
    """The geometric mean of each column's non-zero entries, which one outlier hardly moves."""
    entries = sp.coo_array(X)
    columns, sizes = entries.col[entries.data != 0], np.abs(entries.data[entries.data != 0])
    return np.exp(np.bincount(columns, np.log(sizes)) / np.bincount(columns))


def _shrunk(values: Array, by: Array | float) -> Array:
    return values - np.clip(values, -by, by) if np.any(by) else values
