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
from mtlopt.sums.methods.rows import RowProblem, penalty_value

_EXTRAPOLATION_DEPTH = 5
_TALL = 8
# From so many, a loop over the tasks is long enough to be the innermost.
_MANY_TASKS = 4


class QuadraticModel(ABC):
    """The last row of W is the intercept, if the loss has one."""

    residual: Array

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
        rise = np.vdot(residual - self.residual, residual + self.residual) / 2
        if rise + penalty_value(W, self.penalties) < penalty_value(self.W, self.penalties):
            self.W, self.residual = W, residual

    def solution(self) -> Array:
        return self.W


class _Dense(QuadraticModel):
    """A squared loss on a dense shared design. The intercept is eliminated by centring."""

    def __init__(
        self, problem: RowProblem, features: Array, W: Array, penalties: Array, z: Array
    ) -> None:
        super().__init__(W[: len(features)], penalties[: len(features)])
        loss, columns = problem.loss, problem.columns(features)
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


class _Stacked(QuadraticModel):
    """Any smooth loss on dense rows that each have a task, put in the order of their tasks."""

    def __init__(
        self, problem: RowProblem, features: Array, W: Array, penalties: Array, u: Array, z: Array
    ) -> None:
        super().__init__(W, penalties)
        loss, (order, starts) = problem.loss, problem.by_task
        roots = np.sqrt(loss.weight * loss.function.curvature(z))[order]
        columns = problem.stacked_columns(features) * roots
        curvatures, has_rows = np.zeros(W.shape), np.diff(starts) > 0
        curvatures[:, has_rows] = np.add.reduceat(columns**2, starts[:-1][has_rows], axis=1)
        self._matrix = starts.astype(np.uint64), columns, curvatures
        self.residual = -u[order] / roots

    def _pass(self) -> float:
        return row_passes.stacked_pass(*self._matrix, self.residual, self.W, self.penalties)


class _Sparse(QuadraticModel):
    """Any smooth loss, through the columns of its sparse matrix."""

    def __init__(
        self, problem: RowProblem, features: Array, W: Array, penalties: Array, u: Array, z: Array
    ) -> None:
        super().__init__(W, penalties)
        loss, A = problem.loss, problem.sparse_columns(features)
        roots = np.sqrt(loss.weight * loss.function.curvature(z)).ravel()
        entries = A.data * roots[A.indices]
        curvatures = sp.csc_array((entries**2, A.indices, A.indptr), A.shape).sum(axis=0)
        self._matrix = *_layout(A), entries, curvatures.reshape(W.shape)
        self.residual = -u.ravel() / roots

    def _pass(self) -> float:
        return row_passes.sparse_pass(*self._matrix, self.residual, self.W, self.penalties)


class _Shared(QuadraticModel):
    """Any smooth loss on a shared design, which is read once for all the tasks."""

    def __init__(
        self, problem: RowProblem, features: Array, W: Array, penalties: Array, u: Array, z: Array
    ) -> None:
        super().__init__(W, penalties)
        loss, A = problem.loss, problem.sparse_columns(features, shared=True)
        curvatures = np.ascontiguousarray(loss.weight * loss.function.curvature(z))
        roots = np.sqrt(curvatures)
        self._matrix = *_layout(A), A.data, roots, A.power(2).T @ curvatures
        self.residual = np.ascontiguousarray(-u / roots)

    def _pass(self) -> float:
        return row_passes.shared_pass(*self._matrix, self.residual, self.W, self.penalties)


def _layout(A: Matrix) -> tuple[Array, Array]:
    """Unsigned indices spare the compiled loops a check for negative ones."""
    return A.indptr.astype(np.uint64), A.indices.astype(np.uint32)


def quadratic_model(
    problem: RowProblem, features: Array, W: Array, penalties: Array, u: Array, z: Array
) -> QuadraticModel:
    """The model at the loss's argument z, where its gradient is u."""
    is_shared, is_dense = problem.design.task is None, not sp.issparse(problem.design.X)
    if is_shared and is_dense and problem.loss.function.squares is not None and len(features):
        return _Dense(problem, features, W, penalties, z)
    if is_dense and not is_shared:
        return _Stacked(problem, features, W, penalties, u, z)
    kind = _Shared if is_shared and W.shape[1] >= _MANY_TASKS else _Sparse
    return kind(problem, features, W, penalties, u, z)
