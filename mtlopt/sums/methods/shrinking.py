"""Solving on the rows in use and the samples near the margin, and adding those that then object.

This is the shrinking of Joachims (1999) and the working set of Johnson and Guestrin (2015), around
any method. A smaller problem is cheaper and, more to the point, better conditioned: in splitting,
every idle sample is a drag on the predictions.
"""

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.driver import Outcome, records_of
from mtlopt.core.evidence import Evidence
from mtlopt.core.method import Note, Progress, Steps
from mtlopt.linalg.designs import Design
from mtlopt.sums.check import Check
from mtlopt.sums.form import Form
from mtlopt.sums.methods.reduction import Reduced, Reducible, Selection
from mtlopt.sums.methods.rows import working_rows
from mtlopt.sums.methods.splitting import resumable
from mtlopt.sums.repair import Proposal, Repair

Solve = Callable[[Form, Progress], Steps]

_EVERYTHING = Selection(None, None)
_ROUNDS = 12
# Beside those in use, a round takes this share more, and no fewer than so many.
_SPARE, _LEAST_SPARE = 0.4, 30
# Leaving things out pays if no more than this share stays.
_MOST_ROWS, _MOST_SAMPLES = 0.5, 0.35
# With samples of its own, each task needs a copy of their rows of X, and a factorisation.
_MOST_ENTRIES, _MOST_FLOPS = 20_000_000, 5e9
# Once the whole gap is so many times the smaller problem's, what was left out is to blame.
_BLAME = 2.5
# So many proposals must halve the gap.
_PATIENCE = 6


def shrinking(
    form: Form, progress: Progress, latest: Proposal, memory: Mapping[str, Any], solve: Solve
) -> Generator[Any, None, bool]:
    """From splitting's latest proposal and memory. Returns whether it left anything out."""
    whole = Reducible(form)
    if not (whole.by_rows or whole.by_samples):
        return False
    shortfall, kept = _first_shortfall(whole, latest), _EVERYTHING
    first_gap, last_gap = progress.gap, math.inf
    for count in range(_ROUNDS):
        # To forget the last selection could cycle, unless the gap has fallen since.
        earlier = kept if progress.gap >= last_gap / 2 else None
        selection, last_gap = _selected(whole, latest, shortfall, earlier), progress.gap
        if selection.is_like(kept) or selection.is_like(_EVERYTHING):
            return count > 0
        if not count:
            pairs = zip(("features", "samples"), selection, strict=True)
            kinds = " and ".join(kind for kind, chosen in pairs if chosen is not None)
            yield Note(f"{progress.reason}; it went on with the {kinds} that matter")
        reduced = Reduced(whole, kept := selection)
        found = _solved(reduced.form, reduced.restricted(latest), memory, progress, solve)
        with closing(found):
            for proposal, outcome in found:
                latest, shortfall = reduced.lifted(proposal)
                memory = resumable(outcome.memory or memory, latest.duals)
                yield Note(memory=memory)
                yield latest
                if len(outcome.history) >= _PATIENCE and progress.gap > first_gap / 2:
                    return True
                if progress.gap > _BLAME * outcome.best.gap:
                    break
    return True


def _solved(
    form: Form, start: Proposal, memory: Mapping[str, Any], outer: Progress, solve: Solve
) -> Generator[tuple[Proposal, Outcome], None, None]:
    """Each proposal for the smaller problem, with nothing left out, and that solve's state."""
    check, outcome, judged = Check(form), Outcome(""), list[Proposal]()
    repair = Repair(form, check.exact_duals.lent)

    def judge(proposal: Proposal) -> Evidence:
        witness = repair.witness(proposal)
        # A method's own duals are the better start, since repair scales them down.
        judged[:] = [Proposal(witness.point, {**witness.duals, **proposal.duals})]
        return check(witness, outer.tol / 2)

    memory = resumable(memory, start.duals)
    progress = Progress(outer.tol / 2, outer.deadline, start=start.x, memory=memory)
    with closing(records_of(partial(solve, form), judge, progress, outcome)) as records:
        for _ in records:
            if judged[0].x and len(judged[0].duals) == len(form.summands):
                yield judged[0], outcome


def _first_shortfall(whole: Reducible, latest: Proposal) -> Array:
    shortfall = np.zeros(whole.fit.block.shape[0])
    if whole.by_rows:
        idle = np.flatnonzero(~whole.rows_in_use(latest.x))
        shortfall[idle] = whole.shared_out(latest.duals[whole.loss.name], idle)[1]
    return shortfall


def _selected(
    whole: Reducible, latest: Proposal, shortfall: Array, earlier: Selection | None
) -> Selection:
    rows = samples = None
    if whole.by_rows:
        rows = _with_spares(whole.rows_in_use(latest.x), shortfall, earlier and earlier.rows)
        rows = rows if 0 < len(rows) <= _MOST_ROWS * len(shortfall) else None
    if whole.by_samples:
        margins, slopes = whole.margins(latest.x), np.abs(latest.duals[whole.loss.name].ravel())
        in_use = (margins < 1) | (slopes > 1e-6 * slopes.max())
        samples = _with_spares(in_use, 1 / np.maximum(margins, 1), earlier and earlier.samples)
        samples = samples if _are_few(samples, whole.fit.design, rows) else None
    return Selection(rows, samples)


def _with_spares(in_use: Array, urgency: Array, earlier: Array | None) -> Array:
    """Those in use, the most urgent of the others, and any that were taken earlier."""
    chosen = working_rows(in_use, urgency, _LEAST_SPARE, _SPARE)
    return chosen if earlier is None else np.union1d(chosen, earlier)


def _are_few(samples: Array, design: Design, rows: Array | None) -> bool:
    (n, d), tasks = design.X.shape, design.row_tasks()
    width = d if rows is None else len(rows)
    orders = np.minimum(np.bincount(tasks[samples]), width)
    return bool(
        0 < len(samples) <= _MOST_SAMPLES * len(tasks)
        and len(samples) * width * design.X.size / (n * d) <= _MOST_ENTRIES
        and np.sum(orders**3.0) <= _MOST_FLOPS
    )
