"""From a support to the best point on it, whose residual is the dual point."""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.partition import Node
from mtlopt.subsets.feasibility.row_lasso import irls, solve_row_lasso
from mtlopt.subsets.form import Form, Regression
from mtlopt.subsets.proof.screening import row_lasso_bounds

#: Work is counted in floating-point operations. A short run of NumPy calls counts as this many.
OVERHEAD = 1e6
# Along a singular value below this share of the largest, a fit would be mostly rounding error.
_RANK_CUTOFF = 1e-12
# A ridge of this share of the Gram matrix's trace makes the normal equations accurate.
_WELL_CONDITIONED = 1e-6


class Fit(NamedTuple):
    """A point and its unchecked cost. A regression's `support` has no row of zeros."""

    objective: float
    support: Array
    rows: Array
    residual: Array


def refit(form: Form, support: Array) -> Fit:
    """The best point on some distinct features."""
    support = np.sort(support)
    if form.kind == "criterion":
        residual = form.residual(support)
        no_rows = np.zeros((len(support), len(residual)))
        return Fit(float(np.vdot(residual, residual)), support, no_rows, residual)
    columns = form.design.columns(support)
    rows = _best_rows(form, columns)
    residual, squares = form.targets.matrix - columns @ rows, (rows * rows).sum(axis=1)
    smooth = np.vdot(residual, residual) + form.ridge * squares.sum()
    objective, used = smooth / 2 + form.lam * np.sqrt(squares).sum(), rows.any(axis=1)
    return Fit(float(objective), support[used], rows[used], residual)


def _best_rows(form: Regression, columns: Array) -> Array:
    B, size = form.targets.matrix, columns.shape[1]
    if size and (form.lam or form.ridge):
        gram = columns.T @ columns + form.ridge * np.eye(size)
        if form.lam:
            return solve_row_lasso(gram, columns.T @ B, form.lam)
        if form.ridge > _WELL_CONDITIONED * gram.trace():
            return np.linalg.solve(gram, columns.T @ B)
        columns = np.vstack([columns, np.sqrt(form.ridge) * np.eye(size)])
        B = np.vstack([B, np.zeros((size, B.shape[1]))])
    return np.linalg.lstsq(columns, B, rcond=_RANK_CUTOFF)[0]


class Incumbent:
    """The best support met so far, and the advice that the check takes as it enumerates."""

    def __init__(self, form: Form, support: Array, tol: float) -> None:
        self.form, self._tol = form, tol
        self.proposal, self._objective, self.cutoff = support, math.inf, math.inf
        self.work = 0.0
        self.offer(support)

    def offer(self, support: Array) -> Fit:
        fit = refit(self.form, support)
        self.work += 4 * OVERHEAD + 8 * len(fit.residual) * len(support) ** 2
        if fit.objective < self._objective:
            cost, exact_fit = self.form.value(fit.support, fit.rows)
            if cost.upper < self._objective:
                self.proposal, self._objective = fit.support, cost.upper
                # No bound can come closer to a value than the rounding errors of both.
                margin = max(self._tol / 2 * cost.upper, 3 * cost.error)
                self.cutoff = 0.0 if exact_fit else cost.upper - margin
        return fit

    def dual_point(self, support: Array) -> Array:
        return self.offer(support).residual

    def guess_rows(self, K: Array, b: Array) -> Array:
        form = self.form
        assert form.kind == "regression"
        return irls(K, b, form.lam, lambda *stack: row_lasso_bounds(form, *stack) >= self.cutoff)


def enumeration_work(form: Form, node: Node) -> float:
    """An estimate of the work for the check to bound every support of a node."""
    (m, c), k, free, size = form.dual_shape, form.k, len(node.free), node.size
    heads = size * node.slots / max(free, 1)
    if form.kind == "criterion":
        return (size + heads * k) * k * (2 * c + 60) + 2 * OVERHEAD
    per_support = 60 * (k + c + 10) + (2_000 * k * (k + c) if form.lam else 0)
    per_batch = (10 if form.lam else 3) * OVERHEAD + 20 * m * (k + free)
    return size * per_support + heads * 400 * k * (k + 4) + (1 + size * (k + c) / 1e5) * per_batch
