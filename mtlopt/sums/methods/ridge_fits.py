"""An entrywise loss of one block under quadratic penalties, as `optimize` states a linear model:

    min  <W, inv(M) W> / 2 + loss(X W + b + offset),        W = M U

Ridges alone make M a variance for each entry of W, and each task a problem of its own. With squares
of W B, as on a graph or a tree, M is one T x T matrix for every row of W: the inverse of the sum of
2 B diag(weights) B', from which a tree's inner nodes leave by their Schur complement.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.pieces import taken
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.optimize.dual_qp import DualQP
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import as_fit, private_variables
from mtlopt.sums.methods.side_by_side import LANES, SideBySide, SparseLines

# A dense M costs this many operations for each entry of W.
_MOST_COUPLED_TASKS = 500
_MOST_CG_STEPS = 500
# The share of the data's diagonal in the preconditioner (Hsia, Chiang and Lin, 2018). All of it
# would scatter the eigenvalues that the ridge clusters.
_DIAGONAL_SHARE = 0.01


def obstacle(form: Form) -> str | None:
    loss, *others = loss_first(form)
    fit, private = as_fit(loss.argument), private_variables(form)
    if not fit or not (name := fit.block.lone) or form.shapes.keys() - private != {name}:
        return "there are several blocks, or a map inside the loss"
    if fit.intercept and not fit.intercept.lone:
        return "the intercept is not a variable of its own"
    function = loss.function
    if not isinstance(function, Entrywise) or not function.weights.all():
        return f"{loss.term} is not a sum over the predictions"
    if function.extended_valued or not (function.smooth or function.conjugate_pieces):
        return f"{loss.term} is neither smooth nor piecewise linear with one kink or band"
    for summand in others:
        if summand.function.squares is None or not (_is_ridge(summand, name) or _couples(summand)):
            return f"{summand.term} is not a ridge, nor a sum of squares on a graph or a tree"
    ridges = [summand for summand in others if _is_ridge(summand, name)]
    if not np.all(sum(_precision(summand) for summand in ridges)):
        return "some coefficients have no ridge"
    if len(ridges) < len(others):
        if any(np.ptp(np.atleast_2d(_precision(summand)), axis=0).any() for summand in others):
            return "the tasks are coupled, and the features have weights of their own"
        if fit.block.shape[1] > _MOST_COUPLED_TASKS:
            return f"over {_MOST_COUPLED_TASKS} tasks are coupled"
    return None


def loss_first(form: Form) -> list[Summand]:
    return sorted(form.summands, key=lambda summand: not as_fit(summand.argument))


def _is_ridge(summand: Summand, name: str) -> bool:
    return summand.argument.lone == name


def _couples(summand: Summand) -> bool:
    argument = summand.argument
    is_product = all(outer.right is not None and inner.lone for outer, inner in argument.routes)
    return is_product and not argument.mix and argument.offset is None


def _precision(summand: Summand) -> Array:
    assert summand.function.squares is not None
    return 2 * summand.weight * summand.function.squares


@dataclass(frozen=True, eq=False)
class Covariance:
    """M, on arrays of the shape of W: a variance for each entry, or else a matrix of the tasks."""

    variances: Array
    matrix: Array | None = None
    inverse: Array | None = None

    def __matmul__(self, U: Array) -> Array:
        return self.variances * U if self.matrix is None else U @ self.matrix

    def solve(self, W: Array) -> Array:
        return W / self.variances if self.inverse is None else W @ self.inverse

    def of_tasks(self, tasks: Array) -> "Covariance":
        """Of all of them, if they are coupled."""
        is_alike = self.matrix is not None or self.variances.shape[1] == 1
        return self if is_alike else Covariance(self.variances[:, tasks])


class RidgeFit:
    """A form that has no `obstacle`.

    Attributes:
        intercept: The name of the free intercepts, if there are any.
        is_shared: Whether they are one number for several tasks. A batch then holds it.
    """

    def __init__(self, form: Form) -> None:
        self.loss, *others = loss_first(form)
        fit = as_fit(self.loss.argument)
        assert fit is not None
        self.design, self.block = fit.design, str(fit.block.lone)
        self.intercept = fit.intercept.lone if fit.intercept else None
        self.is_shared = fit.intercept is not None and fit.intercept.shape != fit.block.shape[1:]
        ridge = np.atleast_2d(sum(_precision(s) for s in others if _is_ridge(s, self.block)))
        self.M = Covariance(1 / ridge)
        if couplings := [s for s in others if not _is_ridge(s, self.block)]:
            inverse = self._coupling(form, couplings)
            inverse[np.diag_indices_from(inverse)] += ridge[0]
            matrix = scipy.linalg.pinvh(inverse, rtol=0.0)
            self.M = Covariance(1 / inverse.diagonal()[None], matrix, inverse)

    @property
    def is_coupled(self) -> bool:
        return self.M.matrix is not None

    def _coupling(self, form: Form, couplings: list[Summand]) -> Array:
        names = [self.block, *sorted(form.hidden)]
        ends = np.cumsum([0, *(form.shapes[name][1] for name in names)])
        nodes, T = sp.eye_array(ends[-1], format="csc"), ends[1]
        own = {name: nodes[:, ends[k] : ends[k + 1]] for k, name in enumerate(names)}
        Q = np.zeros(nodes.shape)
        for s in couplings:
            parts = [own[str(inner.lone)] @ outer.right for outer, inner in s.argument.routes]
            B = sum(parts[1:], parts[0])
            Q += (B * np.atleast_2d(_precision(s))[0]) @ B.T
        if len(Q) == T:
            return Q
        return Q[:T, :T] - Q[:T, T:] @ scipy.linalg.pinvh(Q[T:, T:]) @ Q[T:, :T]


class Batch:
    """Some tasks, whose products go together. It is their `NewtonEquations`.

    `held` is added to all their predictions.

    Attributes:
        positions: Of their predictions, among the ravelled ones of all tasks.
        products: How many it has made with X or X'.
    """

    products = 0

    def __init__(
        self, fit: RidgeFit, tasks: Array, held: float, lines: SparseLines | None = None
    ) -> None:
        loss, shape = fit.loss, fit.design.target
        self.tasks, self.M = tasks, fit.M.of_tasks(tasks)
        self.free_bias = bool(fit.intercept) and not fit.is_shared
        self.design, self.positions = fit.design.of_tasks(tasks)
        self._map = SideBySide(self.design, lines) if lines and len(tasks) <= LANES else self.design
        function = loss.function.on_entries(self.positions, shape)
        assert isinstance(function, Entrywise)
        weights = np.broadcast_to(loss.weight * function.weights, self.positions.shape)
        offset = taken(loss.offset, shape, self.positions) + held
        self.dual = DualQP(replace(function, weights=weights), offset)
        self._counts = np.maximum(self._task_sums(np.ones(len(offset))), 1)
        squares = np.sum(self.M.variances * self.design.lengths**2, axis=0)
        self.condition = float(self.dual.cost.mean() * np.mean(squares / self._counts))

    def scores(self, weights: Array) -> Array:
        self.products += 1
        return self._map.forward(weights).ravel()

    def adjoint(self, x: Array) -> Array:
        self.products += 1
        return self._map.adjoint(x.reshape(self.design.target))

    def spread(self, bias: Array | float) -> Array | float:
        if not np.ndim(bias):
            return bias
        return np.broadcast_to(self.design.spread(np.asarray(bias)), self.design.target).ravel()

    def bias_sums(self, x: Array) -> Array | float:
        return self._task_sums(x) if self.free_bias else 0.0

    def beyond_noise(self, g: Array, x: Array) -> Array:
        return g

    def direction(
        self, h: Array, rho: float, g: Array, x_sum: Array | float, accuracy: float
    ) -> tuple[Array, Array | float]:
        """Conjugate gradients for M D, each task's on its own. The intercepts are eliminated."""
        M, h, totals = self.M, rho * h, rho * self._task_sums(h)
        diagonal = self.design.lengths**2 * (totals / self._counts)
        preconditioner = 1 / (1 / M.variances + _DIAGONAL_SHARE * diagonal)
        totals = np.where(totals > 0, totals, rho * self.dual.cost.min())

        def apply(V: Array) -> Array:
            scores = self.scores(V)
            if self.free_bias:
                scores -= self.spread(self._task_sums(h * scores) / totals)
            scores *= h
            product = self.adjoint(scores)
            product += M.solve(V)
            return product

        def precondition(residual: Array) -> Array:
            if M.matrix is None:
                return residual * preconditioner
            roots = np.sqrt(preconditioner / M.variances)
            return roots * (M @ (roots * residual))

        def inner(first: Array, second: Array) -> Array:
            by_task = np.einsum("jt,jt->t", first, second)
            return by_task if M.matrix is None else by_task.sum()

        if self.free_bias:
            g = g - self.adjoint(h * self.spread(x_sum / totals))
        V = conjugate_gradients(apply, g, accuracy, _MOST_CG_STEPS, precondition, inner)
        d = (x_sum - self._task_sums(h * self.scores(V))) / totals if self.free_bias else 0.0
        return M.solve(V), d

    def _task_sums(self, x: Array) -> Array:
        return self.design.task_sums(x.reshape(self.design.target))
