"""The two methods that a sum shares with the linear machines, for a large design and a ridge.

    newton_cg                 `optimize/primal_newton.py`
    dual_coordinate_descent   `optimize/dual_coordinate_descent.py`

Those files have the recurrences, and `ridge_fits.py` restates the sum for them. Tasks that nothing
couples are solved a few at a time, and each is dropped once its own gap has closed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.function import Function
from mtlopt.linalg.couplings import DenseKernel, TaskKernel
from mtlopt.optimize.dual_coordinate_descent import DualCdSettings, dual_cd_points
from mtlopt.optimize.dual_qp import DualQP
from mtlopt.optimize.primal_newton import Iterate, NewtonSettings, newton_steps
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.projections import as_fit
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.ridge_fits import Batch, RidgeFit, loss_first, obstacle
from mtlopt.sums.methods.shared_intercept import SharedIntercept
from mtlopt.sums.methods.side_by_side import LANES, SparseLines, has_shared_rows
from mtlopt.sums.methods.task_batches import Work, batches_of, has_rows, in_batches
from mtlopt.sums.repair import Proposal

# Where both the features and a task's samples are so many, a Gram matrix costs far more than the
# products with a sparse X that replace it. A quadratic needs only one, and is then solved exactly.
_LARGE_ORDER, _LARGE_QUADRATIC = 500, 2000
# Each step of dual coordinate descent changes the weights of all tasks that are coupled.
_MOST_COUPLED_TASKS = 32
# A generous time for each non-zero of one of its passes.
_SECONDS_PER_NONZERO = 3e-8


@dataclass(frozen=True)
class BatchedNewtonSettings(NewtonSettings, PositiveSettings):
    """The options of "newton_cg". `batch` tasks share each product with X, and these limits."""

    batch: int = LANES
    max_products: int = 1_000_000


@dataclass(frozen=True)
class DualCoordinateSettings(DualCdSettings, PositiveSettings):
    """The options of "dual_coordinate_descent". Its limits are for each task."""


def is_large_and_sparse(form: Form) -> bool:
    is_quadratic = all(_is_mostly_quadratic(summand.function) for summand in form.summands)
    least = _LARGE_QUADRATIC if is_quadratic else _LARGE_ORDER
    designs = (fit.design for s in form.summands if (fit := as_fit(s.argument)))
    return any(
        sp.issparse(each.distinct_rows)
        and min(each.source[0], math.prod(each.target) / each.source[1]) >= least
        for each in designs
    )


def _is_mostly_quadratic(function: Function) -> bool:
    """Or like Huber's loss, whose curvature is one number but in its tails."""
    if isinstance(function, Entrywise) and function.smooth and function.segments:
        return function.squares is not None or all(np.isfinite(s).all() for s in function.slopes)
    return function.squares is not None


class _Solve:
    """The iterates of all tasks: W, the intercepts b, and x = -loss' for each prediction.

    One method takes them up where the other left them.
    """

    def __init__(self, form: Form, progress: Progress) -> None:
        self.fit = fit = RidgeFit(form)
        start = centred(form, progress.start)
        self.W, self.x = start[fit.block], np.zeros(math.prod(fit.design.target))
        self.W[:, ~(has_rows(fit.design) | fit.is_coupled)] = 0.0
        self.b, self.shared = np.zeros(self.W.shape[1]), None
        if fit.intercept and fit.is_shared:
            self.shared = SharedIntercept(fit.loss, start[fit.intercept], lambda: -self.x)
        elif fit.intercept:
            self.b = start[fit.intercept]

    def batch(self, tasks: Array, lines: SparseLines | None = None) -> Batch:
        return Batch(self.fit, tasks, self.shared.b.item() if self.shared else 0.0, lines)

    def steps(
        self, improve: Callable[[Array, float], Work], size: int, progress: Progress
    ) -> Steps[Proposal]:
        design = self.fit.design
        batches = [np.arange(len(self.b))] if self.fit.is_coupled else batches_of(design, size)
        return in_batches(design, batches, improve, self._proposal, progress, self.shared)

    def start(self, batch: Batch) -> Iterate:
        x = np.clip(self.x[batch.positions], batch.dual.lower, batch.dual.upper)
        bias = self.b[batch.tasks] if batch.free_bias else 0.0
        return Iterate(x, batch.M.solve(self.W[:, batch.tasks]), bias)

    def store(self, batch: Batch, iterate: Iterate) -> None:
        self.W[:, batch.tasks], self.b[batch.tasks] = batch.M @ iterate.U, iterate.bias
        self.x[batch.positions] = iterate.x

    def _proposal(self) -> Proposal:
        fit, b = self.fit, self.shared.b if self.shared else self.b
        point = {fit.block: self.W} | ({fit.intercept: b} if fit.intercept else {})
        return Proposal(point, {fit.loss.name: -self.x.reshape(fit.design.target)})


