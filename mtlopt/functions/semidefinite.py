"""Functions that are finite only at symmetric, positive semidefinite matrices.

Only the symmetric part of a dual meets such a matrix, so the conjugates ignore the rest. The
language gives them arguments that are exactly symmetric wherever the symmetric blocks are.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, Cones, Function, Shape
from mtlopt.functions.sets import Set
from mtlopt.linalg import spectral
from mtlopt.linalg.definiteness import estimated_log_det, is_semidefinite, log_det, provable_margin
from mtlopt.linalg.rounding import UNIT, UPWARD, Rounded, added, gamma

# An inverse is asymmetric by its condition number's worth of roundings.
_ASYMMETRY = math.sqrt(EPSILON)
# An open cone has no nearest point, so one with this ratio of eigenvalues stands in.
_WELL_INSIDE = 1e-3
# A dual on the cone's edge should take only the corrections that no other can.
_RELUCTANCE = 1e-3


def symmetric_part(z: Array) -> Array:
    return (z + z.T) / 2


def is_nearly_symmetric(z: Array) -> bool:
    return bool(np.abs(z - z.T).max() <= _ASYMMETRY * np.abs(z).max())


@dataclass(frozen=True, eq=False)
class Semidefinite(Set):
    """The cone. Its conjugate is zero where the dual is negative semidefinite.

    A projection leaves no eigenvalue below `floor`, which allows for the argument's rounding.
    """

    floor: float = 0.0

    spectral = True
    degree = 1

    @property
    def cone(self) -> Function:
        return self

    def value(self, z: Array) -> float:
        return 0.0 if is_nearly_symmetric(z) and _seems_semidefinite(z) else math.inf

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        is_inside = _may_be_symmetric(z, radius) and is_semidefinite(*_enclosed(z, radius))
        return Rounded(0.0 if is_inside else math.inf)

    def conjugate(self, y: Array) -> float:
        return 0.0 if _seems_semidefinite(-y) else math.inf

    def rounded_conjugate(self, y: Array) -> Rounded:
        return self.conjugate_within(y, np.zeros(()))

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        return Rounded(0.0 if is_semidefinite(*_enclosed(-y, radius)) else math.inf)

    def prox(self, z: Array, step: Any) -> Array:
        values, vectors = spectral.eigh(symmetric_part(z))
        least = provable_margin(len(z)) * max(values[-1], 0.0) + self.floor
        return _rebuilt(np.maximum(values, least), vectors)

    def project(self, z: Array) -> Array:
        spare = np.diag(provable_margin(len(z)) * z.diagonal() + self.floor) / 4
        is_inside = is_semidefinite(*_enclosed(z - spare, None))
        return symmetric_part(z) if is_inside else self.prox(z, 0.0)

    def retracted(self, y: Array, radius: Array, factor: float) -> Array | None:
        if self.conjugate_within(y, radius).value == 0:
            return None
        values, vectors = spectral.eigh(symmetric_part(y))
        rounding = provable_margin(len(y)) * np.abs(values).max() + np.linalg.norm(radius)
        depth = factor * (max(values[-1], 0.0) + rounding)
        return y - _rebuilt(np.maximum(values + depth, 0.0), vectors)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        Z = _in_units(z, unit)
        return cp.Constant(0.0), [Z >> 0, *_symmetry(Z)]

    def psd_cones(self, shape: Shape) -> Cones:
        return ((shape[0], 1),)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return _RELUCTANCE * super().dual_scaling(y, size)


class NegLogDet(Function):
    """-log det z. Its conjugate is -log det(-y) less the order."""

    extended_valued = True
    spectral = True

    @property
    def cone(self) -> Function:
        return Semidefinite()

    def value(self, z: Array) -> float:
        return -estimated_log_det(symmetric_part(z)) if is_nearly_symmetric(z) else math.inf

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        return _negated(z, radius) if _may_be_symmetric(z, radius) else Rounded(math.inf)

    def max_change(self, z: Array, radius: Array) -> float:
        return _negated(z, radius).error

    def conjugate(self, y: Array) -> float:
        return -estimated_log_det(symmetric_part(-y)) - len(y)

    def rounded_conjugate(self, y: Array) -> Rounded:
        return self.conjugate_within(y, np.zeros(()))

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        return added(_negated(-y, radius), Rounded(-len(y)))

    def gradient(self, z: Array) -> Array:
        return -np.linalg.inv(self.project(z))

    def prox(self, z: Array, step: Any) -> Array:
        """Each eigenvalue v becomes the positive root of x^2 - v x = step."""
        (values, vectors), step = spectral.eigh(symmetric_part(z)), float(np.max(step))
        larger = (np.abs(values) + np.hypot(values, 2 * math.sqrt(step))) / 2
        return _rebuilt(np.where(values > 0, larger, step / larger), vectors)

    def project(self, z: Array) -> Array:
        """Itself if it is inside; else a point near it that is well inside."""
        z = symmetric_part(z)
        if estimated_log_det(z - np.diag(provable_margin(len(z)) * z.diagonal())) > -math.inf:
            return z
        values, vectors = spectral.eigh(z)
        return _rebuilt(np.maximum(values, _WELL_INSIDE * np.abs(values).max() or 1.0), vectors)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        Z = _in_units(z, unit)
        return -cp.log_det(Z) - z.shape[0] * math.log(np.max(unit)), _symmetry(Z)

    def psd_cones(self, shape: Shape) -> Cones:
        return ((2 * shape[0], 1),)

    def dual_radius(self, size: Array) -> Array:
        return QUADRATIC_DUAL_RADIUS / size

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.abs(np.outer(y.diagonal(), y.diagonal()))


def _enclosed(z: Array, radius: Array | None) -> tuple[Array, Array]:
    """The symmetric part of any matrix within `radius` of z, as a midpoint and radii."""
    middle = symmetric_part(z)
    radii = np.zeros(z.shape) + (0.0 if radius is None else radius)
    return middle, UPWARD * (symmetric_part(radii) + UNIT * np.abs(middle) * (z != z.T))


def _may_be_symmetric(z: Array, radius: Array | None) -> bool:
    radii = np.zeros(z.shape) + (0.0 if radius is None else radius)
    return bool(np.all(np.abs(z - z.T) <= (1 + gamma(4)) * (radii + radii.T)))


def _negated(z: Array, radius: Array | None) -> Rounded:
    found = log_det(*_enclosed(z, radius))
    return Rounded(math.inf) if found is None else Rounded(-found.value, found.error)


def _seems_semidefinite(z: Array) -> bool:
    values = np.linalg.eigvalsh(symmetric_part(z))
    return bool(values[0] >= -provable_margin(len(z)) * np.abs(z).max())


def _rebuilt(values: Array, vectors: Array) -> Array:
    return symmetric_part((vectors * values) @ vectors.T)


def _in_units(z: Any, unit: Any) -> Any:
    """unit z, over the largest unit."""
    return cp.multiply(unit / np.max(unit), z) if np.ptp(unit) else z


def _symmetry(Z: Any) -> list[Any]:
    return [cp.upper_tri(Z) == cp.upper_tri(Z.T)] if Z.shape[0] > 1 else []
