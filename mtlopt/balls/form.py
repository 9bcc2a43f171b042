"""An enclosing ball, and what its methods propose."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from mtlopt.arrays import Array, frozen


@dataclass(frozen=True, eq=False)
class Ball:
    """`points` is a `Cloud` or a `KernelCloud`."""

    points: Any
    delta: Array | None = None
    C: float = math.inf

    def __len__(self) -> int:
        return len(self.points.norms)

    @cached_property
    def heights(self) -> Array:
        """The reaches about the origin."""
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
