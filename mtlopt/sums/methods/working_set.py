"""Working sets, for a smooth loss and penalties that separate by row (Massias, Gramfort and Salmon,
2018; with a Newton model of the loss, as in Friedman, Hastie and Tibshirani, 2010).

    take the rows in use, and those whose slope most exceeds their penalties'
    minimise the loss's quadratic model plus the penalties over them, by block coordinate descent
    move toward that point until the objective falls
"""

import math
import time
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Progress
from mtlopt.functions.norms import row_norms
from mtlopt.optimize.line_search import backtrack
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.rows import RowProblem, beyond_l1, penalty_value, working_rows
from mtlopt.sums.repair import Proposal

_FIRST_SIZE = 50
_PASSES_PER_ROUND = 120
_MOST_ROUNDS = 1000
_ROUNDS_PER_REPORT = 10


def working_set(
    form: Form, problem: RowProblem, progress: Progress, passes: int
) -> Iterator[Proposal]:
    """`passes` is the budget of passes over the working sets."""
    loss, penalties, d = problem.loss, problem.penalties, problem.d
    W = problem.stacked(centred(form, progress.start))
    W = W if progress.start else _with_best_intercept(problem, W)
    z, optimism, news = loss.argument(problem.point(W)), 1.0, time.perf_counter() + 1
    for round_ in range(_MOST_ROUNDS):
        u = loss.weight * loss.function.gradient(z)
        slope = problem.slope(u)
        violation = _violations(W, slope, penalties)
        gap = optimism * _likely_gap(problem, W, z, slope, violation)
        is_due = round_ % _ROUNDS_PER_REPORT == _ROUNDS_PER_REPORT - 1
        is_last = passes <= 0 or not violation.any()
        if (
            is_due
            or is_last
            or gap <= progress.tol
            or time.perf_counter() > min(news, progress.deadline)
        ):
            yield Proposal(problem.point(W), problem.duals(u, slope))
            news, optimism = time.perf_counter() + 1, optimism * (4 if gap <= progress.tol else 1)
            gap = progress.gap
        if is_last:
            return
        from mtlopt.sums.methods.subproblems import subproblem  # loads Numba

        features = working_rows(W[:d].any(axis=1), violation[:d], _FIRST_SIZE)
        rows = np.append(features, np.arange(d, len(W)))
        model = subproblem(problem, features, W[rows], penalties[rows], u, z)
        # While many rows are entering, accuracy is wasted; once few are, aim straight at the end.
        entering = 1 - np.count_nonzero(W[features].any(axis=1)) / max(len(features), 1)
        share = min(max(progress.tol / gap, entering**2 / 2), 0.3)
        accuracy = share * float(np.linalg.norm(violation))
        passes -= model.minimize(accuracy, _PASSES_PER_ROUND, progress.deadline)
        proposed = W.copy()
        proposed[rows] = model.solution()
        W, z = _line_search(problem, W, z, proposed)


def _with_best_intercept(problem: RowProblem, W: Array) -> Array:
    """Newton's method on the intercepts alone, so that a block of zeros can be judged as it is."""
    loss, spread = problem.loss, problem.spread
    z = loss.argument(problem.point(W))
    for _ in range(0 if spread is None else 20):
        assert spread is not None
        slope, curvature = (
            spread.adjoint(f(z)) for f in (loss.function.gradient, loss.function.curvature)
        )
        step = slope / (curvature + (curvature == 0))
        if not slope @ step > EPSILON**1.5 * abs(loss.function.value(z)):
            break
        W, z = _line_search(problem, W, z, np.vstack([W[:-1], W[-1] - step]))
    return W


def _violations(W: Array, slope: Array, penalties: Array) -> Array:
    """Each row's distance from the slope to the penalties' subdifferential."""
    violation = np.maximum(row_norms(beyond_l1(slope, penalties)) - penalties[:, 1], 0.0)
    used = np.flatnonzero(W.any(axis=1))
    rows, (entrywise, rowwise, squared) = W[used], penalties[used].T[:, :, None]
    rest = slope[used] - (rowwise / row_norms(rows)[:, None] + 2 * squared) * rows
    rest -= np.where(rows, entrywise * np.sign(rows), np.clip(rest, -entrywise, entrywise))
    violation[used] = row_norms(rest)
    return violation


def _likely_gap(problem: RowProblem, W: Array, z: Array, slope: Array, violation: Array) -> float:
    """About what the check would find, at a small share of its cost.

    A row with a ridge adds its violation's square. Without one, the slope must be scaled into the
    norms' dual balls, and then what is left of the norms after pairing with it is the gap.
    """
    penalties = problem.penalties
    has_ridge, norms = penalties[:, 2] > 0, penalties[:, 0] + penalties[:, 1]
    gap = float(np.sum(violation[has_ridge] ** 2 / (4 * penalties[has_ridge, 2])))
    if len(rows := np.flatnonzero(~has_ridge & (norms > 0))):
        beyond = beyond_l1(slope, penalties)
        excess = (row_norms(beyond) - penalties[:, 1])[rows] / norms[rows]
        scale, used = (
            1 / (1 + max(excess.max(), 0.0)),
            np.intersect1d(rows, np.flatnonzero(W.any(axis=1)), assume_unique=True),
        )
        gap += abs(penalty_value(W[used], penalties[used]) - scale * np.vdot(slope[used], W[used]))
        gap += (1 - scale) ** 2 * problem.loss.weight * abs(problem.loss.function.value(z))
    value = abs(problem.value(W, z))
    return gap / value if value else math.inf if gap else 0.0


def _line_search(problem: RowProblem, W: Array, z: Array, proposed: Array) -> tuple[Array, Array]:
    """Halve the step until the objective does not rise. The model of a sum of squares is exact."""
    moved = problem.loss.argument(problem.point(proposed))
    if problem.loss.function.squares is not None:
        return proposed, moved
    value = problem.value(W, z)
    with np.errstate(over="ignore"):
        return backtrack(
            lambda t: ((1 - t) * W + t * proposed, (1 - t) * z + t * moved),
            lambda trial: problem.value(*trial) <= value + 64 * EPSILON * abs(value),
            40,
        ) or (W, z)
