"""What solvers and checks see of every loss, penalty and constraint.

A function that is `separable` takes an array of steps in its prox, one for each piece.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.cvxpy_forms import CvxpyForm
from mtlopt.functions.pieces import Piece, taken
from mtlopt.functions.protocol import ConvexFunction
from mtlopt.linalg.rounding import Rounded, gamma

Shape = tuple[int, ...]
Cones = tuple[tuple[int, int], ...]

#: A square takes on a dual at second-order cost, so its dual radius is this much larger.
QUADRATIC_DUAL_RADIUS = 1 / math.sqrt(EPSILON)


class Function(ConvexFunction):
    """A convex function with the traits that solvers, repairs and checks ask for.

    A bound rests on `rounded_value`, `conjugate_within`, `gauge_within`, `is_surely_inside` and the
    traits that describe a domain. The rest is for solvers and for repair, where a mistake costs
    time and never truth.
    """

    #: Whether it is never below zero.
    nonnegative = False
    #: Whether `gradient` is one everywhere, and not just some subgradient.
    smooth = False
    convex = True
    #: False if it only nears its least value, as entries diverge the way that `recession` allows.
    attained = True
    #: Then, in words: what a task has whose intercept diverges, and what any other direction does.
    separation = "", ""
    #: Whether it is infinite anywhere.
    extended_valued = False
    #: Whether it is zero on a set, and infinite outside.
    indicator = False
    #: Whether it is a norm, at least on the entries that it penalises. Its gauge is the dual norm.
    is_norm = False
    #: Whether it is linear, so that its conjugate is finite at one point only.
    is_linear = False
    #: Labels for groups of entries whose common level it ignores, if there are any.
    groups: Array | None = None
    #: Beside the user's term it may be off by this share of sum(metric * size of z^2).
    relative_error = 0.0
    #: Whether its prox lowers the rank, which rounding its entries one by one would undo.
    spectral = False
    #: Whether it is the sum of singular values.
    is_nuclear_norm = False
    #: The size of z at which its slope changes, if it has one of its own: 1 for a margin.
    natural_scale = 0.0
    #: Whether its prox is a formula, and not found by descent.
    has_prox = True
    has_cvxpy = True
    has_conjugate = True
    #: What a user left out of it, in words, that a fast method needs.
    missing_methods: tuple[str, ...] = ()

    @property
    def squares(self) -> Array | None:
        """The weights a, if it is the sum of a z^2."""
        return None

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        """The lower and the upper, if it is the indicator of a box. They broadcast against z."""
        return None

    @property
    def cone(self) -> "Function | None":
        """The indicator of the semidefinite cone, if that is its domain but for the boundary."""
        return None

    @property
    def slopes(self) -> tuple[Any, Any] | None:
        """The least and the greatest slope of phi, if it is the sum of `metric` phi(z)."""
        return None

    @property
    def sparse_group_weights(self) -> Array | None:
        """Columns a, b and c, if it is the sum over rows of a |z_j|_1 + b |z_j|_2 + c |z_j|_2^2.

        They have a number for each row, or one for all.
        """
        return None

    @property
    def metric(self) -> Array:
        """Weights for the entries of z. Its prox also takes steps in inverse proportion to them."""
        return np.ones(())

    @property
    def growth(self) -> Array | None:
        """Some a with f(z) >= a |z_i|^degree for each entry i, if any are known."""
        return None

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        """f at an argument that is within `radius` of z, entry by entry; None if it is z."""
        value = self.value(z)
        if not math.isfinite(value):
            return Rounded(value)
        return Rounded(
            value, _own_error(value, z) + (0.0 if radius is None else self.max_change(z, radius))
        )

    def max_change(self, z: Array, radius: Array) -> float:
        """How far f can move within `radius` of z.

        By default, how far it moves outward or inward. That is the most for a function that grows
        with each |z_i|, and an estimate for any other.
        """
        value = self.value(z)
        moves = (abs(self.value(z + sign * np.copysign(radius, z)) - value) for sign in (1, -1))
        return max((move for move in moves if math.isfinite(move)), default=0.0)

    def vanishes_near(self, z: Array, radius: Array) -> bool:
        """Whether a non-negative f is zero somewhere within `radius` of z, entry by entry."""
        return self.rounded_value(z - np.clip(z, -radius, radius)).upper == 0

    def rounded_conjugate(self, y: Array) -> Rounded:
        value = self.conjugate(y)
        return Rounded(value, _own_error(value, y) if math.isfinite(value) else 0.0)

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        """f*(y), with an error that covers every dual within `radius` of y, entry by entry.

        This and `gauge_within` are for a function that ignores signs. Others have their own.
        """
        return covering(self.rounded_conjugate(y), self.rounded_conjugate(outward(y, radius)))

    def gauge_within(self, y: Array, radius: Array) -> float:
        """At least the gauge of every dual within `radius` of y, but for a gauge's rounding."""
        return self.gauge(outward(y, radius))

    def is_surely_inside(self, y: Array, radius: Array) -> bool:
        """True only if every dual within `radius` of y has a gauge of at most 1, rounding and all.

        It is for a function that can prove that much sooner than it finds a gauge.
        """
        return False

    def proxes(self, z: Array) -> Callable[[Any], Array]:
        """The prox of z as a function of the step, which may share work between its calls."""
        return lambda step: self.prox(z, step)

    def prox_of_power(self, z: Array, step: float, power: float) -> Array | None:
        """Of a norm: the prox of that power of it, if there is a quicker way than from `prox`."""
        return self.prox_of_square(z, step) if power == 2 else None

    def project(self, z: Array) -> Array:
        """The nearest point at which it is finite."""
        return z

    def active_bounds(self, z: Array, within: Array) -> Array | None:
        """The entries at or past an end of their range, if its domain is a box."""
        return None

    def gradient(self, z: Array) -> Array:
        """The gradient of a smooth function; else any guess at a subgradient."""
        return np.zeros_like(z)

    def curvature(self, z: Array) -> Array:
        """A positive diagonal for a Newton model of a smooth loss."""
        raise NotImplementedError

    def pieces(self, shape: Shape) -> list[Piece] | None:
        """What it is the sum of, if an interior-point method can take it."""
        return None

    def on_rows(self, rows: Array) -> "Function":
        """A function that separates by row or by entry, as one of z[rows] alone."""
        return self._indexed(lambda a: a[rows] if a.ndim == 2 and len(a) > 1 else a)

    def on_entries(self, positions: Array, shape: Shape) -> "Function":
        """A function that separates by entry, as one of z.ravel()[positions] alone."""
        return self._indexed(lambda a: taken(a, shape, positions))

    def margins(self, z: Array) -> Array | None:
        """Each entry's, if it is a sum of losses that are zero past a margin of 1."""
        return None

    def _indexed(self, index: Callable[[Array], Array]) -> "Function":
        given = {name: getattr(self, name) for name in getattr(self, "__dataclass_fields__", ())}
        arrays = {
            name: index(a) for name, a in given.items() if isinstance(a, np.ndarray) and a.ndim
        }
        return replace(self, **arrays) if arrays else self  # type: ignore[type-var]

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        """f(unit z) for a CVXPY expression z of about unit size, and the constraints it needs."""
        raise NotImplementedError

    def psd_cones(self, shape: Shape) -> Cones:
        """The order and number of the semidefinite cones in its CVXPY form."""
        return ()

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        """The nearest y that some scaling gives a moderate conjugate, for z of about this size."""
        return y

    def retracted(self, y: Array, radius: Array, factor: float) -> Array | None:
        """A dual moved into the conjugate's domain, by `factor` times the way that its box extends
        outside. None if there is no need, or no way."""
        excess = self.gauge_within(y, radius) * (1 + gamma(2 * self.gauge_operations(y.size))) - 1
        return y / (1 + factor * excess) if 0 < excess < math.inf else None

    def zero_sum(self, y: Array) -> Array:
        """A nearby y that sums to zero over each of its `groups`."""
        return y

    def recession_inequalities(self, shape: Shape) -> tuple[Any, Array] | None:
        """In place of `recession`: C and a mask, where C z may rise at no cost on the mask."""
        return None

    def gauge(self, y: Array) -> float:
        """The least t with y / t in the conjugate's domain, for an admissible y."""
        return 0.0

    def gauge_operations(self, size: int) -> int:
        """The most roundings in `gauge`: about one for each entry that it joins."""
        return 16 + size

    def dual_norm(self, y: Array) -> float:
        return self.gauge(y) if self.is_norm else super().dual_norm(y)

    def dual_radius(self, size: Array) -> Array:
        """How large a dual each entry takes on, either way, at little cost, for z of this size."""
        return np.zeros(())

    def dual_scaling(self, y: Array, size: Array) -> Array:
        """How far each entry of a dual y can move per unit of z: about 1 / the curvature of f*."""
        return np.abs(y).mean() / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        """Which entries can rise forever, and which can fall forever, at no cost."""
        return np.zeros(shape, bool), np.zeros(shape, bool)


def in_column(weights: Array, column: int) -> Array | None:
    """As `sparse_group_weights`, unless they differ within a row."""
    return weights.reshape(-1, 1) * np.eye(3)[column] if weights.shape[1:] in ((), (1,)) else None


def outward(y: Array, radius: Array) -> Array:
    """The corner of a box that is farthest from zero."""
    return y + np.copysign(radius, y)


def covering(middle: Rounded, greatest: Rounded) -> Rounded:
    """A value, with an error that extends up to another."""
    if not math.isfinite(greatest.value):
        return Rounded(middle.value, math.inf)
    return Rounded(middle.value, max(greatest.value - middle.value, 0.0) + greatest.error)


def entropy_change(x: Array, radius: Array, unit: Any) -> float:
    """The most that the sum of x log(x / unit) moves within `radius`, while x stays positive."""
    # Its slope is 1 + log(x / unit). Over a step, that is steepest from 0 or at the far end.
    step = np.maximum(radius / unit, np.finfo(float).tiny)
    return float(np.sum(radius * (1 + np.maximum(-np.log(step), np.log(x / unit + step)))))


def _own_error(value: float, z: Array) -> float:
    # Whatever the formula, allow an operation for each entry, and a few more.
    return gamma(z.size + 8) * abs(value)
