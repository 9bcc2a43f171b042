"""The moves that keep a point v inside its cone: v + Rw for any short w.

RR' is, within a small factor, the inverse Hessian of the cone's barrier at v, so these moves fill
Dikin's ellipsoid (Nesterov and Nemirovskii, 1994). With m the relative margin of v, the columns
of R go along v by 1, along the boundary by sqrt(m), and toward the boundary by m. R is written
down directly because the Hessian, whose condition is 1 / m^2, cannot be factorised in floats.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.form import ConicForm
from mtlopt.conic.proof.cones import Cone, Exponential, Power, Semidefinite

# From this order, a semidefinite cone's moves are too many to write into a sparse matrix.
_LARGE_ORDER = 12
# Up to so many cones of one order, or so many entries in them, share a dense system.
_MOST_COPIES, _MOST_DENSE = 2, 6000


class Congruence(NamedTuple):
    """The moves LWL' of one large semidefinite cone, at V = LL' in these entries."""

    cone: Semidefinite
    entries: Array
    L: Array

    def gram(self, M: Matrix) -> Array:
        """MRR'M', for columns M of its entries. RR' takes Y to VYV."""
        M = M.toarray() if 20 * M.nnz > math.prod(M.shape) else M
        return M @ (M @ _kronecker((self.L @ self.L.T)[None])[0]).T

    def move(self, y: Array) -> Array:
        """RR'y. Through L, its rounding is a move within the cone too."""
        (i, j), L = np.tril_indices(self.cone.order), self.L
        moved = L @ (L.T @ self.cone.matrices(y[None])[0] @ L) @ L.T
        return moved[i, j] * np.where(i == j, 1.0, math.sqrt(2))

    def lengths(self) -> Array:
        """About the absolute sum of each row of R."""
        (i, j), sums = np.tril_indices(self.cone.order), np.abs(self.L).sum(axis=1)
        return sums[i] * sums[j]

    def columns(self, size: int) -> Matrix:
        """Its part of an R with so many rows."""
        return sp.eye_array(size, format="csc")[:, self.entries] @ sp.csr_array(
            _kronecker(self.L[None])[0]
        )


def moves(form: ConicForm, v: Array, dual: bool) -> tuple[Matrix, list[Congruence]]:
    """R for the small cones, and the large ones apart. An equality's rows have no moves."""
    blocks, large = [sp.csr_array((len(v), 0))], list[Congruence]()
    for cone in form.cones:
        if is_large(cone):
            large += map(partial(Congruence, cone), cone.rows, _roots(cone, v[cone.rows]))
            continue
        for entries, steps in _MOVES[cone.kind](cone, v[cone.rows], dual):
            # For each cone and column, the entries that move and how far.
            rows = np.broadcast_to(cone.rows[:, entries], steps.shape)
            count = math.prod(steps.shape[:2])
            columns = np.repeat(np.arange(count), steps.shape[2])
            blocks.append(sp.csr_array((steps.ravel(), (rows.ravel(), columns)), (len(v), count)))
    R = sp.hstack(blocks, format="csr")
    R.eliminate_zeros()
    return R, large


def is_large(cone: Cone) -> TypeGuard[Semidefinite]:
    """Many of a moderate order would make one dense system of what is block diagonal."""
    if not isinstance(cone, Semidefinite) or cone.order < _LARGE_ORDER:
        return False
    return cone.rows.size <= _MOST_COPIES * cone.rows.shape[1] or cone.rows.size <= _MOST_DENSE


def on_face(form: ConicForm, v: Array, dual: bool) -> Array:
    """v without the entries that must vanish, now that some of its signed entries have."""
    v = v.copy()
    for cone in form.cones:
        own = v[cone.rows]
        if isinstance(cone, Power):
            own[:, cone.weights.shape[1] :] *= cone.operands(own, dual)[0] > 0
        elif isinstance(cone, Semidefinite):
            (i, j), is_kept = np.tril_indices(cone.order), cone.scaled(own)[0] < np.inf
            own *= is_kept[:, i] & is_kept[:, j]
        elif isinstance(cone, Exponential):
            own[:, int(not dual)] *= own[:, 2] > 0
            is_flat = own[:, int(not dual)] == 0
            own[:, int(dual)] *= ~is_flat | (cone.operands(own, dual)[0] <= 0)
        v[cone.rows] = own
    return v


def signed_entries(form: ConicForm, dual: bool) -> Array:
    """The sign that its cone forces on each entry, or 0. Such an entry is zero only on a face."""
    signs = np.zeros(len(form.b))
    for cone in form.cones:
        if isinstance(cone, Exponential):
            signs[cone.rows] = (-1, 0, 1) if dual else (0, 1, 1)
        elif isinstance(cone, Semidefinite):
            signs[cone.rows] = np.equal(*np.tril_indices(cone.order))
        elif cone.kind != "zero":
            signs[cone.rows[:, : cone.weights.shape[1] if isinstance(cone, Power) else 1]] = 1
    return signs


def margins(form: ConicForm, v: Array, dual: bool) -> Array:
    """About how far all entries can go at once, each by itself, without leaving their cone."""
    found = np.zeros(len(v))
    for cone in form.cones:
        found[cone.rows] = _MARGINS[cone.kind](cone, v[cone.rows], dual)
    return np.maximum(found, 0.0)


