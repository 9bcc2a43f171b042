"""At most k rows under a squared loss and a ridge, by the steps of feature selection's search.

With the weights taken into the rows and the ridge into the columns, the sum is twice `subsets`'

    |A W - B|^2 / 2 + lam sum_j |w_j| + |W|^2 / 2.

Forward selection and swaps find an incumbent there, and the perspective relaxation, on working
sets, a residual for each part. Only that goes to the sum's own check (`proof/supports.py`).
"""

import itertools
import math
from collections.abc import Generator, Iterator

import numpy as np

from mtlopt.arrays import Array, dense
from mtlopt.core.method import Progress, Steps
from mtlopt.core.partition import Node, Part
from mtlopt.core.reduction import largest
from mtlopt.linalg.affine import Point
from mtlopt.optimize.branch_and_bound import Search, incumbents
from mtlopt.subsets.algebra.dependence import Source
from mtlopt.subsets.algebra.factors import Targets
from mtlopt.subsets.algebra.standardized import Design
from mtlopt.subsets.form import Minorant, Regression
from mtlopt.subsets.methods.forward import forward_selection
from mtlopt.subsets.methods.relaxations import Relaxed, relax
from mtlopt.subsets.methods.swaps import improve
from mtlopt.subsets.repair import Fit, refit
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods import row_budget, rows
from mtlopt.sums.methods.row_budget import Budgeted, Solve
from mtlopt.sums.proof.supports import budgets_ridge
from mtlopt.sums.proof.witness import Witness
from mtlopt.sums.repair import Proposal, Repair

_MOST_ENTRIES = 50_000_000
# Beside a column that is longer still, the ridge could not absorb the rounding of a residual.
_MOST_SQUARED_LENGTH = 1e8
# A working set starts with so many free features for each slot, and at least so many.
_PER_SLOT, _LEAST_FREE = 3, 40
# It keeps the parent's features whose rows were at least this share of the longest.
_NEGLIGIBLE = 1e-2
_PARTS_A_PROPOSAL = 10


def search(given: Budgeted, progress: Progress, solve: Solve, nodes: int) -> Steps[Proposal]:
    """`row_budget.search`, but by these steps where they apply."""
    if (restated := _as_regression(given.form)) is None:
        return (yield from row_budget.search(given, progress, solve, nodes))
    solver = _RidgeRelaxations(given, restated, progress)
    tree = Search(given.handle.whole(), given.handle.split, solver)
    steps = itertools.chain(solver.first_steps(), tree.steps())
    yield from incumbents(steps, solver, progress, nodes, _PARTS_A_PROPOSAL)
    return None


def _as_regression(form: Form) -> "_Restated | None":
    """None unless all tasks share a design, and the penalties treat every row alike."""
    if form.constants or form.branches or budgets_ridge(form) is None:
        return None
    convex = form.with_summands(s for s in form.summands if s is not form.budget)
    if rows.obstacle(convex):
        return None
    problem = rows.RowProblem(convex)
    design, weights = problem.design, problem.loss.function.squares
    l1, l2, ridge = problem.penalties[: problem.d].T
    if weights is None or l1.any() or not ridge.all() or math.prod(design.X.shape) > _MOST_ENTRIES:
        return None
    is_shared = design.task is None and weights.shape[1:] in ((), (1,))
    if not (is_shared or design.source[1] == 1) or np.ptp(l2 / np.sqrt(ridge)):
        return None
    restated = _Restated(form, problem)
    is_mild = restated.regression.design.squared_norms.max() <= _MOST_SQUARED_LENGTH
    return restated if is_mild else None


class _Restated:
    """The regression, and the ways back from it."""

    def __init__(self, form: Form, problem: rows.RowProblem) -> None:
        assert form.budget is not None
        self._form, self._problem, loss, d = form, problem, problem.loss, problem.d
        X, shape = dense(problem.design.X), problem.design.target
        weights = loss.weight * np.broadcast_to(loss.function.metric, shape).reshape(len(X), -1)
        self._roots, self._units = np.sqrt(weights[:, :1]), np.sqrt(problem.penalties[:d, 2])
        B, shares = -np.broadcast_to(loss.offset, shape).reshape(len(X), -1), weights[:, 0]
        self._means = np.zeros(d), np.zeros(B.shape[1])
        if problem.spread is not None:
            self._means = shares @ X / shares.sum(), shares @ B / shares.sum()
            X, B = X - self._means[0], B - self._means[1]
        A, every = X * self._roots, np.arange(d)
        A /= self._units
        self.regression = Regression(
            design=Design(A),
            candidates=every,
            k=min(vars(form.budget.function)["k"], d),
            single_costs=np.zeros(d),
            source=Source(A),
            noise=every[:0],
            targets=Targets(B * self._roots, 0.0, np.zeros((B.shape[1], 0)), 0.0),
            lam=float(problem.penalties[0, 1] / self._units[0] / 2),
            ridge=1.0,
        )

    def support_of(self, values: Point) -> Array:
        return np.flatnonzero(
            self._problem.stacked(centred(self._form, values))[: self._problem.d].any(axis=1)
        )

    def proposal(self, fit: Fit) -> Proposal:
        problem = self._problem
        W = np.zeros(problem.shape)
        W[fit.support] = fit.rows / self._units[fit.support, None]
        W[problem.d :] = self._means[1] - self._means[0] @ W[: problem.d]
        return Proposal(problem.point(W))

    def witness(self, node: Node, residual: Array) -> Witness:
        """The penalties take up the loss's slope in the part's rows, and the budget elsewhere."""
        form, problem = self._form.restricted(node.allowed), self._problem
        assert self._form.budget is not None
        u = (-2 * self._roots * residual).reshape(problem.design.target)
        slope = problem.slope(u)
        held = slope[: problem.d].copy()
        held[node.allowed] = 0.0
        slope[: problem.d] -= held
        duals = problem.duals(u, slope) | {self._form.budget.name: held}
        return Repair(form).duals(form.zeros(), duals)


