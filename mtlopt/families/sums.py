"""Sums of terms."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.families.by_definition import Appeal, by_definition
from mtlopt.families.declared import Declared
from mtlopt.families.program import Session
from mtlopt.language.expressions import shape_of
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss, counted_rows
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Term
from mtlopt.proof.evidence import Evidence
from mtlopt.proof.isolation import detached
from mtlopt.proof.sums import Witness, check, check_search, partition_of
from mtlopt.reference import sums as reference
from mtlopt.reference.backends import ReferenceSettings
from mtlopt.reference.limits import pick_solver
from mtlopt.repair.attainment import require_bottom, require_minimum
from mtlopt.repair.points import centred, shortened
from mtlopt.repair.sums import Proposal, Repair
from mtlopt.solvers import sums as solvers
from mtlopt.solvers.branch_and_bound import each_support, paced
from mtlopt.solvers.method import Choice, Method, Note, Progress, Steps
from mtlopt.solvers.papers.alm import ALM
from mtlopt.solvers.sums.row_budget import Budgeted, Relaxations

if TYPE_CHECKING:
    import cvxpy as cp

_MOST_SUPPORTS = 2000
# With this share of the objective due to rounding, only the point's last bits keep it from zero.
_NEARLY_EXACT = 1e-3


class Sum(Declared):
    """It refuses a sum that is infeasible or has no minimum; without `vet`, only the former."""

    family = "sum"
    statement: Statement

    def __init__(
        self, terms: Iterable[Term], layout: Layout | None = None, *, vet: bool = True
    ) -> None:
        self.statement = Statement(terms, layout)
        self.form = self.statement.form
        self.form.sizes  # noqa: B018  (found once, for every copy)
        self.repair = Repair(detached(self.form))
        self.repair.feasibility.find_any()
        if vet and self.form.budget is None and self.form.has_conjugates:
            require_minimum(self.repair, self.statement.layout.tasks)

    def aliased(self, evidence: Evidence) -> tuple[str, ...]:
        return super().aliased(evidence) + self.statement.dependent_features()

    def judge(self, proposal: Proposal) -> Evidence:
        return check(self.form, self.repair.witness(proposal))

    def _judge_or_tie(self, proposal: Proposal) -> Evidence:
        """An exact fit may need entries to be equal, and a solve leaves them a few bits apart.

        Only a solve may move to the tied point: a user's answer is judged as it is.
        """
        evidence = self.judge(proposal)
        if evidence.bound == 0 and evidence.rounding > _NEARLY_EXACT and not evidence.exact_fit:
            retried = check(self.form, Witness(shortened(evidence.point)))
            return retried if retried.exact_fit else evidence
        return evidence

    def judge_values(self, values: Mapping[str, Any]) -> Evidence:
        """Of the user's point, moved onto the constraints."""
        return self.judge(Proposal(centred(self.form, values)))

    def session(self, tol: float) -> Session:
        form = detached(self.form)
        if self._needs_its_model:
            return Session(form, by_definition(self.statement, self.judge, tol))
        if self.form.budget is None:
            return Session(form, self._judge_or_tie if self.form.nonnegative else _Watchful(self))
        partition = partition_of(self.form)
        return Session(
            Budgeted(form, partition.handle(), self.statement.layout.tasks),
            lambda proposal: check_search(self.form, self.repair.witness(proposal), partition),
        )

    def methods(self) -> Mapping[str, Method]:
        iterate = self._reference if self.form.budget is None else self._reference_on_each_support
        return solvers.METHODS | {
            "alm": ALM,
            "reference": Method(iterate, reference.obstacle, ReferenceSettings),
        }

    def choose(self) -> Choice:
        return solvers.choose(self.form)

    def terms(self, evidence: Evidence) -> dict[str, float]:
        statement = self.statement
        terms = {term.name: evidence.terms.get(term.name, 0.0) for term in statement.terms}
        defined = statement.defined_values(evidence.point) if statement.merged else {}
        return terms | {name: defined[name].value for name in statement.merged}

    def value(self, values: Mapping[str, Any]) -> float:
        point = self.repair.hidden.completed(self.statement.read(values))
        x, _ = self.form.centred(point)
        return check(
            self.form, Witness(point, anchors=self.repair.feasibility.anchors(x))
        ).primal.value

    def duals(self, checked: Mapping[str, Array]) -> dict[str, Array]:
        """Shaped like each term's block; a loss's like y, with zeros where it does not count."""
        duals = super().duals(checked)
        for term in (term for term in self.statement.terms if term.name in duals):
            if isinstance(term, Loss):
                duals[term.name] = np.zeros(term.data.y.shape)
                duals[term.name].ravel()[counted_rows(term).slots] = checked[term.name]
            elif (
                len(shape := shape_of(term.block, self.statement.layout)) < 2
                and math.prod(shape) == duals[term.name].size
            ):
                duals[term.name] = duals[term.name].reshape(shape)
        return duals

    def to_cvxpy(self) -> "cp.Problem":
        return reference.plain_model(self.statement)

    @property
    def _needs_its_model(self) -> bool:
        return self.form.budget is None and not self.form.has_conjugates

    def _reference(self, form: Any, progress: Progress, settings: ReferenceSettings) -> Steps:
        if self._needs_its_model and settings.solver is None:
            pick_solver(reference.model_size(form), None)  # so that one too large is refused
            yield Note("Clarabel on the conic form, since a term has no conjugate")
            yield Appeal(progress.seconds_left)
        return (yield from reference.reference(self.statement, form, progress, settings.solver))

    def _reference_on_each_support(
        self, given: Budgeted, progress: Progress, settings: ReferenceSettings
    ) -> Steps:
        if (count := given.handle.whole().node.size) > _MOST_SUPPORTS:
            raise ValueError(
                f"the reference model is too big: it has {count:,.0f} supports to enumerate, and "
                f'the limit is {_MOST_SUPPORTS:,}; use method="auto"'
            )
        yield Note("CVXPY on every support")
        guide = Relaxations(given, progress, partial(self._reference, settings=settings))
        steps = (step for part in each_support(given.handle) for step in guide.bound(part, None))
        yield from paced(steps, guide, progress, math.inf)
        guide.require_a_point()
        return None


class _Watchful:
    """A judge that, until there is a bound, also looks for a sum that falls without end."""

    def __init__(self, program: Sum) -> None:
        self._program, self._is_bounded = program, False
        self._last: dict[str, Array] | None = None

    def __call__(self, proposal: Proposal) -> Evidence:
        evidence = self._program.judge(proposal)
        self._is_bounded |= evidence.bound > -math.inf
        if evidence.point and not self._is_bounded:
            x = centred(self._program.form, evidence.point)
            if self._last is not None:
                require_bottom(self._program.repair, self._last, x)
            self._last = x
        return evidence
