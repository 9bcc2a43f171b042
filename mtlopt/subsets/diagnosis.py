"""Answers to a choice of k features: a support, or a regression's W."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.core.isolation import detached
from mtlopt.core.partition import Node
from mtlopt.core.solution import Solution
from mtlopt.subsets.check import check, node_bound
from mtlopt.subsets.form import Form, Regression
from mtlopt.subsets.program import Selection
from mtlopt.subsets.repair import refit
from mtlopt.verification.candidates import Shapes, named, numbers, picked
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Rival, Violation


class SubsetExaminer(Examiner[Selection]):
    """A support is refitted. A W is valued as it stands."""

    form: Form

    def read(self, candidate: Any) -> Answer:
        form = self.form
        given = dict(named(candidate, ["support", "W"], ""))
        if "" in given:
            is_matrix = numbers(given[""], "support").squeeze().ndim > 1
            given = {"W" if is_matrix else "support": given[""]}
        choices: list[Shapes] = [{"support": (form.k,)}]
        if form.kind == "regression":
            choices.insert(0, {"W": (form.n_features, form.dual_shape[1])})
        if "support" not in given or ("W" in given and len(choices) > 1):
            return picked(given, *choices)
        return {"support": self._indices(given["support"])}

    def assess(self, answer: Answer, tol: float) -> Assessment:
        support = np.flatnonzero(answer["W"].any(axis=1)) if "W" in answer else answer["support"]
        if fault := self._fault(support):
            return Assessment(violations=(Violation(1.0, fault),))
        support = np.sort(support).astype(np.intp)
        form = self.form
        if "W" in answer:
            own = check(form, support, answer["W"][support], None)
            least = own.primal.lower
        else:
            fit = refit(detached(form), support)
            # The point must lie on this support, whatever the repair did.
            kept = np.isin(fit.support, support)
            own = check(form, fit.support[kept], fit.rows[kept], None)
            least = node_bound(form, Node(support, support[:0], 0), fit.residual).lower
        if not own.point:
            raise RuntimeError("the candidate's support could not be refitted")
        values, doubt = self.program.values(own.point), own.objective - least
        return Assessment(own.objective, values=values, doubt=doubt, exact_fit=own.exact_fit)

    def residuals(self, own: Assessment, best: Solution) -> dict[str, float]:
        """The gradient on the rows in use, relative to the largest gradient of a row at zero."""
        form = self.form
        if form.kind != "regression":
            return {}
        descent, slopes = _gradients(form, own.values)
        left = descent - slopes @ [form.lam, form.ridge]
        scale = np.linalg.norm(form.correlations, axis=0).max() or 1.0
        return {"W": float(np.linalg.norm(left) / scale)}

    def rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        # A heuristic's support is often optimal for other weights by chance, so only a W can
        # show what they were.
        form = self.form
        if "support" in answer:
            text = "once 1 is taken from each index: a support is zero-based"
            yield Rival("one-based support", text, self.program, {"support": answer["support"] - 1})
        elif form.kind == "regression" and len(own.values.get("support", ())) > 1:
            descent, slopes = _gradients(form, own.values)
            weights = {"lam": form.lam, "ridge": form.ridge}
            left = descent - slopes @ list(weights.values())
            for slope, (name, weight) in zip(slopes.T, weights.items(), strict=True):
                multiple = max(1 + slope @ left / (slope @ slope * weight), 0.0) if weight else 1.0
                if abs(multiple - 1) > 2e-3:
                    changed: dict[str, Any] = {name: multiple * weight}
                    other = Selection(replace(form, **changed), self.program.schema)
                    text, fitted = f"for {name} x {multiple:.3f}", {name: float(multiple)}
                    yield Rival(f"wrong {name}", text, other, answer, fitted)

    def remarks(self, own: Assessment, best: Solution) -> list[str]:
        theirs = own.values["support"]
        if np.array_equal(theirs, best.support):
            return ["Its support is the best known, but W is not the best fit on it."]
        added, removed = np.setdiff1d(best.support, theirs), np.setdiff1d(theirs, best.support)
        return [f"A better support adds [{preview(added)}] and removes [{preview(removed)}]."]

    def _indices(self, support: Any) -> Array:
        given = np.atleast_1d(numbers(support, "support").squeeze())
        d = self.form.n_features
        # With more than two features, d distinct indices cannot all be 0 or 1.
        is_mask = np.asarray(support).dtype == bool or (len(given) == d > 2 and {*given} <= {0, 1})
        if given.ndim > 1 or (is_mask and len(given) != d) or (given > np.floor(given)).any():
            raise ValueError(
                f"candidate's support must be whole indices or a mask of shape ({d},), but has "
                f"shape {given.shape} and holds {preview(given.ravel(), 4)}"
            )
        return np.flatnonzero(given) if is_mask else given

    def _fault(self, support: Array) -> str | None:
        form = self.form
        if len(outside := support[(support < 0) | (support >= form.n_features)]):
            last = form.n_features - 1
            return f"Its support holds {outside[0]:g}, but indices run from 0 to {last}."
        if len(np.unique(support)) < len(support):
            return "Its support repeats a feature."
        if form.admits(support.astype(np.intp)):
            return None
        if len(support) == form.k:
            return "It uses a constant feature."
        return f"It uses {len(support)} features, and k is {form.k}."


def _gradients(form: Regression, values: Answer) -> tuple[Array, Array]:
    """On the rows in use: minus the loss's gradient, and a column for each unweighted penalty's."""
    columns, rows = form.design.columns(values["support"]), values["W"][values["support"]]
    directions = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(math.ulp(0))
    descent = columns.T @ (form.targets.matrix - columns @ rows)
    return descent.ravel(), np.column_stack([directions.ravel(), rows.ravel()])
