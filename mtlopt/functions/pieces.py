"""A function as a sum of maxima over simple sets, which is how an interior-point method sees it.

Each piece reads some `positions` of the ravelled argument z.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array


class Intervals(NamedTuple):
    """For each entry, the largest y z - g(y) over `least` <= y <= `most`.

    An end may be infinite, and then it is so for every entry.

    Attributes:
        derivatives: The first and the second of the convex g, inside.
    """

    positions: Array
    least: Array
    most: Array
    derivatives: Callable[[Array], tuple[Any, Any]]


class Balls(NamedTuple):
    """For each group, its radius times the l2 norm of `scale` z; or its largest entry's size.

    Attributes:
        group: Numbers each position's group, from 0 and with none empty.
    """

    positions: Array
    group: Array
    radii: Array
    scale: Array
    is_euclidean: bool


class SingularValues(NamedTuple):
    """The nuclear norm of all of z, which has this shape."""

    positions: Array
    shape: tuple[int, ...]


class Smooth(NamedTuple):
    """A function of all of z like a log-sum-exp, whose curvature changes little over a unit step.

    Attributes:
        derivatives: Its gradient and its dense Hessian, at a ravelled z.
    """

    positions: Array
    derivatives: Callable[[Array], tuple[Array, Array]]


Piece = Intervals | Balls | SingularValues | Smooth


def intervals(
    shape: tuple[int, ...], counts: Any, least: Any, most: Any, slope: Any, curvature: Any = 0.0
) -> Intervals:
    """Of the entries that count, where g'(y) = slope + curvature y. All broadcast against z."""
    positions = np.flatnonzero(np.broadcast_to(counts, shape))
    least, most, slope, curvature = (
        taken(each, shape, positions) for each in (least, most, slope, curvature)
    )
    if not curvature.any():
        return Intervals(positions, least, most, lambda y: (slope, 0.0))
    return Intervals(positions, least, most, lambda y: (slope + curvature * y, curvature))


def balls(
    shape: tuple[int, ...], labels: Any, radii: Any, scale: Any = 1.0, *, is_euclidean: bool = True
) -> Balls:
    """From each entry's label and its group's radius, which broadcast against z."""
    positions = np.flatnonzero(np.broadcast_to(radii, shape))
    labels, radii, scale = (taken(each, shape, positions) for each in (labels, radii, scale))
    _, first, group = np.unique(labels, return_index=True, return_inverse=True)
    return Balls(positions, group, radii[first], scale, is_euclidean)


def taken(values: Any, shape: tuple[int, ...], positions: Array) -> Array:
    return np.broadcast_to(values, shape).ravel()[positions]
