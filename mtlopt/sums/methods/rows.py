"""A smooth loss of one block, under penalties that separate by row."""

from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.norms import row_norms, shrinkage
from mtlopt.sums.form import Form
from mtlopt.sums.methods.projections import as_fit, private_variables
from mtlopt.sums.repair import Balanced


def obstacle(form: Form, *, may_share: bool = False) -> str | None:
    loss, *others = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    fit, private = as_fit(loss.argument), private_variables(form)
    if not fit or not fit.block.lone or len(form.shapes.keys() - private) > 1:
        return "there are several blocks, or a map inside the loss"
    if fit.intercept and fit.intercept.shape != fit.block.shape[1:] and not may_share:
        return "the intercept is shared"
    if not loss.function.smooth:
        return f"{loss.term} is not smooth"
    for summand in others:
        if summand.function.sparse_group_weights is None or not summand.argument.lone:
            return f"{summand.term} is not l1, row_sparse or ridge, with a weight for each row"
    return None


class RowProblem:
    """One block under one loss. The intercept, if any, is one more row of W, with no penalty.

    Attributes:
        penalties: Each row's weight of the l1 norm, the l2 norm and the sum of squares.
    """

    def __init__(self, form: Form) -> None:
        self.loss, *self._others = sorted(form.summands, key=lambda s: not s.argument.routes)
        fit = as_fit(self.loss.argument)
        assert fit is not None
        self.design, self.spread, self.d = fit.design, fit.spread, fit.block.shape[0]
        self._names = [str(part.lone) for part in (fit.block, fit.intercept) if part]
        patterns: list[Any] = [s.function.sparse_group_weights for s in self._others]
        self._weights = [s.weight * own for s, own in zip(self._others, patterns, strict=True)]
        self.shape = self.d + len(self._names) - 1, fit.block.shape[1]
        self.penalties = np.zeros((self.shape[0], 3))
        self.penalties[: self.d] = sum(self._weights)

    def stacked(self, x: dict[str, Array]) -> Array:
        return np.vstack(
            [x[self._names[0]], *(np.resize(x[b], self.shape[1]) for b in self._names[1:])]
        )

    def point(self, W: Array) -> dict[str, Array]:
        return dict(zip(self._names, (W[: self.d], W[-1]), strict=False))

    def slope(self, u: Array) -> Array:
        G = -self.design.adjoint(u)
        return G if self.spread is None else np.vstack([G, -self.spread.adjoint(u)])

    @np.errstate(over="ignore")  # a trial step may overshoot, to inf
    def fit(self, z: Array) -> float:
        return self.loss.weight * self.loss.function.value(z)

    def dual(self, z: Array) -> Array:
        return self.loss.weight * self.loss.function.gradient(z)

    def duals(self, u: Array, slope: Array) -> dict[str, Array]:
        """They cancel the loss's gradient: l1 all that it can, then row_sparse, then ridge.

        Where there is no ridge, the norms share what is left, in proportion to their weights.
        """
        slope, penalties = slope[: self.d], self.penalties[: self.d]
        rest, norms = beyond_l1(slope, penalties), penalties[:, 0] + penalties[:, 1]
        passed_on, duals = shrinkage(row_norms(rest), penalties[:, 1]), {self.loss.name: u}
        to_norms = passed_on * (penalties[:, 2] == 0) / np.where(norms, norms, 1)
        for summand, weights in zip(self._others, self._weights, strict=True):
            l1, l2, squares = (weights / np.where(penalties, penalties, 1)).T
            shares = l2 * (1 - passed_on) + squares * passed_on
            shares += (weights[:, 0] + weights[:, 1]) * to_norms
            duals[summand.name] = rest * shares[:, None]
            if l1.any():
                duals[summand.name] += (slope - rest) * l1[:, None]
        # With no penalty on a row, only a slope of zero is cancelled.
        return Balanced(duals) if np.all(norms + penalties[:, 2]) else duals


def penalty_value(W: Array, penalties: Array) -> float:
    norms = row_norms(W)
    by_entry = penalties[:, 0] @ np.abs(W).sum(axis=1) if penalties[:, 0].any() else 0.0
    return float(by_entry + penalties[:, 1] @ norms + penalties[:, 2] @ norms**2)


def beyond_l1(slope: Array, penalties: Array) -> Array:
    if not penalties[:, 0].any():
        return slope
    return slope - np.clip(slope, -penalties[:, :1], penalties[:, :1])
