"""What a solution keeps, so that it can write a certificate later."""

from dataclasses import dataclass
from typing import Any, Self

from mtlopt.core.evidence import Evidence


@dataclass(frozen=True, eq=False)
class SolveRecord:
    """References to the problem's own arrays, and no copies. A pickle leaves them all out.

    Attributes:
        problem: What its family's writer takes, besides the evidence.
    """

    family: str = ""
    problem: tuple[Any, ...] = ()
    evidence: Evidence | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SolveRecord, ()

    def __deepcopy__(self, memo: Any) -> Self:
        return self
