"""Telling a solver that has not finished from one that never will, by its successive answers."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from mtlopt.core.driver import Record
from mtlopt.verification.examiner import Assessment

Trend: TypeAlias = Literal["converging", "stalled"] | None

MAY_BE_UNFINISHED = (
    "It may have stopped early. To find out, run the solver ten times as long, or to a far tighter "
    "tolerance, and verify that answer with earlier=[this one], or --earlier at a shell."
)
_CONVERGING, _STALLED = 5.0, 2.0
# A miss that keeps more than this share of the one before has settled.
_SETTLED = 0.999


def miss(own: Assessment, known: Record) -> float:
    """How far an answer is from the best known value, as a share of that value.

    A gap is a share of the answer's own value, so it stays near 1 while a bad answer improves.
    """
    if not own.values:
        return math.inf
    behind = known.bound - own.bound if own.is_dual else own.objective - known.objective
    return max(own.infeasibility, behind / (abs(known.objective) or 1.0), 0.0)


def trend_of(misses: Sequence[float]) -> Trend:
    """Of a failing answer's miss, which is last. Early progress does not excuse a late stall."""
    earlier, last = [m for m in misses[:-1] if math.isfinite(m)], misses[-1]
    if not earlier:
        return None
    if earlier[-1] < _STALLED * last:
        return "stalled"
    return "converging" if max(earlier) >= _CONVERGING * last else None


def account(misses: Sequence[float], trend: Trend, *, has_cause: bool) -> str:
    """The misses, and where they are heading."""
    path = "Its distance above the optimum went " + " -> ".join(f"{m:.2g}" for m in misses)
    if has_cause:
        return f"{path}. More steps will not mend that."
    if trend == "stalled" and misses[-1] < _SETTLED * misses[-2]:
        return (
            f"{path}: it has all but stalled. It is still falling, and a correct solver can be "
            "this slow on a badly conditioned problem. Run it much further, or on standardized "
            "features: if it levels off above the optimum, suspect a fault."
        )
    if trend == "stalled":
        heading = "away from the optimum" if misses[-1] > _STALLED * misses[-2] else "no nearer"
        return (
            f"{path}: it has stalled, and is heading {heading}. "
            "If the last run did much more work, look for a fault."
        )
    verb = "it is converging" if trend else "that is too slow to tell from a stall"
    if (limit := _limit(misses)) is not None:
        return f"{path}: {verb}, but at this rate it levels off near {limit:.2g}. Run it further."
    return f"{path}: {verb}{', and heading for the optimum' * bool(trend)}. Run it further."


def _limit(misses: Sequence[float]) -> float | None:
    """Aitken's extrapolation of the last three, where it leaves most of the last miss."""
    if len(misses) < 3:
        return None
    a, b, c = misses[-3:]
    if not math.inf > a - b > b - c > 0:
        return None
    limit = c - (b - c) ** 2 / ((a - b) - (b - c))
    return limit if limit > c / 2 else None
