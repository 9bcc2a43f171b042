"""What a solver says besides its answer: its objective, and arrays that the answer implies."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from mtlopt.verification.candidates import shaped
from mtlopt.verification.examiner import Answer, Assessment, Examiner

_MOST_PRINTED_DIGITS = 7


def false_claim(
    examiner: Examiner, answer: Answer, own: Assessment, claimed: float, tol: float
) -> str | None:
    """Why `claimed` is not the answer's objective, unless it is. An alpha may claim its dual's."""
    terms, true = examiner.term_values(answer, own), own.objective
    # A slightly infeasible answer has one value as it stands, and another once it is repaired.
    readings = [true, *[own.bound] * own.is_dual, *[sum(terms.values())] * bool(terms)]
    if any(abs(claimed - x) <= tol * abs(x) + own.doubt for x in readings if math.isfinite(x)):
        return None
    fact = f"It claims the objective {claimed:.9g}, but its answer has {true:.9g}"
    mistakes = _mistakes(readings[-1], terms, examiner.usual_factors())
    fitting = [text for text, value in mistakes if abs(claimed - value) <= tol * abs(value)]
    if fitting:
        return f"{fact}: the claim {', or '.join(fitting[:2])}."
    if any(float(f"{true:.{n}g}") == claimed for n in range(2, _MOST_PRINTED_DIGITS)):
        return f"{fact}: if the claim was rounded, give all its digits."
    return f"{fact}."


def _mistakes(
    total: float, terms: Mapping[str, float], factors: list[float]
) -> Iterator[tuple[str, float]]:
    """The values that the usual mistakes in adding up an objective would give."""
    used = {name: value for name, value in terms.items() if value}
    used = used if len(used) > 1 else {}
    yield "has the wrong sign", -total
    for name, value in used.items():
        yield f"leaves out {name}", total - value
    for name, value in used.items() if len(used) > 2 else ():
        yield f"counts only {name}", value
    for factor in factors:
        times = f"{factor:g}" if factor > 1 else f"1/{1 / factor:g}"
        yield f"is the whole objective times a factor of {times}", factor * total
        for name, value in used.items():
            yield f"has a factor of {times} on {name}", total + (factor - 1) * value
            yield f"counts only {name}, times a factor of {times}", factor * value
    if not terms and total > 0:
        yield "is its square root", math.sqrt(total)


def disagreements(
    examiner: Examiner, own: Assessment, unused: Mapping[str, Any], tol: float
) -> Iterator[str]:
    """Hints about the unused arrays that differ from what the judged ones imply."""
    with suppress(ValueError):  # an unused name may hold anything
        for words, value, implied in examiner.implications(own, unused):
            given = shaped(value, "", implied.shape)
            size = max(np.linalg.norm(given), np.linalg.norm(implied))
            # Two points that are both within tol of the optimum may differ by about its root.
            if (distance := np.linalg.norm(given - implied)) > math.sqrt(tol) * size:
                yield f"{words} by {distance / size:.2g} of its size: one may be wrong (unproved)."


def claimed_number(claimed: Any) -> float:
    """NaN is a false claim, and not a wrong call."""
    if np.size(claimed) != 1 or not isinstance(value := np.ravel(claimed)[0], Real):
        raise ValueError(f"claimed must be one number, the final objective, not {claimed!r:.60}")
    return float(value)
