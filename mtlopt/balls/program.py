"""Joins a ball to its repair, its check, its methods and the model that predicts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array, as_floats, column_names, frozen, positive_number
from mtlopt.balls.algebra.clouds import Cloud, KernelCloud, center_products
from mtlopt.balls.check import check
from mtlopt.balls.form import Ball, Proposal
from mtlopt.balls.methods.cvm import CVM
from mtlopt.balls.methods.farthest_points import WORKING_SET
from mtlopt.balls.model import EuclideanBallModel, KernelBallModel
from mtlopt.balls.reference import BallReferenceSettings, in_user_units, reference
from mtlopt.balls.repair import repair
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method, by_name
from mtlopt.core.program import Program, Session, only
from mtlopt.core.table import Entry, Table
from mtlopt.data.schema import Schema
from mtlopt.linalg.kernels import Linear, Precomputed, as_kernel
from mtlopt.linalg.rounding import gamma
from mtlopt.models.base import Model

if TYPE_CHECKING:
    import cvxpy as cp


METHODS = by_name(WORKING_SET, CVM, Method("reference", reference, settings=BallReferenceSettings))
# Covers the rounding of a sum of squares in any dimension that fits in memory.
_SCORING_SLACK = 1e-10


@dataclass(eq=False)
class BallProgram(Program[Ball, Proposal]):
    form: Ball
    schema: Schema

    family = "ball"

    def session(self, tol: float) -> Session[Ball, Proposal]:
        return Session(detached(self.form), self.judge)

    def judge(self, proposal: Proposal) -> Evidence:
        return check(self.form, repair(detached(self.form), proposal))

    def about(self, center: Array) -> Evidence:
        """The best ball about anyone's centre."""
        return check(self.form, Proposal(np.empty(0, np.intp), np.empty(0), center))

    def judge_answer(self, values: Mapping[str, Any]) -> Evidence:
        if self.form.points.kernel is not None:
            raise ValueError("a ball in a kernel's space has no centre to yield")
        center, shape = as_floats(only(values, "center"), "center"), self.form.points.origin.shape
        if center.shape != shape:
            raise ValueError(f"center must have shape {shape}, but has {center.shape}")
        return self.about(center)

    def methods(self) -> Mapping[str, Method[Ball, Proposal]]:
        return METHODS

    def auto(self) -> Method[Ball, Proposal]:
        only = Entry(METHODS["working_set"], lambda ball: "a ball rests on its few farthest points")
        return Table((only,)).method(self.form)

    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        values = {name: np.array(array) for name, array in point.items()}
        values["alpha"] = np.zeros(len(self.form))
        values["alpha"][point["support"]] = values.pop("weights")
        return values

    def model(self, values: Mapping[str, Array]) -> Model | None:
        """Its ball is a hair wider, so that the points on the boundary score as inside."""
        points, square = self.form.points, values["radius"] ** 2
        if isinstance(points, Cloud):
            widened = square * (1 + _SCORING_SLACK) + np.finfo(float).tiny
            return EuclideanBallModel(self.schema, values["center"], float(widened))
        if isinstance(kernel := points.kernel, Precomputed):
            return None  # a score needs k(x, x), which a new row of the matrix does not hold
        anchors, weights = points.anchors(values["support"]), values["alpha"][values["support"]]
        norm = float(weights @ center_products(kernel, anchors, anchors, weights))
        rounding = kernel.rounding(points.X, anchors) + gamma(2 * len(weights) + 8)
        widened = square + 4 * rounding * self.form.from_origin.max()
        return KernelBallModel(self.schema, kernel, anchors, weights, norm, float(widened))

    def to_cvxpy(self) -> "cp.Problem":
        return in_user_units(self.form)

    def formula(self) -> str:
        if math.inf > self.form.C:
            return f"R^2 + C * sum_i max(0, |phi(x_i) - c|^2 - R^2) for {len(self.form)} points"
        offset = "" if self.form.delta is None else " + delta_i^2"
        return f"R^2 subject to |phi(x_i) - c|^2{offset} <= R^2 for {len(self.form)} points"

    def latex(self) -> str:
        if math.inf > self.form.C:
            return r"R^2 + C \sum_i \max(0,\, \|\phi(x_i) - c\|^2 - R^2)"
        offset = "" if self.form.delta is None else r" + \delta_i^2"
        return rf"R^2 \quad \text{{subject to}} \quad \|\phi(x_i) - c\|^2{offset} \le R^2"


def ball_program(points: Any, delta: Any, kernel: Any, C: float | None = None) -> BallProgram:
    kernel = as_kernel(kernel)
    cloud = Cloud(points) if isinstance(kernel, Linear) else KernelCloud(points, kernel)
    delta = None if delta is None else _checked_delta(delta, len(cloud.norms))
    return BallProgram(
        Ball(cloud, delta, _checked_cost(C, len(cloud.norms))),
        Schema((0,), np.shape(points)[1], column_names(points)),
    )


def _checked_cost(C: float | None, n_points: int) -> float:
    if C is None:
        return math.inf
    if positive_number(C, "C") < 1 / n_points:
        raise ValueError(
            f"C must be at least 1 / {n_points} for {n_points} points, not {C!r}: up to 1 / C "
            "points lie outside the ball, so with less its radius would be 0"
        )
    return float(C)


def _checked_delta(delta: Any, n_points: int) -> Array:
    offsets = frozen(as_floats(delta, "delta"))
    if offsets.shape not in ((), (n_points,)):
        raise ValueError(
            f"delta must be one number, or one for each of the {n_points} points, "
            f"but has shape {offsets.shape}"
        )
    if np.abs(offsets).max() > 1e150:
        raise ValueError("delta overflows when squared: use larger units")
    return np.broadcast_to(offsets, n_points)
