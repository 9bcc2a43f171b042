"""Best-first branch and bound over supports (Land and Doig, 1960).

    take the open part of least bound, and bound it by its relaxation
    if that reaches the cutoff, it is closed; else
    round: offer the support of the features that the relaxation leans on most
    split: on the first of them, into the supports with it and those without

The partition and its bounds are the check's. The queue here only says where to work next.
"""

import heapq
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Progress
from mtlopt.core.partition import Handle, Part


class Guide(Protocol):
    """One family's side of a search."""

    #: The bound at which a part needs no more work; inf until there is a feasible point.
    cutoff: float
    #: The effort spent, in the budget's unit.
    work: float
    #: The best feasible point, as the judge takes it; None until there is one.
    proposal: Any

    def bound(
        self, part: Part, scores: Array | None
    ) -> Generator[None, None, tuple[Part, Array] | None]:
        """Raise a part's bound through the handle, pausing after each piece of work.

        It is given the scores of the part's parent. It returns the part as it now is, with how much
        its relaxation leans on each feature; or None if it is not to be split. It offers a part's
        only support itself.
        """

    def offer(self, support: Array) -> object:
        """Fit a support, and keep it if it is the best."""


class Search:
    """The open parts, least bound first."""

    def __init__(self, handle: Handle, guide: Guide) -> None:
        self._handle, self._guide = handle, guide
        # Keys are distinct, so a comparison never reaches an array.
        self._waiting: list[tuple[Part, Array | None]] = [(handle.whole(), None)]

    @property
    def is_open(self) -> bool:
        return bool(self._waiting) and self.bound < self._guide.cutoff

    @property
    def bound(self) -> float:
        """The least bound of a part that waits."""
        return self._waiting[0][0].bound

    @property
    def open_supports(self) -> float:
        return sum(part.node.size for part, _ in self._waiting if part.bound < self._guide.cutoff)

    def steps(self, worth_going_on: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Pauses after each piece of work."""
        while self.is_open and worth_going_on():
            if relaxed := (yield from self._guide.bound(*heapq.heappop(self._waiting))):
                self._branch(*relaxed)
            yield

    def _branch(self, part: Part, scores: Array) -> None:
        inside, free, slots = part.node
        if slots and part.bound < self._guide.cutoff:
            favourites = free[np.argsort(-scores[free], kind="stable")]
            self._guide.offer(np.concatenate([inside, favourites[:slots]]))
            for child in self._handle.split(part.key, favourites[0]):
                heapq.heappush(self._waiting, (child, scores))


def paced(
    steps: Iterator[None], guide: Guide, progress: Progress, budget: float, interval: float = 0.0
) -> Generator[Any, None, bool]:
    """Propose after each `interval` of work, and at the end. Returns whether the budget ran out.

    The budget does not bite before there is a feasible point.
    """
    reported, is_spent = 0.0, False
    for _ in steps:
        if guide.proposal is None:
            continue
        if is_spent := guide.work >= budget:
            break
        # A proposal has the check read every part, so they thin out as the parts multiply.
        if guide.work >= 1.01 * reported + interval or progress.seconds_left <= 0:
            reported = guide.work
            yield guide.proposal
    if guide.proposal is not None:
        yield guide.proposal
    return is_spent


def each_support(handle: Handle) -> Iterator[Part]:
    """Split the whole into parts of one support each, which is their `node.inside`."""
    waiting = [handle.whole()]
    while waiting:
        part = waiting.pop()
        if part.node.slots:
            waiting += reversed(handle.split(part.key, part.node.free[0]))
        else:
            yield part
