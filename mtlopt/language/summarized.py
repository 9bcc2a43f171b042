"""Losses on rows that stand in for statistics, each with what the standing in may have changed.

A given sum is taken to be right to 256 u of the most that its terms' sizes can add up to, which is
the product of its two columns' lengths. Columns count as dependent where the sums vanish along
their null vector to that same accuracy, or a QR factor does to 16 u. The target never does: its
rounding is charged.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.data.statistics import SUM_ERROR, Summary
from mtlopt.data.tasks import Tasks
from mtlopt.functions.residuals import Refactored, RefactoredNorms
from mtlopt.language.loss import Entries
from mtlopt.linalg.misfits import Misfit, excess_over, misfit_of
from mtlopt.linalg.quadratic_roots import NEGLIGIBLE
from mtlopt.linalg.rounding import DEPENDENT, accurate_matmul, gamma, power_of_two

# An error up to this share of a loss is within the default `tol`.
_SLIGHT = 1e-6


class _Measured(NamedTuple):
    """One task's misfit, and the features that it takes as dependent, other than those all zero."""

    misfit: Misfit
    aliased: tuple[int, ...] = ()


# Every solve on a path asks for them.
_known: WeakKeyDictionary[Summary, dict[bool, _Measured]] = WeakKeyDictionary()


def summarized_squares(data: Tasks, entries: Entries, has_intercept: bool) -> Refactored:
    misfits, factors, aliased = _by_task(data, entries, has_intercept)
    return Refactored(
        relative_error=max(misfit.relative for misfit in misfits.values()),
        absolute=sum(factors[t] * misfit.absolute for t, misfit in misfits.items()),
        original=data.summaries,
        of_rows=True,
        aliased=aliased,
        reason=_reason(data, misfits),
        weights=entries.weights * entries.factors,
    )


def summarized_norms(data: Tasks, entries: Entries, has_intercept: bool) -> RefactoredNorms:
    """The root of an absolute error is far larger than it, so it is made relative if it can be."""
    misfits, factors, aliased = _by_task(data, entries, has_intercept)
    relative, absolute = 0.0, 0.0
    for t, (own, constant) in misfits.items():
        if 0 < constant <= _SLIGHT * (least := _least_loss(data.summaries[t])):
            own, constant = own + constant / least, 0.0
        relative, absolute = max(relative, own), absolute + factors[t] * math.sqrt(constant)
    weights = entries.weights * entries.factors**2 * (1 - relative if relative < 1 else 1)
    return RefactoredNorms(
        entries.task,
        weights,
        relative_error=2 * relative,
        absolute=absolute,
        original=data.summaries,
        aliased=aliased,
        reason=_reason(data, misfits),
    )


def require_digits(data: Tasks, has_intercept: bool, purpose: str) -> None:
    """Refuse stand-ins that could not pass for the real rows, where nothing will charge for it."""
    if not data.summarized:
        return
    counted = np.unique(np.asarray(data.task)).tolist()
    misfits = {t: _measured(data.summaries[t], has_intercept).misfit for t in counted}
    relative, absolute = np.transpose(list(misfits.values()))
    spread = sum(_spread(data.summaries[t]) for t in counted)
    if relative.max() > _SLIGHT or absolute.sum() > _SLIGHT * spread:
        raise ValueError(f"cannot {purpose}, as {_reason(data, misfits)}")


def _by_task(
    data: Tasks, entries: Entries, has_intercept: bool
) -> tuple[dict[int, Misfit], Array, tuple[int, ...]]:
    """Each counted task's misfit, what `reduce` multiplies its loss by, and the aliased."""
    factors, misfits, aliased = np.zeros(data.n_tasks), {}, set[int]()
    factors[entries.task] = entries.factors
    # A mean divides by the stand-ins' weights, which add up to the count only to rounding.
    rounding = gamma(4 + (entries.task.size + 2) * bool(np.any(entries.factors != 1)))
    for t in np.unique(entries.task).tolist():
        (relative, absolute), dependent = _measured(data.summaries[t], has_intercept)
        aliased.update(dependent)
        misfits[t] = Misfit(relative + 2 * rounding, absolute * (1 + rounding))
    return misfits, factors, tuple(sorted(aliased))


def _measured(summary: Summary, has_intercept: bool) -> _Measured:
    """What holds with an intercept holds without one, but a constant column is then no trouble."""
    if has_intercept not in (known := _known.setdefault(summary, {})):
        if summary.triangle is not None:
            found = _against_triangle(summary)
        else:
            found = _against_sums(summary, has_intercept)
            if (
                found.misfit.relative > NEGLIGIBLE
                and summary.mean is not None
                and not has_intercept
            ):
                found = min(found, _against_sums(summary, True))
        known[has_intercept] = found
    return known[has_intercept]


