"""A partition of the supports of k features, with a proved bound on each part.

The optimum lies in some part, so it is at least the least of their bounds. A method steers, through
a `Handle`. It cannot set a bound or drop a part, so at worst it leaves the gap open.
"""

import copy
import itertools
import math
import operator
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import Rounded

_NO_BOUND = Rounded(-math.inf)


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


def node_of(inside: Array, free: Array, slots: int) -> Node:
    """Where there is no choice left, the one support is `inside`, and nothing is free."""
    if 0 < slots < len(free):
        return Node(inside, free, slots)
    return Node(np.concatenate([inside, free[:slots]]), free[:0], 0)


class Leaf(NamedTuple):
    """The check's record of a part. The witness may be a larger part's; an enumeration has none."""

    node: Node
    bound: Rounded
    witness: Any = None


class Part(NamedTuple):
    """A method's copy of a part. Only `key` is ever read back."""

    bound: float
    key: int
    node: Node


class Handle(NamedTuple):
    """All that a method can do to a partition. A key that names no part is a KeyError.

    Attributes:
        whole: Undoes any splits, keeping the bound that they proved. A search starts with it.
        split: (key, feature): a part gives way to its supports with the feature, and without.
        tighten: (key, witness): raises a part's bound to what the witness proves.
        narrow: (key, witness, cutoff): that, and sheds the supports proved to cost the cutoff.
        exhaust: (key, advice): bounds each support of a part, yielding how many it has just done.
    """

    whole: Callable[[], Part]
    split: Callable[[int, int], list[Part]]
    tighten: Callable[[int, Any], Part]
    narrow: Callable[[int, Any, float], Part]
    exhaust: Callable[[int, Any], Iterator[int]]


class Partition:
    """Its bounds come from the family's trusted callbacks alone.

    Args:
        root: Every support.
        bound: What a witness proves of all a node's supports; +inf if none is feasible.
        floor: A bound that needs no witness.
        narrow: Returns that bound, a node within the given one, and a bound on the rest of it.
        exhaust: Returns the least of the bounds on each of a node's supports.
    """

    def __init__(
        self,
        root: Node,
        bound: Callable[[Node, Any], Rounded],
        floor: Rounded = _NO_BOUND,
        narrow: Callable[[Node, Any, float], tuple[Rounded, Node, Rounded]] | None = None,
        exhaust: Callable[[Node, Any], Generator[int, None, Rounded]] | None = None,
    ) -> None:
        self._root, self._keys = node_of(*root), itertools.count(1)
        self._bound, self._narrowed, self._exhausted = bound, narrow, exhaust
        # A key is never reused and its node only shrinks, so a bound proved for it stays true.
        self._leaves = {0: Leaf(self._root, floor)}
        self._shed = Leaf(self._root, Rounded(math.inf))

    @property
    def leaves(self) -> list[Leaf]:
        """The parts. The last stands for all that `narrow` has shed."""
        return [*self._leaves.values(), self._shed]

    @property
    def weakest(self) -> Leaf:
        """The part whose bound holds for every support."""
        return min(self.leaves, key=lambda leaf: leaf.bound.lower)

    def handle(self) -> Handle:
        """Closures, since a bound method would hand over its `__self__`."""
        return Handle(
            lambda: self._whole(),
            lambda key, feature: self._split(key, operator.index(feature)),
            lambda key, witness: self._tighten(key, copy.deepcopy(witness)),
            lambda key, witness, cutoff: self._narrow(key, copy.deepcopy(witness), float(cutoff)),
            lambda key, advice: self._exhaust(key, advice),
        )

    def _whole(self) -> Part:
        leaf = self.weakest._replace(node=self._root)
        self._leaves, self._shed = {}, Leaf(self._root, Rounded(math.inf))
        return self._put(next(self._keys), leaf)

    def _split(self, key: int, feature: int) -> list[Part]:
        (inside, free, slots), bound, witness = self._leaves[key]
        rest = free[free != feature]
        if len(rest) == len(free):
            raise ValueError(f"feature {feature} is not free in this part")
        # As 0 < slots < len(free), neither child is empty.
        nodes = node_of(np.append(inside, feature), rest, slots - 1), node_of(inside, rest, slots)
        parts = [self._put(next(self._keys), Leaf(node, bound, witness)) for node in nodes]
        del self._leaves[key]
        return parts

    def _tighten(self, key: int, witness: Any) -> Part:
        node = self._leaves[key].node
        return self._raise(key, Leaf(node, self._bound(node, witness), witness))

    def _narrow(self, key: int, witness: Any, cutoff: float) -> Part:
        if self._narrowed is None:
            return self._tighten(key, witness)
        leaf = self._leaves[key]
        bound, node, rest = self._narrowed(leaf.node, witness, cutoff)
        shed = _better(leaf, Leaf(leaf.node, rest, witness))
        self._shed = min(self._shed, shed, key=lambda each: each.bound.lower)
        return self._raise(key, Leaf(node_of(*node), bound, witness))

    def _exhaust(self, key: int, advice: Any) -> Iterator[int]:
        if self._exhausted is not None:
            least = yield from self._exhausted(self._leaves[key].node, advice)
            node, known, _ = self._leaves[key]
            self._put(key, Leaf(node, sharpened(least, known.lower)))

    def _raise(self, key: int, latest: Leaf) -> Part:
        return self._put(key, _better(self._leaves[key], latest)._replace(node=latest.node))

    def _put(self, key: int, leaf: Leaf) -> Part:
        self._leaves[key] = leaf
        inside, free, slots = leaf.node
        return Part(leaf.bound.lower, key, Node(inside.copy(), free.copy(), slots))


def sharpened(bound: Rounded, floor: float) -> Rounded:
    """The better of two bounds. What the floor leaves of the first one's rounding is still that."""
    if bound.lower >= floor:
        return bound
    if not bound.value > floor:
        return Rounded(floor)
    error = bound.value - floor  # If this was rounded down, the next float up undoes it.
    return Rounded(bound.value, error + math.ulp(error) * (bound.value - error > floor))


def _better(known: Leaf, latest: Leaf) -> Leaf:
    """A NaN is never the better."""
    return latest if latest.bound.lower >= known.bound.lower else known
