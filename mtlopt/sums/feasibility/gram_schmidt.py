"""A preconditioner for the free directions M, and null vectors for the columns that need them.

A column is *weak* if it is nearly a combination of those before it, as the pivots of the Gram
matrix's LDL' factorisation show. It gives way to its residual from a regression on the strong ones,
found with extra precision. If that residual is only the data's rounding, the regression is a null
vector. Otherwise it is a column of the preconditioner, and the search goes on: this is block
Gram-Schmidt with reorthogonalisation.

Columns that share no row are regressed together, in one right-hand side.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.blocks import components, gram
from mtlopt.linalg.cholesky import REGULARIZATION, sparse_ldl
from mtlopt.linalg.least_squares import NormalEquations, densified_if_full, scaled
from mtlopt.sums.algebra.enclosures import Enclosed
from mtlopt.sums.form import Form
from mtlopt.sums.proof.aliasing import Aliasing, NullResiduals, spares_intercepts
from mtlopt.sums.proof.correction import Columns
from mtlopt.sums.proof.free_directions import FreeDirections, accurately_times

# Of a column's squared length, what a weak one has left beside the earlier ones.
_WEAK = 1e-4
# Of its centred length, the most that a column has left if it is to count as dependent.
_DEPENDENT = 1e-8
# Of its raw length, the most that centring leaves of a column that is constant to rounding.
_CONSTANT = 2e-15
_ROUNDS, _MOST_FLOPS, _MOST_ENTRIES = 12, 3e9, 3e7


class Basis(NamedTuple):
    """The columns of M R, and what a witness says of them.

    Attributes:
        null_residuals: Of the null vectors, which may hold on some rows only.
        moves: The null vectors in the form's own, centred variables.
    """

    columns: Columns
    preconditioner: Matrix | None = None
    aliasing: Aliasing | None = None
    null_residuals: NullResiduals | None = None
    moves: Matrix | None = None


def conditioned(form: Form, free: FreeDirections, weights: Array, rows: Array) -> Iterator[Basis]:
    """A basis, and a better one for these weights. Null vectors need hold on `rows` only."""
    search = _GramSchmidt(free, weights, raw := free.uncentred(form))
    nulls = _Nulls(free, raw, rows)
    # Dependence owes nothing to the weights, and rows of tiny weight would hide theirs.
    squares = free.columns.matrix.power(2).sum(axis=1)
    search.run(
        np.divide(1, squares, out=np.zeros(len(rows)), where=(weights > 0) & (squares > 0)), nulls
    )
    yield (basis := Basis(search.columns, search.preconditioner, *nulls.all()))
    search.run(weights, None)
    yield basis._replace(columns=search.columns, preconditioner=search.preconditioner)


class _GramSchmidt:
    def __init__(self, free: FreeDirections, weights: Array, raw: Enclosed) -> None:
        # Centring may part a column from the intercepts, which its null vector needs.
        self._components = components(abs(free.columns.matrix) + abs(raw.matrix))
        self._free, self._raw, self.columns = free, raw.matrix, free.columns
        self.preconditioner: Matrix | None = None
        self._is_open = free.columns.squared_lengths(weights) > 0

    def run(self, weights: Array, nulls: "_Nulls | None") -> None:
        free, is_open = self._free, self._is_open
        identity = sp.eye_array(free.count, format="csc")
        lengths = np.sqrt(free.columns.squared_lengths(weights)) / free.columns.scales
        raw_lengths = np.sqrt(self._raw.power(2).T @ weights) * bool(nulls)
        constant = np.flatnonzero(is_open & (lengths < _CONSTANT * raw_lengths))
        lengths[constant] = np.inf
        for count in range(_ROUNDS):
            check_time()
            columns, R = self.columns, self.preconditioner
            R = identity if R is None else R
            weak = np.union1d(_weak(columns, weights, is_open), constant[:0] if count else constant)
            packed = _Packed(weak, *self._components)
            if not len(weak) or not packed.is_affordable(columns.matrix):
                return
            regression = _Regression(
                columns, weights, R, np.setdiff1d(np.flatnonzero(is_open), weak)
            )
            vectors = packed.packed(R)
            residuals = columns.matrix @ packed.units(1 / columns.scales[weak])
            for _ in range(2):  # the second pass refines
                change, residuals = regression(residuals)
                vectors = vectors - change
            is_tiny = packed.lengths(residuals, weights) <= _DEPENDENT * lengths[weak]
            if nulls and is_tiny.any():
                is_open[nulls.found(packed, vectors, is_tiny, regression, weights)] = False
            if not is_open[weak].any():
                return
            R = (R - R[:, weak] @ identity[weak]) + packed.unpacked(vectors) @ identity[weak]
            self.preconditioner = sp.csr_array(R)
            self.columns = Columns(*free.times(self.preconditioner))


def _weak(columns: Columns, weights: Array, is_open: Array) -> Array:
    chosen = np.flatnonzero(is_open)
    lengths = np.sqrt(columns.squared_lengths(weights)[chosen])
    Q = densified_if_full(
        scaled(columns.matrix[:, chosen], np.sqrt(weights), 1 / np.where(lengths > 0, lengths, 1.0))
    )
    G = sp.csc_array(gram(Q)) + REGULARIZATION * sp.eye_array(len(chosen), format="csc")
    factor = sparse_ldl(G, "NATURAL")
    return chosen[factor.U.diagonal()[factor.perm_c] < _WEAK]


class _Packed:
    """Vectors for some columns, where those of different components share a dense column."""

    def __init__(self, columns: Array, component: Array, row_component: Array) -> None:
        self._row_component = row_component
        self.columns, self._component, own = columns, component, component[columns]
        order = np.argsort(own, kind="stable")
        self._slot = np.empty(len(columns), np.intp)
        self._slot[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
        self.width = int(self._slot.max(initial=0)) + 1
        self._owner = np.full((len(component) + 1, self.width), -1)
        self._owner[own, self._slot] = np.arange(len(columns))

    def is_affordable(self, M: Matrix) -> bool:
        return M.nnz * self.width <= _MOST_FLOPS and max(M.shape) * self.width <= _MOST_ENTRIES

    def packed(self, vectors: Matrix) -> Array:
        """Of a matrix with a column for each of M's, only the chosen ones count."""
        entries, packed = vectors.tocoo(), np.zeros((len(self._component), self.width))
        place = np.full(len(self._component), -1)
        place[self.columns] = np.arange(len(self.columns))
        is_chosen = place[entries.col] >= 0
        own = place[entries.col[is_chosen]]
        packed[entries.row[is_chosen], self._slot[own]] = entries.data[is_chosen]
        return packed

    def units(self, lengths: Array | float) -> Array:
        """Each chosen column's own unit vector, times its length."""
        packed = np.zeros((len(self._component), self.width))
        packed[self.columns, self._slot] = lengths
        return packed

    def unpacked(self, packed: Array, wanted: Array | None = None) -> Matrix:
        wanted = np.ones(len(self.columns), bool) if wanted is None else wanted
        owner = self._owner[self._component]
        rows, slots = np.nonzero(packed * (owner >= 0) * wanted[owner])
        places = rows, np.cumsum(wanted)[owner[rows, slots]] - 1
        return sp.csr_array((packed[rows, slots], places), (len(packed), int(wanted.sum())))

    def shares(self, terms: Array) -> Array:
        """Each term's size over the largest of its vector's; 1 for the vector's own column."""
        largest = np.full(self._owner.shape, np.finfo(float).tiny)
        np.maximum.at(largest, self._component, np.abs(terms))
        return np.maximum(np.abs(terms) / largest[self._component], self.units(1.0))

    def lengths(self, images: Array, weights: Array) -> Array:
        """Of each vector's image, from the packed ones."""
        places = self._row_component, np.arange(len(weights))
        sums = sp.csr_array((weights, places), (len(self._owner), len(weights))) @ images**2
        return np.sqrt(sums[self._component[self.columns], self._slot])