def _newton_cg(form: Form, progress: Progress, settings: BatchedNewtonSettings) -> Steps[Proposal]:
    solve = progress.kept((_Solve, form), lambda: _Solve(form, progress))
    design = solve.fit.design
    lines = SparseLines(design) if has_shared_rows(design) else None

    def improve(tasks: Array, aim: float) -> Work:
        steps = products = 0
        while len(tasks):
            batch = solve.batch(tasks, lines)
            dual, tasks = batch.dual, tasks[:0]
            for iterate in newton_steps(
                dual, batch, solve.start(batch), settings, not dual.is_kinked
            ):
                if steps or iterate.gap <= aim:  # a turn must not end at the start
                    yield partial(solve.store, batch, iterate)
                if iterate.gap <= aim:
                    return None
                if (steps := steps + 1) >= settings.max_steps:
                    return f"max_steps={settings.max_steps}"
                if products + batch.products >= settings.max_products:
                    return f"max_products={settings.max_products}"
                if not (dual.is_kinked or solve.fit.is_coupled):
                    is_closed = _closed_tasks(batch, iterate, aim)
                    if 3 * is_closed.sum() >= len(is_closed):
                        solve.store(batch, iterate)
                        tasks, products = batch.tasks[~is_closed], products + batch.products
                        break
        return None

    is_stacked = design.task is not None and design.sample is None
    return solve.steps(improve, len(solve.b) if is_stacked else settings.batch, progress)


def _closed_tasks(batch: Batch, iterate: Iterate, aim: float) -> Array:
    """Marks those whose own gaps are within their share of the batch's."""
    gaps = np.einsum("jt,jt->t", iterate.g, batch.M @ iterate.g) / 2
    gaps += np.abs(batch.bias_sums(iterate.x)) * (batch.dual.unit + np.abs(iterate.bias))
    return gaps <= aim * iterate.objective / len(gaps)


class _Samples:
    """A batch of one task, or of coupled ones, as dual coordinate descent reads it.

    Variances that differ by feature go into the columns of X.
    """

    constant = 0.0

    def __init__(self, batch: Batch) -> None:
        design, M = batch.design, batch.M
        self.X, self.task = sp.csr_array(design.X), design.row_tasks()
        self.point = np.arange(len(self.task)) // (len(self.task) // self.X.shape[0])
        self.scales = np.ones(1)
        matrix = M.variances if M.matrix is None else M.matrix
        if M.matrix is None and len(matrix) > 1:
            self.scales, matrix = np.sqrt(matrix[:, 0]), np.ones((1, 1))
            self.X = sp.csr_array(self.X @ sp.diags_array(self.scales))
        self.task_kernel: TaskKernel = DenseKernel(len(matrix), matrix)

    @cached_property
    def diagonal(self) -> Array:
        X = self.X
        squares = sp.csr_array((X.data**2, X.indices, X.indptr), X.shape).sum(axis=1)
        return squares[self.point] * self.task_kernel.diagonal[self.task]


def _dual_coordinate_descent(
    form: Form, progress: Progress, settings: DualCoordinateSettings
) -> Steps[Proposal]:
    solve = progress.kept((_Solve, form), lambda: _Solve(form, progress))
    # A turn ends only at a check, and every task must have one in time.
    affordable = progress.seconds_left / (_SECONDS_PER_NONZERO * max(solve.fit.design.nonzeros, 1))
    if affordable < settings.passes_per_check:
        settings = replace(settings, passes_per_check=max(int(affordable), 1))

    def improve(tasks: Array, aim: float) -> Work:
        batch = solve.batch(tasks)
        dual, samples, x = batch.dual, _Samples(batch), solve.x[batch.positions]
        sums = np.zeros((len(tasks), len(solve.W) + 1))
        if x.any():
            sums[:, :-1] = batch.adjoint(x).T * samples.scales
        rho = dual.balancing_rho(samples.diagonal) if batch.free_bias else 0.0
        own = Progress(aim, progress.deadline)
        points = dual_cd_points(dual, samples, (x, sums), rho, own, settings)
        while True:
            try:
                x = next(points)
            except StopIteration as end:
                return str(end.value)
            W = batch.M @ (U := batch.adjoint(x))
            residual = dual.target - batch.scores(W)
            b = _best_intercept(dual, residual) if batch.free_bias else 0.0
            yield partial(solve.store, batch, Iterate(x, U, b))
            loss = dual.maximum(residual - b)
            gap = loss - dual.minorant(x, residual - b)
            gap += float(np.abs(batch.bias_sums(x)).sum()) * dual.unit
            if gap <= aim * (loss + np.vdot(U, W) / 2):
                return None

    return solve.steps(improve, 1, progress)


def _best_intercept(dual: DualQP, residual: Array) -> float:
    """By bisection on the sum of the loss's slopes."""
    low, high = residual.min() - dual.width, residual.max() + dual.width
    while low < (middle := (low + high) / 2) < high and high - low > EPSILON * dual.unit:
        low, high = (middle, high) if dual.maximiser(residual - middle).sum() > 0 else (low, middle)
    return float(middle)


def _unless_quadratic(form: Form) -> str | None:
    if cause := obstacle(form):
        return cause
    loss, *others = loss_first(form)
    if getattr(loss.function, "conjugate_pieces", None) is None:
        return "it needs a loss that is piecewise linear or quadratic"
    (design, _), *intercepts = loss.argument.routes
    is_coupled = any(summand.argument.routes for summand in others)
    if is_coupled and (intercepts or design.source[1] > _MOST_COUPLED_TASKS):
        return f"coupled tasks have intercepts, or are more than {_MOST_COUPLED_TASKS}"
    return None


NEWTON_CG = Method("newton_cg", _newton_cg, obstacle, BatchedNewtonSettings)
DUAL_COORDINATE_DESCENT = Method(
    "dual_coordinate_descent", _dual_coordinate_descent, _unless_quadratic, DualCoordinateSettings
)
