"""The ball in CVXPY."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array, Matrix, dense, one_of
from mtlopt.balls.algebra.clouds import Cloud
from mtlopt.balls.form import Ball, Proposal
from mtlopt.core.cvxpy_backends import ReferenceSettings, conic_steps
from mtlopt.core.cvxpy_limits import ModelSize, pick_solver
from mtlopt.core.method import Progress, Steps
from mtlopt.linalg.kernels import squared_norms

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class BallReferenceSettings(ReferenceSettings):
    """`form` is "qp" for the dual, or "socp" for the primal."""

    form: str = "qp"

    def __post_init__(self) -> None:
        one_of(self.form, "form", ("qp", "socp"))


def reference(ball: Ball, progress: Progress, settings: BallReferenceSettings) -> Steps[Proposal]:
    """Solve with the points centred, and scaled to about unit radius."""
    n, quadratic = len(ball), settings.form == "qp"
    cloud = ball.points if isinstance(ball.points, Cloud) else None
    entries, width = (n * n, n) if cloud is None else (cloud.entries, len(cloud.origin))
    nonzeros = entries + 3 * n if quadratic else 3 * n * (width + 1)
    solver = pick_solver(ModelSize(nonzeros, quadratic=quadratic), settings.solver)

    import cvxpy as cp

    points = _coordinates(ball)
    delta = np.zeros(n) if ball.delta is None else ball.delta
    from_origin = squared_norms(points) + delta**2
    unit = math.sqrt(from_origin.max()) or 1.0
    if quadratic:
        alpha = cp.Variable(n, nonneg=True)
        objective = cp.sum_squares(points.T / unit @ alpha) - from_origin / unit**2 @ alpha
        box = [alpha <= ball.C] if ball.C < 1 else []
        model = cp.Problem(cp.Minimize(objective), [cp.sum(alpha) == 1, *box])
        steps = conic_steps(model, solver, progress, lambda: Proposal.from_alpha(alpha.value))
        return (yield from steps)
    center, radius = cp.Variable(points.shape[1]), cp.Variable()
    distances = _distances(points / unit, delta / unit, center)
    if ball.C < 1:  # then `radius` stands for R^2
        excess = cp.Variable(n, nonneg=True)
        encloses, objective = distances**2 <= radius + excess, radius + ball.C * cp.sum(excess)
    else:
        encloses, objective = distances <= radius, radius

    def read() -> Proposal:
        found = None if cloud is None else cloud.origin + unit * center.value
        return Proposal.from_alpha(np.atleast_1d(encloses.dual_value), found)

    model = cp.Problem(cp.Minimize(objective), [encloses])
    return (yield from conic_steps(model, solver, progress, read))


def in_user_units(ball: Ball) -> "cp.Problem":
    import cvxpy as cp

    if isinstance(ball.points, Cloud):
        ball.points.check_unchanged()
        points, links = _coordinates(ball), []
        center = cp.Variable(points.shape[1], name="center") - ball.points.origin
    else:
        pick_solver(ModelSize(3 * len(ball) ** 2), None)  # refuses what is too big to build
        points = _coordinates(ball)
        alpha = cp.Variable(len(ball), nonneg=True, name="alpha")
        center = cp.Variable(points.shape[1])
        links = [center == points.T @ alpha, cp.sum(alpha) == 1]
    distances = _distances(points, ball.delta, center)
    if math.isfinite(ball.C):
        square = cp.Variable(nonneg=True, name="squared_radius")
        objective = square + ball.C * cp.sum(cp.pos(distances**2 - square))
        return cp.Problem(cp.Minimize(objective), links)
    radius = cp.Variable(name="radius")
    return cp.Problem(cp.Minimize(cp.square(radius)), [distances <= radius, *links])


def _coordinates(ball: Ball) -> Matrix:
    """Points near the origin that have the same distances as the ball's."""
    if isinstance(ball.points, Cloud):
        return ball.points[:]
    gram = ball.points.kernel.gram(ball.points.X)
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    values, vectors = la.eigh(gram, overwrite_a=True)
    rank = max(1, int(np.count_nonzero(values > 16 * EPSILON * ball.from_origin.max())))
    return vectors[:, -rank:] * np.sqrt(np.maximum(values[-rank:], 0))


def _distances(points: Matrix, delta: Array | None, center: Any) -> "cp.Expression":
    """|(x_i - center, delta_i)| for every row."""
    import cvxpy as cp

    ones = np.ones((points.shape[0], 1))
    offsets = dense(points) - ones @ cp.reshape(center, (1, points.shape[1]), order="C")
    if delta is not None:
        offsets = cp.hstack([offsets, delta[:, None]])
    return cp.norm(offsets, 2, axis=1)
