"""What the two subset objectives have in common."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.schema import Schema
from mtlopt.models.selection import SelectionModel
from mtlopt.problems.program import Evidence, Program
from mtlopt.problems.subset.classes import checked_support

#: Work is counted in floating-point operations. A short run of NumPy calls counts as this many.
OVERHEAD = 1e6
# The solvers hold a few k x d matrices.
_MOST_ENTRIES = 100_000_000


class Node(NamedTuple):
    """Every support made of all of `inside` and `slots` of `free`."""

    inside: Array
    free: Array
    slots: int

    @property
    def allowed(self) -> Array:
        return np.concatenate([self.inside, self.free])

    @property
    def size(self) -> float:
        """The number of supports, capped so that it stays a float."""
        return float(min(math.comb(len(self.free), self.slots), 10**100))


class Minorant(NamedTuple):
    """No support of a node costs less than `constant` plus the `prices` of its free features."""

    constant: float
    prices: Array

    def least(self, slots: int) -> float:
        return self.constant + float(np.sort(self.prices)[:slots].sum())


class Fit(NamedTuple):
    """The best point on one support, and a lower bound for that support alone."""

    objective: float
    bound: float
    values: Mapping[str, Array]
    residual: Array

    @property
    def support(self) -> Array:
        return self.values["support"]


class Proof(Protocol):
    @property
    def bound(self) -> float: ...


class Selection(NamedTuple):
    """A proposal: a support, and the `SearchTree` that bounds all the others, if there is one."""

    support: Array
    proof: Proof | None = None


class SubsetProgram(Program):
    """A minimisation over supports of `k` of the features marked `usable`."""

    family = "subset"

    def __init__(self, schema: Schema, usable: Array, k: int) -> None:
        self.schema = schema
        self.n_features = len(usable)
        self.candidates = np.flatnonzero(usable)
        self.k = min(k, len(self.candidates))
        if self.k * self.n_features > _MOST_ENTRIES:
            raise ValueError(
                f"k={k:,} of {self.n_features:,} features is too many: their product may be at "
                f"most {_MOST_ENTRIES:,}; lower k, or filter the features first"
            )
        self._judged: tuple[bytes, Evidence] | None = None

    @property
    def root(self) -> Node:
        return Node(self.candidates[:0], self.candidates, self.k)

    @abstractmethod
    def fit(self, support: Array) -> Fit:
        """The best point on some sorted, distinct features."""

    @abstractmethod
    def minorant(self, node: Node, residual: Array) -> Minorant:
        """What weak duality proves about a node, from any array shaped like a fit's residual."""

    @abstractmethod
    def screen(self, heads: Array, tails: Array, wanted: Array, cutoff: float) -> Array:
        """Lower bounds for each row of `heads` joined to each one of `tails`.

        Only the `wanted` pairs need be valid, and none need be raised above `cutoff`.
        """

    @abstractmethod
    def screening_work(self, node: Node) -> float:
        """An estimate of the work to screen every support of a node."""

    def compressed(self, most_work: float) -> Self:
        """A program with the same objective that is cheaper to search, if one can be afforded."""
        return self

    def refitted_objective(self, support: Any) -> float:
        """The least objective on anyone's support (indices or a mask); inf if it is infeasible."""
        features = checked_support(support, self.n_features)
        return self.fit(features).objective if self.admits(features) else math.inf

    def admits(self, support: Array) -> bool:
        return len(support) <= self.k

    def judge(self, proposal: Selection) -> Evidence:
        support = checked_support(proposal.support, self.n_features)
        if not self.admits(support):
            return Evidence()
        # A search proposes one support many times over, with a rising bound.
        if self._judged is None or self._judged[0] != support.tobytes():
            fit = self.fit(support)
            bound = max(self.minorant(self.root, fit.residual).least(self.k), 0.0)
            self._judged = support.tobytes(), Evidence(fit.objective, bound, fit.values)
        own = self._judged[1]
        bound = own.bound if proposal.proof is None else max(own.bound, proposal.proof.bound)
        return Evidence(
            own.objective, bound, {name: own.values[name].copy() for name in own.values}
        )

    def model(self, values: Mapping[str, Array]) -> SelectionModel:
        return SelectionModel(self.schema, values["support"])
