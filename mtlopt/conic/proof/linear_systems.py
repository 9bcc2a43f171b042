"""A proof that Mv + c = 0 has an exact solution near a float one.

Let r = Mv + c, let each entry of v have a width, and let Q = diag(widths) M'R for a square R. If
the least singular value of Q is at least s > 0, then R is invertible, and Q'w = -R'r has a solution
with |w| <= |R'r| / s. Then v + widths * w solves the system exactly.

An equation that has an entry of v to itself (a singleton, such as a bound's multiplier) is left out
of Q. That entry moves last, and cancels the residual and whatever the other moves have added.

The widths and R come from the witness. Poor ones give a wide enclosure or none, never a false one.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.rounding import (
    DEPENDENT,
    accurate_matmul,
    accurate_product,
    gamma,
    power_of_two,
)
from mtlopt.linalg.singular_values import least_singular_value

#: The equation that is dropped must be this share of the largest in its combination. Otherwise a
#: large multiple of two near twins could hide any third equation in its rounding.
LEAST_SHARE = 2.0**-10
#: The most entries of Q'Q that are formed.
MOST_GRAM_ENTRIES = 30_000_000
# An entry solves an equation alone if it is at least this share of that column of Q.
_ALONE = 1e-2
_MOST_ACCURATE_TERMS = 2_000_000
# Beyond these, products overflow or underflow in twice the precision.
_SMALLEST, _LARGEST = 1e-140, 1e140


class Combinations(NamedTuple):
    """Some equations, and for each a column of `vectors` that combines it with others."""

    equations: Array
    vectors: Matrix


class Preconditioner(NamedTuple):
    """The widths and R.

    Attributes:
        widths: The share of the move that each entry takes.
        aliased: Equations that follow from the others but for rounding, and are dropped.
        combined: The columns in which R is not the identity.
    """

    widths: Array
    aliased: Combinations
    combined: Combinations


def no_combinations(count: int) -> Combinations:
    return Combinations(np.zeros(0, int), sp.csc_array((count, 0)))


def own_vector(given: Array, size: int) -> Array:
    """A private copy. Zero stands in for what is not usable, and is judged like anything else."""
    copy = np.array(given, dtype=float)
    if copy.shape != (size,) or not (np.abs(copy) < _LARGEST).all():
        return np.zeros(size)
    return np.where(np.abs(copy) < _SMALLEST, 0.0, copy)


def own_preconditioner(given: Preconditioner | None, shape: tuple[int, int]) -> Preconditioner:
    """Likewise, for a matrix M of this shape."""
    count, size = shape
    if given is None:
        return Preconditioner(np.zeros(size), no_combinations(count), no_combinations(count))

    def own(part: Combinations) -> Combinations:
        equations, vectors = np.array(part.equations, int), sp.csc_array(part.vectors, copy=True)
        vectors.sum_duplicates()
        vectors.data = own_vector(vectors.data, vectors.nnz)
        is_usable = vectors.shape == (count, *equations.shape) and equations.size
        if is_usable and equations.min() >= 0 and equations.max() < count:
            return Combinations(equations, vectors)
        return no_combinations(count)

    return Preconditioner(
        np.abs(own_vector(given.widths, size)), own(given.aliased), own(given.combined)
    )


def residual(M: Matrix, v: Array, c: Array) -> tuple[Array, Array]:
    """Mv + c in twice the precision, and its errors."""
    return accurate_product(sp.hstack([M, c[:, None]], format="csr"), np.append(v, 1.0))


def radius(
    M: Matrix, c: Array, v: Array, preconditioner: Preconditioner, c_error: Array | float = 0.0
) -> float:
    """A bound on |w|, with v + widths * w an exact solution; infinite if none is proved.

    It holds for every c within `c_error` of the given one.
    """
    widths, aliased, combined = preconditioner
    named = np.concatenate([aliased.equations, combined.equations])
    if len(np.unique(named)) < len(named):
        return math.inf
    if aliased.equations.size:
        # An entry that is zero and stays zero is in no equation.
        terms = sp.vstack([M.T.tocsr()[(v != 0) | (widths != 0)], c[None]], format="csr")
        if not are_dependent(terms, aliased).all() or combined.vectors[aliased.equations].nnz:
            return math.inf
    r, r_error = residual(M, v, c)
    r_error = r_error + c_error
    # An equation in which nothing moves must hold already.
    moving, widths, r_bound = sp.csr_array(M.T)[widths > 0], widths[widths > 0], np.abs(r) + r_error
    is_plain = np.ones(len(c), bool)
    is_plain[named] = False
    is_fixed = np.bincount(moving.indices, minlength=len(c)) == 0
    if r_bound[is_plain & is_fixed].any() or is_fixed[combined.equations].any():
        return math.inf
    weighted = sp.csr_array(sp.diags_array(widths) @ moving)
    if weighted.nnz < moving.nnz:  # an entry was lost to underflow
        return math.inf
    # Q has the equations that are neither dropped nor left to a singleton, then the combinations.
    pivots = singleton_pivots(weighted) * is_plain
    pivots[combined.vectors.indices] = 0.0
    is_last = pivots > 0
    is_plain &= ~is_fixed & ~is_last
    Q, errors, first_bound = weighted[:, is_plain], np.zeros(is_plain.sum()), r_bound[is_plain]
    if combined.equations.size:
        image, error = products(moving, combined.vectors)
        mixed, mixed_error = accurate_product(sp.csr_array(combined.vectors.T), r)
        mixed_error += (1 + gamma(len(c))) * (abs(combined.vectors).T @ r_error)
        Q = sp.hstack([Q, sp.diags_array(widths) @ image], format="csr")
        first_bound = np.append(first_bound, np.abs(mixed) + mixed_error)
        errors = np.append(errors, (1 + gamma(len(v))) * (widths @ error))
    first = _shortest(Q, errors, first_bound)
    # Each singleton moves by its residual, plus what the first move added to it, over its pivot.
    coupling = abs(weighted[np.diff(moving.indptr) > 1][:, is_last]) / pivots[is_last]
    # A matrix's norm is at most the root of its largest row sum times its largest column sum.
    norm = math.sqrt(math.prod(coupling.sum(axis).max(initial=0.0) for axis in (0, 1)))
    last = length(r_bound[is_last] / pivots[is_last]) + first * norm
    return (1 + gamma(len(v) + len(c) + 8)) * (first + last) if first < math.inf else math.inf


def singleton_pivots(Q: Matrix) -> Array:
    """For each column, its largest entry that is alone in its row; 0 if that is small beside it."""
    singletons, pivots = Q.indptr[:-1][np.diff(Q.indptr) == 1], np.zeros(Q.shape[1])
    np.maximum.at(pivots, Q.indices[singletons], np.abs(Q.data[singletons]))
    return np.where(pivots >= _ALONE * np.sqrt(Q.power(2).sum(axis=0)), pivots, 0.0)


def gram_entries(Q: Matrix) -> float:
    """At least the number of entries of Q'Q."""
    return min(float(np.sum(np.diff(sp.csr_array(Q).indptr) ** 2.0)), Q.shape[1] ** 2)


