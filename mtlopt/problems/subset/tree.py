"""The proof that no support is much better than the best one found."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.problems.subset.program import OVERHEAD, Fit, Node, Selection, SubsetProgram

_BATCH_ENTRIES = 1 << 18
_MOST_TAILS = 2048


class _Leaf(NamedTuple):
    bound: float
    order: int
    node: Node
    hint: Any


class SearchTree:
    """A partition of all supports into nodes, each with a bound that the program computed.

    A solver steers: it offers supports and dual points, and says where to split. It cannot set a
    bound or drop a node, so `bound` is valid whatever it does. Each step acts on the current node.
    """

    def __init__(self, program: SubsetProgram, support: Array, tol: float) -> None:
        self.program = program
        self.best: Fit = program.fit(support)
        #: The floating-point operations spent, estimated.
        self.work = 0.0
        self._tol = tol
        self._order = itertools.count(1)
        self._current: _Leaf | None = _Leaf(0.0, 0, program.root, None)
        self._waiting: list[_Leaf] = []
        self._closed_bound = math.inf

    @property
    def bound(self) -> float:
        leaves = [self._current, *self._waiting[:1]]
        return min([self._closed_bound, *(leaf.bound for leaf in leaves if leaf)])

    @property
    def cutoff(self) -> float:
        """The bound at which a node needs no more work."""
        best = self.best.objective
        return best - self._tol / 2 * max(best, self.program.rounding_level)

    @property
    def proposal(self) -> Selection:
        return Selection(self.best.support, self)

    @property
    def node(self) -> Node:
        return self._leaf.node

    @property
    def node_bound(self) -> float:
        return self._leaf.bound

    @property
    def hint(self) -> Any:
        """What the solver left at the split that made the current node."""
        return self._leaf.hint

    def open_nodes(self) -> Iterator[Node]:
        leaves = [self._current, *self._waiting]
        return (leaf.node for leaf in leaves if leaf and leaf.bound < self.cutoff)

    def advance(self) -> bool:
        """Make the open node of least bound the current one. False if all are closed."""
        if self._current:
            heapq.heappush(self._waiting, self._current)
            self._current = None
        if self._waiting and self._waiting[0].bound < self.cutoff:
            self._current = heapq.heappop(self._waiting)
        return self._current is not None

    def offer(self, support: Array) -> Fit:
        fit = self.program.fit(np.sort(support))
        self.work += 4 * OVERHEAD + 8 * len(fit.residual) * len(support) ** 2
        if fit.objective < self.best.objective:
            self.best = fit
        return fit

    def tighten(self, residual: Array) -> None:
        """Raise the node's bound from a dual point, and settle the features that it decides."""
        leaf = self._leaf
        inside, free, slots = leaf.node
        minorant = self.program.minorant(leaf.node, residual)
        least = minorant.least(slots)
        self._current = leaf = leaf._replace(bound=max(leaf.bound, least))
        if leaf.bound >= self.cutoff or not 0 < slots < len(free):
            return
        last_in, first_out = np.sort(minorant.prices)[slots - 1 : slots + 1]
        if_taken, if_left = least + minorant.prices - last_in, least + first_out - minorant.prices
        barred = (if_taken >= self.cutoff) & (minorant.prices > last_in)
        needed = (if_left >= self.cutoff) & (minorant.prices < first_out)
        self._close(if_taken[barred])
        self._close(if_left[needed])
        inside = np.concatenate([inside, free[needed]])
        node = Node(inside, free[~(barred | needed)], slots - int(needed.sum()))
        self._current = leaf._replace(node=node)

    def split(self, feature: int, hint: Any = None) -> None:
        """Replace the node by its supports with a free feature, and those without."""
        bound, _, (inside, free, slots), _ = self._leaf
        rest = free[free != feature]
        if len(rest) == len(free):
            raise ValueError(f"feature {feature} is not free in this node")
        for child in Node(np.append(inside, feature), rest, slots - 1), Node(inside, rest, slots):
            if 0 <= child.slots <= len(rest):
                heapq.heappush(self._waiting, _Leaf(bound, next(self._order), child, hint))
        self._current = None

    def merge(self) -> None:
        """Undo every split, keeping the bound that they proved."""
        self._current = _Leaf(self.bound, 0, self.program.root, None)
        self._waiting, self._closed_bound = [], math.inf

    def exhaust(self) -> Iterator[None]:
        """Close the node by bounding each of its supports. Pauses after each piece of work."""
        node = self.node
        if node.size == 1:
            self._close(self.offer(node.allowed[: self.program.k]).bound)
        else:
            work = self.program.screening_work(node) / node.size
            for heads, tails, wanted in _batches(node, self.best.residual.shape[1]):
                self.work += work * np.count_nonzero(wanted)
                yield from self._settle(heads, tails, wanted)
        self._current = None

    @property
    def _leaf(self) -> _Leaf:
        if self._current is None:
            raise ValueError("there is no current node: call advance()")
        return self._current

    def _settle(self, heads: Array, tails: Array, wanted: Array) -> Iterator[None]:
        bounds = self.program.screen(heads, tails, wanted, self.cutoff)
        bounds = np.where(wanted, bounds, math.inf).ravel()
        doubtful = np.flatnonzero(~(bounds >= self.cutoff))
        for index in doubtful[np.argsort(bounds[doubtful])]:
            if not bounds[index] >= self.cutoff:
                head, tail = divmod(index, len(tails))
                fit = self.offer(np.append(heads[head], tails[tail]))
                bounds[index] = np.fmax(bounds[index], fit.bound)
                yield
        self._close(bounds)
        yield

    def _close(self, bounds: Array | float) -> None:
        self._closed_bound = float(np.min(bounds, initial=self._closed_bound))


def _batches(node: Node, n_classes: int) -> Iterator[tuple[Array, Array, Array]]:
    """Every support once, as a head and a later feature: heads, tails, and which pairs count."""
    inside, free, slots = node
    width = len(inside) + slots + n_classes
    if slots == 1:
        for tails in np.array_split(free, 1 + len(free) // _MOST_TAILS):
            yield inside[None], tails, np.ones((1, len(tails)), dtype=bool)
        return
    # Positions in `free`, ordered by their last, so that a batch shares most of its tails.
    choices = (
        (*earlier, last)
        for last in range(len(free) - 1)
        for earlier in itertools.combinations(range(last), slots - 2)
    )
    first_tail = 0
    while batch := list(
        itertools.islice(choices, 1 + _BATCH_ENTRIES // ((len(free) - first_tail + width) * width))
    ):
        positions = np.array(batch)
        heads = np.hstack([np.tile(inside, (len(batch), 1)), free[positions]])
        first_tail = positions[0, -1] + 1
        yield heads, free[first_tail:], positions[:, -1:] < np.arange(first_tail, len(free))
