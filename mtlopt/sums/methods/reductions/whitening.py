"""Orthogonal columns in place of nearly dependent, unpenalised ones, like a year's powers.

No other term sees those rows of W, so each task may take them in any basis. With its columns at
unit length, X D = U S V' (Golub and Van Loan, Matrix Computations, section 5.5), and

    X w = U v,   where w = D V inv(S) v.

A method solves for v. The duals are the same in either basis.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.reduction import Reduction
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Point, Route
from mtlopt.linalg.least_squares import power_of_two
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.reductions import restated
from mtlopt.sums.repair import Proposal

# Methods square this ratio of singular values, and need the digits that are then left.
_ILL_CONDITIONED = 1e3
# Beyond this many, looking would cost a noticeable share of a solve.
_MOST_COLUMNS = 32


class Whitening(Reduction[Form, Proposal]):
    def accepts(self) -> bool:
        summands = self.form.summands
        fits = [(s, route) for s in summands for route in s.argument.routes if route.map.per_task]
        if len(fits) != 1 or (name := fits[0][1].inner.lone) is None:
            return False
        (self._loss, self._route), self._name, shape = fits[0], name, self.form.shapes[name]
        if sum(name in dict(node.mix) for node in self._loss.argument.nodes()) > 1:
            return False
        is_free = np.ones(shape[0], bool)
        for other in (s for s in summands if s is not self._loss and name in s.argument.names):
            if not other.argument.lone:
                return False
            is_free &= np.logical_and(*other.function.recession(shape)).all(axis=1)
        self._rows = rows = np.flatnonzero(is_free)
        if not 1 < len(rows) <= _MOST_COLUMNS or not (found := _orthogonal(self._route.map, rows)):
            return False
        self._design, self._v_to_w, self._w_to_v = found
        return True

    def apply(self) -> Form:
        loss, route = self._loss, Route(self._design, self._route.inner)
        routes = tuple(route if r is self._route else r for r in loss.argument.routes)
        fitted = replace(loss, argument=replace(loss.argument, routes=routes))
        summands = tuple(fitted if s is loss else s for s in self.form.summands)
        return restated(self.form, summands=summands)

    def forward(self, point: Point) -> Point:
        return self._mapped(self._w_to_v, centred(self.form, point))

    def invert(self, proposal: Proposal) -> Proposal:
        return proposal._replace(x=self._mapped(self._v_to_w, proposal.x))

    def _mapped(self, matrices: Array, x: Point) -> dict[str, Array]:
        W = np.array(x[self._name])
        W[self._rows] = (matrices @ W[self._rows].T[:, :, None])[:, :, 0].T
        return {**x, self._name: W}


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
