"""Forward selection, and the ranking of all features that it gives.

Each step adds the feature of largest gain. For the regression, with K = A'A + ridge I and the
correlations c_j = a_j'B, that is |c_j|^2 / (2 p_j), and choosing i is a step of Cholesky's method:

    l_j = (K_ij - sum of earlier l_i l_j) / sqrt(p_i);   c_j -= l_j c_i / sqrt(p_i);   p_j -= l_j^2

from p_j = K_jj. This is orthogonal least squares (Chen, Billings and Luo, 1989). For the criterion,
choosing i takes 2 (a_i'a_j)^2 off the gain of j.
"""

import math
import time
from typing import Protocol

import numpy as np

from mtlopt.arrays import Array
from mtlopt.subsets.form import Criterion, Form, Regression

_RANKED_IN_TURN = 300
_MOST_FACTOR_ENTRIES = 20_000_000


class Forward(Protocol):
    """A growing support."""

    def gains(self) -> Array:
        """How much each feature, if added next, would lower the objective."""

    def add(self, feature: int) -> None: ...


def steady_ridge(form: Regression) -> float:
    """The ridge, raised until Gram matrices can be inverted. It guides moves, never a bound."""
    return max(form.ridge, 1e-9 * float(form.design.squared_norms.max()))


class _RegressionForward:
    """A Cholesky factor of A'A + ridge I, a row at a time. It ignores lam."""

    def __init__(self, form: Regression, steps: int) -> None:
        self._design = form.design
        self._ridge = steady_ridge(form)
        self._factor = np.empty((steps, form.n_features))
        self._size = 0
        self._pivots = form.design.squared_norms + self._ridge
        self._correlations = form.correlations.copy()

    def gains(self) -> Array:
        return np.einsum("cj,cj->j", self._correlations, self._correlations) / (2 * self._pivots)

    def add(self, feature: int) -> None:
        earlier = self._factor[: self._size]
        row = self._design.correlate(self._design.columns(np.array([feature])))[0]
        root = np.sqrt(self._pivots[feature])
        row = (row - earlier[:, feature] @ earlier) / root
        self._correlations -= np.outer(self._correlations[:, feature] / root, row)
        self._pivots = np.maximum(self._pivots - row**2, self._ridge)
        self._factor[self._size] = row
        self._size += 1


class _CriterionForward:
    def __init__(self, form: Criterion) -> None:
        self._profiles = form.design.matrix
        self._gains = -form.single_costs

    def gains(self) -> Array:
        return self._gains

    def add(self, feature: int) -> None:
        self._gains -= 2 * (self._profiles[:, feature] @ self._profiles) ** 2


def forward_selection(form: Form, deadline: float = math.inf) -> Array:
    """k features, each the best one to add to those before it; past the deadline, to those then."""
    return _take(_start(form, form.k), form.candidates, form.k, deadline)


def ranking(form: Form, support: Array) -> Array:
    """All features: the support, then the rest, each in forward-selection order.

    Forward selection of everything would be quadratic in the number of features. So after
    `_RANKED_IN_TURN` of the rest, the others follow by their gain at that point.
    """
    chosen = np.intersect1d(support, form.candidates)
    rest = np.setdiff1d(form.candidates, chosen)
    depth = min(len(rest), _RANKED_IN_TURN, _MOST_FACTOR_ENTRIES // form.n_features)
    forward = _start(form, len(chosen) + depth)
    first, second = _take(forward, chosen, len(chosen)), _take(forward, rest, depth)
    rest = np.setdiff1d(rest, second)
    third = rest[np.argsort(-forward.gains()[rest], kind="stable")]
    useless = np.setdiff1d(np.arange(form.n_features), form.candidates)
    return np.concatenate([first, second, third, useless])


def _start(form: Form, steps: int) -> Forward:
    if form.kind == "regression":
        return _RegressionForward(form, steps)
    return _CriterionForward(form)


def _take(forward: Forward, pool: Array, count: int, deadline: float = math.inf) -> Array:
    order = np.empty(count, dtype=np.intp)
    for step in range(count):
        if time.perf_counter() >= deadline:
            order[step:] = pool[np.argsort(-forward.gains()[pool], kind="stable")[: count - step]]
            break
        order[step] = pool[np.argmax(forward.gains()[pool])]
        forward.add(order[step])
        pool = pool[pool != order[step]]
    return order
