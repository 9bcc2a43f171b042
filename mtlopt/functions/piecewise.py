"""Piecewise linear-quadratic functions of one number, and how to recognise one from outside.

The graph of such a phi's subdifferential, the pairs (z, u) with u a slope at z, is a rising
polyline. Each of its segments along which u rises is a quadratic piece of the conjugate; a kink of
phi is a vertical one. For any t > 0, the prox traces the whole graph (Minty, 1962):

    z = prox_(t phi)(p),   u = (p - z) / t

Only solvers read what is found here. Every array holds one function in each entry.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.pieces import Piece, intervals

#: p -> (z, u), for a z and a u that are piecewise linear in p.
Graph = Callable[[Array], tuple[Array, Array]]
Vertex = tuple[Array, Array]

_MOST_VERTICES = 24
# In units of the function's scale: how far to search, what is rounding, and what is too short.
_RANGE, _ROUNDING, _RESOLUTION = 1e3, 2e-14, 1e-7
_HALVINGS = 50
# Not the middle, which an odd function's chord passes through.
_GOLDEN = 0.381966


class Segment(NamedTuple):
    """For `least` <= u <= `most`, the conjugate's derivative is `slope` + `curvature` u."""

    least: Any
    most: Any
    slope: Any
    curvature: Any


def traced(graph: Graph, scale: Array, slope_scale: float) -> list[Vertex] | None:
    """The polyline's vertices, each by bisection on where the graph leaves a straight line."""
    start, end = -_RANGE * scale, _RANGE * scale
    vertices, unit = [graph(start)], scale / slope_scale
    while len(vertices) < _MOST_VERTICES:
        first, inside, outside, p = graph(start)[1], start, end, end
        for _ in range(_HALVINGS):
            chord = first + _GOLDEN * (graph(p)[1] - first)
            deviation = unit * np.abs(graph(start + _GOLDEN * (p - start))[1] - chord)
            size = scale + np.abs(start) + np.abs(p) + unit * np.abs(first)
            is_straight = deviation <= _ROUNDING * size
            inside, outside = np.where(is_straight, p, inside), np.where(is_straight, outside, p)
            if np.all(inside == end):
                return [*vertices, graph(end)]
            p = (inside + outside) / 2
        vertices.append(graph(inside))
        start = np.minimum(inside + _RESOLUTION * scale, end)
    return None


def at_kinks(phi: Callable[[Array], Array], kinks: Sequence[Array], scale: Array) -> list[Vertex]:
    """The same vertices, from where phi's formula changes. A parabola gives each side's slope."""
    ordered = np.sort([kink + 0 * scale for kink in kinks], axis=0)
    vertices = []
    for low, high in pairwise([ordered[0] - scale, *ordered, ordered[-1] + scale]):
        left, middle, right = phi(low), phi((low + high) / 2), phi(high)
        mean, change = (right - left) / (high - low), 2 * (left - 2 * middle + right) / (high - low)
        vertices += [(low, mean - change), (high, mean + change)]
    return vertices


def segments_through(vertices: list[Vertex], scale: Array, slope_scale: float) -> list[Segment]:
    """Those along which u rises. One at either end of the polyline goes on forever."""
    segments, least = [], vertices[0][1]
    for k, ((z0, u0), (z1, u1)) in enumerate(pairwise(vertices)):
        if not (rises := u1 - u0 > _RESOLUTION * slope_scale).any():
            continue
        is_curved = rises & (z1 - z0 > _RESOLUTION * scale)
        curvature = np.divide(z1 - z0, u1 - u0, out=np.zeros(z0.shape), where=is_curved)
        # Rounding must not move a slope off zero, where the loss is least.
        least, most = (u * (np.abs(u) > _RESOLUTION * slope_scale) for u in (least, u1))
        least, most = np.where(rises & (k == 0), -np.inf, least), np.where(rises, most, least)
        most = np.where(rises & (z1 == vertices[-1][0]) & (u1 == vertices[-1][1]), np.inf, most)
        slope = np.where(is_curved & (abs(u1) < abs(u0)), z1 - curvature * u1, z0 - curvature * u0)
        segments.append(Segment(least, most, slope, curvature))
        least = most
    return segments


def slope_at(segments: list[Segment], p: Array, t: Any) -> Array:
    """The u for which z + t u = p. Where there is no kink, t may be 0."""
    u = np.zeros(p.shape)
    for least, most, slope, curvature in segments:
        free = (p - slope) / np.where(least < most, curvature + t, 1.0)
        u += np.clip(free, least, most) - np.clip(0.0, least, most)
    return u


def follows(graph: Graph, segments: list[Segment], scale: Array, slope_scale: float) -> bool:
    """Whether the segments' own prox agrees with the graph, at random points of many sizes."""
    rng, t = np.random.default_rng(0), scale / slope_scale
    for size in np.geomspace(0.03, 30, max(7, 200 // scale.size)):
        z, u = graph(size * scale * rng.standard_normal(scale.shape))
        own = slope_at(segments, z + t * u, t)
        if not np.all(np.abs(own - u) <= 10 * _RESOLUTION * (slope_scale + np.abs(u))):
            return False
    return True


def as_pieces(segments: list[Segment], weights: Array, shape: tuple[int, ...]) -> list[Piece]:
    """Of the sum of w phi(z). A dual is the sum of its travels from zero along each segment."""
    counts, weights = weights > 0, np.where(weights > 0, weights, 1.0)
    pieces: list[Piece] = []
    for least, most, slope, curvature in segments:
        start = np.clip(0.0, least, most)
        low, high = weights * (least - start), weights * (most - start)
        line = slope + curvature * start, curvature / weights
        pieces += [
            intervals(shape, counts & (low < high) & below & above, low, high, *line)
            for below in (np.isfinite(low), np.isinf(low))
            for above in (np.isfinite(high), np.isinf(high))
            if np.any(below & above)
        ]
    return pieces
