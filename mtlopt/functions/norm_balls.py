"""The ball of any norm N, for solvers. Its projection is N's own prox, at the threshold t that
solves N(prox(z, t)) = radius (Parikh and Boyd, Proximal Algorithms, 2014, section 6.6).

The check reads the bound that it stands for, and never this.
"""

import math
from dataclasses import dataclass
from typing import Any

from mtlopt.arrays import Array
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.norms import bracketed_root
from mtlopt.functions.sets import NuclearBall, Set
from mtlopt.linalg.rounding import gamma


@dataclass(frozen=True, eq=False)
class NormBall(Set):
    norm: Function
    radius: float

    @property
    def spectral(self) -> bool:  # type: ignore[override]
        return self.norm.spectral

    def value(self, z: Array) -> float:
        return 0.0 if self.norm.value(z) <= self.radius else math.inf

    def conjugate(self, y: Array) -> float:
        return self.radius * self.norm.gauge(y)

    def project(self, z: Array) -> Array:
        # A little inside, so that the check's own rounding finds it there.
        norm, radius = self.norm, self.radius * (1 - 8 * gamma(z.size + 8))
        if norm.value(z) <= radius:
            return z
        most = norm.gauge(norm.admissible(z)) * (1 + gamma(z.size + 8))
        t = bracketed_root(lambda t: radius - norm.value(norm.prox(z, t) if t else z), 0.0, most)
        nearest = norm.prox(z, t) if t else z
        # The prox cancels where z is far outside.
        return nearest * radius / size if (size := norm.value(nearest)) > radius else nearest

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        return self.norm.admissible(y, size)

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        return self.norm.recession(shape)


def ball_of(norm: Function, radius: float) -> Set:
    """The nuclear norm's needs only one singular value decomposition."""
    return NuclearBall(radius) if norm.is_nuclear_norm else NormBall(norm, radius)