def _power_margins(cone: Power, v: Array, dual: bool) -> Array:
    k, (mean, norm) = cone.weights.shape[1], cone.operands(v, dual)
    share, width = 1 - norm / np.where(mean > 0, mean, np.inf), v.shape[1] - k
    return np.hstack([share * v[:, :k], np.repeat((mean - norm) / math.sqrt(width), width, axis=1)])


def _exponential_margins(cone: Exponential, v: Array, dual: bool) -> Array:
    x, y, z = cone.operands(v, dual)
    curved = (y > 0) & (z > 0)
    log = np.log(np.where(curved, z, 1.0) / np.where(curved, y, 1.0))
    on_x = y * log - x
    on_y = np.minimum(y, on_x / (1 + np.abs(log)))
    on_z = z * np.where(curved, on_x / np.where(curved, on_x + y, 1.0), 1.0)
    return np.column_stack([on_y, on_x, on_z] if dual else [on_x, on_y, on_z])


def _semidefinite_margins(cone: Semidefinite, v: Array, dual: bool) -> Array:
    (i, j), (root, least) = np.tril_indices(cone.order), cone.scaled(v)
    root = np.where(root < np.inf, root, 0.0)
    return least[:, None] / cone.order * root[:, i] * root[:, j]


_MARGINS: dict[str, Callable[..., Array | float]] = {
    "zero": lambda cone, v, dual: np.inf if dual else 0.0,
    "nonnegative": lambda cone, v, dual: v,
    "power": _power_margins,
    "exponential": _exponential_margins,
    "semidefinite": _semidefinite_margins,
}

Moves = list[tuple[Array, Array]]


def _whole(v: Array) -> Array:
    return np.arange(v.shape[1])[None]


def _radial(cone: Cone, v: Array, dual: bool) -> Moves:
    return [(_whole(v), v[:, None])]


def _power(cone: Power, v: Array, dual: bool) -> Moves:
    k, size = cone.weights.shape[1], v.shape[1]
    heads, tail = v[:, :k], v[:, k:]
    mean, norm = cone.operands(v, dual)
    inverse = 1 / np.where(mean > 0, mean, np.inf)
    margin = np.clip(1 - norm * inverse, 0.0, 1.0)
    root = np.sqrt(margin)[:, :, None]
    # An entry of w grows, and the heads with it so that mean^2 - norm^2 stays.
    entries = np.column_stack([np.tile(np.arange(k), (size - k, 1)), np.arange(k, size)])
    growth = np.broadcast_to(mean[:, :, None], (*tail.shape, 1))
    tangents = root * np.dstack([(tail * inverse)[:, :, None] * heads[:, None], growth])
    found = [
        *_radial(cone, v, dual),
        (_whole(heads), (margin * heads)[:, None]),
        (entries, tangents),
    ]
    if k > 1:  # one head grows, and w with the mean
        own = np.dstack([heads[:, None] * np.eye(k), cone.weights[:, :, None] * tail[:, None]])
        found.append((_whole(v), root * own))
    return found


def _exponential(cone: Exponential, v: Array, dual: bool) -> Moves:
    x, y, z = cone.operands(v, dual)
    curved = (y > 0) & (z > 0)
    margin = np.maximum(y * np.log(np.where(curved, z, 1.0) / np.where(curved, y, 1.0)) - x, 0.0)
    root, still = np.sqrt(margin / np.where(curved, margin + y, 1.0)), np.zeros_like(x)
    root = np.where(curved, root, 1.0)
    steps = np.array([[root * y, still, root * z], [margin, still, still]]).transpose(2, 0, 1)
    if dual:  # x = u - v rises as v falls
        steps = steps[:, :, [1, 0, 2]] * [1, -1, 1]
    return [*_radial(cone, v, dual), (_whole(v), steps)]


def _semidefinite(cone: Semidefinite, v: Array, dual: bool) -> Moves:
    """With V = LL', the moves are LWL'."""
    return [(_whole(v), _kronecker(_roots(cone, v)).transpose(0, 2, 1))]


def _roots(cone: Semidefinite, v: Array) -> Array:
    root = np.sqrt(np.maximum(v[:, np.equal(*np.tril_indices(cone.order))], 0.0))
    inverse = 1 / np.where(root > 0, root, np.inf)
    values, vectors = np.linalg.eigh(cone.matrices(v) * inverse[:, None] * inverse[:, :, None])
    return root[:, :, None] * vectors * np.sqrt(np.maximum(values, 0.0))[:, None]


def _kronecker(L: Array) -> Array:
    """For each L of a stack, the matrix of W -> LWL' on the cone's entries."""
    i, j = np.tril_indices(L.shape[1])
    weight = np.where(i == j, math.sqrt(0.5), 1.0)
    first, second = L[:, i] * weight[:, None], L[:, j]
    steps = first.take(i, axis=2) * (second.take(j, axis=2) * weight)
    steps += first.take(j, axis=2) * (second.take(i, axis=2) * weight)
    return steps


_MOVES: dict[str, Callable[..., Moves]] = {
    "zero": lambda cone, v, dual: [],
    "nonnegative": _radial,
    "power": _power,
    "exponential": _exponential,
    "semidefinite": _semidefinite,
}
