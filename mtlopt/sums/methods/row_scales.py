"""Newton's method on the rows' scales, for |X W - Y|^2 + 2 sum_j c_j |W_j| on a shared design.

As 2 c |w| is the least |w|^2 / theta + c^2 theta over theta >= 0 (Argyriou, Evgeniou and Pontil,
2008), and K = I + X diag(theta) X', that is a smooth convex problem with one unknown a row:

    min  <Y, K^-1 Y> + sum_j c_j^2 theta_j,     G = X'K^-1 Y,     W = diag(theta) G

Its gradient is c_j^2 - |G_j|^2, and its Hessian is 2 H, for H = (X'K^-1 X) o (G G'). A step is

    min  d'H d / 2 - b'd   with theta + d >= 0,     b_j = |G_j|^2 (|G_j| / c_j - 1)

on the rows in use and the worst violators. That b is Newton's for 1 / |G_j| = 1 / c_j, which is
nearly linear in theta. Where it does not descend, b is half the negative gradient.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mtlopt.arrays import EPSILON, Array, dense
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.functions.norms import row_norms
from mtlopt.linalg.cholesky import inverse_factors
from mtlopt.linalg.conjugate_gradients import bounded_minimum
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.rows import RowProblem, working_rows
from mtlopt.sums.methods.rows import obstacle as rows_obstacle
from mtlopt.sums.repair import Proposal

_FIRST_SIZE = 300
_MOST_STEPS, _MOST_PRODUCTS = 60, 200
_LARGEST_ORDER, _MOST_ENTRIES = 2500, 30_000_000
# From far away, each step aims at this share of the last one's c, so that few rows enter in vain.
_CONTINUATION = 0.25
# Forming H costs as much as a product with its factors does for each so many rows and task.
_FORMED_ROWS_PER_TASK = 35


def suits(problem: RowProblem) -> bool:
    """With one task, H is as ill-conditioned as X'X, and coordinate descent is the better."""
    function, penalties = problem.loss.function, problem.penalties[: problem.d]
    is_shared = problem.design.task is None and problem.design.source[1] > 1
    is_squares = function.squares is not None and np.shape(function.squares)[1:] in ((), (1,))
    return is_shared and is_squares and bool(penalties[:, 1].all()) and not penalties[:, ::2].any()


def row_scales(form: Form, problem: RowProblem, progress: Progress) -> Iterator[Proposal]:
    """It ends when its steps no longer descend, or its matrices would be too large."""
    data, c = _Regression(problem), problem.penalties[: problem.d, 1] / 2
    theta = row_norms(problem.stacked(centred(form, progress.start))[: problem.d]) / c
    if not data.affords(rows := np.flatnonzero(theta)):
        return
    fit, level, news = (
        _Fit(data, data.columns(rows), theta[rows]),
        math.inf,
        time.perf_counter() + 1,
    )
    for _ in range(_MOST_STEPS):
        G = data.correlations(fit.residual)
        g = row_norms(G)
        top = float(np.max(g / c))
        gap = _gap(fit.residual, data.Y, 2 * float((c * theta) @ g), top)
        if gap <= progress.tol or time.perf_counter() > min(news, progress.deadline):
            yield data.proposal(theta[:, None] * G, fit.residual, G)
            news = time.perf_counter() + 1
        level = max(1.0, _CONTINUATION * min(level, top))
        rows = working_rows(theta > 0, g / c - level, _FIRST_SIZE)
        if not len(rows) or not data.affords(rows):
            break
        accuracy = min(0.1, max(gap, progress.tol / 10 / gap)) if gap > 0 else 0.1
        moved = _step(
            data, fit, data.columns(rows), theta[rows], G[rows], level * c[rows], accuracy
        )
        if moved is None and level == 1:
            break
        if moved is not None:
            theta[rows], fit = moved
    G = data.correlations(fit.residual)
    yield data.proposal(theta[:, None] * G, fit.residual, G)


def obstacle(form: Form) -> str | None:
    if cause := rows_obstacle(form):
        return cause
    needs = "it needs a squared loss of several tasks on one design, and row_sparse alone"
    return None if suits(RowProblem(form)) else needs


def _iterate(form: Form, progress: Progress, settings: object) -> Steps[Proposal]:
    yield from row_scales(form, RowProblem(form), progress)
    return None


PROJECTED_NEWTON = Method("projected_newton", _iterate, obstacle)


