"""Sums of terms."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.clock import dropped_when_due, share_of_time
from mtlopt.core.cvxpy_backends import ReferenceSettings
from mtlopt.core.cvxpy_limits import pick_solver
from mtlopt.core.evidence import Evidence, with_bound_of
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method, Note, Progress, Steps, by_name
from mtlopt.core.program import Session
from mtlopt.errors import use_default_method
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss, counted_rows
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Offset, Term
from mtlopt.language.traversal import shape_of
from mtlopt.optimize.branch_and_bound import each_support, incumbents
from mtlopt.reuse import left_over
from mtlopt.sums import methods as solvers
from mtlopt.sums import reference
from mtlopt.sums.by_definition import ConicRequest, by_definition
from mtlopt.sums.check import CLOSED, Check, SupportSearch
from mtlopt.sums.feasibility.attainment import require_bounded, require_minimum
from mtlopt.sums.feasibility.costs import seconds_to_judge
from mtlopt.sums.feasibility.points import centred, tied, uncentred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.alm import ALM
from mtlopt.sums.methods.auto import auto
from mtlopt.sums.methods.row_budget import Budgeted, Relaxations
from mtlopt.sums.model import Declared
from mtlopt.sums.phase_one import find_inside
from mtlopt.sums.proof.witness import Witness
from mtlopt.sums.repair import Proposal, Repair
from mtlopt.sums.reweighting import is_reweighting

if TYPE_CHECKING:
    import cvxpy as cp

_MOST_SUPPORTS = 2000
# With this share of the objective due to rounding, only the point's last bits keep it from zero.
_NEARLY_EXACT = 1e-3
# In shares of an entry's usual size.
_NEAR_ZERO = 1e-8


class Sum(Declared[Form, Proposal]):
    """It refuses a sum that is infeasible or has no minimum; without `vet`, only the former."""

    family = "sum"
    statement: Statement
    #: What is yet to be done before a point is judged. A large problem leaves it to a solve.
    _pending: list[Callable[..., bool]]

    def __init__(
        self,
        terms: Iterable[Term],
        layout: Layout | None = None,
        *,
        vet: bool = True,
        predict: Loss | None = None,
    ) -> None:
        self.statement = Statement(terms, layout, predict)
        self.form = self.statement.form
        left = left_over() if vet else {}
        if (earlier := left.get(Sum)) and not is_reweighting(self.statement, earlier.statement):
            earlier = None
        if earlier:
            self.form.take_sizes_from(earlier.form)
        self.form.sizes  # noqa: B018  (found once, for every copy)
        self.check = Check(self.form)
        self.repair = Repair(detached(self.form), self.check.exact_duals.lent)
        self.repair.find_any()
        pending: list[Callable[..., bool]] = [find_inside]
        is_vetted = earlier and not (earlier._pending or earlier.repair.suspicion)
        if vet and not is_vetted and self.form.budget is None and self.form.has_conjugates:
            pending.append(partial(require_minimum, tasks=self.statement.layout.tasks))
        if earlier:
            self.check.exact_duals.take_over(earlier.check.exact_duals)
            self.repair.take_over(earlier.repair)
        self._pending = pending
        self._prepare(must_be_quick=True)
        left[Sum] = None if self.repair.suspicion else self

    def _prepare(self, must_be_quick: bool = False) -> None:
        while self._pending and self._pending[0](self.repair, must_be_quick=must_be_quick):
            del self._pending[0]

    def _prepare_in_time(self) -> None:
        if self._pending:
            with share_of_time(0.6), dropped_when_due():
                self._prepare()

    def judge(self, proposal: Proposal, tol: float = CLOSED) -> Evidence:
        return self.check(self.repair.witness(proposal), tol)

    def _judge_in_a_solve(self, proposal: Proposal, tol: float) -> Evidence:
        """Only a solve may move to an equivalent point: a user's answer is judged as it is."""
        evidence = self.check(witness := self.repair.witness(proposal, fixes_aliased=True), tol)
        if witness.preconditioner is not None and evidence.bound in (0, -math.inf):
            self.repair.forget()  # or a basis that the check rejects would spoil every later dual
        if evidence.bound == 0 and evidence.rounding > _NEARLY_EXACT and not evidence.exact_fit:
            # An exact fit may need entries to be equal, and a solve leaves them a few bits apart.
            retries = (self.check(Witness(point), tol) for point in tied(evidence.point))
            evidence = next((retry for retry in retries if retry.exact_fit), evidence)
        if evidence.bound == 0 and evidence.point and self.form.bounds and not evidence.exact_fit:
            evidence = with_bound_of(evidence, self._at_no_cost(proposal) or evidence)
        has_point = evidence.point or self.repair.feasibility.fallback is not None
        if self.repair.suspicion and not has_point:
            # Its objective is infinite, so it loses to any point that is feasible.
            evidence = replace(evidence, point=centred(self.form, {}))
        return replace(evidence, suspicion=self.repair.suspicion)

    def _at_no_cost(self, proposal: Proposal) -> Evidence | None:
        """Where the bounds allow the objective's variables to be zero, methods only come near."""
        form = self.form
        costs = (s for s in form.summands if not (s.branch in form.bounds or s.function.indicator))
        read = {
            name: proposal.x[name] for s in costs for name in s.argument.names if name in proposal.x
        }
        for share in (math.inf, _NEAR_ZERO):  # all their entries, or those that are nearly there
            zeros = {
                n: np.where(np.abs(x) > share * form.sizes[n], x, 0.0) for n, x in read.items()
            }
            x = self.repair.hidden.completed(dict(proposal.x) | zeros)
            anchors = self.repair.feasibility.anchors(x)
            found = self.check(Witness(uncentred(form, x), anchors=anchors))
            if found.exact_fit or found.objective == 0:
                return found
        return None

    def _judge_by_definition(self, step: Proposal | ConicRequest, tol: float) -> Evidence:
        if isinstance(step, ConicRequest):
            return by_definition(self.statement, tol, step.seconds)
        return self.judge(step)

    def aliased(self, evidence: Evidence) -> tuple[str, ...]:
        """A feature by its name, with its task unless in all of them; anything else by index."""
        statement, by_feature, others = self.statement, defaultdict(list), []
        for entry in evidence.aliased:
            if (features := self._features_of(block := entry.variable)) is not None:
                row, task = entry.position
                by_feature[features[row], self.form.shapes[block][1]].append(task)
            else:
                others.append(str(entry))
        names = [
            name if len(set(tasks)) == count else f"{name} (task {statement.layout.tasks[task]})"
            for (name, count), tasks in by_feature.items()
            for task in tasks
        ]
        return tuple(dict.fromkeys([*names, *others, *statement.dependent_features()]))

    def judge_values(self, values: Mapping[str, Any]) -> Evidence:
        """Of the user's point, moved onto the constraints."""
        self._prepare_in_time()
        return self.judge(Proposal(centred(self.form, values)))

    def judge_answer(self, values: Mapping[str, Any]) -> Evidence:
        if unknown := values.keys() - {*self.form.shapes, "support"}:
            raise ValueError(f"the problem has {preview(self.form.shapes)}, not {preview(unknown)}")
        return self.judge_values(self.statement.read(values))

    def session(self, tol: float) -> Session[Form, Proposal]:
        self._prepare_in_time()
        form = detached(self.form)
        if self._needs_its_model:
            return Session(form, partial(self._judge_by_definition, tol=tol))
        judge = partial(self._judge_in_a_solve, tol=tol)
        if self.form.budget is not None:
            search = SupportSearch(self.form)
            given = Budgeted(form, search.partition.handle(), self.statement.layout.tasks)
            # Only the methods that take a `Budgeted` apply to such a form.
            return Session(cast(Form, given), lambda proposal: search.improved(judge(proposal)))
        is_bounded = self.form.nonnegative
        return Session(form, judge if is_bounded else _UnboundednessTest(self.repair, judge))

    def methods(self) -> Mapping[str, Method[Form, Proposal]]:
        iterate = self._reference if self.form.budget is None else self._reference_on_each_support
        by_cvxpy: Method = Method("reference", iterate, reference.obstacle, ReferenceSettings)
        methods = solvers.METHODS | by_name(ALM)
        if branches := self.form.branches:
            cause = f"it takes only a plain sum, and not {branches[0].term}"
            methods = {n: replace(m, obstacle=lambda form: cause) for n, m in methods.items()}
            methods |= solvers.BRANCHED_METHODS
        return methods | by_name(by_cvxpy)

    def auto(self) -> Method[Form, Proposal]:
        return auto(self.form)

    def seconds_to_judge(self) -> float:
        return seconds_to_judge(self.form)

    def terms(self, evidence: Evidence) -> dict[str, float]:
        statement = self.statement
        terms = {term.name: evidence.terms.get(term.name, 0.0) for term in statement.terms}
        terms |= {term.name: term.value for term in statement.terms if isinstance(term, Offset)}
        defined = statement.defined_values(evidence.point) if statement.merged else {}
        return terms | {name: defined[name].value for name in statement.merged & terms.keys()}

    def value(self, values: Mapping[str, Any]) -> float:
        point = self.repair.hidden.completed(self.statement.read(values))
        x, _ = self.form.centred(point)
        return self.check(Witness(point, anchors=self.repair.feasibility.anchors(x))).primal.value

    def duals(self, checked: Mapping[str, Array]) -> dict[str, Array]:
        """Shaped like each term's block; a loss's like y, with zeros where it does not count."""
        duals = super().duals(checked)
        for term in (term for term in self.statement.leaves if term.name in duals):
            if isinstance(term, Loss):
                duals[term.name] = np.zeros(term.data.y.shape)
                duals[term.name].ravel()[counted_rows(term).slots] = checked[term.name]
            elif (
                len(shape := shape_of(term.block, self.statement.layout)) < 2
                and math.prod(shape) == duals[term.name].size
            ):
                duals[term.name] = duals[term.name].reshape(shape)
        return duals

    def certified(self) -> tuple[object, ...]:
        return self.form, [term for term in self.statement.leaves if isinstance(term, Loss)]

    def to_cvxpy(self) -> "cp.Problem":
        return reference.plain_model(self.statement)

    @property
    def _needs_its_model(self) -> bool:
        return self.form.budget is None and not self.form.has_conjugates

    def _features_of(self, block: str) -> tuple[str, ...] | None:
        """The names of its rows, if it holds a loss's coefficients."""
        readers = {s.term for s in self.form.summands if block in s.argument.names}
        losses = (t for t in self.statement.leaves if isinstance(t, Loss) and t.name in readers)
        for data in (loss.data for loss in losses):
            if self.form.shapes[block] in ((data.n_features, data.n_tasks), (data.n_features, 1)):
                return data.feature_names
        return None

    def _reference(self, form: Form, progress: Progress, settings: ReferenceSettings) -> Steps:
        if self._needs_its_model and settings.solver is None:
            pick_solver(reference.model_size(form), None)  # so that one too large is refused
            yield Note("Clarabel on the conic form, since a term has no conjugate")
            yield ConicRequest(progress.seconds_left)
        return (yield from reference.reference(self.statement, form, progress, settings.solver))

    def _reference_on_each_support(
        self, given: Budgeted, progress: Progress, settings: ReferenceSettings
    ) -> Steps[Proposal]:
        if (count := given.handle.whole().node.size) > _MOST_SUPPORTS:
            raise ValueError(
                f"the reference model is too big: it has {count:,.0f} supports to enumerate, and "
                f"the limit is {_MOST_SUPPORTS:,}; {use_default_method()}"
            )
        yield Note("CVXPY on every support")
        solver = Relaxations(given, progress, partial(self._reference, settings=settings))
        steps = (step for part in each_support(given.handle) for step in solver.bound(part, None))
        yield from incumbents(steps, solver, progress, math.inf)
        solver.require_a_point()
        return None


class _UnboundednessTest:
    """A judge that, until there is a bound, also looks for a sum that falls without end."""

    def __init__(self, repair: Repair, judge: Callable[[Proposal], Evidence]) -> None:
        self._repair, self._judge, self._is_bounded = repair, judge, False
        self._last: dict[str, Array] | None = None

    def __call__(self, proposal: Proposal) -> Evidence:
        evidence = self._judge(proposal)
        self._is_bounded |= evidence.bound > -math.inf
        if evidence.point and not self._is_bounded:
            x, last = centred(self._repair.form, evidence.point), self._last
            if last is not None:
                require_bounded(self._repair, {name: x[name] - last[name] for name in x})
            self._last = x
        return evidence
