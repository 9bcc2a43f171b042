"""The local conditions of a primal-dual interior-point method, for each kind of piece.

Each holds its dual y and its slacks, whose products with their multipliers are driven to mu. It
linearises that, and eliminates all but

    dy = (diag(diagonal) - sum over its groups of r r') dz + shift(mu)

The second-order corrections are Mehrotra's (1992), and the cones' scaling is Nesterov and Todd's
(1997), in the form that Vandenberghe's notes on CVXOPT give.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array


class Lengths(NamedTuple):
    """Of a step in x and all that moves with it, and in the duals."""

    primal: float
    dual: float


class Barrier(ABC):
    y: Array
    #: Whether z depends on y itself, so that both must take steps of one length.
    is_curved = False
    diagonal: Array
    #: For each entry, its group and its entry of that group's r; None without groups.
    group: Array | None = None
    rank_one: Array
    #: A dense matrix to add to the diagonal, for a piece that needs one.
    dense: Array | None = None
    #: The number of products that are driven to mu.
    degree: float

    @abstractmethod
    def linearize(self, z: Array) -> None: ...

    def hessian_product(self, dz: Array) -> Array:
        """The part of dy that answers dz."""
        dy = self.diagonal * dz
        if self.group is not None:
            dy -= self.rank_one * np.bincount(self.group, self.rank_one * dz)[self.group]
        return dy if self.dense is None else dy + self.dense @ dz

    @abstractmethod
    def shift(self, mu: float | None) -> Array:
        """Toward zero, for None; else toward mu, corrected by the last direction."""

    @abstractmethod
    def longest_steps(self, dz: Array) -> Lengths:
        """Find the rest of the direction, and return the longest steps that stay inside."""

    @abstractmethod
    def complementarity(self, lengths: Lengths) -> float:
        """The sum of the products, after such a step."""

    @abstractmethod
    def move(self, lengths: Lengths) -> None: ...


def reciprocal(rate: float) -> float:
    """The longest step, where a share `rate` of the slack goes in each unit of length."""
    return 1 / rate if rate > 0 else math.inf
