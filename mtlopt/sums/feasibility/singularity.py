"""Refusing a log-determinant that falls without end, as under a singular sample covariance.

Along the direction v v', -log det falls like -log t. So there is no minimum if the other terms'
slope at infinity is not positive. A covariance of too few samples is singular only to its rounding,
so a slope within its own rounding counts as zero, and the error says so.
"""

import math
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.errors import UnboundedError
from mtlopt.functions.semidefinite import symmetric_part
from mtlopt.linalg.definiteness import provable_margin
from mtlopt.sums.check import check
from mtlopt.sums.form import Form
from mtlopt.sums.proof.rays import asymptotic
from mtlopt.sums.proof.witness import Witness


def require_nonsingular(form: Form) -> None:
    """It tries each block that a log-determinant rewards, and then all of one order together."""
    terms = {
        name: s.term
        for s in form.summands
        if s.function.cone and not (s.function.indicator or s.argument.routes) and s.branch is None
        for name, factor in s.argument.mix
        if factor > 0
    }
    alike = (tuple(n for n in terms if form.shapes[n] == form.shapes[name]) for name in terms)
    for names in dict.fromkeys([*((name,) for name in terms), *alike]):
        S = symmetric_part(np.sum([form.linear_slopes[name] for name in names], axis=0))
        everywhere, clique = np.ones(len(S), bool), _free_clique(form, names)
        for v, cause in (*_null_vectors(S, everywhere), *_null_vectors(S, clique)):
            if _never_rises(form, names, np.outer(v, v)):
                raise UnboundedError(
                    f"{terms[names[0]]} has no minimum: no other term stops {preview(names)} from "
                    f"growing {cause}. Add a penalty that reaches it, such as l1 or ridge of the "
                    "whole block"
                )


def _free_clique(form: Form, names: tuple[str, ...]) -> Array:
    """Some rows, found greedily, among which no entry is penalised or constrained."""
    is_held = np.zeros(form.shapes[names[0]], bool)
    for s in (s for s in form.summands if not s.function.cone):
        if (name := s.argument.selected) in names:
            rises, falls = s.function.recession(s.argument.shape)
            is_held |= s.argument.column_squares(1.0 * ~(rises & falls))[name] > 0
    kept = np.ones(len(is_held), bool)
    while (counts := ((is_held | is_held.T) & kept).sum(axis=1) * kept).any():
        kept[counts.argmax()] = False
    return kept


def _null_vectors(S: Array, rows: Array) -> Iterator[tuple[Array, str]]:
    """A v that is zero outside these rows and has about v'Sv <= 0, if there is one; and why."""
    v, variances = np.zeros(len(S)), np.where(rows, S.diagonal(), np.inf)
    if (least := variances[j := int(variances.argmin())]) <= 0:
        v[j] = 1.0
        like = ", like the variance of a constant column" * int(least == 0)
        where = f"in entry [{j}, {j}], where its linear term's matrix has {least:g}{like}"
        yield v, where if S.any() else "in some direction"
    elif rows.any():
        units = np.sqrt(variances[rows])
        values, vectors = np.linalg.eigh(S[np.ix_(rows, rows)] / units / units[:, None])
        v[rows], noise = vectors[:, 0] / units, provable_margin(len(S))
        fault = (
            "singular to within rounding, as a covariance is with too few samples or with "
            "dependent columns"
        )
        if values[0] <= noise:
            fault = fault if values[0] > -noise else "indefinite"
            yield v, f"in a direction where its linear term's matrix is {fault}"


def _never_rises(form: Form, names: tuple[str, ...], direction: Array) -> bool:
    """A cone's argument must move by a multiple of the direction that is not negative."""
    for A in (s.argument for s in form.summands if s.function.cone):
        is_mapped = A.routes and not set(A.names).isdisjoint(names)
        if is_mapped or math.fsum(factor for name, factor in A.mix if name in names) < 0:
            return False
    slopes = asymptotic(form.with_summands(s for s in form.summands if not s.function.cone))
    ray = form.zeros() | dict.fromkeys(names, direction)
    value, error = check(slopes, Witness(ray)).primal if slopes.summands else (0.0, 0.0)
    return value <= error < math.inf
