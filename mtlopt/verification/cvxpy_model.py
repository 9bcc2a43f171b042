"""Judging values of a CVXPY model's variables.

The check needs CVXPY's auxiliary variables too, so two conic problems complete an answer: one
finds its distance from the feasible set, and one the best auxiliaries for a point that near.
"""

import math
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.families.cvxpy_model import CvxpyModel, judged, judged_fit
from mtlopt.proof.conic import ROUNDING
from mtlopt.proof.evidence import Evidence, combined
from mtlopt.proof.isolation import detached
from mtlopt.reference.conic import interior_points
from mtlopt.repair.conic import Iterate
from mtlopt.repair.conic_sizes import SizedForm
from mtlopt.repair.relaxations import relaxed, restricted
from mtlopt.solution import Solution
from mtlopt.solvers.method import Progress
from mtlopt.verification.candidates import named, picked
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Rival, Violation

# Distances and values are found to this share of the tolerance.
_FINER = 1e-2


class _Incomplete(Assessment):
    """No feasible point was found at the answer, so it can fail but never pass."""

    def gap(self, *known: Any) -> float:
        return math.inf


class CvxpyExaminer(Examiner):
    def __init__(self, program: CvxpyModel, time_limit: float | None = None) -> None:
        self.program: Any = program
        self._form, self._columns = program.form, program.lowered.columns
        self._seconds = time_limit or math.inf

    def read(self, candidate: Any) -> Answer:
        names = list(self._columns)
        shapes = {name: places.shape for name, places in self._columns.items()}
        return picked(named(candidate, names, names[0]), shapes)

    def assess(self, answer: Answer, tol: float) -> Assessment:
        places = np.concatenate([self._columns[name] for name in answer], axis=None)
        given = np.concatenate(list(answer.values()), axis=None)
        size = self._entry_sizes(places, given)
        used = np.flatnonzero(places >= 0)
        pick = sp.csr_array((1 / size[used], (used, places[used])), (len(given), len(self._form.c)))
        # The rows of Gx - h are each entry's relative move, up and down.
        G, h = sp.vstack([pick, -pick], format="csr"), np.append(given / size, -given / size)
        least, most = self._distance(G, h, tol)
        stated, worst = _as_stated(self.program.to_cvxpy(), answer)
        text = f"It is infeasible: an entry must move by a relative {least:.2g} to meet {worst}."
        violations = (Violation(least, text),) if least > 0 else ()
        if least > tol:
            return _Incomplete(stated, values=answer, violations=violations)
        found = self._completed(G, h, most, stated, tol) if most <= tol else Evidence()
        if not found.point:
            return _Incomplete(stated, values=answer, violations=violations)
        # The short move may have gained a lot, if large terms cancel. That is not the answer's.
        stated = stated if stated < math.inf else found.objective
        objective = max(found.objective, stated)
        return Assessment(
            objective,
            values=answer,
            violations=violations,
            doubt=objective - stated + found.primal.error,
            exact_fit=found.exact_fit,
        )

    def residuals(self, own: Assessment, best: Solution) -> dict[str, float]:
        return {}

    def rivals(self, answer: Answer, own: Assessment, best: Solution) -> Iterator[Rival]:
        return iter(())

    def _entry_sizes(self, places: Array, given: Array) -> Array:
        """Each entry's own size, or its natural one if that is larger and the answer reaches it."""
        natural = np.where(places >= 0, self._form.sizes.variables[places], np.inf)
        reached = min(np.max(np.abs(given) / natural), 1.0) or 1.0
        floor = np.minimum(reached * natural, np.abs(given).max() or np.inf)
        return np.maximum(np.abs(given), np.where(floor < np.inf, floor, 1.0))

    def _distance(self, G: Any, h: Array, tol: float) -> tuple[float, float]:
        """Bounds on the least t for which a feasible x has Gx - h <= t."""
        allowance = np.append(np.zeros_like(self._form.b), np.ones_like(h))
        form, best = relaxed(restricted(self._form, G, h), allowance), Evidence()
        for iterate in self._iterates(form, _FINER * tol):
            best = combined(best, judged(form, iterate))
            if best.gap <= _FINER * tol or (best.gap < 1e-3 * (best.bound - 1 - tol)):
                break
        most = np.max(G @ best.point["x"][:-1] - h) if best.point else math.inf
        return max(best.bound - 1, 0.0), float(most)

    def _completed(self, G: Any, h: Array, distance: float, stated: float, tol: float) -> Evidence:
        """The best point that is no farther from the answer than it needs to be."""
        form, rows = self._form, len(self._form.b)
        near = restricted(form, G, h + max(2 * distance, _FINER**2 * tol))
        best = Evidence()
        for x, s, z, _ in self._iterates(near, tol):
            iterate = Iterate(x, s[:rows], z[:rows])
            fit, found = judged_fit(form, iterate), judged(form, iterate)
            # Zero has no relative error to allow, so there the answer may differ by rounding only.
            if fit.exact_fit and np.max(G @ fit.point["x"] - h) <= len(x) * ROUNDING:
                return fit
            if found.point and np.max(G @ found.point["x"] - h) <= tol:
                best = min(best, found, key=lambda each: each.objective)
            if best.point and best.objective - stated <= _FINER * tol * abs(best.objective):
                break
        return best

    def _iterates(self, form: SizedForm, tol: float) -> Any:
        return interior_points(detached(form), Progress(tol, time.perf_counter() + self._seconds))


def _as_stated(model: Any, answer: Answer) -> tuple[float, str]:
    """CVXPY's own value of the answer, and the constraint that it breaks by most."""
    from mtlopt.reference.restating import brief, labels

    for variable in model.variables():
        variable.save_value(answer[variable.name()])
    broken = {"the domains of its variables and atoms": 0.0}
    with warnings.catch_warnings(action="ignore"):  # of values outside a domain, above all
        value = float(np.squeeze(model.objective.value))
        for label, constraint in zip(labels(model), model.constraints, strict=True):
            if type(constraint).__name__ in ("Equality", "Inequality", "PSD", "SOC"):
                size = max(np.abs(dense(side.value)).max(initial=0.0) for side in constraint.args)
                miss = np.max(constraint.violation(), initial=0.0)
                broken[f"{label}, {brief(constraint)}"] = miss / size if size else 0.0
    return value if math.isfinite(value) else math.inf, max(broken, key=broken.__getitem__)
