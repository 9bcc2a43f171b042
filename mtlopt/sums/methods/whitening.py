"""Orthogonal columns in place of nearly dependent, unpenalised ones, like a year's powers.

No other term sees those rows of W, so each task may take them in any basis. With its columns at
unit length, X D = U S V' (Golub and Van Loan, Matrix Computations, section 5.5), and

    X w = U v,   where w = D V inv(S) v.

A method solves for v. The duals are the same in either basis.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Method, Progress, Steps, translated
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Route
from mtlopt.linalg.least_squares import power_of_two
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form

# Methods square this ratio of singular values, and need the digits that are then left.
_ILL_CONDITIONED = 1e3
# Beyond this many, looking would cost a noticeable share of a solve.
_MOST_COLUMNS = 32


class Basis(NamedTuple):
    """For each task, the matrices from v to w and back, in some rows of one variable."""

    variable: str
    rows: Array
    outward: Array
    inward: Array

    def mapped(self, matrices: Array, x: Any) -> dict[str, Array]:
        W = np.array(x[self.variable])
        W[self.rows] = (matrices @ W[self.rows].T[:, :, None])[:, :, 0].T
        return {**x, self.variable: W}


def whitening(method: Method) -> Method:
    def iterate(form: Form, progress: Progress, settings: Any) -> Steps:
        if (found := _whitened(form)) is None:
            return method.iterate(form, progress, settings)
        inner, basis = found
        seen: Any = _ProgressIn(basis, form, progress)
        steps = method.iterate(inner, seen, settings)
        return translated(steps, lambda step: step._replace(x=basis.mapped(basis.outward, step.x)))

    return replace(method, iterate=iterate)


class _ProgressIn:
    """The progress, with its point in another basis."""

    def __init__(self, basis: Basis, form: Form, progress: Progress) -> None:
        self._basis, self._form, self._progress = basis, form, progress

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._progress, name)
        if name == "start" and value:
            return self._basis.mapped(self._basis.inward, centred(self._form, value))
        return value


def _whitened(form: Form) -> tuple[Form, Basis] | None:
    fits = [(s, route) for s in form.summands for route in s.argument.routes if route.map.per_task]
    if len(fits) != 1 or (name := fits[0][1].inner.lone) is None:
        return None
    (loss, route), shape = fits[0], form.shapes[name]
    if sum(name in dict(node.mix) for node in loss.argument.nodes()) > 1:
        return None
    is_free = np.ones(shape[0], bool)
    for other in (s for s in form.summands if s is not loss and name in s.argument.names):
        if not other.argument.lone:
            return None
        is_free &= np.logical_and(*other.function.recession(shape)).all(axis=1)
    if not 1 < len(rows := np.flatnonzero(is_free)) <= _MOST_COLUMNS:
        return None
    if (found := _orthogonal(route.map, rows)) is None:
        return None
    routes = tuple(Route(found[0], r.inner) if r is route else r for r in loss.argument.routes)
    fitted = replace(loss, argument=replace(loss.argument, routes=routes))
    summands = tuple(fitted if s is loss else s for s in form.summands)
    return replace(form, summands=summands, centrings=()), Basis(name, rows, *found[1:])


def _orthogonal(design: Any, rows: Array) -> tuple[Any, Array, Array] | None:
    """The design with those columns made orthogonal, and the two maps; None if there is no need."""
    X, task = design.X, design.task
    columns = X[:, rows].toarray() if sp.issparse(X) else X[:, rows]
    members: Any = [slice(None)]
    if task is not None:
        members = np.split(np.argsort(task, kind="stable"), np.cumsum(design.counts)[:-1])
    outward, inward = np.zeros((2, len(members), len(rows), len(rows)))
    others, is_needed = np.delete(design.lengths, rows, axis=0), False
    length = np.median(others[others > 0]) if others.any() else 1.0
    for t, own in enumerate(members):
        if not (A := columns[own]).any():
            continue
        units = power_of_two(np.linalg.norm(A, axis=0))
        _, sigma, Vt = spectral.svd(A / units)
        # Columns that are dependent to within rounding count as dependent.
        rank = np.count_nonzero(sigma > max(A.shape) * EPSILON * sigma[0])
        sigma, Vt = sigma[:rank, None] / length, Vt[:rank]
        is_needed |= sigma[0, 0] > _ILL_CONDITIONED * sigma[-1, 0]
        outward[t, :, :rank], inward[t, :rank] = (Vt / sigma / units).T, sigma * Vt * units
        columns[own] = A @ outward[t]
    if not is_needed:
        return None
    X = sp.lil_array(X) if sp.issparse(X) else X.copy()
    X[:, rows] = columns
    X = sp.csr_array(X) if sp.issparse(X) else X
    return design.with_rows(X), outward, inward
