"""An affine function's matrix and its value, each with a bound on what rounding took from it.

Both follow the function's own tree, and charge only the operations that may round.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.designs import Design, Part
from mtlopt.linalg.maps import LinearMap, Sized
from mtlopt.linalg.rounding import (
    UNIT,
    accurate_dots,
    accurate_matmul,
    accurate_product,
    gamma,
    lost_in_sum,
)
from mtlopt.threads import spans

# From so many entries, a design's sparse matrix takes too long to form.
_MANY = 100_000
_ROWS_AT_ONCE, _CACHED = 256, 1 << 14


class Enclosed(NamedTuple):
    """A CSR matrix that is within `error` of the exact one, entry by entry; None if it is exact."""

    matrix: Matrix
    error: Matrix | None = None

    def __add__(self, other: "Enclosed") -> "Enclosed":  # type: ignore[override]
        total = self.matrix + other.matrix
        is_exact = total.nnz == self.matrix.nnz + other.matrix.nnz or (
            is_whole(self.matrix) and is_whole(other.matrix)
        )
        own = None if is_exact else UNIT * abs(total)
        return Enclosed(total, summed_errors(self.error, other.error, own))


def stacked(parts: list[Enclosed]) -> Enclosed:
    if len(parts) == 1:
        return parts[0]
    matrix = sp.vstack([part.matrix for part in parts], format="csr")
    if all(part.error is None for part in parts):
        return Enclosed(matrix)
    errors = [sp.csr_array(p.matrix.shape) if p.error is None else p.error for p in parts]
    return Enclosed(matrix, sp.vstack(errors, format="csr"))


def enclosed_matrix(
    affine: Affine, basis: Mapping[str, Matrix], part: Part = "stored"
) -> Enclosed | None:
    """A N, where `basis` holds some variables' rows of N, all zeros and ones; None if it is zero.

    With `part`, centred designs stand uncentred, or nothing counts but what their centring lost.
    """
    terms = [
        Enclosed(basis[name] if factor == 1 else factor * basis[name])
        for name, factor in affine.mix
        if name in basis and part != "lost"
    ]
    for outer, inner in affine.routes:
        centred = _centred(outer)
        if part == "lost" and centred is None:
            continue
        if (below := enclosed_matrix(inner, basis)) is not None:
            terms.append(_product(outer, below, part if centred else "stored"))
    total = sum(terms[1:], terms[0]) if terms else None
    is_zero = total is None or not any(each is not None and each.nnz for each in total)
    return None if is_zero else total


def plain_value(affine: Affine, x: Point, sizes: Mapping[str, Sized]) -> tuple[Array, Array | None]:
    """A x + c, and its error, given what bounds x's own; None if it is exact."""
    z, (size, operations) = affine(x), affine.size(sizes)
    # One more operation, since a function looks for its steepest slope at z +- error, rounded.
    return z, np.broadcast_to(gamma(operations + 1) * size, z.shape) if operations else None


def accurate_value(affine: Affine, x: Point, errors: Point) -> tuple[Array, Array]:
    """A x + c with each product in twice the precision, and its error, for x within `errors`."""
    terms = [
        (term, abs(factor) * errors.get(name, 0.0) + UNIT * (abs(factor) != 1) * np.abs(term))
        for name, factor in affine.mix
        for term in [factor * x[name]]
    ]
    for outer, inner in affine.routes:
        terms += _accurate_images(outer, *accurate_value(inner, x, errors))
    if affine.offset is not None:  # which is itself a rounded difference of the user's numbers
        terms.append((affine.offset, UNIT * np.abs(affine.offset)))
    value, error = np.zeros(affine.shape), np.zeros(affine.shape)
    for term, its_error in terms:
        value, error = value + term, error + its_error + np.abs(lost_in_sum(value, term))
    return value, error


def own_terms(affine: Affine, sizes: Point) -> Array:
    """|A| sizes + |c|, in which each entry meets only the terms that make it up."""
    total = np.zeros(affine.shape) + (0.0 if affine.offset is None else np.abs(affine.offset))
    for name, factor in affine.mix:
        total += abs(factor) * sizes[name]
    for outer, inner in affine.routes:
        below = own_terms(inner, sizes)
        # A design's `forward_size` comes from whole rows.
        total += (
            outer.absolute(below) if isinstance(outer, Design) else outer.forward_size(below).size
        )
    return total