def _against_sums(summary: Summary, with_ones: bool) -> _Measured:
    rows, weights = summary.stand_ins()
    sums = summary.sums
    assert sums is not None
    if with_ones:
        rows = np.column_stack([np.ones(len(rows)), rows])
    sums = sums[-rows.shape[1] :, -rows.shape[1] :]
    lengths = np.sqrt(sums.diagonal())
    basis = _basis_with_ones(summary) if with_ones else _basis(rows[: summary.rank, :-1])
    kept = np.append(basis, -1)
    Z = np.sqrt(weights)[:, None] * rows[:, kept]
    excess, errors = excess_over(Z, sums[np.ix_(kept, kept)])
    errors = np.hypot(errors, math.sqrt(SUM_ERROR) * lengths[kept])
    found = misfit_of(Z, excess, errors, gamma(2) * np.linalg.norm(Z, axis=0), 1)
    if not found.is_proved:
        return _Measured(found)
    unit = power_of_two(lengths)
    null = _null_vectors(rows[: summary.rank] / unit, basis)
    residual, errors = accurate_matmul(sums / unit / unit[:, None], null)
    sizes = np.outer(lengths / unit, (lengths / unit) @ np.abs(null))
    is_null = bool(np.all(np.abs(residual) + errors <= SUM_ERROR * sizes))
    return _concluded(found, is_null, basis - with_ones, lengths[int(with_ones) : -1])


def _against_triangle(summary: Summary) -> _Measured:
    (rows, weights), triangle = summary.stand_ins(), summary.triangle
    assert triangle is not None
    origin = np.append(0.0, triangle.origin)
    rows = np.column_stack([np.ones(len(rows)), rows])
    basis = _basis_with_ones(summary)
    kept = np.append(basis, -1)
    Z, R = np.sqrt(weights)[:, None] * (rows - origin)[:, kept], triangle.R[:, kept]
    excess, gram = excess_over(Z, np.zeros((len(kept), len(kept))), R)
    own = gamma(3) * np.linalg.norm(Z, axis=0)
    found = min(
        misfit_of(Z, excess, gram, own + triangle.row_errors[kept], 1),
        misfit_of(Z, excess, np.hypot(gram, triangle.gram_errors[kept]), own, 1),
    )
    if not found.is_proved:
        return _Measured(found)
    dependent = independent_columns(summary)[1]
    return _Measured(
        found._replace(relative=math.inf) if dependent is None else found, dependent or ()
    )


def independent_columns(summary: Summary) -> tuple[Array, tuple[int, ...] | None]:
    """Of [1 X], from a QR factor; and the features taken as dependent, or None if they are not."""
    rows, triangle = summary.stand_ins()[0][: summary.rank], summary.triangle
    assert triangle is not None
    basis = _basis_with_ones(summary)
    uncentred = triangle.R + np.outer(triangle.R[:, 0], np.append(0.0, triangle.origin))
    lengths = np.linalg.norm(uncentred, axis=0)
    unit = power_of_two(lengths)
    null = _null_vectors(np.column_stack([np.ones(len(rows)), rows]) / unit, basis)
    residual = np.linalg.norm(accurate_matmul(uncentred / unit, null)[0], axis=0)
    is_null = bool(np.all(residual <= DEPENDENT * (lengths / unit) @ np.abs(null)))
    return basis, _dependent(basis - 1, lengths[1:-1]) if is_null else None


def _basis_with_ones(summary: Summary) -> Array:
    return np.append(0, 1 + _basis(summary.factor[:, :-1]))


def _basis(X: Array) -> Array:
    """As many columns as there are rows, and as far from dependent as pivoting finds."""
    if len(X) in (0, X.shape[1]):
        return np.arange(len(X))
    lengths = np.linalg.norm(X, axis=0)
    return la.qr(X / np.where(lengths > 0, lengths, 1.0), mode="r", pivoting=True)[1][: len(X)]


def _null_vectors(rows: Array, basis: Array) -> Array:
    """Of the distinct stand-ins: one for each column that is not in the basis, nor the target."""
    null = np.delete(np.eye(rows.shape[1])[:, :-1], basis, axis=1)
    for _ in range(2 if null.size and len(basis) else 0):
        null[basis] -= np.linalg.lstsq(rows[:, basis], accurate_matmul(rows, null)[0], 0)[0]
    return null


def _concluded(found: Misfit, is_null: bool, basis: Array, lengths: Array) -> _Measured:
    """`found` holds on the basis, and so everywhere if the other features are dependent."""
    if not is_null:
        return _Measured(found._replace(relative=math.inf))
    return _Measured(found, _dependent(basis, lengths))


def _dependent(basis: Array, lengths: Array) -> tuple[int, ...]:
    return tuple(np.setdiff1d(np.flatnonzero(lengths), basis).tolist())


def _least_loss(summary: Summary) -> float:
    """At most that of the stand-ins, whose targets were rounded as the residual was added."""
    rows, weights = summary.stand_ins()
    return max(summary.residual - gamma(8) * math.sqrt(weights @ rows[:, -1] ** 2), 0.0) ** 2


def _spread(summary: Summary) -> float:
    """The loss of predicting the mean."""
    return summary.residual**2 + float(np.sum(summary.factor[:, -1] ** 2))


def _reason(data: Tasks, misfits: dict[int, Misfit]) -> str:
    spread = sum(_spread(data.summaries[t]) for t in misfits) or 1.0
    worst = max(misfits, key=lambda t: misfits[t].relative + misfits[t].absolute / spread)
    return (
        f"the statistics of task {data.names[worst]!r} hold too few digits: centre the target and "
        "the columns, sum them in np.longdouble, drop those that are nearly dependent, or give "
        "the rows"
    )
