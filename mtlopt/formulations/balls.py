"""Minimum enclosing balls."""

from typing import Any

from mtlopt.balls.program import ball_program
from mtlopt.core.problem import Problem
from mtlopt.formulations.registry import formulation


@formulation("ball")
def meb(points: Any, kernel: Any = None, C: float | None = None) -> Problem:
    """The minimum enclosing ball: min R^2 subject to |phi(x_i) - c|^2 <= R^2.

    A solution has `radius`, `support`, `["alpha"]` and, in Euclidean space, `center`. It scores a
    new point by R^2 - |phi(x) - c|^2, and predicts +1 inside the ball and -1 outside.

    Args:
        points: A row for each point: dense, sparse or a DataFrame. A float64 array of over 4 MB is
            read in place, and changing it before the solve is an error.
        kernel: `RBF`, `Polynomial`, `Precomputed` or a function k(X, Z). By default, Euclidean.
        C: Makes the margin soft: min R^2 + C sum_i max(0, |phi(x_i) - c|^2 - R^2). At most 1 / C
            points then lie outside, and C must be at least one over the number of points.
    """
    return Problem(ball_program(points, None, kernel, C))


@formulation("ball")
def ccmeb(points: Any, delta: Any, kernel: Any = None) -> Problem:
    """The centre-constrained ball: min R^2 subject to |phi(x_i) - c|^2 + delta_i^2 <= R^2.

    Args:
        points: A row for each point: dense, sparse or a DataFrame.
        delta: Each point's coordinate along one more axis, on which the centre stays at 0.
        kernel: As for `meb`.
    """
    if delta is None:
        raise ValueError("delta is required: a ball without it is meb(points)")
    return Problem(ball_program(points, delta, kernel))