def _accurate_images(outer: LinearMap, value: Array, error: Array) -> list[tuple[Array, Array]]:
    if outer.intercepts:
        return [(outer.forward(value), outer.forward(error))]
    if isinstance(outer, Design) and outer.nonzeros >= _MANY and not sp.issparse(outer.X):
        images = [_dense_image(outer, value)]
    else:
        factors = [outer.factors(_column(value))]
        if design := _centred(outer):
            factors.append(design.factors(_column(value), "lost"))
        images = [accurate_product(left, right.toarray().ravel()) for left, right in factors]
    shaped = [(a.reshape(outer.target), b.reshape(outer.target)) for a, b in images]
    carried = outer.forward_size(error).size if error.any() else 0.0
    return [(shaped[0][0], shaped[0][1] + carried), *shaped[1:]]


def _dense_image(design: Design, W: Array) -> tuple[Array, Array]:
    """The same without a sparse matrix, a few rows at a time, on the features that are in use."""
    used = np.flatnonzero(W.any(axis=1))
    W, (value, error) = W[used], np.zeros((2, *design.target))
    for rows in spans(len(value) * bool(len(used)), max(_ROWS_AT_ONCE, _CACHED // (len(used) + 1))):
        task = None if design.task is None else design.task[rows]
        X = design.X[rows][:, used]
        if task is None:
            value[rows], error[rows] = accurate_matmul(X, W)
        else:
            value[rows], error[rows] = accurate_dots(X.T, W[:, task])
        if design.uncentred is not None:
            raw, means = design.uncentred[0][rows][:, used], design.uncentred[1][used]
            lost = lost_in_sum(raw, -(means[:, 0] if task is None else means[:, task].T))
            more, size = (
                A @ B if task is None else np.einsum("ij,ji->i", A, B[:, task])
                for A, B in ((lost, W), (np.abs(lost), np.abs(W)))
            )
            error[rows] += gamma(len(used)) * size + np.abs(lost_in_sum(value[rows], more))
            value[rows] += more
    return value, error


def _centred(outer: LinearMap) -> Design | None:
    return outer if isinstance(outer, Design) and outer.uncentred is not None else None


def _column(values: Array) -> Matrix:
    return sp.csr_array(values.reshape(math.prod(values.shape), 1))


def _product(outer: LinearMap, inner: Enclosed, part: Part) -> Enclosed:
    def factors(right: Matrix) -> tuple[Matrix, Matrix]:
        return outer.factors(right, part) if isinstance(outer, Design) else outer.factors(right)

    A, B = factors(inner.matrix)
    product, own = sp.csr_array(A @ B), None
    multiplies_exactly = _is_unit(B) or _is_unit(A)
    if np.diff(B.indptr)[A.indices].sum() == product.nnz:  # no two products meet
        own = None if multiplies_exactly else UNIT * abs(product)
    elif not (is_whole(A) and is_whole(B)):
        terms = min(np.diff(A.indptr).max(), np.bincount(B.indices).max())
        is_rounded_once = multiplies_exactly and terms <= 2
        own = UNIT * abs(product) if is_rounded_once else gamma(terms) * (abs(A) @ abs(B))
    if inner.error is None:
        return Enclosed(product, own)
    A, error = factors(inner.error)
    return Enclosed(product, summed_errors(own, abs(A) @ error))


def summed_errors(*errors: Matrix | None) -> Matrix | None:
    present = [error for error in errors if error is not None]
    return sp.csr_array(sum(present[1:], present[0])) if present else None


def _is_unit(matrix: Matrix) -> bool:
    return bool(np.all(np.abs(matrix.data) == 1))


def is_whole(matrix: Matrix) -> bool:
    """Whether its entries are integers so small that 2^32 products of them add exactly."""
    return bool(np.all((np.abs(matrix.data) <= 2**10) & (matrix.data == np.rint(matrix.data))))