class _RidgeRelaxations:
    """A `NodeSolver`, whose work is counted in parts."""

    def __init__(self, given: Budgeted, restated: _Restated, progress: Progress) -> None:
        self._handle, self._restated, self._progress = given.handle, restated, progress
        self._form, self.work = restated.regression, 0.0
        self._keep(refit(self._form, forward_selection(self._form, progress.deadline)))

    def first_steps(self) -> Iterator[None]:
        """To a support that no swap improves."""
        form, progress = self._form, self._progress
        if 0 < len(earlier := self._restated.support_of(progress.start)) <= form.k:
            self.offer(earlier)
        for support in improve(form, self._best.support) if len(self._best.support) else ():
            self.offer(support)
            if progress.seconds_left <= 0:
                yield

    def offer(self, support: Array) -> Fit:
        fit = refit(self._form, support)
        if fit.objective < self._best.objective:
            self._keep(fit)
        return fit

    def _keep(self, fit: Fit) -> None:
        self._best, self.proposal = fit, self._restated.proposal(fit)
        self.cutoff = (2 - self._progress.tol) * fit.objective

    def bound(self, part: Part, scores: Array | None) -> Generator[None, None, tuple[Part, Array]]:
        yield
        node, self.work = part.node, self.work + 1
        if node.slots:
            best, scores = self._relaxed(node, scores)
            residual = best.theta
        else:
            residual, scores = self.offer(node.inside).residual, np.zeros(self._form.n_features)
        return self._handle.tighten(part.key, self._restated.witness(node, residual)), scores

    def _relaxed(self, node: Node, scores: Array | None) -> tuple[Minorant, Array]:
        """On the free features of steepest slope, until those are all that matter to the bound."""
        form, (inside, free, slots) = self._form, node

        def proved(minorant: Minorant) -> float:
            return 2 * minorant.least(slots).lower

        # Where the relaxation is tight, the incumbent's own residual closes the part.
        best = latest = form.minorant(node, self._best.residual)
        if scores is None:
            scores = np.zeros(form.n_features)
            scores[self._best.support] = np.linalg.norm(self._best.rows, axis=1)
        count = max(_PER_SLOT * slots, _LEAST_FREE)
        is_chosen = scores[free] > _NEGLIGIBLE * scores[free].max()
        entering = largest(-latest.slopes, count)
        while len(entering) and proved(best) < self.cutoff and self._progress.seconds_left > 0:
            is_chosen[entering] = True
            step, scores = self._on_subset(Node(inside, free[is_chosen], slots), scores)
            latest = form.minorant(node, step.residual)
            best = max(best, latest, key=proved)
            if self._must_branch(step, proved(best)):
                break
            steeper = np.sort(latest.slopes[is_chosen])[slots - 1] - latest.slopes
            entering = np.flatnonzero((steeper > 0) & ~is_chosen)
            entering = entering[largest(steeper[entering], count)]
        return best, scores

    def _on_subset(self, node: Node, scores: Array) -> tuple[Relaxed, Array]:
        """The step of best bound, once that closes the part or none can; and the last scores."""
        form, bound = self._form, -math.inf
        best = Relaxed(self._best.residual, math.inf, scores)
        for step in relax(form, node, scores if scores[node.allowed].any() else None):
            if (proved := 2 * form.minorant(node, step.residual).least(node.slots).lower) > bound:
                best, bound = step, proved
            scores = step.scores
            if bound >= self.cutoff or self._must_branch(step, bound):
                break
        return best, scores

    def _must_branch(self, step: Relaxed, bound: float) -> bool:
        """Whether the relaxation is further from closing its part than its bound is from it."""
        return self.cutoff - 2 * step.value > 2 * step.value - bound
