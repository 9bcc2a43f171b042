"""What joins one family's form to its repair, its check, its methods and its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple

from mtlopt.arrays import Array, preview
from mtlopt.core.evidence import Evidence
from mtlopt.core.method import F, Method, P
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss
from mtlopt.models.base import Model

if TYPE_CHECKING:
    import cvxpy as cp


class Session(NamedTuple, Generic[F, P]):
    """The two sides of one solve.

    Attributes:
        form: What the method is handed. It shares nothing writeable with the check's own.
        judge: Repairs a proposal, and checks the witness.
    """

    form: F
    judge: Callable[[P], Evidence]


class Program(ABC, Generic[F, P]):
    """A minimisation of one family, whose methods take a form F and propose a P."""

    family: ClassVar[str]
    #: The check's own statement of the problem.
    form: F

    @abstractmethod
    def session(self, tol: float) -> Session[F, P]: ...

    @abstractmethod
    def methods(self) -> Mapping[str, Method[F, P]]:
        """All of the family's methods, loaded now so that no problem pays for another's imports."""

    @abstractmethod
    def auto(self) -> Method[F, P]:
        """What `method="auto"` runs: `Table.method` of the family's table."""

    @abstractmethod
    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        """A checked point as the user sees it, in fresh arrays."""

    def judge_answer(self, values: Mapping[str, Any]) -> Evidence:
        """What a point of a user's algorithm proves, by the names in a solution's `values`."""
        raise ValueError("this kind of problem takes no algorithm of your own")

    def seconds_to_judge(self) -> float:
        """About how long a proposal's repair and check take, if its size tells."""
        return 0.0

    def known_point(self) -> Mapping[str, Array]:
        """A good point that building it found. A solve that may be cut short starts there."""
        return {}

    def terms(self, evidence: Evidence) -> dict[str, float]:
        """The value of each term at its point, where the objective has terms."""
        return {}

    def aliased(self, evidence: Evidence) -> tuple[str, ...]:
        """The columns that its bound takes as fixed at 0, by the user's names."""
        return tuple(map(str, evidence.aliased))

    def certified(self) -> tuple[object, ...]:
        """What its certificate is written from. A solution keeps that, and no factorisation."""
        return (self.form,)

    def doubt(self) -> str:
        """What in the problem itself leaves no bound to prove, if anything does."""
        return ""

    def layout(self) -> Layout | None:
        """What a block's rows and columns are, where there are blocks."""
        return None

    def predictors(self) -> list[Loss]:
        """The losses that say what a sum, or a CVXPY model, predicts and how that is scored."""
        return []

    def ambiguity(self) -> str:
        """Why its losses make no one model, if they do not."""
        return ""

    def uncentred(self) -> str | None:
        """What in the data calls for an intercept that the problem lacks."""
        return None

    def value(self, values: Mapping[str, Any]) -> float:
        raise ValueError("only a sum of terms has a value at any arrays: use mtlopt.verify")

    def duals(self, checked: Mapping[str, Array]) -> dict[str, Array]:
        """The checked duals likewise."""
        return {name: dual.copy() for name, dual in checked.items()}

    @abstractmethod
    def model(self, values: Mapping[str, Array]) -> Model | None:
        """What predicts from those values, if anything does."""

    @abstractmethod
    def to_cvxpy(self) -> "cp.Problem":
        """The minimisation in the user's units."""

    @abstractmethod
    def formula(self) -> str:
        """The objective in plain text."""

    @abstractmethod
    def latex(self) -> str:
        """The objective in LaTeX, without delimiters."""


def only(values: Mapping[str, Any], name: str) -> Any:
    """The one array by which a family's point is judged."""
    if name not in values:
        raise ValueError(f"a point of this problem is its {name!r}, not {preview(values)}")
    return values[name]
