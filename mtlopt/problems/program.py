"""The judge's side of a problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from mtlopt.arrays import Array
from mtlopt.models.base import Model

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class Evidence:
    """What one proposal proves: `values` is feasible and costs `objective`; none beats `bound`."""

    objective: float = math.inf
    bound: float = -math.inf
    values: Mapping[str, Array] = field(default_factory=dict)


class Program(ABC):
    """A minimisation that can judge, in plain NumPy, whatever a solver proposes."""

    #: The package under `mtlopt.solvers` whose methods apply.
    family: ClassVar[str]

    @abstractmethod
    def judge(self, proposal: Any) -> Evidence:
        """Repair a proposal's primal and dual points to feasibility, and evaluate them."""

    @property
    @abstractmethod
    def rounding_level(self) -> float:
        """The size below which an objective is zero for this data: the gap's least denominator."""

    @abstractmethod
    def to_cvxpy(self) -> "cp.Problem":
        """The minimisation in the user's units."""

    @abstractmethod
    def formula(self) -> str:
        """The objective in plain text."""

    @abstractmethod
    def latex(self) -> str:
        """The objective in LaTeX, without delimiters."""

    @abstractmethod
    def model(self, values: Mapping[str, Array]) -> Model | None:
        """What predicts from a feasible point, if anything does."""


def relative_gap(objective: float, bound: float, rounding_level: float) -> float:
    if objective <= bound:
        return 0.0
    scale = max(abs(objective), rounding_level)
    return (objective - bound) / scale if 0 < scale < math.inf else math.inf
