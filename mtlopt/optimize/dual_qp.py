"""An entrywise loss of some scores f, as the maximum of a quadratic over a box.

    loss(f + offset) = max_x  x . s - ridge . x^2 / 2 - width |x|_1,    s = target - f,

over lower <= x <= upper. The residual s is the distance from the loss's kink or minimum, and the
maximiser is x = -loss'. With a ridge penalty on the model, whose Gram matrix is G, the dual is

    min_x  x'G x / 2 + ridge . x^2 / 2 - target . x + width |x|_1    over the same box.
"""

import copy
from collections.abc import Callable
from typing import Self, cast

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.entrywise import Entrywise

# A model's curvatures are kept above this share of their mean, so that its ridge stays moderate.
_LEAST_CURVATURE = 1e-3


def dual_box(loss: Entrywise) -> tuple[Array, Array]:
    """The bounds on x, rounded inward."""

    def end(slope: Array) -> Array:
        bound = loss.weights * slope
        is_outside = np.abs(bound / loss.weights) > np.abs(slope)
        return 0.0 - np.where(is_outside, np.nextafter(bound, 0), bound)

    return end(loss.slopes[1]), end(loss.slopes[0])


class DualQP:
    """That maximum; for a smooth loss of another shape, the one of its second-order model.

    Attributes:
        is_exact: Whether it is the loss itself.
        is_kinked: Whether the loss is piecewise linear, so that `ridge` is 0.
        cost: How far each x can move: per unit of score if the loss is smooth, else in all.
        unit: The usual size of a score.
    """

    def __init__(self, loss: Entrywise, offset: Array) -> None:
        self.loss, self.offset = loss, offset
        self.lower, self.upper = dual_box(loss)
        self.is_exact, self.is_kinked = loss.conjugate_pieces is not None, not loss.smooth
        square, tilt, self.width = loss.conjugate_pieces or (1.0, 0.0, 0.0)
        self.ridge, self.target = square / loss.weights, tilt - offset
        self.cost = self.upper - self.lower if self.is_kinked else 1 / self.ridge
        self.unit = loss.natural_scale or float(np.abs(self.target).mean()) or 1.0
        if not self.is_exact:
            self.model_at(np.zeros(len(self.cost)))

    def model_at(self, scores: Array) -> None:
        """Take the second-order model at these scores."""
        curvature = self.loss.curvature(z := scores + self.offset)
        self.cost = np.maximum(curvature, _LEAST_CURVATURE * curvature.mean())
        self.ridge = 1 / self.cost
        self.target = scores - self.loss.gradient(z) * self.ridge

    def on_entries(self, entries: Array) -> Self:
        """Enough of it for `proximal` and `derivatives` on some of the scores."""
        part = copy.copy(self)
        part.lower, part.upper = self.lower[entries], self.upper[entries]
        if self.is_exact:
            part.cost = self.cost[entries]
        else:
            part.loss = cast(Entrywise, self.loss.on_entries(entries, self.cost.shape))
        return part

    @property
    def sensitivity(self) -> Array:
        """About how far each x moves for a unit of score."""
        return self.cost / self.unit if self.is_kinked else self.cost

    def balancing_rho(self, diagonal: Array) -> float:
        """A penalty parameter for sum(x) = 0, given about the diagonal of G."""
        return float(diagonal.mean() + 2 / self.sensitivity.mean()) / 50

    def derivatives(self, z: Array) -> tuple[Array, Array]:
        """-loss' and loss'' at z = f + offset, for a smooth loss."""
        slope, curvature = self.loss.each_derivatives(z)
        x, curvature = -self.loss.weights * slope, self.loss.weights * curvature
        # A loss that flattens out curves no more than it slopes, whatever floor `curvature` has.
        flattens = (self.lower == 0) | (self.upper == 0)
        return x, np.minimum(curvature, np.abs(x), out=curvature, where=flattens)

    def curvature_along(self, change: Array) -> Callable[[Array], float]:
        """The loss's second derivative along a change in the scores, as a function of its h."""
        squares = change * change
        return lambda h: float(h @ squares)

    def minorant(self, x: Array, residual: Array) -> float:
        """What is maximised: at most the loss, by Fenchel's inequality."""
        value = x @ residual if self.is_kinked else x @ residual - x @ (self.ridge * x) / 2
        return float(value - (self.width and self.width * np.abs(x).sum()))

    def maximiser(self, residual: Array) -> Array:
        beyond = _soft_threshold(residual, self.width)
        if self.is_kinked:
            return (beyond > 0) * self.upper + (beyond < 0) * self.lower
        return np.clip(beyond * self.cost, self.lower, self.upper)

    def maximum(self, residual: Array) -> float:
        """The loss, from a residual that may have more digits than the scores."""
        if not self.is_kinked:
            return self.minorant(self.maximiser(residual), residual)
        beyond = _soft_threshold(residual, self.width)
        return float(np.maximum(self.upper * beyond, self.lower * beyond).sum())

    def proximal(self, residual: Array, center: Array | None, rho: float) -> tuple[Array, Array]:
        """The maximiser with (x - center)^2 / (2 rho cost) subtracted, and dx/ds over rho.

        A smooth loss needs no such term, and takes no center and rho = 1 for that.
        """
        free, cost = self.cost * residual, self.cost
        if center is not None:
            free *= rho
            free += center
            if not self.is_kinked:
                free, cost = free / (1 + rho), cost / (1 + rho)
        if self.width:
            free = _soft_threshold(free, rho * self.width * cost)
        x = np.minimum(np.maximum(free, self.lower), self.upper)
        return x, cost * ((x == free) & (x != 0) if self.width else x == free)

    def gradient(self, x: Array, scores: Array) -> Array:
        """That of the dual's smooth part, given the scores G x."""
        return scores + self.ridge * x - self.target

    def value(self, x: Array, gradient: Array) -> float:
        """The negative of the dual's objective: what x proves, if it is exact."""
        return float(self.target @ x - x @ gradient) / 2 - self.width * float(np.abs(x).sum())

    def gaps(self, x: Array, gradient: Array) -> Array:
        """Each entry's share of the duality gap: what its x could gain if the scores held."""
        step = x - (best := self.maximiser(self.ridge * x - gradient))
        return step * (gradient - self.ridge * step / 2) + self.width * (np.abs(x) - np.abs(best))

    def violations(self, x: Array, gradient: Array) -> Array:
        """Of the KKT conditions; negative where an entry rests on a bound or at zero."""
        falling = gradient + np.where(x > 0, self.width, -self.width)
        rising = gradient + np.where(x >= 0, self.width, -self.width)
        return np.maximum(
            np.where(x > self.lower, falling, -np.inf), np.where(x < self.upper, -rising, -np.inf)
        )


def is_free(x: Array, lower: Array, upper: Array, width: float) -> Array:
    """Marks the entries that are at no bound and no kink."""
    return (x > lower) & (x < upper) & ((x != 0) | (width == 0))


def _soft_threshold(values: Array, by: Array | float) -> Array:
    return values - np.clip(values, -by, by) if np.any(by) else values
