"""The default: forward selection, swaps, then branch and bound on a deterministic budget.

A part is bounded by steps on its relaxation, and enumerated once that is cheaper than going on.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array, nonnegative_number
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.partition import Part
from mtlopt.optimize.branch_and_bound import Search, incumbents
from mtlopt.subsets.form import Form, Handle
from mtlopt.subsets.methods.forward import forward_selection
from mtlopt.subsets.methods.relaxations import relax, step_work
from mtlopt.subsets.methods.swaps import improve
from mtlopt.subsets.repair import Incumbent, enumeration_work, refit

_BUDGET_UNIT = 1e9
_DEFAULT_BUDGET = 30
_SWAPS_A_PROPOSAL = 50
_WORK_A_PROPOSAL = 2e8
_MOST_ENUMERATION_WORK = 1e12
# Forward selection may run this many seconds past the limit, since its first point matters most.
_GRACE = 0.25
# Enumerating a node beats branching on it when it costs no more than this many relaxation steps.
_STEPS_WORTH_ENUMERATING = 40


@dataclass(frozen=True)
class Settings:
    """`budget` is the work allowed for the proof, in billions of estimated operations.

    By default it is 30, and a search that shows no sign of closing the gap ends early. A given
    budget is spent in full: 0 skips the proof, and `math.inf` runs to the end.
    """

    budget: float | None = None

    def __post_init__(self) -> None:
        if self.budget is not None and self.budget != math.inf:
            nonnegative_number(self.budget, "budget")


def _search(given: Form, progress: Progress, settings: Settings) -> Steps[Array]:
    """Find a local optimum, then try to prove it or better it."""
    budget, support = settings.budget, _first_support(given, progress)
    yield support
    for count, better in enumerate(improve(given, support), start=1):
        support = better
        if count % _SWAPS_A_PROPOSAL == 0 or progress.seconds_left <= 0:
            yield support
    yield support
    if budget == 0:
        return None
    most_work = (_DEFAULT_BUDGET if budget is None else budget) * _BUDGET_UNIT
    assert given.begin is not None
    form, handle = given.begin(most_work / 10)
    solver = _NodeSolver(form, handle, support, progress.tol)
    search = Search(handle.whole(), handle.split, solver)
    enumeration = enumeration_work(form, form.root)
    if enumeration <= min(most_work / 2, _MOST_ENUMERATION_WORK):
        steps = _branch_or_enumerate(search, solver, enumeration / 4)
    elif budget is not None:
        steps = search.steps()
    elif 10 * step_work(form, form.root) <= most_work:
        steps = search.steps(_Forecast(search, solver, most_work).worth_going_on)
    else:
        return None
    is_spent = yield from incumbents(steps, solver, progress, most_work, _WORK_A_PROPOSAL)
    return f"budget={budget:g}" if is_spent and budget is not None else None


def _first_support(form: Form, progress: Progress) -> Array:
    support = forward_selection(form, progress.deadline + _GRACE)
    earlier = np.intersect1d(progress.start.get("support", ()), form.candidates).astype(np.intp)
    if len(earlier) and form.admits(earlier):
        return min(support, earlier, key=lambda chosen: refit(form, chosen).objective)
    return support


class _NodeSolver(Incumbent):
    def __init__(self, form: Form, handle: Handle, support: Array, tol: float) -> None:
        super().__init__(form, support, tol)
        self.handle, self.work = handle, 0.0

    def bound(
        self, part: Part, scores: Array | None
    ) -> Generator[None, None, tuple[Part, Array] | None]:
        form, work = self.form, step_work(self.form, part.node)
        if part.node.slots and enumeration_work(form, part.node) > 3 * work:
            for count, relaxed in enumerate(relax(form, part.node, scores), start=1):
                part = self.handle.prune(part.key, relaxed.residual, self.cutoff)
                scores = relaxed.scores
                self.work += work
                yield
                if part.bound >= self.cutoff:
                    return None
                if count >= 2 and self._must_branch(part, relaxed.value):
                    break
        if part.node.slots and enumeration_work(form, part.node) > _STEPS_WORTH_ENUMERATING * work:
            return part, np.zeros(form.n_features) if scores is None else scores
        yield from self.exhaust(part)
        return None

    def exhaust(self, part: Part) -> Iterator[None]:
        work = enumeration_work(self.form, part.node) / part.node.size
        for count in self.handle.exhaust(part.key, self):
            self.work += work * count
            yield

    def _must_branch(self, part: Part, relaxed_value: float) -> bool:
        """Whether the relaxation cannot close the part, and more steps would gain little."""
        return self.cutoff - relaxed_value > min(relaxed_value - part.bound, 0.05 * self.cutoff)


def _branch_or_enumerate(search: Search, solver: _NodeSolver, allowance: float) -> Iterator[None]:
    """Branching is often far quicker than enumerating, but only enumerating is sure to finish."""
    yield from search.steps(lambda: solver.work < allowance)
    if search.is_open:
        yield from solver.exhaust(solver.handle.whole())


class _Forecast:
    """Judges, from counts of work alone, whether a search can finish within its budget."""

    # Beyond so many supports, only a root relaxation that is nearly tight leads to a proof.
    _VAST = 1e15
    _NEARLY_TIGHT = 0.01

    def __init__(self, search: Search, solver: _NodeSolver, most_work: float) -> None:
        self._search, self._solver, self._most_work = search, solver, most_work
        self._nodes = 0
        self._next_review = most_work / 32
        self._last_gap = math.inf

    def worth_going_on(self) -> bool:
        cutoff, work = self._solver.cutoff, self._solver.work
        self._nodes += 1
        gap = cutoff - self._search.bound
        if self._nodes == 2 and gap > self._NEARLY_TIGHT * cutoff:
            return self._search.open_supports < self._VAST
        if work < self._next_review:
            return True
        # The gap falls by roughly the same amount with each doubling of the work.
        fall, self._last_gap, self._next_review = self._last_gap - gap, gap, 2 * work
        return gap <= 2 * fall * math.log2(self._most_work / work)


SEARCH = Method("search", _search, settings=Settings)
