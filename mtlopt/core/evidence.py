"""What a check concludes, and what several conclusions add up to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import Rounded


class Coordinate(NamedTuple):
    """One entry of a variable. It prints as "W[2, 0]"."""

    variable: str
    position: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.variable}{list(map(int, self.position)) or ''}"


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one witness proves. Its arrays are the check's own, and no method can reach them.

    Attributes:
        primal: The value of `point`, which is feasible.
        dual: A value that no point beats, which `duals` prove.
        exact_fit: Whether every term is non-negative, and within its own rounding of zero.
        cancellation: Where most of the rounding arises, and the remedy, in the user's words.
        terms: The value of each term at `point`.
        products: Costly by-products, of which the method gets a copy.
        witness: All that the check read to prove `dual`, in its family's own record.
        aliased: The dependent columns that `dual` takes as fixed at 0.
        suspicion: Why there may be no minimum, or no feasible point, where no ray proves it.
        misses: By the name of a constraint's dual, how far rounding may take `point` outside it.
        charge: What `primal` allows for them, at the greatest multipliers that it has met.
    """

    primal: Rounded = field(default=Rounded(math.inf))
    dual: Rounded = field(default=Rounded(-math.inf))
    point: Mapping[str, Array] = field(default_factory=dict)
    duals: Mapping[str, Array] = field(default_factory=dict)
    exact_fit: bool = False
    cancellation: str = ""
    products: Mapping[str, Array] = field(default_factory=dict)
    terms: Mapping[str, float] = field(default_factory=dict)
    witness: Any = None
    aliased: tuple[Coordinate, ...] = ()
    suspicion: str = ""
    misses: Mapping[str, Array] = field(default_factory=dict)
    charge: float = 0.0

    @property
    def objective(self) -> float:
        """At least the point's exact value, and so at least the optimum."""
        return math.inf if math.isnan(self.primal.upper) else float(self.primal.upper)

    @property
    def bound(self) -> float:
        return -math.inf if math.isnan(self.dual.lower) else float(self.dual.lower)

    @property
    def gap(self) -> float:
        """It has no floor. An exact fit is the one exception, since 0 has no relative error."""
        return 0.0 if self.exact_fit else relative_gap(self.objective, self.bound)

    @property
    def rounding(self) -> float:
        """The part of the gap that is rounding, which no further solving removes."""
        error = self.primal.error + self.dual.error
        return error / abs(self.objective) if self.objective else math.inf if error else 0.0


def relative_gap(objective: float, bound: float) -> float:
    if objective <= bound:
        return 0.0
    return (objective - bound) / abs(objective) if 0 < abs(objective) < math.inf else math.inf


def repriced(upper: Evidence, lower: Evidence) -> Evidence:
    """With its point's misses charged at the multipliers of the other's bound, if that is more."""
    gain = sum((abs(lower.duals.get(n, 0.0)) * miss).sum() for n, miss in upper.misses.items())
    if not gain > upper.charge:
        return upper
    value, error = upper.primal
    return replace(upper, primal=Rounded(value, error + (gain - upper.charge)), charge=gain)


def combined(best: Evidence, latest: Evidence) -> Evidence:
    """The better point and the better bound. A bound that a point refutes is withdrawn."""
    upper = latest if latest.exact_fit or latest.objective <= best.objective else best
    standing = [each for each in (latest, best, Evidence()) if each.bound <= upper.objective]
    lower = max(standing, key=lambda each: each.bound)
    worst = upper if upper.primal.error >= lower.dual.error else lower
    suspicion = latest.suspicion or best.suspicion
    both = with_bound_of(lower, upper)
    return replace(both, cancellation=worst.cancellation, suspicion=suspicion)


def with_bound_of(lower: Evidence, upper: Evidence) -> Evidence:
    """The point of `upper`, and the bound of `lower` with all that it rests on."""
    return replace(
        upper, dual=lower.dual, duals=lower.duals, witness=lower.witness, aliased=lower.aliased
    )
