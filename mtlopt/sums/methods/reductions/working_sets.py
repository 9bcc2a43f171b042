"""Any method, on the rows of W in use and the samples near the margin.

    restrict the problem to them, and to the worst KKT violators among the others
    run the method on that, until what was left out accounts for most of the duality gap

For rows this is the working set of Johnson and Guestrin (2015), and for samples the shrinking of
Joachims (1999). A smaller problem is cheaper, and better conditioned: in ADMM, every idle sample
slows the predictions. Every proposal is for the whole problem, and is checked as such.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import OutOfTimeError
from mtlopt.core.driver import Outcome, records_of
from mtlopt.core.evidence import Evidence
from mtlopt.core.method import OUT_OF_TIME, Method, Note, Progress, Steps
from mtlopt.core.reduction import Candidates, working_set
from mtlopt.sums.check import Check
from mtlopt.sums.feasibility.points import centred, uncentred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.admm import WARM_START, warm_start
from mtlopt.sums.methods.reductions.restriction import Restriction, Separation
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.repair import Proposal, Repair

# With samples of its own, each task needs a copy of their rows of X, and a factorisation.
_MOST_ENTRIES, _MOST_FLOPS = 20_000_000, 5e9
# Once the whole gap is so many times the smaller problem's, what was left out is to blame.
_BLAME = 2.5
_PASSES_A_REPORT = 15


@dataclass(frozen=True)
class WorkingSetSettings(PositiveSettings):
    """The options of a method on working sets.

    Attributes:
        rounds: The most working sets.
        growth: Beside those in use, a set takes this share more,
        least_added: or so many, if that is more.
        most_rows: The greatest share of the rows for which leaving out the others pays.
        most_samples: The same of the samples.
        patience: It ends unless so many proposals on one set halve the gap that it began with.
    """

    rounds: int = 1000
    growth: float = 0.4
    least_added: int = 300
    most_rows: float = 1.0
    most_samples: float = 0.35
    patience: int = 1000


def on_working_sets(method: Method[Form, Proposal]) -> Method[Form, Proposal]:
    def obstacle(form: Form) -> str | None:
        whole = Separation(form)
        needs = "it needs one loss, which is a hinge or has only sparse penalties on the rows of W"
        return method.obstacle(form) if whole.by_rows or whole.by_samples else needs

    def iterate(form: Form, progress: Progress, settings: WorkingSetSettings) -> Steps[Proposal]:
        subsets = _Subsets(Separation(form), method, progress, settings)
        try:
            limit = yield from working_set(subsets, settings.rounds)
        except OutOfTimeError:  # the last set's point is still worth proposing
            limit = OUT_OF_TIME
            if not subsets.has_news:
                raise
        yield from subsets.checked()
        return limit

    return replace(method, iterate=iterate, obstacle=obstacle, settings=WorkingSetSettings)


class _Subsets:
    def __init__(
        self,
        whole: Separation,
        method: Method[Form, Proposal],
        progress: Progress,
        settings: WorkingSetSettings,
    ) -> None:
        self._whole, self._method, self._progress, self._settings = (
            whole,
            method,
            progress,
            settings,
        )
        self._first_gap, self._last_gap, self._is_over = progress.gap, math.inf, False
        self._gap, began, self._maker = progress.gap, time.perf_counter(), ""
        self._was_solved, self._last = False, Restriction(whole, None, None)
        self._memory = progress.workspace.get(WARM_START, progress.memory)
        form, loss, duals = whole.form, whole.loss, self._memory.get("subgradients", {})
        x = centred(form, progress.start)
        if any(np.shape(duals.get(s.name)) != s.argument.shape for s in form.summands):
            duals = {loss.name: loss.weight * loss.function.gradient(loss.argument(x))}
        self._latest = Proposal(
            x, {s.name: duals[s.name] for s in form.summands if s.name in duals}
        )
        if whole.by_rows:
            self._last.violation = whole.duals_at_zero(duals[loss.name])[1]
        # A check of the whole costs a few such passes, and should not crowd out the work.
        self._interval = max(1.0, _PASSES_A_REPORT * (time.perf_counter() - began))
        self._news = began + self._interval

    def candidates(self) -> Sequence[Candidates]:
        """The rows, and then the samples."""
        whole, (x, duals, _), last, gap = self._whole, self._latest, self._last, self._gap
        if self._is_over:
            return ()
        rows = samples = np.zeros(0, bool), np.zeros(0)
        if whole.by_rows:
            rows = whole.rows_in_use(x), last.violation
        if whole.by_samples:
            margins = np.ravel(whole.loss.function.margins(whole.loss.argument(x)))  # type: ignore[arg-type]
            dual = np.abs(duals[whole.loss.name].ravel())
            samples = (margins < 1) | (dual > 1e-6 * dual.max()), 1 / np.maximum(margins, 1)
        # To forget the last set could cycle, unless the gap has fallen since.
        for (in_use, _), earlier in ((rows, last.rows), (samples, last.samples)):
            if earlier is not None and gap >= self._last_gap / 2:
                in_use[earlier] = True
        self._last_gap, least, share = gap, self._settings.least_added, self._settings.growth
        return [Candidates(*kind, least, share) for kind in (rows, samples)]

    def solve(self, chosen: Sequence[Array]) -> Steps[Proposal]:
        progress, last, part = self._progress, self._last, self._restriction(*chosen)
        is_same = all(map(np.array_equal, (part.rows, part.samples), (last.rows, last.samples)))  # type: ignore[arg-type]
        if not part.accepts() or (is_same and self._was_solved):
            self._is_over = True
            return None
        self._last, self._was_solved, outcome = part, False, Outcome("")
        with closing(self._proposals(part, outcome)) as proposals:  # type: ignore[type-var]
            for proposal in proposals:
                self._latest, self._maker = part.invert(proposal), outcome.method
                self._memory = warm_start(outcome.memory or self._memory, self._latest.duals)
                # Checking the whole is costly, and of no use while the gap is plainly open.
                self._gap = max(gap := outcome.best.gap, part.excess)
                is_due = time.perf_counter() > min(self._news, progress.deadline)
                if is_due or self._gap <= progress.tol or part.samples is not None:
                    yield from self.checked()
                is_slow = self._gap > self._first_gap / 2
                self._is_over = is_slow and len(outcome.history) >= self._settings.patience
                if self._is_over or (self._gap > _BLAME * gap and not is_same):
                    return None
        self._was_solved = True
        return None

    @property
    def has_news(self) -> bool:
        return bool(self._maker)

    def checked(self) -> Iterator[Proposal | Note]:
        """The latest proposal, unless it has been made already."""
        if self.has_news:
            yield Note(memory=self._memory, method=self._maker)
            yield self._latest
            self._gap, self._maker = self._progress.gap, ""
            self._news = time.perf_counter() + self._interval

    def _restriction(self, rows: Array, samples: Array) -> Restriction:
        """Of each kind that is few enough to pay."""
        whole, design, settings = self._whole, self._whole.fit.design, self._settings
        (n, d), rows = design.X.shape, rows if len(rows) else np.zeros(1, np.intp)
        few_rows = whole.by_rows and len(rows) <= settings.most_rows * d
        if few_samples := 0 < len(samples) <= settings.most_samples * math.prod(design.target):
            width = len(rows) if few_rows else d
            orders = np.minimum(np.bincount(design.row_tasks()[samples]), width)
            entries = len(samples) * width * design.X.size / (n * d)
            few_samples = entries <= _MOST_ENTRIES and float(np.sum(orders**3.0)) <= _MOST_FLOPS
        return Restriction(whole, rows if few_rows else None, samples if few_samples else None)

    def _proposals(self, part: Restriction, outcome: Outcome) -> Iterator[Proposal]:
        """The method's on the smaller problem, which has its own check, each with all its duals."""
        form, outer, judged = part.apply(), self._progress, list[Proposal]()
        check = Check(form)
        repair = Repair(form, check.exact_duals.lent)
        repair.find_any()

        def judge(proposal: Proposal) -> Evidence:
            witness = repair.witness(proposal)
            # A method's own duals are the better start, since repair scales them down.
            judged[:] = [Proposal(witness.point, {**witness.duals, **proposal.duals})]
            return check(witness, outer.tol / 2)

        start = part.forward(uncentred(part.form, self._latest.x))
        memory = warm_start(self._memory, part.forward_duals(self._latest.duals))
        progress = Progress(outer.tol / 2, outer.deadline, start=start, memory=memory)
        steps = records_of(lambda seen: self._method.run(form, seen), judge, progress, outcome)
        with closing(steps):
            for _ in steps:
                if judged[0].x and len(judged[0].duals) == len(form.summands):
                    yield judged[0]
