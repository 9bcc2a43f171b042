"""The one kind of function: losses, penalties and constraints alike."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.pieces import Piece
from mtlopt.linalg.rounding import Rounded, gamma

Shape = tuple[int, ...]
Cones = tuple[tuple[int, int], ...]

#: A square takes on a dual at second-order cost, so it reaches this much further than a norm.
QUADRATIC_REACH = 1 / math.sqrt(EPSILON)


class Function:
    """A closed convex function of one array.

    A bound rests on `rounded_value`, `conjugate_within`, a norm's `gauge_within`, and the traits
    that describe a domain. The rest is for solvers and for repair, where a mistake costs time and
    never truth.
    """

    #: Whether it is never below zero.
    nonnegative = False
    #: Whether `gradient` is one everywhere, and not just some subgradient.
    smooth = False
    convex = True
    #: False if it only nears its least value, as entries run off the way that `recession` allows.
    attained = True
    #: Then, in words: what a task has whose intercept runs off, and what any other direction does.
    runaway = "", ""
    #: Whether it is infinite anywhere.
    confined = False
    #: Whether it is zero on a set, and infinite outside.
    indicator = False
    #: Whether it is a norm, at least on the entries that it reaches. Its gauge is the dual norm.
    is_norm = False
    #: Whether its conjugate is finite at one point only.
    pinned = False
    #: Labels for groups of entries whose common level it ignores, if there are any.
    groups: Array | None = None
    #: Beside the user's term it may be off by this share of sum(metric * size of z^2).
    misfit = 0.0
    #: Whether its prox lowers the rank, which rounding its entries one by one would undo.
    spectral = False
    #: p, where f(c z) = c^p f(z) for all c > 0.
    degree: int | None = None
    #: The pieces of z that it is a sum over. Its prox then takes a step for each piece.
    separable: Literal["entry", "row", "column"] | None = None
    #: What it is of each row, times `growth`, where coordinate descent knows that.
    row_norm: Literal["l1", "l2", "squares"] | None = None
    #: The size of z at which it bends, if it has one of its own: 1 for a margin.
    unit = 0.0
    #: Whether its prox is a formula, and not found by descent.
    has_prox = True
    has_cvxpy = True
    #: What a user left out of it, in words, that a fast method needs.
    lacks: tuple[str, ...] = ()

    @property
    def squares(self) -> Array | None:
        """The weights a, if it is the sum of a z^2."""
        return None

    @property
    def metric(self) -> Array:
        """Weights for the entries of z. Its prox also takes steps in inverse proportion to them."""
        return np.ones(())

    @property
    def growth(self) -> Array | None:
        """Some a with f(z) >= a |z_i|^degree for each entry i, if any are known."""
        return None

    def value(self, z: Array) -> float:
        raise NotImplementedError

    def conjugate(self, y: Array) -> float:
        """The largest <y, z> - f(z); infinite where there is none."""
        raise NotImplementedError

    def rounded_value(self, z: Array, slip: Array | None = None) -> Rounded:
        """f at an argument that is within `slip` of z, entry by entry; None if it is z."""
        value = self.value(z)
        if not math.isfinite(value):
            return Rounded(value)
        return Rounded(value, _own_error(value, z) + (0.0 if slip is None else self.rise(z, slip)))

    def rise(self, z: Array, slip: Array) -> float:
        """How far f can move within `slip` of z.

        By default, how far it moves outward or inward. That is the most for a function that grows
        with each |z_i|, and an estimate for any other.
        """
        value = self.value(z)
        moves = (abs(self.value(z + sign * np.copysign(slip, z)) - value) for sign in (1, -1))
        return max((move for move in moves if math.isfinite(move)), default=0.0)

    def vanishes_near(self, z: Array, slip: Array) -> bool:
        """Whether a non-negative f is zero somewhere within `slip` of z, entry by entry."""
        return self.rounded_value(z - np.clip(z, -slip, slip)).upper == 0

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

    def prox(self, z: Array, step: Any) -> Array:
        """The minimiser of step f(v) + |v - z|^2 / 2."""
        raise NotImplementedError

    def prox_of_square(self, z: Array, step: float) -> Array | None:
        """The prox of a norm's square, where that is a formula."""
        return None

    def project(self, z: Array) -> Array:
        """The nearest point at which a confined function is finite."""
        return z

    def edges(self, z: Array, within: Array) -> Array | None:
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

    def cvxpy(self, z: Any, unit: Any = 1.0) -> tuple[Any, list[Any]]:
        """f(unit z) for a CVXPY expression z of about unit size, and the constraints it needs."""
        raise NotImplementedError

    def psd_cones(self, shape: Shape) -> Cones:
        """The order and number of the semidefinite cones in its CVXPY form."""
        return ()

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        """The nearest y that some scaling gives a moderate conjugate, for z of about this size."""
        return y

    def balanced(self, y: Array) -> Array:
        """A nearby y that sums to zero over each of its `groups`."""
        return y

    def comparisons(self, shape: Shape) -> tuple[Any, Array] | None:
        """In place of `recession`: C and a mask, where C z may rise at no cost on the mask."""
        return None

    def gauge(self, y: Array) -> float:
        """The least t with y / t in the conjugate's domain, for an admissible y."""
        return 0.0

    def reach(self, size: Array) -> Array:
        """How large a dual each entry takes on, either way, at little cost, for z of this size."""
        return np.zeros(())

    def room(self, y: Array, size: Array) -> Array:
        """How readily each entry of a dual y can move, per unit of a z of this size."""
        return np.abs(y).mean() / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        """Which entries can rise forever, and which can fall forever, at no cost."""
        return np.zeros(shape, bool), np.zeros(shape, bool)


def outward(y: Array, radius: Array) -> Array:
    """The corner of a box that is farthest from zero."""
    return y + np.copysign(radius, y)


def covering(middle: Rounded, greatest: Rounded) -> Rounded:
    """A value, with an error that reaches up to another."""
    if not math.isfinite(greatest.value):
        return Rounded(middle.value, math.inf)
    return Rounded(middle.value, max(greatest.value - middle.value, 0.0) + greatest.error)


def entropy_rise(x: Array, radius: Array, unit: Any) -> float:
    """The most that the sum of x log(x / unit) moves within `radius`, while x stays positive."""
    # Its slope is 1 + log(x / unit). Over a step, that is steepest from 0 or at the far end.
    step = np.maximum(radius / unit, np.finfo(float).tiny)
    return float(np.sum(radius * (1 + np.maximum(-np.log(step), np.log(x / unit + step)))))


def as_form(form: Any) -> tuple[Any, list[Any]]:
    """A CVXPY expression and its constraints, from one with or without them."""
    return (form[0], list(form[1])) if isinstance(form, tuple) else (form, [])


def rescaled(
    formula: Callable[[Any], Any], z: Any, unit: Any, degree: int | None
) -> tuple[Any, list[Any]]:
    """formula(unit z). A known degree takes the unit outside, where it does a solver no harm."""
    import cvxpy as cp

    outside = 1.0 if degree is None else float(np.max(unit))
    inside = z if np.all(unit == outside) else cp.multiply(unit / outside, z)
    cost, constraints = as_form(formula(inside))
    return cost if outside == 1 else outside ** (degree or 0) * cost, constraints


def _own_error(value: float, z: Array) -> float:
    # Whatever the formula, allow an operation for each entry, and a few more.
    return gamma(z.size + 8) * abs(value)
