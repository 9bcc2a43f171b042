"""Forward selection, and the ranking of all features that it gives."""

from typing import Protocol

import numpy as np

from mtlopt.arrays import Array
from mtlopt.problems.subset.criterion import Criterion
from mtlopt.problems.subset.program import SubsetProgram
from mtlopt.problems.subset.regression import Regression

_RANKED_IN_TURN = 300
_MOST_FACTOR_ENTRIES = 20_000_000


class Forward(Protocol):
    """A growing support."""

    def gains(self) -> Array:
        """How much each feature, if added next, would lower the objective."""

    def add(self, feature: int) -> None: ...


def steady_ridge(program: Regression) -> float:
    """The ridge, raised until Gram matrices can be inverted. It guides moves, never a bound."""
    return max(program.ridge, 1e-9 * float(program.design.squared_norms.max()))


class _RegressionForward:
    """A Cholesky factor of A'A + ridge I, a row at a time. It ignores lam."""

    def __init__(self, program: Regression, steps: int) -> None:
        self._design = program.design
        self._ridge = steady_ridge(program)
        self._factor = np.empty((steps, program.n_features))
        self._size = 0
        self._pivots = program.design.squared_norms + self._ridge
        self._correlations = program.correlations.copy()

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
    def __init__(self, program: Criterion) -> None:
        self._profiles = program.data.profiles
        self._gains = -program.single_costs

    def gains(self) -> Array:
        return self._gains

    def add(self, feature: int) -> None:
        self._gains -= 2 * (self._profiles[:, feature] @ self._profiles) ** 2


def forward_selection(program: SubsetProgram) -> Array:
    """k features, each the best one to add to those before it."""
    return _take(_start(program, program.k), program.candidates, program.k)


def ranking(program: SubsetProgram, support: Array) -> Array:
    """All features: the support, then the rest, each in forward-selection order.

    Forward selection of everything would be quadratic in the number of features. So after
    `_RANKED_IN_TURN` of the rest, the others follow by their gain at that point.
    """
    chosen = np.intersect1d(support, program.candidates)
    rest = np.setdiff1d(program.candidates, chosen)
    depth = min(len(rest), _RANKED_IN_TURN, _MOST_FACTOR_ENTRIES // program.n_features)
    forward = _start(program, len(chosen) + depth)
    first, second = _take(forward, chosen, len(chosen)), _take(forward, rest, depth)
    rest = np.setdiff1d(rest, second)
    third = rest[np.argsort(-forward.gains()[rest], kind="stable")]
    useless = np.setdiff1d(np.arange(program.n_features), program.candidates)
    return np.concatenate([first, second, third, useless])


def _start(program: SubsetProgram, steps: int) -> Forward:
    if isinstance(program, Regression):
        return _RegressionForward(program, steps)
    assert isinstance(program, Criterion)
    return _CriterionForward(program)


def _take(forward: Forward, pool: Array, count: int) -> Array:
    order = np.empty(count, dtype=np.intp)
    for step in range(count):
        order[step] = pool[np.argmax(forward.gains()[pool])]
        forward.add(order[step])
        pool = pool[pool != order[step]]
    return order
