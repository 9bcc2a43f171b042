"""A smooth loss's quadratic model on a few features, minimised by block coordinate descent.

    min  <g, X S> + |X S|^2_H / 2 + penalties(W + S),   for the loss's gradient g and curvatures H

This is the inner problem of glmnet (Friedman, Hastie and Tibshirani, 2010).
"""

import time
from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.functions.norms import row_norms
from mtlopt.optimize.anderson import extrapolation
from mtlopt.sums.methods import row_passes
from mtlopt.sums.methods.column_sets import ColumnSet, DenseColumns
from mtlopt.sums.methods.rows import RowProblem, penalty_value

_EXTRAPOLATION_DEPTH = 5
_TALL = 8
_MANY_NONZEROS = 100_000


class QuadraticModel(ABC):
    """The last row of W is the intercept, if the loss has one."""

    residual: Array
    #: Whether every pass takes the rows in the same order, as extrapolation needs.
    is_cyclic = True

    def __init__(self, W: Array, penalties: Array) -> None:
        self.W, self.penalties = W.copy(), penalties

    @abstractmethod
    def _pass(self) -> float:
        """Update every row once, and return the size of the moves."""

    def minimize(self, accuracy: float, most_passes: int, deadline: float) -> int:
        """Descend until a pass moves the gradient by at most `accuracy`; return the passes made."""
        depth = _EXTRAPOLATION_DEPTH
        points = np.empty((depth + 1, *self.W.shape))
        residuals = np.empty((depth + 1, *self.residual.shape))
        for passes in range(1, most_passes + 1):
            if self._pass() <= accuracy or time.perf_counter() > deadline:
                break
            if not self.is_cyclic:
                continue
            slot = (passes - 1) % (depth + 1)
            points[slot], residuals[slot] = self.W, self.residual
            if slot == depth and passes < most_passes:
                self._extrapolate(points, residuals)
        return passes

    def _extrapolate(self, points: Array, residuals: Array) -> None:
        """Move to the mix of the latest points whose steps cancel best, if that is lower."""
        if (mix := extrapolation(points)) is None:
            return
        W, residual = (np.tensordot(mix, past[1:], 1) for past in (points, residuals))
        saving = penalty_value(self.W, self.penalties) - penalty_value(W, self.penalties)
        if self._rise(W, residual) < saving:
            self.W, self.residual[...] = W, residual

    def _rise(self, W: Array, residual: Array) -> float:
        """Of the model without its penalties, on a move to there."""
        return float(np.vdot(residual - self.residual, residual + self.residual)) / 2

    def solution(self) -> Array:
        return self.W


class _Dense(QuadraticModel):
    """A squared loss on a dense shared design. The intercept is eliminated by centring."""

    def __init__(
        self, problem: RowProblem, columns: Array, W: Array, penalties: Array, z: Array
    ) -> None:
        super().__init__(W[: len(columns)], penalties[: len(columns)])
        loss = problem.loss
        weights, residual = np.broadcast_to(loss.function.metric, (len(z), 1))[:, 0], -z
        self._intercept: Array | None = None
        if problem.spread is not None:
            self._means, level = (A @ weights / weights.sum() for A in (columns, residual.T))
            self._intercept = W[-1] + level + self._means @ self.W
            columns -= self._means[:, None]
            residual -= level
        roots = np.sqrt(2 * loss.weight * weights)
        columns *= roots
        self._columns, self.residual = _compressed(
            columns, np.ascontiguousarray(roots * residual.T)
        )
        self._curvatures = row_norms(self._columns) ** 2

    def _pass(self) -> float:
        return row_passes.dense_pass(
            self._columns, self._curvatures, self.residual, self.W, self.penalties
        )

    def solution(self) -> Array:
        if self._intercept is None:
            return self.W
        return np.vstack([self.W, self._intercept - self._means @ self.W])


def _compressed(columns: Array, residual: Array) -> tuple[Array, Array]:
    """The same least-squares problem on no more samples than columns, if that is far fewer."""
    if columns.shape[1] < _TALL * len(columns):
        return columns, residual
    gram = columns @ columns.T
    lengths = np.sqrt(gram.diagonal()) + np.finfo(float).tiny
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    seen = values > len(values) * EPSILON * values[-1]
    roots, vectors = np.sqrt(values[seen]), vectors[:, seen]
    short = np.ascontiguousarray(lengths[:, None] * vectors * roots)
    return short, (residual @ columns.T / lengths) @ vectors / roots


