"""Solvers for enclosing balls. Each keyword's default is correct."""

import numpy as np

from mtlopt.arrays import Array


def ball(
    points: Array,
    delta: Array | float = 0.0,
    *,
    power: int = 2,
    absolute: float = 0.0,
    squared: bool = False,
    n_dropped: int = 0,
) -> tuple[Array, float]:
    """Pairwise Frank-Wolfe on the dual: weight moves from the nearest point to the farthest."""
    points = points[n_dropped:]
    heights = np.broadcast_to(delta, len(points)) ** power
    alpha = np.full(len(points), 0.0)
    alpha[0] = 1
    for _ in range(100_000):
        center = alpha @ points
        reaches = np.sum((points - center) ** 2, axis=1) + heights
        far, near = reaches.argmax(), np.where(alpha > 0, reaches, np.inf).argmin()
        if (lead := reaches[far] - reaches[near]) <= max(1e-10 * reaches[far], absolute):
            break
        curvature = 2 * np.sum((points[far] - points[near]) ** 2)
        step = alpha[near] if lead >= curvature * alpha[near] else lead / curvature
        alpha[[far, near]] += step, -step
    return center, reaches[far] if squared else np.sqrt(reaches[far])


def without_delta(points: Array) -> tuple[Array, float]:
    return ball(points)


def fixed_steps(points: Array) -> Array:
    """A hundred steps of Badoiu and Clarkson's, whose error falls only like 1 / sqrt(steps)."""
    center = points[0]
    for step in range(1, 101):
        farthest = np.linalg.norm(points - center, axis=1).argmax()
        center = center + (points[farthest] - center) / (step + 1)
    return center


def farthest_pair(points: Array) -> tuple[Array, float]:
    """The ball on the longest chord, which need not hold the other points."""
    lengths = np.linalg.norm(points[:, None] - points, axis=2)
    ends = points[list(np.unravel_index(lengths.argmax(), lengths.shape))]
    return ends.mean(axis=0), lengths.max() / 2
