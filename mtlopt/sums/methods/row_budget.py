"""At most k non-zero rows: the relaxations of a sum of terms, for `branch_and_bound`.

A part's relaxation drops the budget, and holds at zero the rows that none of its supports has. That
is a convex sum, whose duals the check turns into the part's bound.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array, positive_integer
from mtlopt.core.driver import drive
from mtlopt.core.evidence import Evidence
from mtlopt.core.method import Progress, Steps
from mtlopt.core.partition import Handle, Part
from mtlopt.errors import InfeasibleError, UnboundedError
from mtlopt.functions.norms import row_norms
from mtlopt.optimize.branch_and_bound import Search, incumbents
from mtlopt.sums.check import Check
from mtlopt.sums.feasibility.attainment import require_minimum
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.proof.witness import Witness
from mtlopt.sums.repair import Conflict, Proposal, Repair

# An infeasible part's duals go this far along their ray, for a bound that no objective reaches.
_FAR = 2.0**200

Solve = Callable[[Form, Progress], Steps[Proposal]]


class Budgeted(NamedTuple):
    """What a method for a row budget is handed."""

    form: Form
    handle: Handle[Witness]
    tasks: tuple[object, ...]


@dataclass(frozen=True)
class SearchSettings:
    """`nodes` is the budget of convex problems to solve."""

    nodes: int = 200

    def __post_init__(self) -> None:
        positive_integer(self.nodes, "nodes")


def needs_budget(form: Form) -> str | None:
    return "it needs a term at_most_rows" if form.budget is None else None


def search(given: Budgeted, progress: Progress, solve: Solve, nodes: int) -> Steps[Proposal]:
    solver = Relaxations(given, progress, solve)
    steps = Search(given.handle.whole(), given.handle.split, solver).steps()
    yield from incumbents(steps, solver, progress, nodes)
    solver.require_a_point()
    return None


class Relaxations:
    """Solves the convex problem on any set of rows, once, by `solve(its form, progress)`."""

    def __init__(self, given: Budgeted, progress: Progress, solve: Solve) -> None:
        assert given.form.budget is not None
        self._given, self._progress, self._solve = given, progress, solve
        self._budget, self._best = given.form.budget, math.inf
        self._solved: dict[frozenset[int], Evidence] = {}
        self.cutoff, self.work = _FAR**0.5, 0.0
        self.proposal: Proposal | None = None

    def bound(self, part: Part, scores: Array | None) -> Generator[None, None, tuple[Part, Array]]:
        yield
        form, relaxed = self._given.form, self.offer(part.node.allowed)
        part = self._given.handle.tighten(part.key, relaxed.witness or Witness({}))
        return part, row_norms(self._budget.argument(centred(form, relaxed.point)))

    def offer(self, support: Array) -> Evidence:
        if (key := frozenset(support.tolist())) not in self._solved:
            found = self._solved[key] = self._relaxed(support)
            self.work += 1
            if self._is_support(support) and found.objective < self._best:
                self._best = found.objective
                self.proposal = Proposal(centred(self._given.form, found.point))
                self.cutoff = self._best - self._progress.tol * abs(self._best)
        return self._solved[key]

    def require_a_point(self) -> None:
        """Refuse the problem if a checked ray rules out every part."""
        if self.proposal is None and self._given.handle.whole().bound >= self.cutoff:
            raise InfeasibleError(
                f"{self._budget.term} conflicts with the other constraints: no rows meet them"
            )

    def _is_support(self, rows: Array) -> bool:
        return self._budget.function.value(np.ones((len(rows), 1))) == 0

    def _relaxed(self, rows: Array) -> Evidence:
        form = self._given.form.restricted(rows)
        check = Check(form)
        repair = Repair(form, check.exact_duals.lent)
        try:
            repair.find_any()
            require_minimum(repair, self._given.tasks)
        except Conflict as conflict:
            return Evidence(witness=_along(form, conflict.ray))
        except UnboundedError:
            if self._is_support(rows):
                raise
            return Evidence()
        inner = Progress(self._progress.tol / 2, self._progress.deadline)
        return drive(
            lambda progress: self._solve(form, progress),
            lambda proposal: check(repair.witness(proposal), inner.tol),
            inner,
        ).best


def _along(form: Form, ray: Witness) -> Witness:
    """Duals far along a conflict's ray. The other summands' stay zero, in their domains."""
    zeros = {summand.name: np.zeros(summand.argument.shape) for summand in form.summands}
    return replace(ray, duals=zeros | {name: _FAR * y for name, y in ray.duals.items()})
