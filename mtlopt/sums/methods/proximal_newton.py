"""Proximal Newton steps for separate tasks on a large sparse X (Yuan, Ho and Lin, 2012).

    min_{w, b}  loss(X w + b + offset) + sum_j a_j |w_j| + c_j w_j^2,    for each task

    take the features in use, and the worst KKT violators among the others
    minimise the loss's quadratic model plus the penalties over them       `LassoModel`
    halve the step until the objective does not rise

The tasks of a batch share the working set and each pass over it, but each has its own step and gap.

A loss with a flat part, like the squared hinge, has a model that is blind to the samples there.
It gets three more things:

    continuation    its weight starts small, and doubles whenever the KKT conditions nearly hold
    damping         a sample's curvature is at least a fading memory of its secants along the steps
    multipliers     once passes cost more than factorisations, `LassoLagrangian` ends each task
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import check_time
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.reduction import Candidates
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.pieces import taken
from mtlopt.optimize.augmented_newton import augmented_newton
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods import rows
from mtlopt.sums.methods.lasso_models import LassoModel, penalty_by_task
from mtlopt.sums.methods.lasso_multipliers import MOST_CURVED, LassoLagrangian
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.shared_intercept import SharedIntercept
from mtlopt.sums.methods.side_by_side import LANES, SideBySide, SparseLines, has_shared_rows
from mtlopt.sums.methods.task_batches import Work, batches_of, has_rows, in_batches
from mtlopt.sums.repair import Proposal

_MOST_HALVINGS, _ROUGHEST = 40, 0.3
# A task is given up after so many steps that neither halve its gap nor gain this share.
_PATIENCE, _NOTICEABLE = 4, 1e-12
# Continuation starts with slopes of so many times the weights of l1, and goes on below `_NEAR`.
_FIRST_GAUGE, _NEAR, _FADING = 10.0, 1.5, 0.3
# A step of so many passes is slow. Each non-zero of a pass is then worth so much of a matrix's
# order cubed, in the factorisations that would replace it.
_SLOW, _CUBES_PER_NONZERO, _MOST_FACTORISATIONS = 16, 300, 500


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
    if cause := rows.obstacle(form, may_share=True):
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
        shared: The intercept, if it is one number for several tasks.
    """

    def __init__(self, form: Form, progress: Progress) -> None:
        self.problem = problem = rows.RowProblem(form)
        self.lines = SparseLines(problem.design) if has_shared_rows(problem.design) else None
        self.W = problem.stacked(centred(form, progress.start))
        self.shared = None
        if problem.spread is not None and problem.spread.source != problem.shape[1:]:
            b = self.W[-1, :1].reshape(problem.spread.source).copy()
            self.shared = SharedIntercept(problem.loss, b, lambda: self.u)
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
        point = problem.point(self.W)
        if self.shared:
            point[list(point)[-1]] = self.shared.b
        return Proposal(point, duals)


def _iterate(form: Form, progress: Progress, settings: ProximalNewtonSettings) -> Steps[Proposal]:
    solve = _Solve(form, progress)

    def improve(tasks: Array, aim: float) -> Work:
        batch, may_factorise = _Batch(solve, tasks), True
        for _ in range(settings.max_steps):
            if is_open := batch.is_open(aim):
                batch.step(aim, settings)
            yield batch.store
            if not is_open:
                return None
            if may_factorise and batch.is_slow:
                batch.store()
                for task in tasks[batch.open]:
                    yield from _by_multipliers(_Batch(solve, task[None]), aim)
                batch, may_factorise = _Batch(solve, tasks), False
        return f"max_steps={settings.max_steps}"

    batches = batches_of(design := solve.problem.design, LANES if solve.lines else 1)
    return in_batches(design, batches, improve, solve.proposal, progress, solve.shared)


def _by_multipliers(task: "_Batch", aim: float) -> Work:
    """It stores only points that lower the objective, which those of early rounds do not."""
    if not task.is_open(aim) or not (lagrangian := task.lagrangian()):
        return None
    least = task.objectives
    with suppress(LinAlgError):  # rho has outgrown the digits
        for ends_round in islice(augmented_newton(lagrangian), _MOST_FACTORISATIONS):
            if ends_round:
                task.go_to(lagrangian.point)
                task.is_open(aim)
                if (is_closed := task.gaps <= aim) or task.objectives <= least:
                    least = task.objectives
                    task.store()
                if is_closed:
                    break
            if not lagrangian.is_affordable:
                break
            yield lambda: None
    return None


def _has_flat_part(function: Entrywise) -> bool:
    pieces, (least, most) = function.conjugate_pieces, function.slopes
    return pieces is not None and bool(pieces[2] or np.any(least == 0) or np.any(most == 0))


