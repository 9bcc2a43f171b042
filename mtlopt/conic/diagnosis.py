"""Judging values of a CVXPY model's variables.

The check needs CVXPY's auxiliary variables too, so two conic problems complete an answer: one
finds its distance from the feasible set, and one the best auxiliaries for a point that near.
"""

import math
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.conic.check import ROUNDING
from mtlopt.conic.feasibility.relaxations import relaxed, restricted
from mtlopt.conic.feasibility.scaling import SizedForm
from mtlopt.conic.methods.clarabel import interior_points
from mtlopt.conic.program import CvxpyModel, judged, judged_fit
from mtlopt.conic.repair import Iterate
from mtlopt.core.evidence import Evidence, combined
from mtlopt.core.isolation import detached
from mtlopt.core.method import Progress
from mtlopt.verification.candidates import named, picked
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Violation
from mtlopt.verification.violations import floored_sizes

# Distances and values are found to this share of the tolerance.
_FINER = 1e-2
_MEASURED = ("Equality", "Inequality", "Zero", "NonNeg", "NonPos", "PSD", "SOC")
_DOMAINS = "the domains of its variables and atoms"


class _Incomplete(Assessment):
    """No feasible point was found at the answer, so it can fail but never pass."""

    def gap(self, *known: Any) -> float:
        return math.inf


class CvxpyExaminer(Examiner[CvxpyModel]):
    form: SizedForm

    def read(self, candidate: Any) -> Answer:
        shapes = {name: places.shape for name, places in self.program.lowered.columns.items()}
        return picked(named(candidate, list(shapes), next(iter(shapes))), shapes)

    def assess(self, answer: Answer, tol: float) -> Assessment:
        places = np.concatenate([self.program.lowered.columns[name] for name in answer], axis=None)
        given = np.concatenate(list(answer.values()), axis=None)
        stated = _as_stated(self.program.to_cvxpy(), answer)
        size = self._entry_sizes(places, given, stated.violates_a_constant)
        used = np.flatnonzero(places >= 0)
        pick = sp.csr_array((1 / size[used], (used, places[used])), (len(given), len(self.form.c)))
        # The rows of Gx - h are each entry's relative move, up and down.
        G, h = sp.vstack([pick, -pick], format="csr"), np.append(given / size, -given / size)
        least, most = self._distance(G, h, tol)
        text = f"an entry must move by a relative {least:.2g} to meet {stated.worst}"
        violations = (Violation(least, f"It is infeasible: {text}."),) if least > 0 else ()
        as_given = stated.value if stated.is_broken else math.inf
        incomplete = _Incomplete(
            stated.value, values=answer, violations=violations, as_given=as_given
        )
        if most > tol or not (found := self._completed(G, h, most, stated.value, tol)).point:
            return incomplete
        # The short move may have gained a lot, if large terms cancel. That is not the answer's.
        value = stated.value if stated.value < math.inf else found.objective
        objective = max(found.objective, value)
        return Assessment(
            objective,
            values=answer,
            violations=violations,
            doubt=objective - value + found.primal.error,
            exact_fit=found.exact_fit,
            as_given=as_given + found.primal.error,
        )

    def _entry_sizes(self, places: Array, given: Array, violates_a_constant: bool) -> Array:
        """Each entry's own size, or more where it may be a solver's noise at zero."""
        form, x = self.form, np.zeros(len(self.form.c) + 1)
        x[places] = np.abs(given)
        # No entry is noise at a size that would matter to a linear constraint with a constant.
        sizes = abs(form.A)
        is_linear = form.rows_of("zero") | form.rows_of("nonnegative")
        rows = np.flatnonzero(is_linear & (form.b != 0) & (sizes @ form.auxiliary == 0))
        terms, entries = np.maximum(np.abs(form.b), sizes @ x[:-1])[rows], sizes[rows].tocoo()
        suggested = form.sizes.variables.copy()
        np.minimum.at(suggested, entries.col, terms[entries.row] / entries.data)
        suggested = np.append(suggested, suggested[places].max())[places]
        if not violates_a_constant:
            return floored_sizes(given, suggested)
        share = min(np.max(np.abs(given) / suggested), 1.0) or 1.0
        floor = np.minimum(share * suggested, np.abs(given).max() or np.inf)
        return np.maximum(np.abs(given), floor)

    def _distance(self, G: Matrix, h: Array, tol: float) -> tuple[float, float]:
        """Bounds on the least t for which a feasible x has Gx - h <= t."""
        allowance = np.append(np.zeros_like(self.form.b), np.ones_like(h))
        form, best = relaxed(restricted(self.form, G, h), allowance), Evidence()
        for iterate in self._iterates(form, _FINER * tol):
            best = combined(best, judged(form, iterate))
            if best.gap <= _FINER * tol or (best.gap < 1e-3 * (best.bound - 1 - tol)):
                break
        most = np.max(G @ best.point["x"][:-1] - h) if best.point else math.inf
        return max(best.bound - 1, 0.0), float(most)

    def _completed(
        self, G: Matrix, h: Array, distance: float, stated: float, tol: float
    ) -> Evidence:
        """The best point that is no farther from the answer than it needs to be."""
        form, rows = self.form, len(self.form.b)
        near = restricted(form, G, h + max(2 * distance, _FINER**2 * tol))
        best = Evidence()
        for x, s, z, _, deadline in self._iterates(near, tol):
            iterate = Iterate(x, s[:rows], z[:rows], deadline=deadline)
            fit, found = judged_fit(form, iterate), judged(form, iterate)
            # Zero has no relative error to allow, so there the answer may differ by rounding only.
            if fit.exact_fit and np.max(G @ fit.point["x"] - h) <= len(x) * ROUNDING:
                return fit
            if found.point and np.max(G @ found.point["x"] - h) <= tol:
                best = min(best, found, key=lambda each: each.objective)
            if best.point and best.objective - stated <= _FINER * tol * abs(best.objective):
                break
        return best

    def _iterates(self, form: SizedForm, tol: float) -> Iterator[Iterate]:
        deadline = time.perf_counter() + (self.time_limit or math.inf)
        return interior_points(detached(form), Progress(tol, deadline))


