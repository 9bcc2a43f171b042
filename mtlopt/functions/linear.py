"""A linear function. Its conjugate is finite at one point, so its dual cannot move."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.pieces import Piece
from mtlopt.linalg.rounding import Rounded, gamma, total


@dataclass(frozen=True, eq=False)
class Linear(Function):
    """<slope, z>."""

    slope: Array

    smooth = True
    is_linear = True
    separable = "entry"
    degree = 1

    def value(self, z: Array) -> float:
        return float(np.vdot(self.slope, z))

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        value, error = total(self.slope * z)
        return Rounded(
            value, error + (0.0 if radius is None else float(np.vdot(abs(self.slope), radius)))
        )

    def conjugate(self, y: Array) -> float:
        # Two roundings: the weight times the slope, over the weight.
        is_slope = np.all(np.abs(y - self.slope) <= gamma(2) * np.abs(self.slope))
        return 0.0 if is_slope else math.inf

    def gradient(self, z: Array) -> Array:
        return self.slope

    def prox(self, z: Array, step: Any) -> Array:
        return z - step * self.slope

    def pieces(self, shape: Shape) -> list[Piece]:
        return []  # its dual is known, and needs no barrier

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return cp.sum(cp.multiply(unit * self.slope, z)), []

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.zeros(())

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        return np.ones(shape, bool), np.ones(shape, bool)
