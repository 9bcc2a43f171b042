"""What a method may know of the solve that it is part of."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from mtlopt.arrays import Array

#: `method(program, run, **options)` yields proposals for the program to judge. It stops being
#: called once the gap closes, so it never decides that it has converged.
Method: TypeAlias = Callable[..., Iterator[Any]]


class Choice(NamedTuple):
    """The method that suits a program, and why."""

    method: str
    reason: str


@dataclass
class Run:
    """The state of one solve. The driver updates `values`, `objective`, `bound` and `gap`."""

    tol: float
    deadline: float = math.inf
    reason: str = ""
    began: float = field(default_factory=time.perf_counter)
    #: An earlier solution's arrays. They may come from other data, so check their shapes.
    start: Mapping[str, Array] = field(default_factory=dict)
    #: What an earlier solve left for a warm start, and what this one leaves for the next.
    memory: dict[str, Any] = field(default_factory=dict)
    #: The best point so far.
    values: Mapping[str, Array] = field(default_factory=dict)
    objective: float = math.inf
    bound: float = -math.inf
    gap: float = math.inf
    limit: str | None = None

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()

    def give_up(self, limit: str) -> None:
        """Name the limit that ends the method, so that the user is warned."""
        self.limit = limit