class _Regression:
    """X and Y, times the roots of the rows' weights, and centred if there is an intercept."""

    def __init__(self, problem: RowProblem) -> None:
        loss, self._problem = problem.loss, problem
        Y = -loss.argument(problem.point(np.zeros(problem.shape)))
        weights = loss.weight * np.broadcast_to(loss.function.metric, (len(Y), 1))
        self._roots, self._shares = np.sqrt(weights), weights[:, 0] / weights.sum()
        self._is_plain = problem.spread is None and (weights == 1).all()
        self._targets, self.Y = Y, self._prepared(Y)

    def affords(self, rows: Array) -> bool:
        n = len(self.Y)
        return min(n, len(rows)) <= _LARGEST_ORDER and n * len(rows) <= _MOST_ENTRIES

    def columns(self, rows: Array) -> Array:
        X = self._problem.design.X
        return self._prepared(X.take(rows, 1) if isinstance(X, np.ndarray) else dense(X[:, rows]))

    def correlations(self, residual: Array) -> Array:
        """A residual is already orthogonal to the intercept, so X needs no centring here."""
        return self._problem.design.adjoint(self._roots * residual)

    def proposal(self, W: Array, residual: Array, G: Array) -> Proposal:
        problem = self._problem
        if problem.spread is not None:
            W = np.vstack([W, self._shares @ (self._targets - problem.design.forward(W))])
        return Proposal(problem.point(W), problem.duals(-2 * self._roots * residual, 2 * G))

    def _prepared(self, A: Array) -> Array:
        if self._is_plain:
            return A
        return self._roots * (A if self._problem.spread is None else A - self._shares @ A)


class _Fit:
    """K^-1 at some scales. With B = X sqrt(theta), it is also I - B (I + B'B)^-1 B'."""

    def __init__(self, data: _Regression, columns: Array, theta: Array) -> None:
        B = columns.compress(theta > 0, axis=1) * np.sqrt(theta[theta > 0])
        #: None where K itself is the smaller matrix to factorise.
        self._B = B if 3 * B.shape[1] < len(B) else None
        system = B @ B.T if self._B is None else B.T @ B
        np.einsum("ii->i", system)[...] += 1
        self._F = inverse_factors(system) if len(system) else system
        if self._B is None:
            self.residual = self._F.T @ (self._F @ data.Y)
        else:
            self.residual = data.Y - B @ (self._F.T @ (self._F @ (B.T @ data.Y)))
        self.value = float(np.vdot(data.Y, self.residual))

    def curvature(self, A: Array, G: Array) -> tuple[Callable[[Array], Array], Array]:
        """The product with D^-1 H D^-1, in single precision; and D, which makes its diagonal 1."""
        g, lengths = row_norms(G), row_norms(A.T)
        U, A = (G / g[:, None]).astype(np.float32), A / lengths
        if self._B is None:
            Z = self._F.astype(np.float32) @ A.astype(np.float32)
            m = row_norms(Z.T)
            Z /= m
            if len(G) > _FORMED_ROWS_PER_TASK * G.shape[1]:
                return partial(_factored_product, Z, U), lengths * m * g
            H = Z.T @ Z
        else:
            Z = self._F @ (self._B.T @ A)
            H = A.T @ A - Z.T @ Z
            m = np.sqrt(np.maximum(H.diagonal(), EPSILON))
            H = (H / m / m[:, None]).astype(np.float32)
        H *= U @ U.T.copy()
        return H.dot, lengths * m * g


def _factored_product(Z: Array, U: Array, v: Array) -> Array:
    return np.einsum("jt,jt->j", Z.T @ (Z @ (v[:, None] * U)), U)


def _step(
    data: _Regression, fit: _Fit, A: Array, theta: Array, G: Array, c: Array, accuracy: float
) -> tuple[Array, _Fit] | None:
    """New scales that lower the objective, and their fit; None if there are none."""
    if not (g := row_norms(G)).all():  # a start may use a column that is now zero
        return theta * (g > 0), _Fit(data, A, theta * (g > 0))
    product, units = fit.curvature(A, G)
    descent, size = (g**2 - c**2) / 2, float(np.max(c**2 / units))
    floor = (-theta * units / size).astype(np.float32)
    for b in (g**2 * (g / c - 1), descent):
        side = (b / units / size).astype(np.float32)
        d = bounded_minimum(product, side, floor, accuracy, _MOST_PRODUCTS)
        change = np.where(d > floor, np.maximum(d * size / units, -theta), -theta)
        if not change @ descent > 0:
            continue
        for length in 0.5 ** np.arange(10):
            moved = _Fit(data, A, theta + length * change)
            # The objective's change, exactly, in a form that does not cancel.
            if change @ (c**2 - np.einsum("jt,jt->j", G, A.T @ moved.residual)) < 0:
                return theta + length * change, moved
    return None


def _gap(residual: Array, Y: Array, penalty: float, top: float) -> float:
    """What the check will find, once it has scaled the residual into the dual's domain."""
    squares, scale = float(np.vdot(residual, residual)), 1 / max(top, 1.0)
    bound = 2 * scale * float(np.vdot(residual, Y)) - scale**2 * squares
    return 1 - bound / (squares + penalty) if squares + penalty else 0.0
