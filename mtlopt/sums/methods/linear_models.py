"""The two methods that a sum shares with the linear machines, for a large design and a ridge.

    newton_cg                 `optimize/primal_newton.py`
    dual_coordinate_descent   `optimize/dual_coordinate_descent.py`

Those files have the recurrences, and `ridge_fits.py` restates the sum for them. Tasks that nothing
couples are solved a few at a time, and each is dropped once its own gap has closed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import OutOfTimeError, check_time
from mtlopt.core.method import OUT_OF_TIME, Method, Progress, Steps
from mtlopt.linalg.couplings import DenseKernel, TaskKernel
from mtlopt.optimize.dual_coordinate_descent import DualCdSettings, dual_cd_points
from mtlopt.optimize.dual_qp import DualQP
from mtlopt.optimize.primal_newton import Iterate, NewtonSettings, newton_steps
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.projections import as_fit
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.ridge_fits import Batch, RidgeFit, loss_first, obstacle
from mtlopt.sums.repair import Proposal

# Where both the features and a task's samples are so many, a Gram matrix costs far more than the
# products with a sparse X that replace it. A quadratic needs only one, and is then solved exactly.
_LARGE_ORDER, _LARGE_QUADRATIC = 500, 2000
# Each step of dual coordinate descent changes the weights of all tasks that are coupled.
_MOST_COUPLED_TASKS = 32
# The share of `tol` that the tasks aim at first, and what multiplies it after each check.
_FIRST_AIM, _TIGHTER = 0.9, 0.1


@dataclass(frozen=True)
class BatchedNewtonSettings(NewtonSettings, PositiveSettings):
    """The options of "newton_cg". `batch` tasks share each product with X."""

    batch: int = 8


@dataclass(frozen=True)
class DualCoordinateSettings(DualCdSettings, PositiveSettings):
    """The options of "dual_coordinate_descent". Its limits are for each task."""


def is_large_and_sparse(form: Form) -> bool:
    is_quadratic = all(summand.function.squares is not None for summand in form.summands)
    least = _LARGE_QUADRATIC if is_quadratic else _LARGE_ORDER
    designs = (fit.design for s in form.summands if (fit := as_fit(s.argument)))
    return any(
        sp.issparse(each.X)
        and min(each.source[0], math.prod(each.target) / each.source[1]) >= least
        for each in designs
    )


class _Solve:
    """The iterates of all tasks: W, the intercepts b, and x = -loss' for each prediction.

    One method takes them up where the other left them.
    """

    def __init__(self, form: Form, progress: Progress) -> None:
        self.fit = fit = RidgeFit(form)
        start = centred(form, progress.start)
        self.W, self.x = start[fit.block], np.zeros(math.prod(fit.design.target))
        self.b = start[fit.intercept] if fit.intercept else np.zeros(self.W.shape[1])

    def steps(
        self, improve: Callable[[Array, float], str | None], size: int, progress: Progress
    ) -> Steps[Proposal]:
        """`improve` takes up to `size` tasks to a relative gap, or names the limit that it met."""
        T, aim = len(self.b), _FIRST_AIM * progress.tol
        batches = np.array_split(np.arange(T), 1 if self.fit.is_coupled else -(-T // size))
        while True:
            before, limit = progress.gap, None
            try:
                for tasks in batches:
                    check_time()
                    limit = improve(tasks, aim) or limit
            except OutOfTimeError:
                limit = OUT_OF_TIME
            yield self._proposal()
            has_stalled = aim < _TIGHTER**3 * progress.tol and progress.gap >= before
            if limit or has_stalled or aim < EPSILON:
                return limit
            aim *= _TIGHTER

    def _proposal(self) -> Proposal:
        fit = self.fit
        point = {fit.block: self.W} | ({fit.intercept: self.b} if fit.intercept else {})
        return Proposal(point, {fit.loss.name: -self.x.reshape(fit.design.target)})


def _newton_cg(form: Form, progress: Progress, settings: BatchedNewtonSettings) -> Steps[Proposal]:
    solve = progress.kept((_Solve, form), lambda: _Solve(form, progress))

    def improve(tasks: Array, aim: float) -> str | None:
        steps = 0
        while len(tasks) and steps < settings.max_steps:
            left = replace(settings, max_steps=settings.max_steps - steps)
            tasks, taken = _until_some_close(solve, Batch(solve.fit, tasks), aim, left)
            steps += taken
        return f"max_steps={settings.max_steps}" if steps >= settings.max_steps else None

    size = settings.batch if solve.fit.design.task is None else len(solve.b)
    return solve.steps(improve, size, progress)


def _until_some_close(
    solve: _Solve, batch: Batch, aim: float, settings: NewtonSettings
) -> tuple[Array, int]:
    """Newton's steps until a third of the tasks may be dropped: those left, and the steps taken."""
    tasks, dual, M, count = batch.tasks, batch.dual, batch.M, 0
    x = np.clip(solve.x[batch.positions], dual.lower, dual.upper)
    start = Iterate(x, M.solve(solve.W[:, tasks]), solve.b[tasks] if batch.free_bias else 0.0)
    iterate, is_open = start, np.zeros(len(tasks), bool)
    try:
        for iterate in newton_steps(dual, batch, start, settings, smooth=not dual.is_kinked):
            check_time()
            count += 1
            if iterate.gap <= aim:
                break
            if not (dual.is_kinked or solve.fit.is_coupled):
                gaps = np.einsum("jt,jt->t", iterate.g, M @ iterate.g) / 2
                gaps += np.abs(batch.bias_sums(iterate.x)) * (dual.unit + np.abs(iterate.bias))
                is_closed = gaps <= aim * iterate.objective / len(tasks)
                if 3 * is_closed.sum() >= len(tasks):
                    is_open = ~is_closed
                    break
    finally:
        solve.W[:, tasks], solve.b[tasks] = M @ iterate.U, iterate.bias
        solve.x[batch.positions] = iterate.x
    return tasks[is_open], count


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

    def improve(tasks: Array, aim: float) -> str | None:
        batch = Batch(solve.fit, tasks)
        if not len(batch.positions):
            solve.W[:, tasks] = 0.0
            return None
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
            solve.W[:, tasks], solve.b[tasks], solve.x[batch.positions] = W, b, x
            loss = dual.maximum(residual - b)
            gap = loss - dual.minorant(x, residual - b)
            gap += float(np.abs(batch.bias_sums(x)).sum()) * dual.unit
            if gap <= aim * (loss + np.vdot(U, W) / 2):
                return None
            check_time()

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
