"""The smallest ball about points of ordinary space."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import EPSILON, Array, Matrix, as_floats, dense, nonnegative_number
from mtlopt.models.ball import EuclideanBallModel
from mtlopt.problems.ball import BallProgram, Survey, cone_constraint
from mtlopt.problems.ball_points import Cloud

if TYPE_CHECKING:
    import cvxpy as cp

# Gathering more than this share of the rows is slower than one product with them all.
_MOST_GATHERED = 0.1
# Covers the rounding of a sum of squares in any dimension that fits in memory.
_SLACK = 1e-10


class EuclideanBall(BallProgram):
    """The centre is a point in its own right, so anyone's centre can be judged."""

    def __init__(self, points: Any, delta: Any = None) -> None:
        self.offsets = Cloud(points)
        self.origin = self.offsets.origin
        super().__init__(points, len(self.origin), self.offsets.norms, delta)

    @property
    def rounding_level(self) -> float:
        return EPSILON * self._highest

    def squared_radius(self, center: Any) -> float:
        """The objective of anyone's centre: the least R^2 that encloses every point about it."""
        return float(self._reaches(self._checked(center), 0.0)[1].max())

    def outside(self, center: Any, radius: float, tol: float = _SLACK) -> Array:
        """The points that a ball leaves out by more than `tol` of its R^2, farthest first."""
        level = nonnegative_number(radius, "radius") ** 2 * (1 + tol)
        rows, reaches = self._reaches(self._checked(center), level)
        beyond = np.flatnonzero(reaches > level)
        return rows[beyond[np.argsort(-reaches[beyond], kind="stable")]]

    def columns(self, rows: Array | slice) -> Callable[[Array], Array]:
        points = self.offsets[rows]
        return lambda indices: (points @ dense(points[indices]).T).T

    def coordinates(self) -> Matrix:
        return self.offsets[:]

    @property
    def coordinates_size(self) -> tuple[int, int]:
        return self.offsets.entries, len(self.origin)

    def to_cvxpy(self) -> "cp.Problem":
        import cvxpy as cp

        self.offsets.check_unchanged()
        center = cp.Variable(len(self.origin), name="center")
        radius = cp.Variable(name="radius")
        encloses = cone_constraint(self.offsets[:], self.delta, center - self.origin, radius)
        return cp.Problem(cp.Minimize(cp.square(radius)), [encloses])

    def model(self, values: Mapping[str, Array]) -> EuclideanBallModel:
        # A hair wider, so that the points on the boundary score as inside.
        widened = float(values["radius"]) ** 2 * (1 + _SLACK) + np.finfo(float).tiny
        return EuclideanBallModel(self.schema, values["center"], float(widened))

    @cached_property
    def _highest(self) -> float:
        return float(self.heights.max())

    def _survey(self, support: Array, weights: Array, center: Array | None) -> Survey:
        mean = weights @ self.offsets[support]
        bound = max(float(weights @ self.heights[support] - mean @ mean), 0.0)
        center = self.origin + mean if center is None else center
        return Survey(*self._reaches(center, bound), bound, center)

    def _reaches(self, center: Array, level: float) -> tuple[Array, Array]:
        """Some rows and their reaches, among them all that reach `level`."""
        self.offsets.check_unchanged()
        shift = center - self.origin
        # By the triangle inequality, a point near the origin cannot be far from the centre.
        near = max(math.sqrt(level) * (1 - _SLACK) - math.sqrt(shift @ shift), 0.0)
        rows = np.flatnonzero(self.heights >= near**2)
        if len(rows) <= _MOST_GATHERED * self.n_points:
            reaches = self.offsets[rows] @ (-2 * shift) + self.heights[rows]
        else:
            rows, reaches = np.arange(self.n_points), self.offsets.products(-2 * shift)
            reaches += self.heights
        reaches += shift @ shift
        return rows, reaches

    def _checked(self, center: Any) -> Array:
        point = as_floats(center, "center")
        if point.shape != self.origin.shape:
            raise ValueError(f"center must have shape {self.origin.shape}, not {point.shape}")
        return point
