"""A smooth loss's quadratic model on a few features, minimised by block coordinate descent."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.solvers.composite import descent
from mtlopt.terms.designs import SharedDesign
from mtlopt.terms.losses import Loss, squared_loss
from mtlopt.terms.norms import row_norms

_EXTRAPOLATION_DEPTH = 5
_LARGEST_GRAM = 4000


def penalty_value(W: Array, penalties: Array) -> float:
    norms = row_norms(W)
    return float(
        penalties[:, 0] @ np.abs(W).sum(axis=1)
        + penalties[:, 1] @ norms
        + penalties[:, 2] @ norms**2
    )


class Subproblem(ABC):
    """The last row of W is the intercept, if the loss has one. `slope` is affine in W."""

    slope: Array

    def __init__(self, W: Array, penalties: Array) -> None:
        self.W, self.penalties, self._start = W.copy(), penalties, W

    @abstractmethod
    def _pass(self) -> float:
        """Update every row once, and return the size of the moves."""

    @abstractmethod
    def _smooth_value(self, W: Array, slope: Array) -> float:
        """The quadratic model, up to a constant."""

    def minimize(self, accuracy: float, most_passes: int) -> int:
        """Descend until a pass moves the gradient by at most `accuracy`; return the passes made."""
        depth = _EXTRAPOLATION_DEPTH
        points = np.empty((depth + 1, *self.W.shape))
        slopes = np.empty((depth + 1, *self.slope.shape))
        for passes in range(1, most_passes + 1):
            if self._pass() <= accuracy:
                break
            slot = (passes - 1) % (depth + 1)
            points[slot], slopes[slot] = self.W, self.slope
            if slot == depth and passes < most_passes:
                self._extrapolate(points, slopes)
        return passes

    def _extrapolate(self, points: Array, slopes: Array) -> None:
        """Move to the mix of the latest points whose steps cancel best, if that is lower."""
        steps = np.diff(points.reshape(len(points), -1), axis=0)
        products = steps @ steps.T
        mix = np.linalg.lstsq(products, np.full(len(steps), products.trace()), rcond=1e-13)[0]
        if not mix.sum() > 0:
            return
        W, slope = (np.tensordot(mix / mix.sum(), past[1:], 1) for past in (points, slopes))
        if self._value(W, slope) < self._value(self.W, self.slope):
            self.W, self.slope = W, slope

    def _value(self, W: Array, slope: Array) -> float:
        return self._smooth_value(W, slope) + penalty_value(W, self.penalties)

    def solution(self) -> Array:
        return self.W


class _SharedGram(Subproblem):
    """A squared loss on a shared design. The intercept is eliminated by centring."""

    def __init__(self, loss: Loss, features: Array, W: Array, penalties: Array, u: Array) -> None:
        super().__init__(W[: len(features)], penalties[: len(features)])
        X, weights = dense(loss.design.X[:, features]), loss.design.weights
        self._intercept: Array | None = None
        if loss.intercept:
            self._means = weights[:, 0] @ X / weights.sum()
            self._intercept = W[-1] - loss.design.task_means(u) / (2 * loss.weight)
            X -= self._means
        self.slope = -(weights * u).T @ X
        self._first_slope = self.slope.copy()
        X *= np.sqrt(2 * loss.weight * weights)
        self._gram = X.T @ X

    def _pass(self) -> float:
        return descent.gram_passes(self._gram, self.slope, self.W, self.penalties, 1)

    def _smooth_value(self, W: Array, slope: Array) -> float:
        return -float(np.vdot((slope + self._first_slope).T, W - self._start)) / 2

    def solution(self) -> Array:
        if self._intercept is None:
            return self.W
        return np.vstack([self.W, self._intercept - self._means @ (self.W - self._start)])


class _Columns(Subproblem):
    """Any smooth loss, through the columns of its sparse matrix."""

    def __init__(
        self, loss: Loss, features: Array, W: Array, penalties: Array, u: Array, f: Array
    ) -> None:
        super().__init__(W, penalties)
        design = loss.design
        A = design.matrix(features)
        A = sp.csc_array(sp.hstack([A, design.intercept_matrix()]) if loss.intercept else A)
        self._curvature = loss.weight * design.flat_weights * loss.curvature(f).ravel()
        bent = A.data * self._curvature[A.indices]
        diagonal = sp.csc_array((A.data * bent, A.indices, A.indptr), A.shape).sum(axis=0)
        starts, rows = A.indptr.astype(np.uint64), A.indices.astype(np.uint32)
        self._matrix = starts, rows, A.data, bent, diagonal.reshape(W.shape)
        self.slope = -design.flat_weights * u.ravel()
        self._first_slope = self.slope.copy()

    def _pass(self) -> float:
        return descent.column_passes(*self._matrix, self.slope, self.W, self.penalties, 1)

    def _smooth_value(self, W: Array, slope: Array) -> float:
        return (
            float(
                np.sum((slope - self._first_slope) * (slope + self._first_slope) / self._curvature)
            )
            / 2
        )


def subproblem(
    loss: Loss, features: Array, W: Array, penalties: Array, u: Array, f: Array
) -> Subproblem:
    """The model at predictions f, where the weighted loss has the derivative u."""
    design = loss.design
    shared = isinstance(design, SharedDesign) and not sp.issparse(design.X)
    if shared and isinstance(loss, squared_loss) and len(features) <= _LARGEST_GRAM:
        return _SharedGram(loss, features, W, penalties, u)
    return _Columns(loss, features, W, penalties, u, f)
