"""Newton's method on a linear model with a ridge penalty (Keerthi and DeCoste, 2005).

    min_{U, b}  <U, M U> / 2 + loss(f + offset),    f = A M U + b

The weights are M U, so M needs no inverse, and b stays 0 unless the bias is free. It is one
number, or one for each task, whose sums below are then its own. A step is

    x = -loss',   h = loss''                                       `_differentiate`
    (I + A' diag(h) A M) D + A'h d = A'x - U                       `NewtonEquations.direction`
    h'A M D + sum(h) d = sum(x)
    (U, b) += t (D, d),   for the t that minimises the objective   `newton_line`

A loss with kinks has no such h. The method of multipliers (`augmented_newton`) then gives these
steps its Moreau envelope about a center c, whose x and h are `DualQP.proximal`'s. Whenever they are
nearly done, it sets c = x and raises rho, so that the envelope tends to the loss.

Either way x is a feasible dual point, but for its sum. The duality gap is

    <g, M g> / 2 + (loss - its minorant at x) - b sum(x),    g = A'x - U.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.optimize.augmented_newton import Line, augmented_newton
from mtlopt.optimize.dual_qp import DualQP

#: One number, or one for each task.
Bias: TypeAlias = Any


@dataclass(frozen=True)
class NewtonSettings:
    """rho is in units of one over a score.

    Attributes:
        max_steps: The most Newton steps.
        patience: It ends after so many in which neither the gap nor the objective falls.
        first_condition: The first rho keeps the equations' condition number under about this.
        max_rho: Beyond this, the next multipliers would be all rounding.
        rho_jump: What multiplies rho after a round in which it was too small to change anything.
        rho_restart: The share of its rho that a start hands on: about that of one round before.
    """

    max_steps: int = 1_000
    patience: int = 60
    first_condition: float = 1e4
    max_rho: float = 1e6
    rho_jump: float = 100.0
    rho_restart: float = 0.25


class Operator(Protocol):
    def __matmul__(self, U: Array, /) -> Array: ...


class NewtonEquations(Protocol):
    """All that the method needs of A and M.

    Attributes:
        condition: About the ratio of the loss's curvature to the penalty's.
    """

    condition: float

    @property
    def M(self) -> Operator: ...

    def spread(self, bias: Bias) -> Array | float:
        """What it adds to each score."""

    def bias_sums(self, x: Array) -> Bias:
        """The adjoint of that; 0 unless the bias is free."""

    def scores(self, weights: Array) -> Array:
        """A weights."""

    def adjoint(self, x: Array) -> Array:
        """A'x."""

    def beyond_noise(self, g: Array, x: Array) -> Array:
        """g, less the part that the rounding of x accounts for."""

    def direction(
        self, h: Array, rho: float, g: Array, x_sum: Bias, accuracy: float
    ) -> tuple[Array, Bias]:
        """D and d, within a relative accuracy, for the curvatures rho h."""


class Iterate(NamedTuple):
    """A point, with its objective and relative duality gap. A start needs only x and U."""

    x: Array
    U: Array
    bias: Bias = 0.0
    rho: float = 0.0
    objective: float = math.inf
    gap: float = math.inf
    g: Array = np.zeros(())


def newton_steps(
    dual: DualQP, equations: NewtonEquations, start: Iterate, settings: NewtonSettings, smooth: bool
) -> Iterator[Iterate]:
    """The start and every step after it, until rounding stops the progress.

    If `smooth`, it takes the loss as it is, without multipliers.
    """
    state = _Lagrangian(dual, equations, start, settings, None if smooth else start.x)
    least_gap, least_objective, futile = math.inf, math.inf, 0
    for _ in islice(augmented_newton(state), settings.max_steps):
        yield Iterate(state.x, state.U, state.bias, state.rho, state.objective, state.gap, state.g)
        futile += 1
        if state.gap * state.objective < 0.99 * least_gap or state.rho_has_jumped:
            least_gap, futile = state.gap * state.objective, 0
        if state.objective < (1 - 1e-8) * least_objective:
            least_objective, futile = state.objective, 0
        if not state.gap > EPSILON or futile > settings.patience:
            return


