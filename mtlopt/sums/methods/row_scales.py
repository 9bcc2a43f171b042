"""Projected Newton steps on the rows' scales, for |X W - Y|^2 + 2 sum_j c_j |W_j| on one design.

With K = I + X diag(theta) X', the variational form of `optimize.variational` is

    min  <Y, K^-1 Y> + sum_j c_j^2 theta_j,     G = X'K^-1 Y,     W = diag(theta) G

It has g_j = |G_j| and H = (X'K^-1 X) o (G G'). A step takes a working set of rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mtlopt.arrays import EPSILON, Array, dense, positive_integer
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.reduction import Candidates
from mtlopt.functions.norms import row_norms
from mtlopt.linalg.cholesky import inverse_factors
from mtlopt.optimize.quadratic_programs import Hessian
from mtlopt.optimize.variational import duality_gap, newton_step, worth_checking
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods import rows as separable
from mtlopt.sums.repair import Proposal

# From far away, each step aims at this share of the last one's c, so that few rows enter in vain.
_CONTINUATION = 0.25
# Forming H costs as much as a product with its factors does for each so many rows and task.
_FORMED_ROWS_PER_TASK = 35
_MOST_ENTRIES = 30_000_000


@dataclass(frozen=True)
class Settings:
    """The method also ends when its steps no longer descend.

    Attributes:
        steps: The most Newton steps.
        entering: So many violators may enter in a step, or as many as there are rows in use.
        products: The most products with H in a step's quadratic program.
        order: It ends before it would factorise a larger matrix.
    """

    steps: int = 60
    entering: int = 300
    products: int = 200
    order: int = 2500

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive_integer(value, name)


def obstacle(form: Form) -> str | None:
    if cause := separable.obstacle(form):
        return cause
    problem = separable.RowProblem(form)
    squares, penalties = problem.loss.function.squares, problem.penalties[: problem.d]
    # With one task, H is as ill-conditioned as X'X, and coordinate descent is the better.
    if problem.design.task is not None or problem.shape[1] == 1:
        return "it needs several tasks on one design"
    if squares is None or np.shape(squares)[1:] not in ((), (1,)):
        return "the loss is not a sum of squares with one weight for each sample"
    if not penalties[:, 1].all() or penalties[:, ::2].any():
        return "it needs row_sparse on every row, and no other penalty"
    return None


def _projected_newton(form: Form, progress: Progress, settings: Settings) -> Steps[Proposal]:
    problem = separable.RowProblem(form)
    data = _Regression(problem, settings, progress.tol)
    theta = row_norms(problem.stacked(centred(form, progress.start))[: problem.d]) / data.c
    if data.affords(rows := np.flatnonzero(theta)):
        first = _Iterate(data, theta, _Ridge(data.Y, data.columns(rows), theta[rows]), math.inf)
        for at in worth_checking(first, progress, settings.steps):
            yield data.proposal(at.theta[:, None] * at.G, at.ridge.residual, at.G)
    return None


PROJECTED_NEWTON = Method("projected_newton", _projected_newton, obstacle, Settings)


class _Iterate:
    """`level` is the multiple of c at which the last step aimed."""

    def __init__(self, data: "_Regression", theta: Array, ridge: "_Ridge", level: float) -> None:
        self._data, self.theta, self.ridge, self._level = data, theta, ridge, level
        self.G = data.correlations(ridge.residual)
        g = row_norms(self.G)
        self._ratios, squares = g / data.c, float(np.vdot(ridge.residual, ridge.residual))
        norms, explained = float((theta * g) @ data.c), float((theta * g) @ g)
        self.gap = duality_gap(squares, norms, explained, float(self._ratios.max()))

    def stepped(self) -> "_Iterate | None":
        data, theta = self._data, self.theta.copy()
        level = max(1.0, _CONTINUATION * min(self._level, float(self._ratios.max())))
        rows = Candidates(theta > 0, self._ratios - level, data.settings.entering).chosen()
        if not len(rows) or not data.affords(rows):
            return None
        if (moved := self._step(rows, level * data.c[rows])) is None and level == 1:
            return None
        theta[rows], ridge = moved or (theta[rows], self.ridge)
        return _Iterate(data, theta, ridge, level)

    def _step(self, rows: Array, c: Array) -> "tuple[Array, _Ridge] | None":
        data, gap = self._data, self.gap
        A, theta, G = data.columns(rows), self.theta[rows], self.G[rows]

        def trial(d: Array) -> tuple[tuple[Array, _Ridge], float]:
            ridge = _Ridge(data.Y, A, theta + d)
            # The change in the cost, exactly, in a form that does not cancel.
            return (theta + d, ridge), d @ (c**2 - np.einsum("jt,jt->j", G, A.T @ ridge.residual))

        if not (g := row_norms(G)).all():  # a start may use a column that is now zero
            return trial(-theta * (g == 0))[0]
        accuracy = min(0.1, max(gap, data.tol / 10 / gap)) if gap > 0 else 0.1
        H = Hessian(*self.ridge.hessian(A, G), accuracy, data.settings.products)
        return newton_step(H, theta, g, c, trial)


class _Regression:
    """X and Y, times the roots of the sample weights, and centred if there is an intercept."""

    def __init__(self, problem: separable.RowProblem, settings: Settings, tol: float) -> None:
        loss, self._problem, self.settings, self.tol = problem.loss, problem, settings, tol
        Y = -loss.argument(problem.point(np.zeros(problem.shape)))
        weights = loss.weight * np.broadcast_to(loss.function.metric, (len(Y), 1))
        self._roots, self._shares = np.sqrt(weights), weights[:, 0] / weights.sum()
        self._is_plain = problem.spread is None and (weights == 1).all()
        self._targets, self.Y, self.c = Y, self._prepared(Y), problem.penalties[: problem.d, 1] / 2

    def affords(self, rows: Array) -> bool:
        n = len(self.Y)
        return min(n, len(rows)) <= self.settings.order and n * len(rows) <= _MOST_ENTRIES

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


class _Ridge:
    """K^-1 at some scales. With B = X sqrt(theta), it is also I - B (I + B'B)^-1 B'."""

    def __init__(self, Y: Array, columns: Array, theta: Array) -> None:
        B = columns.compress(theta > 0, axis=1) * np.sqrt(theta[theta > 0])
        #: None where K itself is the smaller matrix to factorise.
        self._B = B if 3 * B.shape[1] < len(B) else None
        system = B @ B.T if self._B is None else B.T @ B
        np.einsum("ii->i", system)[...] += 1
        self._F = inverse_factors(system) if len(system) else system
        if self._B is None:
            self.residual = self._F.T @ (self._F @ Y)
        else:
            self.residual = Y - B @ (self._F.T @ (self._F @ (B.T @ Y)))

    def hessian(self, A: Array, G: Array) -> tuple[Callable[[Array], Array], Array]:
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