class _Batch:
    """Some tasks. What is said of W and b has a column for each, and of predictions is ravelled.

    Attributes:
        z, u, h: The loss's argument, and its first and second derivatives.
        losses, objectives, gaps: Each task's. The gaps are relative.
        open: Marks the tasks that need more steps.
        is_slow: Whether `LassoLagrangian` is likely to end those sooner.
    """

    def __init__(self, solve: _Solve, tasks: Array) -> None:
        problem, self._solve, self._tasks = solve.problem, solve, tasks
        loss, shape = problem.loss, problem.design.target
        self.design, self._positions = problem.design.of_tasks(tasks)
        self.products = SideBySide(self.design, solve.lines or SparseLines(self.design))
        function = loss.function.on_entries(self._positions, shape)
        assert isinstance(function, Entrywise)
        self._function, self._weights = function, loss.weight * function.weights
        self.has_intercept = problem.spread is not None and not solve.shared
        self._offset = taken(loss.offset, shape, self._positions)
        if solve.shared:
            self._offset = self._offset + solve.shared.b.item()
        self._best, self._futile = np.full((2, len(tasks)), np.inf), np.zeros(len(tasks), int)
        self._is_flat, self.is_slow = _has_flat_part(function), False
        self._shares, self._damping = np.ones(len(tasks)), np.zeros(())
        self.go_to(solve.W[:, tasks])
        if self._is_flat:
            self._weigh(np.where(self.W.any(axis=0), 1.0, _FIRST_GAUGE * self._scale))

    def go_to(self, point: Array) -> None:
        """It is laid out as `_Solve.W` is."""
        point = point.reshape(-1, len(self._tasks))
        self.W, self.b = point[: self._solve.problem.d], point[-1] * self.has_intercept
        self.z = self._offset + self._spread(self.b)
        if self.W.any():
            self.z += self.products.forward(self.W)
        self.losses = self._losses(self.z)
        self._differentiate()

    def lagrangian(self) -> LassoLagrangian | None:
        """That of a batch of one task, if it has begun to use features under l1."""
        X, w, penalties = sp.csr_array(self.design.X), self.W[:, 0], self._solve.penalties
        if not penalties[w != 0, 0].any():
            return None
        if self.has_intercept:
            X = sp.hstack([X, np.ones((X.shape[0], 1))], "csr")
            w, penalties = np.r_[w, self.b], np.vstack([penalties, np.zeros(2)])
        return LassoLagrangian(X, self._function, self._weights, self._offset, penalties, w)

    def is_open(self, aim: float) -> bool:
        """Whether some task has a larger gap, and is still making progress."""
        self._weigh(self._shares * np.where(_NEAR * self._scale > 1, 2, 1))
        self.objectives = objectives = np.abs(
            self.losses + penalty_by_task(self._W, self._penalties)
        )
        self.gaps = gaps = self._likely_gaps(objectives) / (objectives + (objectives == 0))
        is_better = (gaps < self._best[0] / 2) | (objectives < self._best[1] * (1 - _NOTICEABLE))
        self._best = np.minimum(self._best, [gaps, objectives])
        self._futile = np.where(is_better, 0, self._futile + 1)
        self.open = ((gaps > aim) & (self._futile < _PATIENCE)) | (self._shares < 1)
        return bool(self.open.any())

    def step(self, aim: float, settings: ProximalNewtonSettings) -> None:
        excess = np.abs(self._slope).max(axis=1) - self._penalties[:, 0]
        in_use = np.asarray(self._W.any(axis=1))
        chosen = self._live[Candidates(in_use, excess, settings.least_added).chosen()]
        u_sums = self._task_sums(self.u) if self.has_intercept else None
        start = self.W[chosen], self.slope[chosen], u_sums
        h = self.h
        if self._is_flat:  # there, the function's own curvature is a floor that should fade too
            floor = self._spread(np.minimum(self.gaps, 1.0))
            h = np.maximum(np.where(self.u != 0, h, floor * h), self._damping)
        model = LassoModel(self.products, chosen, self._solve.penalties[chosen], h, *start)
        # Accuracy is wasted far from the end, and beyond the aim.
        gaps = np.maximum(self.gaps, aim)
        share = np.minimum(np.maximum(np.sqrt(gaps), _ROUGHEST * aim / gaps), _ROUGHEST)
        passes = model.minimize(share, settings.passes_per_step)
        S, d, dz = model.step()
        if self._is_flat:
            du = self._weights * self._function.each_slope(self.z + dz) - self.u
            secants = du / (dz + (dz == 0))
            self._damping = np.maximum(_FADING * self._damping, secants * (self.u == 0))
        self._move(chosen, S, d, dz)
        self._differentiate()
        if self._is_flat and passes >= _SLOW:
            curved = self._task_sums(1.0 * (self.u != 0))[self.open].max()
            work = _CUBES_PER_NONZERO * passes * self.design.nonzeros / len(self.b)
            self.is_slow = curved <= min(np.cbrt(work), MOST_CURVED)

    def _weigh(self, shares: Array) -> None:
        """Give each task's loss that share of its weight, or at most all of it."""
        shares = np.minimum(shares, 1.0)
        if ((ratios := shares / self._shares) != 1).any():
            self._shares, self.losses, spread = shares, ratios * self.losses, self._spread(ratios)
            self._weights, self._damping = spread * self._weights, spread * self._damping
            self._best[:, ratios != 1] = np.inf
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