def _shortest(Q: Matrix, errors: Array, r_bound: Array) -> float:
    """A bound on the shortest w with Q'w = r, if |r| <= r_bound.

    Each entry of Q has been rounded once, and before that each column was within its error.
    """
    if not Q.shape[1]:
        return 0.0
    # Scaling by powers of two is exact, and is a part of R.
    scale = 1 / power_of_two(np.sqrt(Q.power(2).sum(axis=0)))
    Q = sp.csr_array(Q @ sp.diags_array(scale))[np.diff(Q.indptr) > 0]
    if not (Q.nnz and np.isfinite(Q.data).all()) or gram_entries(Q) > MOST_GRAM_ENTRIES:
        return math.inf
    least = least_singular_value(Q) - gamma(2) * length(Q.data) - length(scale * errors)
    return (1 + gamma(8)) * length(scale * r_bound) / least if least > 0 else math.inf


def are_dependent(T: Matrix, null: Combinations) -> Array:
    """For each null vector, whether it shows that its own column of T depends on those kept."""
    sizes = abs(null.vectors)
    image, error = products(T, null.vectors)
    excess = abs(image) + error - DEPENDENT * (abs(T) @ sizes)
    shares = sp.diags_array(abs(T).max(axis=0).toarray().ravel()) @ sizes
    own = shares[null.equations].diagonal()
    is_alone = (sizes[null.equations] > 0).sum(axis=0) == 1
    is_large = (own > 0) & (own >= LEAST_SHARE * shares.max(axis=0).toarray().ravel())
    return is_alone & is_large & (excess.max(axis=0).toarray().ravel() <= 0)


def products(T: Matrix, vectors: Matrix) -> tuple[Matrix, Matrix]:
    """T @ vectors in twice the precision, or with many vectors in less; and its errors."""
    T, images, errors = sp.csc_array(T), [], []
    if np.diff(T.indptr)[vectors.indices].sum() > _MOST_ACCURATE_TERMS:
        used = np.unique(vectors.indices)
        factors = [sp.csr_array(T[:, used]), sp.csr_array(vectors)[used]]
        if 20 * factors[0].nnz > math.prod(factors[0].shape):
            factors = [factor.toarray() for factor in factors]
        image, error = accurate_matmul(*factors)
        return sp.csc_array(image), sp.csc_array(error)
    for start, end in zip(vectors.indptr, vectors.indptr[1:], strict=False):
        part = T[:, vectors.indices[start:end]].tocsr()
        image, error = accurate_product(part, vectors.data[start:end])
        images.append(sp.csr_array(image[None]))
        errors.append(sp.csr_array(error[None]))
    return sp.vstack(images).T, sp.vstack(errors).T


def length(v: Array) -> float:
    """At least the Euclidean norm, also where each entry has been rounded once."""
    return (1 + gamma(len(v) + 4)) * float(scipy.linalg.norm(v, check_finite=False))
