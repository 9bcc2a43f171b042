"""f, its gradients and its curvatures, for W = L R'."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.designs import Design
from mtlopt.linalg.factored import Product, factored
from mtlopt.sums.form import Summand
from mtlopt.sums.methods.projections import Fit
from mtlopt.threads import spans

# A loss may be flat at some predictions. The models give each this share of the mean curvature.
_LEAST_CURVATURE = 1e-3
# Up to so many features, and so many for each task, X'X and its eigenvectors save more than their
# cost. It is summed in pieces of so many products, between which the time is checked.
_MOST_FEATURES, _FEATURES_PER_TASK, _PRODUCTS = 1500, 3, 10**10


class Slopes(NamedTuple):
    value: float
    G: Matrix | Product
    in_b: Array


class SmoothPart:
    """For any smooth loss. Without intercepts, b is empty.

    W's rows may be turned to the eigenvectors of a shared X'X. That changes neither norm, and makes
    the diagonal a preconditioner for correlated features too.

    Attributes:
        constant: What its values leave out.
        gradients: How many it has found, which is a measure of the work done.
    """

    constant, gradients = 0.0, 0
    _axes: Array | None = None

    def __init__(self, loss: Summand, fit: Fit, c: float) -> None:
        self._loss, self._spread, self._c = loss, fit.spread, c
        self._design = factored(self._prepared(fit.design))

    def _prepared(self, design: Design) -> Design:
        if design.task is not None or not _turns(design):
            return design
        self._axes = np.linalg.eigh(_gram(design.X))[1]
        return design.with_rows(np.vstack([piece @ self._axes for piece in _pieces(design.X)]))

    def __call__(self, L: Array, R: Array, b: Array, *, as_dual: bool = False) -> Slopes:
        """With `as_dual`, G comes from `dual`."""
        check_time()
        self.gradients += 1
        value, G, in_b = self._of_loss(L, R, b, as_dual)
        if c := self._c:
            value, G = value + c * np.vdot(L.T @ L, R.T @ R), Product(2 * c * L, R.T, G)
        return Slopes(value, G, in_b)

    def diagonals(self, U: Array, s: Array, V: Array, b: Array) -> tuple[Array, Array, Array]:
        """About the curvatures along each e_j v_k', each u_k e_t' and each intercept."""
        h = self._curvature(self._predictions(U * s, V, b))
        by_row, by_task = self._design.diagonals(h, U, V)
        return by_row + 2 * self._c, by_task + 2 * self._c, self._positive_sums(h)

    def entering(self, Q: Array, b: Array) -> tuple[Array, Array]:
        """A left factor and intercepts of the form's, as its own."""
        return Q if self._axes is None else self._axes.T @ Q, b

    def leaving(self, L: Array, R: Array, b: Array) -> tuple[Array, Array, Array]:
        """L and b as the form has them, and the loss's dual."""
        u = self._dual(self._predictions(L, R, b))
        return L if self._axes is None else self._axes @ L, b, u

    def _of_loss(self, L: Array, R: Array, b: Array, as_dual: bool) -> Slopes:
        z, loss = self._predictions(L, R, b), self._loss
        u = self._dual(z) if as_dual else loss.weight * loss.function.gradient(z)
        return Slopes(loss.weight * loss.function.value(z), self._design.adjoint(u), self._sums(u))

    def _dual(self, z: Array) -> Array:
        """The gradient, moved as by a Newton step in b, so that an intercept's sums to zero."""
        u = self._loss.weight * self._loss.function.gradient(z)
        if self._spread:
            h = self._curvature(z)
            u -= h * self._spread.forward(self._sums(u) / self._positive_sums(h))
        return u

    def _predictions(self, L: Array, R: Array, b: Array) -> Array:
        z = self._design.forward(L, R)
        z += self._loss.offset
        if self._spread:
            z += self._spread.forward(b)
        return z

    def _curvature(self, z: Array) -> Array:
        h = np.broadcast_to(self._loss.weight * self._loss.function.curvature(z), z.shape)
        return np.maximum(h, _LEAST_CURVATURE * h.mean())

    def _sums(self, u: Array) -> Array:
        return self._spread.adjoint(u).ravel() if self._spread else np.zeros(0)

    def _positive_sums(self, h: Array) -> Array:
        return np.where((sums := self._sums(h)) > 0, sums, 1.0)  # a task may have no samples


class SharedSquares(SmoothPart):
    """A squared loss on a shared X is <W, C W> / 2 + <B, W> + constant, and needs no predictions.

    Centring removes the intercepts.
    """

    def _prepared(self, design: Design) -> Design:
        X, (n, T) = design.X, design.target
        h = self._curvature(np.zeros((n, 1)))
        shares = h[:, 0] / h.sum() * bool(self._spread)
        offset = np.broadcast_to(self._loss.offset, (n, T))
        self._means, self._levels = X.T @ shares, shares @ offset
        offset = offset - self._levels
        self.constant, self._B = float(np.vdot(offset, h * offset)) / 2, X.T @ (h * offset)
        X, m = X * np.sqrt(h), np.sqrt(h.sum()) * self._means[:, None]
        X = X.tocsr() if sp.issparse(X) else X
        self._C: Any = Product(-m, m.T, Product(X.T, X))
        self._diagonal = (X * X).sum(axis=0)[:, None] - m * m
        if _has_small_gram(X):
            self._C = _gram(X) - m * m.T
        if _turns(design):
            values, self._axes = np.linalg.eigh(self._C)
            self._diagonal, self._B = values[:, None], self._axes.T @ self._B
            self._C = sp.diags_array(values, format="csr")
        return design

    def diagonals(self, U: Array, s: Array, V: Array, b: Array) -> tuple[Array, Array, Array]:
        by_row = np.broadcast_to(self._diagonal, U.shape)
        by_task = np.broadcast_to(np.einsum("jk,jk->k", U, self._C @ U), V.shape)
        return np.abs(by_row) + 2 * self._c, np.abs(by_task) + 2 * self._c, b

    def entering(self, Q: Array, b: Array) -> tuple[Array, Array]:
        return super().entering(Q, b[:0])

    def leaving(self, L: Array, R: Array, b: Array) -> tuple[Array, Array, Array]:
        L = L if self._axes is None else self._axes @ L
        b = -self._levels - R @ (self._means @ L)
        return L, b, self._dual(self._predictions(L, R, b))

    def _of_loss(self, L: Array, R: Array, b: Array, as_dual: bool) -> Slopes:
        CL = self._C @ L
        value = np.vdot(L.T @ CL, R.T @ R) / 2 + np.vdot(L, self._B @ R)
        return Slopes(value, Product(CL, R.T, self._B), b)


def has_shared_squares(loss: Summand, fit: Fit) -> bool:
    squares, T = loss.function.squares, fit.block.shape[1]
    is_shared = fit.design.task is None and (not fit.intercept or fit.intercept.shape == (T,))
    return is_shared and squares is not None and squares.shape[1:] in ((), (1,))


def _has_small_gram(X: Matrix) -> bool:
    return not sp.issparse(X) and X.shape[1] <= min(2 * X.shape[0], _MOST_FEATURES)


def _turns(design: Design) -> bool:
    return _has_small_gram(design.X) and design.source[0] <= _FEATURES_PER_TASK * design.source[1]


def _gram(X: Array) -> Array:
    return sum((piece.T @ piece for piece in _pieces(X)), np.zeros(()))


def _pieces(X: Array) -> Iterator[Array]:
    for rows in spans(len(X), _PRODUCTS // X.shape[1] ** 2):
        check_time()
        yield X[rows]
