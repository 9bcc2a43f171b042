"""A partition of the supports of k features, with a proved bound on each part.

The optimum lies in some part, so it is at least the least of their bounds. A method steers, through
a `Handle`. It cannot set a bound or drop a part, so at worst it leaves the gap open.
"""

import copy
import itertools
import math
import operator
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import Rounded

_NO_BOUND = Rounded(-math.inf)
#: What proves a part's bound: a dual point, in its family's own record.
W = TypeVar("W")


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

    def children(self, feature: int) -> tuple["Node", "Node"]:
        """With a free feature, and without it. As 0 < slots < len(free), neither is empty."""
        inside, free, slots = self
        if len(rest := free[free != feature]) == len(free):
            raise ValueError(f"feature {feature} is not free in this part")
        return node_of(np.append(inside, feature), rest, slots - 1), node_of(inside, rest, slots)


def node_of(inside: Array, free: Array, slots: int) -> Node:
    """Where there is no choice left, the one support is `inside`, and nothing is free."""
    if 0 < slots < len(free):
        return Node(inside, free, slots)
    return Node(np.concatenate([inside, free[:slots]]), free[:0], 0)


class Leaf(NamedTuple, Generic[W]):
    """The check's record of a part. The witness may be a larger part's; an enumeration has none."""

    node: Node
    bound: Rounded
    witness: W | None = None


class Part(NamedTuple):
    """A method's copy of a part. Only `key` is ever read back."""

    bound: float
    key: int
    node: Node


class Handle(NamedTuple, Generic[W]):
    """All that a method can do to a partition. A key that names no part is a KeyError.

    Attributes:
        whole: Undoes any splits, keeping the bound that they proved. A search starts with it.
        split: (key, feature): a part gives way to its supports with the feature, and without.
        tighten: (key, witness): raises a part's bound to what the witness proves.
    """

    whole: Callable[[], Part]
    split: Callable[[int, int], list[Part]]
    tighten: Callable[[int, W], Part]


class Partition(Generic[W]):
    """Its bounds come from the family's check alone.

    Args:
        root: Every support.
        bound: What a witness proves of all a node's supports; +inf if none is feasible.
        floor: A bound that needs no witness.
    """

    def __init__(
        self, root: Node, bound: Callable[[Node, W], Rounded], floor: Rounded = _NO_BOUND
    ) -> None:
        self._root, self._keys, self._bound = node_of(*root), itertools.count(1), bound
        # A key is never reused and its node only shrinks, so a bound proved for it stays true.
        self._leaves: dict[int, Leaf[W]] = {0: Leaf(self._root, floor)}

    @property
    def leaves(self) -> list[Leaf[W]]:
        return list(self._leaves.values())

    @property
    def weakest(self) -> Leaf[W]:
        """The part whose bound holds for every support."""
        return min(self.leaves, key=lambda leaf: leaf.bound.lower)

    def handle(self) -> Handle[W]:
        """Closures, since a bound method would hand over its `__self__`."""
        return Handle(
            lambda: self._whole(),
            lambda key, feature: self._split(key, operator.index(feature)),
            lambda key, witness: self._tighten(key, copy.deepcopy(witness)),
        )

    def _whole(self) -> Part:
        leaf, self._leaves = self.weakest._replace(node=self._root), {}
        return self.put(next(self._keys), leaf)

    def _split(self, key: int, feature: int) -> list[Part]:
        leaf = self._leaves[key]
        children = (leaf._replace(node=node) for node in leaf.node.children(feature))
        parts = [self.put(next(self._keys), child) for child in children]
        del self._leaves[key]
        return parts

    def _tighten(self, key: int, witness: W) -> Part:
        leaf = self._leaves[key]
        return self.put(
            key, better(leaf, Leaf(leaf.node, self._bound(leaf.node, witness), witness))
        )

    def leaf(self, key: int) -> Leaf[W]:
        return self._leaves[key]

    def put(self, key: int, leaf: Leaf[W]) -> Part:
        """For a check that has further ways to bound a part, or to shrink it."""
        self._leaves[key] = leaf
        inside, free, slots = leaf.node
        return Part(leaf.bound.lower, key, Node(inside.copy(), free.copy(), slots))


def better(known: Leaf[W], latest: Leaf[W]) -> Leaf[W]:
    """The latest node, with the better bound and its witness. A NaN is never the better."""
    return latest if latest.bound.lower >= known.bound.lower else known._replace(node=latest.node)