class _Lagrangian:
    """The objective, with the loss's envelope about `center` if there is one.

    Attributes:
        residual: target - f, or -offset - f where `dual` is only a model. Kept up step by step, it
            has all its digits where it is near zero.
        x, h, g: As above, with h divided by rho.
    """

    def __init__(
        self,
        dual: DualQP,
        equations: NewtonEquations,
        start: Iterate,
        settings: NewtonSettings,
        center: Array | None,
    ) -> None:
        self.dual, self.equations, self.settings, self.center = dual, equations, settings, center
        self.U, self.bias, self.rho = start.U, start.bias, 1.0
        self.objective = self.gap = self._last_objective = math.inf
        self.rho_has_jumped = self._is_minimal = False
        self._unit = dual.unit if dual.is_kinked else 1.0
        if center is not None:
            first = 1 / (2 * self._unit + equations.condition / settings.first_condition)
            self.rho = max(first, settings.rho_restart * start.rho)
        self.residual = (dual.target if dual.is_exact else -dual.offset) - equations.spread(
            self.bias
        )
        if self.U.any():
            self.residual -= equations.scores(equations.M @ self.U)
        self._differentiate()

    def newton_line(self) -> Line:
        equations, accuracy = self.equations, min(0.1, max(self.gap, 1e-8) ** 0.25)
        D, d = equations.direction(self.h, self.rho, self.g, self.x_sum, accuracy)
        df = equations.scores(MD := equations.M @ D) + equations.spread(d)
        linear, quadratic = float(np.vdot(self.U, MD)), float(np.vdot(D, MD))
        curvature = self.dual.curvature_along(df)

        @lru_cache(maxsize=1)  # the search ends where it last looked
        def derivatives(t: float) -> tuple[Array, Array]:
            return self._derivatives(self.residual - t * df) if t else (self.x, self.h)

        def slope(t: float) -> tuple[float, float]:
            x, h = derivatives(t)
            return linear + t * quadratic - float(x @ df), quadratic + self.rho * curvature(h)

        def move(t: float) -> None:
            x, h = self.x, self.h
            self.U, self.bias = self.U + t * D, self.bias + t * d
            self._differentiate(derivatives(t))
            self.residual -= t * df
            # The envelope is piecewise quadratic, so a step within one piece ends at its minimum.
            has_same_h = self.center is not None and np.array_equal(h, self.h)
            self._is_minimal = has_same_h and bool(((x == self.x) | (h > 0)).all())

        return Line(slope, move)

    def stationarity(self) -> tuple[float, float]:
        """The gap's part that Newton's steps remove, and a share of the rest. It sets `gap`."""
        dual, M, g = self.dual, self.equations.M, self.equations.beyond_noise(self.g, self.x)
        # The optimal b is unknown, so the sum of x is charged at a usual size of it.
        imbalance = np.dot(abs(self.x_sum), dual.unit + abs(self.bias))
        stationarity = float(np.vdot(g, M @ g) / 2 + imbalance)
        if not dual.is_exact:
            loss = minorant = dual.loss.value(-self.residual)
        else:
            loss = minorant = dual.minorant(self.x, self.residual)
            if self.center is not None:
                loss = dual.maximum(self.residual)
        complementarity = max(loss - minorant, 0.0)
        self.objective = float(np.vdot(self.U, M @ self.U)) / 2 + loss
        self.gap = (stationarity + complementarity) / self.objective if self.objective > 0 else 0.0
        return stationarity, math.inf if self._is_minimal else 0.2 * complementarity

    def max_rho(self) -> float:
        return self.settings.max_rho / self._unit

    def recenter(self, rho: float) -> None:
        if self.center is None:
            return
        jumped = rho * self.settings.rho_jump
        is_unchanged = abs(self.objective - self._last_objective) <= 1e-3 * self.objective
        self.rho_has_jumped = is_unchanged and self.gap > 0.5 and jumped * self._unit < 1
        self.center, self._last_objective = self.x, self.objective
        self.rho = jumped if self.rho_has_jumped else rho
        self._differentiate()

    def _differentiate(self, known: tuple[Array, Array] | None = None) -> None:
        self.x, self.h = known or self._derivatives(self.residual)
        self.g = self.equations.adjoint(self.x) - self.U
        self.x_sum = self.equations.bias_sums(self.x)

    def _derivatives(self, residual: Array) -> tuple[Array, Array]:
        if self.dual.is_exact:
            return self.dual.proximal(residual, self.center, self.rho)
        return self.dual.derivatives(-residual)
