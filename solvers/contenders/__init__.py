"""A file for each contender. Each imports its own library, so only its own process needs it."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from mtlopt.arrays import Array
from solvers.instances import Instance

TOL = 1e-6


class Score(NamedTuple):
    """An objective, and its gap by our certificate."""

    objective: float
    gap: float
    #: How our solver went about it.
    note: str = ""


#: A peer's arrays, or those of each point of a path; or the score that our own solve ends with.
Answer: TypeAlias = Mapping[str, Array] | list[Mapping[str, Array]] | Score


class Timed(NamedTuple):
    """An answer from another process, with the seconds that count."""

    seconds: float
    answer: Answer


@dataclass(frozen=True)
class Contender:
    """One way to solve some kinds of instance.

    Attributes:
        label: Its name in the tables.
        solve: Maps an instance and a tolerance to an answer. All of it is timed.
        accepts: Whether it can take an instance.
        ladder: Tolerances, loosest first. The first that reaches the gap is the one timed.
        compiles: Whether a first, untimed run is needed to compile or load its kernels.
        heuristic: Whether the ladder holds settings, of which the one of least objective is timed.
    """

    label: str
    solve: Callable[[Any, Any], Answer | Timed]
    accepts: Callable[[Instance], bool]
    ladder: Sequence[float | None]
    compiles: bool = False
    heuristic: bool = False


def load(name: str) -> Contender:
    """The contender called "file.NAME". Raises ModuleNotFoundError if its library is missing."""
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def files() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def powers_of_ten(first: int, last: int) -> list[float]:
    return [float(f"1e{power}") for power in range(first, last - 1, -1)]