class _Weighted(QuadraticModel):
    """Any smooth loss on a dense design.

    Its slopes are exact, and the passes work out only their changes. So single precision, which
    halves their time, costs a share of the step and nothing of the accuracy at the end.
    """

    def __init__(
        self, X: DenseColumns, W: Array, penalties: Array, u: Array, h: Array, slope: Array
    ) -> None:
        super().__init__(W, penalties)
        roots, layout = np.sqrt(h := X.by_task(h)), X.layout._replace(columns=X.rough)
        top, units, self._slope = roots.max(), X.units[layout.slots], slope
        self._size = float(np.abs(u).max() / top) or 1.0
        curvatures = units[:, None] ** 2 * row_passes.dense_adjoint(*layout, h, True)
        shares = (roots / top).astype(np.float32)
        self._matrix = *layout, shares, top * units, self._size, slope, curvatures
        self.residual = np.zeros(len(h), np.float32)

    def _pass(self) -> float:
        return row_passes.weighted_pass(*self._matrix, self.residual, self.W, self.penalties)

    def _rise(self, W: Array, residual: Array) -> float:
        return self._size**2 * super()._rise(W, residual) - float(np.vdot(self._slope, W - self.W))


class _OfSparseColumns(QuadraticModel):
    """Many columns of counts all lean one way. A fixed order then needs ten times the passes of a
    new one in each, which extrapolation does not make up for."""

    def __init__(self, A: Matrix, W: Array, penalties: Array) -> None:
        super().__init__(W, penalties)
        self.is_cyclic, self._rng = A.nnz < _MANY_NONZEROS, np.random.default_rng(0)

    def _order(self) -> Array:
        return np.arange(len(self.W)) if self.is_cyclic else self._rng.permutation(len(self.W))


class _Sparse(_OfSparseColumns):
    """Any smooth loss, through the columns of its sparse matrix."""

    def __init__(self, A: Matrix, W: Array, penalties: Array, u: Array, h: Array) -> None:
        super().__init__(A, W, penalties)
        roots = np.sqrt(h).ravel()
        entries = A.data * roots[A.indices]
        curvatures = sp.csc_array((entries**2, A.indices, A.indptr), A.shape).sum(axis=0)
        self._matrix = *_layout(A), entries, curvatures.reshape(W.shape)
        self.residual = -u.ravel() / roots

    def _pass(self) -> float:
        state = self.residual, self.W, self.penalties, self._order()
        return row_passes.sparse_pass(*self._matrix, *state)


class _Shared(_OfSparseColumns):
    """Any smooth loss on a sparse shared design, which is read once for all the tasks."""

    def __init__(self, A: Matrix, W: Array, penalties: Array, u: Array, h: Array) -> None:
        super().__init__(A, W, penalties)
        roots = np.sqrt(h := np.ascontiguousarray(h))
        self._matrix = *_layout(A), A.data, roots, A.power(2).T @ h
        self.residual = np.divide(-u, roots, out=np.zeros(h.shape), where=roots > 0)

    def _pass(self) -> float:
        state = self.residual, self.W, self.penalties, self._order()
        return row_passes.shared_pass(*self._matrix, *state)


def _layout(A: Matrix) -> tuple[Array, Array]:
    """Unsigned indices spare the compiled loops a check for negative ones."""
    return A.indptr.astype(np.uint64), A.indices.astype(np.uint32)


def quadratic_model(
    problem: RowProblem, X: ColumnSet, W: Array, penalties: Array, z: Array, u: Array, slope: Array
) -> QuadraticModel:
    """The model at the loss's argument z, where its gradient is u, and `slope` is -X'u."""
    loss, count = problem.loss, len(W) - (problem.spread is not None)
    is_plain = problem.design.task is None and loss.function.squares is not None
    if isinstance(X, DenseColumns) and is_plain and count:
        return _Dense(problem, X.layout.columns[X.layout.slots[:count]], W, penalties, z)
    h = loss.weight * loss.function.curvature(z)
    if isinstance(X, DenseColumns):
        return _Weighted(X, W, penalties, u, h, slope)
    if X.is_shared:
        return _Shared(X.matrix, W, penalties, X.table(u), X.table(h))
    return _Sparse(X.matrix, W, penalties, u, h)
