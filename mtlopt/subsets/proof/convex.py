"""CIP with no limit on the features: a sum on the computed A and B, judged for the exact ones.

Each column of A is within e of the exact one, and B within d. So the two residuals of any W differ
by at most s = d + e sum_j |w_j|, and if either cost is at most c, the other is at most
s (sqrt(2 c) + s / 2) more. Let L bound the computed problem. A W that costs less than L in the
exact one has lam sum_j |w_j| <= L and ridge |W|^2 <= 2 L, which bounds its s.

A sparse A is centred by a free intercept. That projects A and B, and brings neither further from
the exact ones, which are centred.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.evidence import Coordinate, Evidence
from mtlopt.linalg.rounding import UNIT, UPWARD, Rounded
from mtlopt.subsets.algebra.factors import length
from mtlopt.subsets.form import DEPENDENT_COLUMNS, Minorant, Regression
from mtlopt.sums import check as sums
from mtlopt.sums.form import Form
from mtlopt.sums.proof.witness import Witness

# An error of this share of the tolerance is worth a second bound.
_NOTICEABLE = 0.125


class Check(sums.Check):
    """`regression` is the same problem as `form`, with every candidate allowed."""

    def __init__(self, form: Form, regression: Regression) -> None:
        super().__init__(form)
        self._regression = regression

    @np.errstate(all="ignore")  # what overflows proves nothing
    def __call__(self, witness: Witness, tol: float = sums.CLOSED) -> Evidence:
        stored, exact = super().__call__(witness, tol), self._regression
        primal, dual, exact_fit = stored.primal, stored.dual, False
        W, aliased = stored.point.get("W"), exact.noise.tolist()
        if W is not None:
            primal = _widened(primal, self._error_of_point(W, stored.objective))
            exact_fit = stored.exact_fit and exact.value(exact.candidates, W[exact.candidates])[1]
        if stored.bound > 0:
            error = self._error_of_bound(stored.bound)
            if error > _NOTICEABLE * tol * stored.bound:
                direct = self._direct(W)
                if (lost := stored.bound - direct.least(exact.root.slots).lower) < error:
                    error, aliased = max(lost, 0.0), [*aliased, *direct.aliased]
            dual = _widened(dual, error) if error < stored.bound else Rounded(*[dual.value] * 2)
        is_dominant = primal.error + dual.error > 2 * (stored.primal.error + stored.dual.error)
        return replace(
            stored,
            primal=primal,
            dual=dual,
            exact_fit=exact_fit,
            cancellation=DEPENDENT_COLUMNS if is_dominant else stored.cancellation,
            aliased=(*stored.aliased, *(Coordinate("W", (j,)) for j in sorted(aliased))),
        )

    def _error_of_point(self, W: Array, cost: float) -> float:
        design, (_, _, null_space, omitted) = self._regression.design, self._regression.targets
        in_null_space = design.longest * math.sqrt(len(W)) * length(W @ null_space)
        size = float(np.linalg.norm(W, axis=1).sum())
        return self._perturbation(size, cost) + omitted * (in_null_space + omitted / 2)

    def _error_of_bound(self, bound: float) -> float:
        exact = self._regression
        by_lam = bound / exact.lam if exact.lam else math.inf
        by_ridge = 2 * bound * exact.n_features / exact.ridge if exact.ridge else math.inf
        return self._perturbation(min(by_lam, math.sqrt(by_ridge)), bound)

    def _perturbation(self, size: float, cost: float) -> float:
        radius = self._regression.targets.error + self._regression.design.error * size
        return radius * (math.sqrt(2 * max(cost, 0.0)) + radius / 2)

    def _direct(self, W: Array | None) -> Minorant:
        """A bound on the exact problem itself, for penalties too slight to limit W."""
        exact = self._regression
        if W is None or not (exact.lam or exact.ridge):
            return self._unpenalised
        return exact.minorant(exact.root, exact.targets.matrix - exact.design.times(W))

    @cached_property
    def _unpenalised(self) -> Minorant:
        exact = replace(self._regression, lam=0.0, ridge=0.0)
        return exact.minorant(exact.root, exact.targets.matrix)


def _widened(number: Rounded, error: float) -> Rounded:
    return Rounded(number.value, number.error + UPWARD * error + 2 * UNIT * abs(number.value))
