"""What a method is, and all that it may know of the solve that it is part of."""

import math
import time
from collections.abc import Callable, Generator, Hashable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from numpy.linalg import LinAlgError

from mtlopt.arrays import Array
from mtlopt.clock import OutOfTimeError, until

# The seconds that a method has, past the deadline, to propose what it has reached.
_GRACE = 0.25
#: What a method returns when the deadline ends it.
OUT_OF_TIME = "the time limit"

#: A family's form, and what its methods propose.
F = TypeVar("F")
P = TypeVar("P")
Q = TypeVar("Q")


class Note(NamedTuple):
    """What a method may say between proposals. No proof reads it.

    Attributes:
        reason: Replaces the account of what ran and why.
        memory: Replaces what is left for a warm start.
        method: The algorithm that makes the proposals from here on.
        unchecked: So many iterates went by without being proposed, and count as iterations.
    """

    reason: str | None = None
    memory: Mapping[str, Any] | None = None
    method: str | None = None
    unchecked: int = 0


#: Yields proposals and notes, and is closed once the gap is, so it never decides that it has
#: converged. It returns the name of the limit that ended it, or None if it has no more to try.
Steps: TypeAlias = Generator[P | Note, None, str | None]


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass(frozen=True)
class Progress:
    """The driver rewrites this after each proposal, and never reads it back.

    Attributes:
        start: The best point so far; before there is one, the user's `start`. That may come from
            other data, so check its shapes.
        memory: What an earlier solve noted for a warm start, and its final "gap".
        products: The check's by-products from the latest proposal.
        workspace: What methods keep from one turn of this solve to the next.
        is_traced: Whether a convergence plot wants early iterates too, and not just promising ones.
    """

    tol: float
    deadline: float = math.inf
    reason: str = ""
    start: Mapping[str, Array] = field(default_factory=dict)
    memory: Mapping[str, Any] = field(default_factory=dict)
    objective: float = math.inf
    bound: float = -math.inf
    gap: float = math.inf
    products: Mapping[str, Array] = field(default_factory=dict)
    workspace: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    is_traced: bool = False

    def kept(self, key: Hashable, make: Callable[[], Q]) -> Q:
        """What was made under that key earlier in this solve, or else is made now."""
        if key not in self.workspace:
            self.workspace[key] = make()
        return self.workspace[key]

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()


def _always_applies(form: object) -> None:
    return None


@dataclass(frozen=True)
class Method(Generic[F, P]):
    """One algorithm for one family's form. It never hands over to another: a `Table` does.

    Attributes:
        iterate: Takes the form, the progress and the settings.
        obstacle: Why it cannot take a form, going by traits and tags; None if it can.
        settings: A frozen dataclass of its options, which checks them as it is made.
    """

    name: str
    iterate: Callable[[F, Progress, Any], Steps[P]]
    obstacle: Callable[[F], str | None] = _always_applies
    settings: type = NoSettings

    def run(self, form: F, progress: Progress, settings: object = None) -> Steps[P]:
        """Its steps, recorded under its name. If LAPACK fails they end, and the next may go on."""
        yield Note(method=self.name)
        try:
            return (yield from self.iterate(form, progress, settings or self.settings()))
        except LinAlgError as error:
            return f"a factorisation that failed ({error})"


def by_name(*methods: Method[F, P]) -> dict[str, Method[F, P]]:
    return {method.name: method for method in methods}


def interruptible(method: Method[F, P], fallback: Callable[[F, Progress], P]) -> Method[F, P]:
    """Lets the deadline cut long work short, through `check_time`.

    It then proposes `fallback`, unless some point has been checked already.
    """

    def iterate(form: F, progress: Progress, settings: object) -> Steps[P]:
        with closing(method.iterate(form, progress, settings)) as steps:
            while True:
                try:
                    with until(progress.deadline + _GRACE):
                        step = next(steps)
                except StopIteration as end:
                    return end.value
                except OutOfTimeError:
                    break
                yield step
        if progress.objective == math.inf:
            yield fallback(form, progress)
        return OUT_OF_TIME

    return replace(method, iterate=iterate)


def translated(steps: Steps[Q], translate: Callable[[Q], P]) -> Steps[P]:
    """The same steps, with each proposal carried back from a restated problem."""
    try:
        while True:
            step = next(steps)
            yield step if isinstance(step, Note) else translate(step)
    except StopIteration as end:
        return end.value
    finally:
        steps.close()
