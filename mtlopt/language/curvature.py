"""A squared loss less mu |w|^2, so that an indefinite quadratic form can gain as much."""

from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array, dense
from mtlopt.functions.residuals import Refactored
from mtlopt.linalg.affine import Affine, Route
from mtlopt.linalg.designs import Design, SharedDesign, StackedDesign
from mtlopt.linalg.misfits import Misfit, excess_over, misfit_of
from mtlopt.linalg.rounding import Rounded, added, gamma, total
from mtlopt.sums.form import Summand

_MOST_ENTRIES = 50_000_000
_REASON = (
    "has almost no curvature left beside a quad_form: lower that term's weight, add a ridge, or "
    "drop nearly dependent columns"
)


def is_same(first: Affine, second: Affine) -> bool:
    if first is second:
        return True
    is_plain = (
        not (first.routes or second.routes) and first.offset is None and second.offset is None
    )
    return is_plain and dict(first.mix) == dict(second.mix)


def has_curvature_in(summand: Summand, block: Affine) -> bool:
    """Whether it is a squared loss of the block, perhaps with an intercept."""
    if summand.function.squares is None or summand.argument.mix or not summand.argument.routes:
        return False
    (design, own), *others = summand.argument.routes
    is_small = design.per_task and design.target[0] * design.source[0] <= _MOST_ENTRIES
    return is_small and is_same(own, block) and all(outer.intercepts for outer, _ in others)


def _tasks(loss: Summand) -> list[tuple[Any, Array, Array]]:
    """Each task's rows, the roots of their weights, and its X; just once for a shared design."""
    design: Any = loss.argument.routes[0].map
    roots = np.sqrt(np.broadcast_to(np.ravel(loss.function.metric), design.target[0]))[:, None]
    groups = (
        [slice(None)]
        if design.task is None
        else [design.task == t for t in range(design.source[1])]
    )
    return [(rows, roots[rows], dense(design.X[rows])) for rows in groups]


def _basis(loss: Summand, roots: Array, X: Array) -> tuple[Array, Array, Array]:
    """Q and R of the weighted rows, and the part of X that an intercept accounts for."""
    has_intercept = len(loss.argument.routes) > 1
    level = (roots**2).T @ X / np.sum(roots**2) if has_intercept else np.zeros((1, X.shape[1]))
    return *np.linalg.qr(roots * (X - level)), level


def least_curvature(loss: Summand) -> float:
    if any(len(X) < X.shape[1] for _, _, X in _tasks(loss)):
        return 0.0
    factors = (_basis(loss, roots, X)[1] for _, roots, X in _tasks(loss))
    return min(float(np.linalg.svd(R, compute_uv=False)[-1]) ** 2 for R in factors)


def less_ridge(loss: Summand, mu: float) -> Summand:
    """The loss less mu |block|^2, as a sum of squares on new rows and targets, plus a constant."""
    (design, block), *others = loss.argument.routes
    assert isinstance(design, Design)
    earlier = loss.function if isinstance(loss.function, Refactored) else Refactored()
    old = np.zeros(design.target) if loss.argument.offset is None else loss.argument.offset
    old = old.reshape(len(old), -1)
    new_X, new = np.empty(design.X.shape), old.copy()
    relative_errors, constants = [], [Rounded(earlier.constant, earlier.absolute)]
    for rows, roots, X in _tasks(loss):
        Q, R, level = _basis(loss, roots, X)
        # R'R - mu I = S'S, without squaring R.
        U, values, _ = np.linalg.svd(R)
        shrinking = np.sqrt(1 - mu / values**2)
        Q, S = Q @ U, shrinking[:, None] * (U.T @ R)
        new_X[rows] = Q @ S / roots + level
        new[rows] += Q * (1 / shrinking - 1) @ (Q.T @ (roots * old[rows])) / roots
        ones = np.ones((len(X), min(len(others), 1)))
        before, after = (
            roots * np.hstack([A, ones, c[rows]]) for A, c in ((X, old), (new_X[rows], new))
        )
        misfit, constant = _compared(
            before, after, mu, X.shape[1], old.shape[1], earlier.relative_error
        )
        relative_errors.append(misfit.relative)
        constants.append(added(constant, Rounded(0.0, misfit.absolute)))
    constant, T = added(*constants), design.source[1]
    function = Refactored(
        relative_error=max(relative_errors),
        absolute=constant.error,
        constant=constant.value,
        reason=earlier.reason or f"{loss.term} {_REASON}",
        weights=loss.function.metric,
    )
    outer = SharedDesign(new_X, T) if design.task is None else StackedDesign(new_X, design.task, T)
    routes, offset = (Route(outer, block), *others), new.reshape(design.target)
    argument = replace(loss.argument, routes=routes, offset=offset)
    return replace(loss, function=function, argument=argument)


def _compared(
    before: Array, after: Array, mu: float, d: int, n_targets: int, earlier: float
) -> tuple[Misfit, Rounded]:
    """Weighted rows [X, any ones, the targets]; `earlier` is the misfit that `before` had."""
    shift = np.diag(np.where(np.arange(before.shape[1]) < d, mu, 0.0))
    excess, errors = excess_over(after, -shift, before)
    targets = np.arange(len(shift) - n_targets, len(shift))
    constant = total(excess[targets, targets])
    excess[targets, targets] = 0.0
    # Centring and weighting left three roundings in an entry, and squaring doubles them.
    lengths = np.linalg.norm(np.vstack([before, after]), axis=0)
    share = gamma(7) + 2 * min(earlier, 1.0)
    errors = np.hypot(errors, np.sqrt(share) * lengths)
    return misfit_of(after, excess, errors, np.zeros(len(shift)), n_targets), constant
