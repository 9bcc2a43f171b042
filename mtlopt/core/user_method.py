"""A user's generator of points, as a method under the same driver and check as ours.

Duals derived from a point prove about the square root of its accuracy, and under a kinked loss
nothing. So once the points stop gaining, our own solver supplies a bound, but never a point.
"""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mtlopt.core.driver import drive
from mtlopt.core.evidence import Evidence, with_bound_of
from mtlopt.core.method import OUT_OF_TIME, Note, Progress, Steps
from mtlopt.core.program import Program

Algorithm: TypeAlias = Callable[..., Iterator[Mapping[str, Any]]]

# A check costs more than a simple iteration, so the count grows by this factor between two.
_SPACING = 1.05
# The objective has settled once a check gains less than this share of the duality gap.
_SETTLED = 1e-2
# A run has stalled once this many points, and nine tenths of all, have gained nothing.
_PATIENCE = 1000
_MOST_POINTS = 100_000


class Answer(NamedTuple):
    """A point by the user's names, and whether no more will follow."""

    values: Mapping[str, Any]
    is_last: bool


class UserMethod:
    """One run of an algorithm: its steps, and their judge.

    Args:
        begin: Starts the generator.
        known: A bound that is already proved, if there is one.
    """

    def __init__(
        self,
        name: str,
        begin: Callable[[], Iterator[Mapping[str, Any]]],
        program: Program,
        max_iter: int | None,
        known: Evidence | None,
    ) -> None:
        self.name, self._begin, self._program = name, begin, program
        self._max_iter, self._known = max_iter, known
        #: Whether any bound that was reported is our own solver's.
        self.has_borrowed = False

    def steps(self, progress: Progress) -> Steps[Answer]:
        self._progress = progress
        yield Note(method=self.name)
        most = self._max_iter or (_MOST_POINTS if progress.deadline == math.inf else math.inf)
        count = checked = gained = 0
        with closing(self._points()) as points:
            for count, values in enumerate(points, 1):
                is_out = count >= most or progress.seconds_left <= 0
                is_stalled = count - gained > max(_PATIENCE, 0.9 * count)
                if count < _SPACING * checked and not is_out:
                    continue
                if _has_diverged(values):
                    yield Note(f"its point {count:,} is not finite, so it has diverged")
                    return None
                before = progress.objective, progress.bound
                yield Note(unchecked=count - checked - 1)
                yield Answer(values, is_last=is_out or is_stalled)
                checked = count
                if progress.objective < before[0] or (progress.bound > before[1] and count == 1):
                    gained = count
                elif is_stalled:
                    yield Note(f"its objective has not fallen since point {gained:,}")
                    return None
                if is_out:
                    return f"{count:,} points" if count >= most else OUT_OF_TIME
        if count and (count > checked or self._known is None) and not _has_diverged(values):
            yield Note(unchecked=count - checked - 1)
            yield Answer(values, is_last=True)
        yield Note(f"it ended after {count:,} point{'s' * (count != 1)}")
        return None

    def judge(self, answer: Answer) -> Evidence:
        progress = self._progress
        try:
            own = self._program.judge_answer(answer.values)
        except ValueError as error:
            raise ValueError(f"{self.name} yielded what cannot be judged: {error}") from None
        gain = progress.objective - own.objective
        has_settled = 0 <= gain <= _SETTLED * (own.objective - max(progress.bound, own.bound))
        if self._known is None and own.gap > progress.tol and (has_settled or answer.is_last):
            self._known = proved_bound(self._program, progress.tol / 10, progress.deadline)
        if self._known is None or self._known.bound <= own.bound:
            return own
        self.has_borrowed = True
        return with_bound_of(self._known, own)

    def _points(self) -> Generator[Mapping[str, Any], None, None]:
        if not isinstance(points := self._begin(), Iterator):
            raise TypeError(
                f"{self.name} must yield its points, but returned a {type(points).__name__}: "
                "write `yield` for `return`, or judge one answer with mtlopt.verify"
            )
        yield from points


def proved_bound(program: Program, tol: float, deadline: float) -> Evidence:
    """What "auto" proves of the optimum by the deadline."""
    if time.perf_counter() >= deadline:
        return Evidence()
    method, (form, judge) = program.auto(), program.session(tol)
    best = drive(lambda progress: method.run(form, progress), judge, Progress(tol, deadline)).best
    return replace(best, point={})


def name_of(algorithm: Any) -> str:
    """Its own, or that of the function inside a `functools.partial`."""
    return getattr(getattr(algorithm, "func", algorithm), "__name__", type(algorithm).__name__)


def _has_diverged(values: Any) -> bool:
    if not isinstance(values, Mapping):
        kind = type(values).__name__
        raise TypeError(f'a point is a dict of arrays by name, such as {{"W": W}}, not a {kind}')
    arrays = (np.asarray(value) for value in values.values())
    return any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in arrays)
