"""The smallest ball about some points: what its Euclidean and kernel forms share.

    min R^2  subject to  |phi(x_i) - c|^2 + delta_i^2 <= R^2

The left side is point i's *reach*. For weights on the simplex and c their mean of the points, the
weighted mean of the reaches is the dual value, and the largest reach is the objective.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from mtlopt.arrays import Array, Matrix, as_floats, dense
from mtlopt.data.schema import Schema
from mtlopt.problems.program import Evidence, Program

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False)
class Proposal:
    """Positive weights on some points, and a centre if it is other than their mean."""

    support: Array
    weights: Array
    center: Array | None = None

    @classmethod
    def from_alpha(cls, alpha: Array, center: Array | None = None) -> Self:
        """From a weight for every point. What is not positive is dropped."""
        support = np.flatnonzero(alpha > 0)
        return cls(support, alpha[support], center)


class Survey(NamedTuple):
    """The reaches about a centre. The points left out of `rows` reach less than `bound`."""

    rows: Array
    reaches: Array
    bound: float
    center: Array | None = None


class BallProgram(Program):
    """An enclosing ball.

    Attributes:
        diagonal: Each point's squared norm in the feature space.
        heights: The same plus delta^2: the linear term of the dual.
    """

    family = "ball"

    def __init__(self, points: Any, n_inputs: int, diagonal: Array, delta: Any) -> None:
        self.n_points = len(diagonal)
        self.delta = None if delta is None else _checked_delta(delta, self.n_points)
        self.diagonal = diagonal
        self.heights = diagonal if self.delta is None else diagonal + self.delta**2
        columns = tuple(map(str, points.columns)) if hasattr(points, "columns") else None
        self.schema = Schema((0,), n_inputs, columns)
        self._last: tuple[Proposal, Survey] | None = None

    @abstractmethod
    def columns(self, rows: Array | slice) -> Callable[[Array], Array]:
        """A function from positions among some points to those columns of their Gram matrix."""

    @abstractmethod
    def coordinates(self) -> Matrix:
        """Points near the origin that have the same distances as ours in the feature space."""

    @property
    @abstractmethod
    def coordinates_size(self) -> tuple[int, int]:
        """The most stored entries and columns that `coordinates` can have."""

    @abstractmethod
    def _survey(self, support: Array, weights: Array, center: Array | None) -> Survey: ...

    def survey(self, proposal: Proposal) -> Survey:
        """Measure a proposal. The last result is kept, so a solver reads the judge's for free."""
        last = self._last
        if last is None or last[0] is not proposal:
            weights = proposal.weights / proposal.weights.sum()
            last = self._last = proposal, self._survey(proposal.support, weights, proposal.center)
        return last[1]

    def judge(self, proposal: Proposal) -> Evidence:
        if not 0 < proposal.weights.sum() < math.inf:
            return Evidence()
        survey = self.survey(proposal)
        objective = float(survey.reaches.max())
        alpha = np.zeros(self.n_points)
        alpha[proposal.support] = proposal.weights / proposal.weights.sum()
        values = {
            "radius": np.sqrt(objective),
            "alpha": alpha,
            "support": np.sort(proposal.support),
        }
        if survey.center is not None:
            values["center"] = survey.center
        return Evidence(objective, survey.bound, values)

    def formula(self) -> str:
        offset = "" if self.delta is None else " + delta_i^2"
        return f"R^2 subject to |phi(x_i) - c|^2{offset} <= R^2 for {self.n_points} points"

    def latex(self) -> str:
        offset = "" if self.delta is None else r" + \delta_i^2"
        return rf"R^2 \quad \text{{subject to}} \quad \|\phi(x_i) - c\|^2{offset} \le R^2"


def cone_constraint(
    points: Matrix, delta: Array | None, center: "cp.Expression", radius: "cp.Expression"
) -> "cp.Constraint":
    """|(x_i - center, delta_i)| <= radius for every row."""
    import cvxpy as cp

    ones = np.ones((points.shape[0], 1))
    offsets = dense(points) - ones @ cp.reshape(center, (1, points.shape[1]), order="C")
    if delta is not None:
        offsets = cp.hstack([offsets, delta[:, None]])
    return cp.norm(offsets, 2, axis=1) <= radius


def _checked_delta(delta: Any, n_points: int) -> Array:
    offsets = as_floats(delta, "delta")
    if offsets.shape not in ((), (n_points,)):
        raise ValueError(
            f"delta must be one number, or one for each of the {n_points} points, "
            f"but has shape {offsets.shape}"
        )
    if np.abs(offsets).max() > 1e150:
        raise ValueError("delta overflows when squared: use larger units")
    return np.broadcast_to(offsets, n_points)
