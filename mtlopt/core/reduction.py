"""Solving one problem through another: a restatement of it, or a growing subset of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import F, Method, P, Progress, Steps, translated

P_co = TypeVar("P_co", covariant=True)


class Reduction(ABC, Generic[F, P]):
    """A restatement of one form. It is as untrusted as a method: the check never sees it."""

    def __init__(self, form: F) -> None:
        self.form = form

    @abstractmethod
    def accepts(self) -> bool:
        """Whether there is anything to restate. It is asked first, and once."""

    @abstractmethod
    def apply(self) -> F:
        """The form to solve instead."""

    def forward(self, point: Mapping[str, Array]) -> Mapping[str, Array]:
        """A start for the given form, as one for the restated form."""
        return point

    def invert(self, proposal: P) -> P:
        """A proposal for the restated form, as one for the given form."""
        return proposal

    def run(self, method: Method[F, P], progress: Progress, settings: object) -> Steps[P]:
        """The method's steps on the restated form, carried back."""
        form = progress.kept((self, "form"), self.apply)
        seen = cast(Progress, _WithStart(progress, self.forward))
        return translated(method.iterate(form, seen, settings), self.invert)

    @classmethod
    def around(cls, method: Method[F, P]) -> Method[F, P]:
        """The same method, on the restated form wherever there is one."""

        def accepted(form: F) -> Reduction[F, P] | None:
            return reduction if (reduction := cls(form)).accepts() else None

        def iterate(form: F, progress: Progress, settings: object) -> Steps[P]:
            if reduction := progress.kept((cls, form), lambda: accepted(form)):
                return reduction.run(method, progress, settings)
            return method.iterate(form, progress, settings)

        return replace(method, iterate=iterate)


class _WithStart:
    """A live view of the progress, whose start is in a restated form's variables."""

    def __init__(self, progress: Progress, forward: Callable[[Any], Mapping[str, Array]]) -> None:
        self._progress, self._forward = progress, forward

    def __getattr__(self, name: str) -> object:
        value = getattr(self._progress, name)
        return self._forward(value) if name == "start" and value else value


class Candidates(NamedTuple):
    """The things of one kind, such as rows of W or samples, that a working set may take.

    Attributes:
        in_use: Marks those that it must take.
        violation: Positive where the KKT conditions fail, and the larger the worse.
        least: It may add so many violators,
        share: or this share of the number in use, if that is more.
    """

    in_use: Array
    violation: Array
    least: int
    share: float = 1.0

    def chosen(self) -> Array:
        """The indices, in order, of those in use and of the worst violators."""
        used = np.flatnonzero(self.in_use)
        violators = np.flatnonzero((self.violation > 0) & ~self.in_use)
        count = max(self.least, int(self.share * len(used)))
        return np.union1d(used, violators[largest(self.violation[violators], count)])


class Subproblems(Protocol[P_co]):
    """A problem that can be solved on a subset, with the rest held. It keeps the iterate."""

    def candidates(self) -> Sequence[Candidates]:
        """One for each kind of thing that can be left out; none once there is no more to try."""

    def solve(self, chosen: Sequence[Array]) -> Steps[P_co]:
        """Improve the iterate on those subsets, and propose for the whole problem."""


def working_set(problem: Subproblems[P], rounds: int) -> Steps[P]:
    """Solve on a subset, add the worst KKT violators, and repeat (Osuna, Freund and Girosi, 1997).

    It ends early with the first limit that a solve returns.
    """
    for _ in range(rounds):
        if not (kinds := problem.candidates()):
            return None
        if limit := (yield from problem.solve([kind.chosen() for kind in kinds])):
            return limit
    return f"{rounds:,} working sets"


def largest(values: Array, count: int) -> Array:
    """The positions of the largest values, in no order."""
    if len(values) <= count or not count:
        return np.arange(min(len(values), count))
    # A sample's count-th largest value is at most the whole's, and rules out most of the rest.
    sample = values[:: max(1, len(values) // (32 * count))]
    rows = np.flatnonzero(values >= np.partition(sample, -count)[-count])
    return rows[np.argpartition(values[rows], -count)[-count:]]