class _Regression:
    """On the strong columns of M R."""

    def __init__(self, columns: Columns, weights: Array, R: Matrix, strong: Array) -> None:
        self._B, self._weights = densified_if_full(columns.matrix[:, strong]), weights
        self._equations = NormalEquations(self._B, weights)
        self._R, self._strong, self._scales = R, strong, columns.scales[strong, None]

    def __call__(self, targets: Array) -> tuple[Array, Array]:
        """The coefficients of M's own columns, and the residuals."""
        coefficients = self._equations.solve(self._B.T @ (self._weights[:, None] * targets))
        spread = np.zeros((self._R.shape[1], targets.shape[1]))
        spread[self._strong] = self._scales * coefficients
        return self._R @ spread, targets - self._B @ coefficients


class _Nulls:
    """The null vectors found so far. They are those of the user's own, uncentred M."""

    def __init__(self, free: FreeDirections, raw: Enclosed, rows: Array) -> None:
        self._free, self._raw, self._rows = free, raw, rows
        self._found: list[tuple[Aliasing, NullResiduals, Matrix]] = []

    def _residuals(self, aliasing: Aliasing) -> NullResiduals:
        return NullResiduals(self._raw, aliasing, self._free.is_rotated)

    def found(
        self,
        packed: _Packed,
        centred: Array,
        wanted: Array,
        regression: _Regression,
        weights: Array,
    ) -> Array:
        """The columns, among those wanted, whose regressions the convention accepts."""
        raw = self._raw
        lengths, left = np.sqrt(raw.matrix.power(2).T @ weights)[:, None], wanted.copy()
        n_constants = self._free.n_constants
        for vectors in _attempts(raw, centred, regression, lambda v: packed.shares(v * lengths)):
            aliasing = Aliasing(packed.columns[left], packed.unpacked(vectors, left))
            null_residuals = self._residuals(aliasing)
            holds = null_residuals.hold(self._rows) & spares_intercepts(aliasing, n_constants)
            moves = packed.unpacked(np.vstack([centred[:n_constants], vectors[n_constants:]]), left)
            if holds.all():
                self._found.append((aliasing, null_residuals, moves))
            elif holds.any():
                some = Aliasing(aliasing.fixed[holds], aliasing.vectors[:, holds])
                self._found.append((some, self._residuals(some), moves[:, holds]))
            left[np.flatnonzero(left)[holds]] = False
            if not left.any():
                break
        return packed.columns[wanted & ~left]

    def all(self) -> tuple[Aliasing, NullResiduals, Matrix] | tuple[()]:
        if len(self._found) < 2:
            return self._found[0] if self._found else ()
        parts, _, moves = zip(*self._found, strict=True)
        fixed, vectors = zip(*parts, strict=True)
        aliasing = Aliasing(np.concatenate(fixed), sp.hstack(vectors, format="csr"))
        return aliasing, self._residuals(aliasing), sp.hstack(moves, format="csr")


def _attempts(
    raw: Enclosed, vectors: Array, regression: _Regression, shares: Callable[[Array], Array]
) -> Iterator[Array]:
    """Ever more careful null vectors. Refinement also carries the means into the intercepts."""

    def refined(vectors: Array, steps: int, support: Array | bool, is_accurate: bool) -> Array:
        for _ in range(steps):
            check_time()
            if is_accurate:
                images = accurately_times(raw, sp.csr_array(vectors)).matrix.toarray()
            else:
                images = raw.matrix @ vectors
            vectors = vectors - support * regression(images)[0]
        return vectors

    for is_accurate in False, True:
        vectors = refined(vectors, 3, True, is_accurate)
        # A column with no part in a dependence needs an exact zero, as some rows have no other.
        for least in (1e-10, 1e-15)[: 1 + is_accurate]:
            support = shares(vectors) > least
            mantissas, exponents = np.frexp(vectors * support)
            # Rounded to single precision, since they are often 1 and -1.
            yield np.ldexp(np.rint(np.ldexp(mantissas, 24)), exponents - 24)
            yield refined(vectors * support, 1 + 2 * is_accurate, support, is_accurate)
