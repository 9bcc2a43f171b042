"""The smallest ball about some points, and what its methods propose.

    min R^2 + C sum_i max(0, d_i(c) - R^2),    d_i(c) = |phi(x_i) - c|^2 + delta_i^2

An infinite C encloses every point. Throughout, a point's *distance* is its d_i, which is a square.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mtlopt.arrays import Array, frozen
from mtlopt.balls.algebra.clouds import Cloud, KernelCloud


@dataclass(frozen=True, eq=False)
class Ball:
    points: Cloud | KernelCloud
    delta: Array | None = None
    C: float = math.inf

    def __len__(self) -> int:
        return len(self.points.norms)

    @cached_property
    def from_origin(self) -> Array:
        """Each d_i(0)."""
        norms = self.points.norms
        return norms if self.delta is None else frozen(norms + self.delta**2)


class Proposal(NamedTuple):
    """Weights on some points. The centre is their mean, unless one is given in ordinary space."""

    support: Array
    weights: Array
    center: Array | None = None

    @classmethod
    def from_alpha(cls, alpha: Array, center: Array | None = None) -> Self:
        """From a weight for every point. What is not positive is dropped."""
        support = np.flatnonzero(alpha > 0)
        return cls(support, alpha[support], center)
