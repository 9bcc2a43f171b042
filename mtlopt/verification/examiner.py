"""What each family of problems must supply for another solver's answer to be judged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from mtlopt.arrays import Array
from mtlopt.core.driver import Record
from mtlopt.core.evidence import relative_gap
from mtlopt.core.program import Program
from mtlopt.core.solution import Solution
from mtlopt.linalg.rounding import Rounded

Answer: TypeAlias = Mapping[str, Array]
Judged = TypeVar("Judged", bound=Program)
#: A check passes over each variable and target so many times as often as over the features.
READS_OF_A_VARIABLE = 20


class Violation(NamedTuple):
    """A broken constraint, and by how much, relative to its own terms or to the objective."""

    size: float
    text: str


@dataclass(frozen=True)
class Assessment:
    """What an answer is worth.

    Attributes:
        objective: The value of the feasible point that it gives, or its own if that is higher.
        bound: The lower bound that it proves.
        values: That point's arrays.
        violations: What had to be repaired.
        is_dual: Whether it claims to maximise the bound, and not to minimise the objective.
        doubt: How much lower the objective might be, by rounding or had we completed the answer
            exactly.
        exact_fit: Whether the check found every term within its own rounding of zero.
        as_given: At least its value with the constraints ignored, if it breaks one.
    """

    objective: float = math.inf
    bound: float = -math.inf
    values: Answer = field(default_factory=dict)
    violations: tuple[Violation, ...] = ()
    is_dual: bool = False
    doubt: float = 0.0
    exact_fit: bool = False
    as_given: float = math.inf

    @property
    def infeasibility(self) -> float:
        return max((violation.size for violation in self.violations), default=0.0)

    def against(self, known: Solution | Record) -> "Assessment":
        """With one more violation, if the answer lies below the optimum by breaking a constraint.

        A miss can be tiny beside its terms, and still be worth much of the objective.
        """
        least = min(known.bound, self.objective)
        if not self.as_given < least:
            return self
        gain = (least - self.as_given) / max(abs(least), abs(self.as_given))
        text = f"By breaking a constraint, it gains a relative {gain:.2g} on every feasible point."
        return replace(self, violations=(*self.violations, Violation(gain, text)))

    def with_own_value(self, value: Rounded) -> "Assessment":
        """For an answer that was moved onto the constraints, and has this value as it stands."""
        if not math.isfinite(value.upper):  # it is outside the objective's domain too
            return self
        objective = max(self.objective, value.lower)
        return replace(
            self,
            objective=objective,
            doubt=objective - value.lower if objective < math.inf else self.doubt,
            exact_fit=self.exact_fit and value.lower <= 0,
            as_given=value.upper,
        )

    def interval(self, known: Solution | Record) -> tuple[float, float]:
        """The answer's own value, paired with the best known one from the other side."""
        if self.is_dual:
            return min(self.objective, known.objective), self.bound
        return self.objective, max(self.bound, known.bound)

    def gap(self, known: Solution | Record) -> float:
        """The most by which the answer can miss the optimum."""
        return 0.0 if self.exact_fit else relative_gap(*self.interval(known))

    def shortfall(self, known: Solution | Record) -> float:
        """The least by which it does miss: how far a known point beats it."""
        if self.exact_fit or self.doubt == math.inf:
            return 0.0
        if self.is_dual:
            scale = abs(min(self.objective, known.objective))
            lead = known.bound - self.bound - self.doubt
            return max(lead, 0.0) / scale if scale else (math.inf if lead > 0 else 0.0)
        return relative_gap(self.objective - self.doubt, known.objective)


class Rival(NamedTuple, Generic[Judged]):
    """A problem that a faulty solver may have solved, or another reading of its answer.

    Attributes:
        cause: A short, stable name for the fault.
        text: Completes "The answer is optimal ...".
        program: That problem.
        answer: The answer, as read for it.
        weights: The multiples of the weights that make it, by name.
        is_fitted: Whether a constant in it was fitted to the answer, and is no usual one.
        n_mistakes: How many separate mistakes it supposes.
    """

    cause: str
    text: str
    program: Judged
    answer: Answer
    weights: Mapping[str, float] = {}
    is_fitted: bool = False
    n_mistakes: int = 1


class Examiner(ABC, Generic[Judged]):
    """Reads, values and explains answers to one program. `time_limit` is for each solve."""

    def __init__(self, program: Judged, time_limit: float | None = None) -> None:
        self.program, self.form, self.time_limit = program, program.form, time_limit

    @abstractmethod
    def read(self, candidate: Any) -> Answer:
        """The arrays that matter. A missing name or a wrong shape is a ValueError."""

    @abstractmethod
    def assess(self, answer: Answer, tol: float) -> Assessment:
        """Value a finite answer, with an error far below `tol`."""

    def size(self, answer: Answer) -> float:
        """About how many numbers a check reads. The diagnosis's budget is counted in these."""
        return READS_OF_A_VARIABLE * sum(array.size for array in answer.values())

    def residuals(self, own: Assessment, best: Solution) -> dict[str, float]:
        """The KKT residual of each block, relative to its scale."""
        return {}

    def rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival[Judged]]:
        """Guesses at the fault. None is reported until it is proved."""
        return iter(())

    def compound_rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival[Judged]]:
        """Guesses at two faults together, for when no one fault is proved."""
        return iter(())

    def suspects(self, answer: Answer, own: Assessment) -> Iterator[Rival[Judged]]:
        """The usual mistakes, for hints. None may be fitted to the answer."""
        return (rival for rival in self.rivals(answer, own) if not rival.weights)

    def unused(self, given: Mapping[str, Any], answer: Answer) -> dict[str, Any]:
        """What `read` left out."""
        return {name: value for name, value in given.items() if name not in answer}

    def implications(self, own: Assessment, unused: Answer) -> Iterator[tuple[str, Array, Array]]:
        """For each unused array that can be checked: words for the two sides, and both sides."""
        for name in ("W", "b", "center"):
            if "alpha" in own.values and name in own.values and name in unused:
                words = f"Its {name}, which was not judged, differs from what its alpha implies"
                yield words, unused[name], own.values[name]

    def term_values(self, answer: Answer, own: Assessment) -> dict[str, float]:
        """The objective's parts at the answer, where it has parts."""
        return {}

    def usual_factors(self) -> list[float]:
        """The constants by which other statements of this objective differ."""
        return [0.5, 2.0]

    def discrepancy(self) -> str | None:
        """How the form that is checked departs from the problem's definition, if it does."""
        return None

    def audit(self, values: Answer, tol: float) -> str | None:
        """Where the problem as solved disagrees with its definition at a point, if anywhere."""
        return None

    def best_method(self) -> str:
        return "auto"

    def remarks(self, own: Assessment, best: Solution) -> list[str]:
        """Facts that may help where no cause is proved."""
        return []

    def dismisses(self, answer: Answer, within: float) -> bool:
        """Whether this program can be dismissed as a rival before the answer is even valued."""
        return False

    def doubts(
        self, answer: Answer, own: Assessment, hint: Solution, within: float, margin: float
    ) -> bool:
        """Whether this program can be dismissed as a rival, unsolved. `hint` solves another.

        To be telling, the answer must beat a trivial one by `margin` times `within`.
        """
        return False

    def decoys(
        self, rival: Rival[Judged], own: Assessment, best: Solution
    ) -> Iterator[Rival[Judged]]:
        """Guesses that should not fit. If one does, this answer says too little to name a cause."""
        return iter(())
