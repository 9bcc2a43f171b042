"""The one method. It is named "reference", since only an interior point's duals can be proved."""

import math
from dataclasses import dataclass

from mtlopt.conic.feasibility.scaling import SizedForm
from mtlopt.conic.methods.clarabel import interior_points
from mtlopt.conic.repair import Iterate
from mtlopt.core.method import OUT_OF_TIME, Method, Note, Progress, Steps
from mtlopt.core.table import Entry, Table

#: An iterate; or, when all have failed, the suspected cause.
Proposal = Iterate | str

_INFEASIBLE = "the model may be infeasible, but no ray passed the check"
_UNBOUNDED = "the model may be unbounded or its minimum never attained, but no ray passed the check"
_NO_INTERIOR = "the model may be infeasible, or its constraints may leave no interior"


@dataclass(frozen=True)
class ConicSettings:
    """`solver` may only be "CLARABEL"."""

    solver: str | None = None

    def __post_init__(self) -> None:
        if self.solver is not None and str(self.solver).upper() != "CLARABEL":
            raise ValueError(
                f"solver {self.solver!r} cannot prove a CVXPY model, which takes Clarabel's "
                "interior points: to judge another solver, pass its values to mtlopt.verify"
            )


def _iterate(form: SizedForm, progress: Progress, settings: ConicSettings) -> Steps[Proposal]:
    """Clarabel's attempts and, if they all fail, what can be said of the cause."""
    claims = set()
    for iterate in interior_points(form, progress):
        claims.add(iterate.claim)
        yield iterate
    if progress.seconds_left <= 0:
        return OUT_OF_TIME
    if progress.objective == math.inf:
        yield Note(f"{progress.reason}, which found no point that is proved feasible")
        yield _INFEASIBLE if "infeasible" in claims else _NO_INTERIOR
    elif "unbounded" in claims and progress.bound == -math.inf:
        yield _UNBOUNDED
    else:
        yield Note(
            f"{progress.reason}, whose attempts left the gap open: the minimum may be zero or "
            "never attained, or the constraints may leave no interior"
        )
    return None


REFERENCE = Method("reference", _iterate, settings=ConicSettings)
AUTO = Table((Entry(REFERENCE, lambda form: "Clarabel on the model's conic form"),))
