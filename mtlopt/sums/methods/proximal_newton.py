"""Proximal Newton steps for separate tasks on a large sparse X (Yuan, Ho and Lin, 2012).

    min_{w, b}  loss(X w + b + offset) + sum_j a_j |w_j| + c_j w_j^2,    for each task

    take the features in use, and the worst KKT violators among the others
    minimise the loss's quadratic model plus the penalties over them       `LassoModel`
    halve the step until the objective does not rise

The tasks of a batch share the working set and each pass over it, but each has its own step and gap.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import check_time
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.reduction import Candidates
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.pieces import taken
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods import rows
from mtlopt.sums.methods.lasso_models import LassoModel, penalty_by_task
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.side_by_side import LANES, SideBySide, SparseLines, has_shared_rows
from mtlopt.sums.methods.task_batches import Work, batches_of, has_rows, in_batches
from mtlopt.sums.repair import Proposal

_MOST_HALVINGS, _ROUGHEST = 40, 0.3
# A task is given up after so many steps that neither halve its gap nor gain this share.
_PATIENCE, _NOTICEABLE = 4, 1e-12


@dataclass(frozen=True)
class ProximalNewtonSettings(PositiveSettings):
    """The options of "proximal_newton". Its limits are for each batch of tasks.

    Attributes:
        max_steps: The most Newton steps,
        passes_per_step: and passes over the working set in one.
        least_added: Beside the features in use, a set takes as many more, or else so many.
    """

    max_steps: int = 200
    passes_per_step: int = 200
    least_added: int = 1000


def _obstacle(form: Form) -> str | None:
    if cause := rows.obstacle(form):
        return cause
    problem = rows.RowProblem(form)
    if not sp.issparse(problem.design.distinct_rows):
        return "X is dense"
    if not isinstance(problem.loss.function, Entrywise):
        return f"{problem.loss.term} is not a sum over the predictions"
    if problem.shape[1] > 1 and problem.penalties[:, 1].any():
        return "a penalty couples the tasks"
    return None


class _Solve:
    """The iterates of all tasks.

    Attributes:
        W: With the intercepts as its last row, if there are any.
        u: The loss's duals, ravelled.
        slope: -X'u.
        penalties: The columns a and c.
    """

    def __init__(self, form: Form, progress: Progress) -> None:
        self.problem = problem = rows.RowProblem(form)
        self.lines = SparseLines(problem.design) if has_shared_rows(problem.design) else None
        self.W = problem.stacked(centred(form, progress.start))
        self.W[: problem.d, ~has_rows(problem.design)] = 0.0
        self.u, self.slope = (
            np.zeros(problem.design.target).ravel(),
            np.zeros(problem.design.source),
        )
        l1, l2, ridge = problem.penalties[: problem.d].T
        self.penalties = np.column_stack([l1 + l2, ridge])

    def proposal(self) -> Proposal:
        problem = self.problem
        duals = problem.duals(self.u.reshape(problem.design.target), self.slope)
        return Proposal(problem.point(self.W), duals)


def _iterate(form: Form, progress: Progress, settings: ProximalNewtonSettings) -> Steps[Proposal]:
    solve = _Solve(form, progress)

    def improve(tasks: Array, aim: float) -> Work:
        batch = _Batch(solve, tasks)
        for _ in range(settings.max_steps):
            if is_open := batch.is_open(aim):
                batch.step(aim, settings)
            yield batch.store
            if not is_open:
                return None
        return f"max_steps={settings.max_steps}"

    batches = batches_of(design := solve.problem.design, LANES if solve.lines else 1)
    return in_batches(design, batches, improve, solve.proposal, progress)


class _Batch:
    """Some tasks. What is said of W and b has a column for each, and of predictions is ravelled.

    Attributes:
        z, u, h: The loss's argument, and its first and second derivatives.
        losses: Each task's.
    """

    def __init__(self, solve: _Solve, tasks: Array) -> None:
        problem, self._solve, self._tasks = solve.problem, solve, tasks
        loss, shape = problem.loss, problem.design.target
        self.design, self._positions = problem.design.of_tasks(tasks)
        self.products = SideBySide(self.design, solve.lines or SparseLines(self.design))
        function = loss.function.on_entries(self._positions, shape)
        assert isinstance(function, Entrywise)
        self._function, self._weights = function, loss.weight * function.weights
        self.has_intercept, self.W = problem.spread is not None, solve.W[: problem.d, tasks]
        self.b = solve.W[-1, tasks] * self.has_intercept
        self.z = taken(loss.offset, shape, self._positions) + self._spread(self.b)
        if self.W.any():
            self.z += self.products.forward(self.W)
        self.losses = self._losses(self.z)
        self._best, self._futile = np.full((2, len(tasks)), np.inf), np.zeros(len(tasks), int)
        self._differentiate()

    def is_open(self, aim: float) -> bool:
        """Whether some task has a larger gap, and is still making progress."""
        objectives = np.abs(self.losses + penalty_by_task(self._W, self._penalties))
        self._gaps = gaps = self._likely_gaps(objectives) / (objectives + (objectives == 0))
        is_better = (gaps < self._best[0] / 2) | (objectives < self._best[1] * (1 - _NOTICEABLE))
        self._best = np.minimum(self._best, [gaps, objectives])
        self._futile = np.where(is_better, 0, self._futile + 1)
        return bool(np.any((gaps > aim) & (self._futile < _PATIENCE)))

    def step(self, aim: float, settings: ProximalNewtonSettings) -> None:
        excess = np.abs(self._slope).max(axis=1) - self._penalties[:, 0]
        in_use = np.asarray(self._W.any(axis=1))
        chosen = self._live[Candidates(in_use, excess, settings.least_added).chosen()]
        u_sums = self._task_sums(self.u) if self.has_intercept else None
        start = self.W[chosen], self.slope[chosen], u_sums
        model = LassoModel(self.products, chosen, self._solve.penalties[chosen], self.h, *start)
        # Accuracy is wasted far from the end, and beyond the aim.
        gaps = np.maximum(self._gaps, aim)
        share = np.minimum(np.maximum(np.sqrt(gaps), _ROUGHEST * aim / gaps), _ROUGHEST)
        model.minimize(share, settings.passes_per_step)
        self._move(chosen, *model.step())
        self._differentiate()

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is too long
    def _move(self, chosen: Array, S: Array, d: Array, dz: Array) -> None:
        W, penalties, lengths = self.W[chosen], self._solve.penalties[chosen], np.ones(len(d))
        before = self.losses + penalty_by_task(W, penalties)
        for _ in range(_MOST_HALVINGS + 1):
            check_time()
            losses = self._losses(z := self.z + self._spread(lengths) * dz)
            after = losses + penalty_by_task(W + lengths * S, penalties)
            if (is_lower := after <= before + 64 * EPSILON * np.abs(before)).all():
                self.W[chosen], self.b = W + lengths * S, self.b + lengths * d
                self.z, self.losses = z, losses
                return
            lengths[~is_lower] /= 2
            lengths[lengths <= 0.5**_MOST_HALVINGS] = 0.0

    def store(self) -> None:
        solve, tasks = self._solve, self._tasks
        solve.W[: len(self.W), tasks] = self.W
        if self.has_intercept:
            solve.W[-1, tasks] = self.b
        # The repair would shrink every task's dual by what the worst one needs.
        solve.u[self._positions] = self.u * self._spread(self._scale)
        solve.slope[:, tasks] = self.slope * self._scale

    def _task_sums(self, x: Array) -> Array:
        return self.design.task_sums(x.reshape(self.design.target))

    def _differentiate(self) -> None:
        """Only the *live* features, in use or not held at zero by a_j, bear on the gap."""
        self.u, self.h = (self._weights * each for each in self._function.each_derivatives(self.z))
        self.slope, penalties = self.products.adjoint(-self.u), self._solve.penalties
        is_live = (np.abs(self.slope) > penalties[:, :1]) | (self.W != 0)
        self._live = live = np.unique(np.flatnonzero(is_live) // len(self.b))
        self._W, self._slope, self._penalties = self.W[live], self.slope[live], penalties[live]
        a, c = self._penalties.T
        is_bounded = (a > 0) & (c == 0)
        gauge = np.max(np.abs(self._slope[is_bounded]) / a[is_bounded, None], axis=0, initial=1.0)
        self._scale = 1 / gauge

    def _likely_gaps(self, objectives: Array) -> Array:
        """About what the check would find: the slack in Fenchel's inequality, term by term."""
        W, slope, (a, c) = self._W, self._scale * self._slope, self._penalties.T[:, :, None]
        conjugates = np.maximum(np.abs(slope) - a, 0.0) ** 2 / np.where(c > 0, 4 * c, np.inf)
        gaps = a * np.abs(W) + c * W**2 + conjugates - slope * W
        # The repair will make the slope of a free coefficient zero, and so move all the others.
        if (is_free := ~self._penalties.any(axis=1)).any():
            squares = self.design.lengths[self._live[is_free]] ** 2 * self.h.mean()
            gaps[is_free] = np.abs(gaps[is_free]) + slope[is_free] ** 2 / (squares + (squares == 0))
        gaps = gaps.sum(axis=0) + (1 - self._scale) ** 2 * np.abs(self.losses)
        if self.has_intercept:
            imbalance, size = np.abs(self._task_sums(self.u)), self._task_sums(np.abs(self.u))
            gaps += imbalance / (size + (size == 0)) * objectives
        return gaps

    def _losses(self, z: Array) -> Array:
        return self._task_sums(self._weights * self._function.each(z))

    def _spread(self, per_task: Array) -> Array:
        return np.broadcast_to(self.design.spread(per_task), self.design.target).ravel()


PROXIMAL_NEWTON = Method("proximal_newton", _iterate, _obstacle, ProximalNewtonSettings)
