"""Two expressions compared, and a sum of terms compared with a number."""

from dataclasses import dataclass
from typing import Any

from mtlopt.language.likeness import is_alike
from mtlopt.language.shapes import broadcast


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A linear constraint, for `Problem`. As a truth value, `a == b` says if they are alike."""

    left: Any
    relation: str
    right: Any

    def __post_init__(self) -> None:
        broadcast(self, self.left._shape(None), self.right._shape(None))

    def __bool__(self) -> bool:
        if self.relation != "==":
            raise TypeError(
                f"{self} is neither true nor false: write a <= W <= b as two constraints"
            )
        return is_alike(self.left, self.right)

    def __repr__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass(frozen=True, eq=False, repr=False)
class Inequality:
    """`left <= limit`, for a sum of terms, among a `Problem`'s constraints."""

    left: Any
    limit: float

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is neither true nor false: list it among a Problem's constraints")

    def __repr__(self) -> str:
        return f"{self.left} <= {self.limit:g}"
