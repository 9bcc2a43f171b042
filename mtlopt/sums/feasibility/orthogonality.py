"""Making duals orthogonal to the free directions M, as the check needs and no scaling achieves.

The dual y takes the least change that does so, under an affine scaling: the diagonal D is small
where an entry is near the edge of its conjugate's domain.

    y -= D M (M'D M)^-1 M'y

The check then repeats that step in exact arithmetic, so the basis of M goes into the witness, with
the roots of D as its widths.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import check_time
from mtlopt.linalg.affine import Point
from mtlopt.linalg.least_squares import NormalEquations, densified_if_full, scaled
from mtlopt.linalg.maps import LinearMap
from mtlopt.sums.feasibility.gram_schmidt import Basis, conditioned
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.basic_duals import BasicDuals
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.witness import Witness

_MOST_ENTRIES = 100_000_000
_MOST_ROUNDS = 16
# While no entry of D has changed by more than this factor, the last factorisation serves.
_SIMILAR = 4.0
# Below this least eigenvalue of the scaled M'D M, the check's box would cost noticeable digits.
_ILL_CONDITIONED = 1e-8
# The share of a typical dual that an entry is given, to take it off the edge of its cone.
_INWARD = 1e-10
# A projection that leaves this share of an entry, or of a component, has cancelled it.
_CANCELLED = 1e-12

Sizes = Mapping[str, Array | float]


class Projection:
    """It keeps its factorisation and its basis from one dual to the next.

    Args:
        flowing: The summands whose duals will yet take on flows, and so must not be fixed at zero.
    """

    _columns: Any

    def __init__(self, form: Form, free: FreeDirections, flowing: Collection[str] = ()) -> None:
        self.form, self.free = form, free
        self._summands = [summand for summand in form.summands if summand.name in free.shapes]
        self._sizes = {s.name: form.size_of(s) for s in self._summands}
        if free.shapes:
            self._reset()
            self._may_vanish = free.joined({name: np.ones(()) for name in flowing}) == 0
            sets = (s for s in self._summands if s.function.indicator)
            both_ways = {s.name: s.function.dual_radius(self._sizes[s.name]) for s in sets}
            self._is_equation = free.joined(both_ways) > 0

    def witness(self, duals: Point, sizes: Sizes) -> Witness:
        """For admissible duals, of arguments of these sizes. It has no point."""
        if not self.free.shapes:
            return Witness({}, duals)
        given = self.free.joined(duals)
        y, D = self._settled(given, sizes)
        if (nulls := self._basis.null_residuals) and not nulls.hold((y != 0) | (D > 0)).all():
            self._reset()
            y, D = self._settled(given, sizes)
        # Entries on their edges cannot move, and too few others may be left.
        if not self._is_conditioned(D) and (inside := self._moved_inward(y, sizes)) is not None:
            self._reset()
            y, D = self._settled(given := inside, sizes)
        support = np.zeros(0, bool)
        for _ in range(4):  # a better basis may show that more entries must be zero
            earlier, support = support, (y != 0) | (D > 0)
            if self._is_conditioned(D) or np.array_equal(earlier, support):
                break
            for basis in conditioned(self.form, self.free, D, support):
                self._use(basis)
                if self._is_conditioned(D):
                    break
            y, D = self._settled(given * support, sizes, support)
        return Witness(
            {},
            {**duals, **self.free.split(y)},
            widths=self.free.split(np.sqrt(D)),
            preconditioner=self._basis.preconditioner,
            aliasing=self._basis.aliasing,
        )

    def without_aliased(self, x: Point) -> Point:
        """The same point, moved along the null vectors until each one's own variable is zero."""
        if not self.free.shapes or (basis := self._basis).aliasing is None:
            return x
        assert basis.null_residuals is not None and basis.moves is not None
        (fixed, vectors), everywhere = basis.aliasing, np.ones(len(self._component), bool)
        holds = basis.null_residuals.hold(everywhere)
        chosen = np.flatnonzero(holds & ~self.free.shifts_rows(vectors))
        chosen = chosen[np.argsort(fixed[chosen])]
        chosen = chosen[fixed[chosen] >= self.free.n_levels]
        if not (entries := self.free.entries(fixed[chosen])):
            return x
        lengths = np.array([x[name][position] for name, position in entries])
        move = basis.moves[:, chosen] @ (lengths / vectors[fixed[chosen], chosen])
        moved = {n: x[n] - (N @ move).reshape(x[n].shape) for n, N in self.free.basis.items()}
        for name, position in entries:
            moved[name][position] = 0.0
        return {**x, **moved}

    def _reset(self) -> None:
        self._use(Basis(self.free.columns))
        self._component = self.free.columns.row_component
        # Such a column is well conditioned, and dependent all the same.
        self._is_suspect = self.free.count > self.free.n_constants and self.form.has_noise

    def _use(self, basis: Basis) -> None:
        self._is_suspect = False
        self._basis, self._is_kept = basis, np.ones(self.free.count, bool)
        if basis.aliasing is not None:
            self._is_kept[basis.aliasing.fixed] = False
        self._columns, self._matrix = basis.columns, basis.columns.matrix
        if not self._is_orthogonal:
            self._matrix = densified_if_full(
                scaled(self._matrix, np.ones(self._matrix.shape[0]), 1.0 * self._is_kept)
            )
        self._factor: tuple[Array, Any] | None = None

    @property
    def _is_orthogonal(self) -> bool:
        return self._basis.columns.is_orthogonal and bool(self._is_kept.all())

    def _is_conditioned(self, D: Array) -> bool:
        if self._is_suspect or self._is_orthogonal or not D.any():
            return not (self._is_suspect and D.any())
        equations = self._factorized(D)[1]
        return equations is None or equations.least_eigenvalue > _ILL_CONDITIONED

    def _settled(self, y: Array, sizes: Sizes, support: Array | bool = True) -> tuple[Array, Array]:
        """The projection and its D, repeated while it takes entries to near their edges."""
        given, D = y, self._scaling(y) * support
        for _ in range(3):
            y, D = self._projected(y, given, self._factorized(D)[0], sizes)
            if y is given or np.all(1e4 * (left := self._scaling(y) * (D > 0)) >= D):
                break
            D = left
        return y, D

    def _projected(self, y: Array, given: Array, D: Array, sizes: Sizes) -> tuple[Array, Array]:
        columns, previous = self._columns, math.inf
        first = np.maximum(columns.magnitudes(y), np.finfo(float).tiny)
        for _ in range(_MOST_ROUNDS):
            if self.free.is_large:
                check_time()
            residual = columns.adjoint(y) * self._is_kept
            is_off = np.abs(residual) > EPSILON * columns.magnitudes(y)
            size = float(np.max(np.abs(residual) / first, where=is_off, initial=0.0))
            if not 0 < size < 0.9 * previous:
                break
            D = self._factorized(D)[0]
            moved = y - D * self._direction(residual, D)
            y = self._admissible(moved, sizes)
            # An entry that left its cone, or was cancelled, is held at zero from now on.
            is_held = ((y != moved) | self._cancelled(y, given, sizes)) & (D > 0)
            y, D = np.where(is_held, 0.0, y), D * ~is_held if is_held.any() else D
            previous = math.inf if is_held.any() else size
        return y, D

    def _direction(self, residual: Array, D: Array) -> Array:
        """M (M'D M)^-1 times the residual."""
        if (equations := self._factorized(D)[1]) is not None:
            return self._matrix @ equations.polished(residual)
        squares = self._columns.squared_lengths(D)
        return self._matrix @ np.divide(residual, squares, out=0 * squares, where=squares > 0)

    def _cancelled(self, y: Array, given: Array, sizes: Sizes) -> Array:
        """Those that only an exact zero fits: entries of one sign, and whole components."""
        if not (is_tiny := np.abs(y) < _CANCELLED * np.abs(given)).any():
            return is_tiny
        rows = self._component
        is_gone = np.bincount(rows, np.abs(y)) < _CANCELLED * np.bincount(rows, np.abs(given))
        return (is_gone[rows] & self._may_vanish) | (is_tiny & (self._inward(sizes) != 0))

    def _moved_inward(self, y: Array, sizes: Sizes) -> Array | None:
        is_ray = all(s.function.indicator for s in self.form.summands)  # whose gain may be tiny
        if is_ray or not (inward := self._inward(sizes) * (y == 0)).any():
            return None
        units = self.free.joined(self._sizes)
        return y + inward * _INWARD * np.mean(np.abs(y) * units) / units

    def _inward(self, sizes: Sizes) -> Array:
        """The sign of each entry that may have only one, and 0 for the others."""
        ones = np.ones(len(self._component))
        return 1.0 * (self._admissible(ones, sizes) != 0) - (self._admissible(-ones, sizes) != 0)

    def _admissible(self, y: Array, sizes: Sizes) -> Array:
        parts = self.free.split(y)
        return self.free.joined(
            {s.name: s.function.admissible(parts[s.name], sizes[s.name]) for s in self._summands}
        )

    def _scaling(self, y: Array) -> Array:
        parts, sizes = self.free.split(y), self._sizes

        def of(s: Summand) -> Array:
            return s.weight * s.function.dual_scaling(parts[s.name] / s.weight, sizes[s.name])

        D = self.free.joined({s.name: of(s) for s in self._summands})
        if self._is_equation.any():  # whose duals move at no cost, even from zero
            units = self.free.joined(sizes)
            D = np.maximum(D, self._is_equation * np.mean(np.abs(y) * units) / units**2)
        D *= self._component < self.free.count
        return D / (D.max() or 1.0)

    def _factorized(self, D: Array) -> tuple[Array, Any]:
        """A similar D, and its equations; None where they are diagonal."""
        last = self._factor
        if last is None or (
            D is not last[0] and np.any(np.maximum(D, last[0]) > _SIMILAR * np.minimum(D, last[0]))
        ):
            last = self._factor = None  # which frees its memory first
            last = self._factor = D, self._equations(D)
        return last

    def _equations(self, D: Array) -> Any:
        return None if self._is_orthogonal else NormalEquations(self._matrix, D)


def refuse_if_too_many(form: Form, basic: Point) -> None:
    """Of the free directions that these masks leave."""
    routes = [route for s in form.summands for route in s.argument.routes if route.map.per_task]

    def is_too_many(X: LinearMap, rows: int) -> bool:
        return max(X.nonzeros * rows // X.source[0], rows**2) > _MOST_ENTRIES

    if not any(is_too_many(X, X.source[0]) for X, _ in routes):  # even with every feature free
        return
    for name, columns in BasicDuals(form, basic).free.items():
        shape = form.shapes[name]
        rows = np.count_nonzero(np.diff(columns.indptr).reshape(-1, shape[-1]).any(axis=1))
        if any(is_too_many(X, int(rows)) for X, inner in routes if name in inner.names):
            raise ValueError(
                f"no penalty bounds {columns.shape[1]:,} directions in {rows:,} features, which is "
                "too many to certify: add a small ridge"
            )