class _Stated(NamedTuple):
    """CVXPY's own view of an answer.

    Attributes:
        value: Its objective; infinite outside the objective's domain.
        worst: The constraint that it breaks by most.
        is_broken: Whether it breaks any by more than rounding.
        violates_a_constant: Whether it breaks an entry that is not tight where all variables are 0.
    """

    value: float
    worst: str
    is_broken: bool
    violates_a_constant: bool


def _as_stated(model: Any, answer: Answer) -> _Stated:
    from mtlopt.conic.reference import brief, labels

    def assign(factor: float) -> None:
        for variable in model.variables():
            variable.save_value(factor * answer[variable.name()])

    pairs = zip(labels(model), model.constraints, strict=True)
    names = {c: f"{label}, {brief(c)}" for label, c in pairs}
    names |= {c: _DOMAINS for variable in model.variables() for c in variable.domain}
    violated, sizes = {}, {}
    assign(1.0)
    with warnings.catch_warnings(action="ignore"):  # of values outside a domain, above all
        value = float(np.squeeze(model.objective.value))
        for c in (c for c in names if type(c).__name__ in _MEASURED):
            size = max(np.abs(dense(side.value)).max(initial=0.0) for side in c.args)
            if (entries := dense(c.violation()) > ROUNDING * size).any():
                violated[c], sizes[c] = entries, np.max(c.violation()) / size
        assign(0.0)
        has_constant = any(_has_constant(c, entries) for c, entries in violated.items())
    worst = names[max(sizes, key=sizes.__getitem__)] if sizes else _DOMAINS
    return _Stated(value if math.isfinite(value) else math.inf, worst, bool(violated), has_constant)


def _has_constant(constraint: Any, is_violated: Array) -> bool:
    """With every variable at 0."""
    if type(constraint).__name__ == "SOC":
        return any(dense(side.value).any() for side in constraint.args)
    return bool((dense(constraint.expr.value) * is_violated).any())
