"""Best-first branch and bound over supports (Land and Doig, 1960).

    take the open part of least bound, and bound it by its relaxation
    if that reaches the cutoff, it is closed; else
    round: offer the support of the features with the highest scores in the relaxation
    branch: on the first of them, into the supports with it and those without

The partition and its bounds are the check's. The queue here only says where to work next.
"""

import heapq
from collections.abc import Callable, Generator, Iterator
from typing import Protocol, TypeVar

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import P, Progress
from mtlopt.core.partition import Handle, Part

_Proposal = TypeVar("_Proposal", covariant=True)


class NodeSolver(Protocol[_Proposal]):
    """One family's relaxation and incumbent."""

    #: The bound at which a part needs no more work; inf until there is a feasible point.
    cutoff: float
    #: The effort spent, in the budget's unit.
    work: float

    @property
    def proposal(self) -> _Proposal | None:
        """The incumbent: the best feasible point, as the judge takes it, once there is one."""

    def bound(
        self, part: Part, scores: Array | None
    ) -> Generator[None, None, tuple[Part, Array] | None]:
        """Raise a part's bound through the handle, pausing after each piece of work.

        It is given the scores of the part's parent. It returns the part as it now is, with each
        feature's score; or None if it is not to be split. It offers a part's only support itself.
        """

    def offer(self, support: Array) -> object:
        """Fit a support, and keep it if it is the best."""


class Search:
    """The open parts, least bound first."""

    def __init__(
        self, root: Part, split: Callable[[int, int], list[Part]], solver: NodeSolver
    ) -> None:
        self._split, self._solver = split, solver
        # Keys are distinct, so a comparison never reaches an array.
        self._waiting: list[tuple[Part, Array | None]] = [(root, None)]

    @property
    def is_open(self) -> bool:
        return bool(self._waiting) and self.bound < self._solver.cutoff

    @property
    def bound(self) -> float:
        """The least bound of a part that waits."""
        return self._waiting[0][0].bound

    @property
    def open_supports(self) -> float:
        return sum(part.node.size for part, _ in self._waiting if part.bound < self._solver.cutoff)

    def steps(self, worth_going_on: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Pauses after each piece of work."""
        while self.is_open and worth_going_on():
            if relaxed := (yield from self._solver.bound(*heapq.heappop(self._waiting))):
                self._branch(*relaxed)
            yield

    def _branch(self, part: Part, scores: Array) -> None:
        inside, free, slots = part.node
        if slots and part.bound < self._solver.cutoff:
            ranked = free[np.argsort(-scores[free], kind="stable")]
            self._solver.offer(np.concatenate([inside, ranked[:slots]]))
            for child in self._split(part.key, ranked[0]):
                heapq.heappush(self._waiting, (child, scores))


def incumbents(
    steps: Iterator[None],
    solver: NodeSolver[P],
    progress: Progress,
    budget: float,
    interval: float = 0.0,
) -> Generator[P, None, bool]:
    """Propose after each `interval` of work, and at the end. Returns whether the budget ran out.

    The budget does not apply before there is a feasible point.
    """
    reported, is_spent = 0.0, False
    for _ in steps:
        if solver.proposal is None:
            continue
        if is_spent := solver.work >= budget:
            break
        # A proposal has the check read every part, so they thin out as the parts multiply.
        if solver.work >= 1.01 * reported + interval or progress.seconds_left <= 0:
            reported = solver.work
            yield solver.proposal
    if solver.proposal is not None:
        yield solver.proposal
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
