"""A conic form with the sizes that its data suggest, which guide a solve. No check reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.algebra.natural_sizes import Sizes, natural_sizes
from mtlopt.conic.check import ConicForm
from mtlopt.conic.proof.cones import Cone

# A bound this many times beyond its row's other terms may stand for no bound at all.
_FAR = 1e3
_MOST_REFITS = 3


@dataclass(frozen=True, eq=False)
class SizedForm(ConicForm):
    """`sizes` leave out far bounds and columns of noise, and `outer_sizes` leave out nothing."""

    sizes: Sizes
    outer_sizes: Sizes


def sized_form(
    P: Matrix | None,
    c: Array,
    d: float,
    A: Matrix,
    b: Array,
    cones: Sequence[Cone],
    auxiliary: Array | None = None,
    nonnegative: bool = False,
) -> SizedForm:
    P, A = sp.csr_array((len(c), len(c)) if P is None else P), sp.csr_array(A)
    for matrix in (P, A):  # or SciPy would sort them later, in place
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    auxiliary = np.zeros(len(c), bool) if auxiliary is None else auxiliary
    cones = tuple(cone for cone in cones if cone.rows.size)
    form = ConicForm(P, c, d, A, b, cones, auxiliary, nonnegative)
    ties = _ties(form)
    alike = [cone.rows[:, 1:] for cone in cones if cone.kind == "exponential"]
    pairs = np.vstack([np.zeros((0, 2), int), *alike])

    def fit(matrix: Matrix, bounds: Array) -> Sizes:
        return natural_sizes(P, c, matrix, bounds, ties, pairs)

    sizes = outer = fit(A, b)
    is_far, is_inequality = np.zeros(len(b), bool), form.rows_of("nonnegative")
    for _ in range(_MOST_REFITS):
        terms = abs(A) @ sizes.variables
        is_bound = is_inequality & (b > 0) & (terms > 0) & ~is_far
        # Far bounds inflate the sizes, so they may show only by how near the others then seem.
        is_odd = ((b != 0) & ~is_far & (_FAR * np.abs(b) < terms)) | (is_bound & (b > _FAR * terms))
        if not (is_odd.any() and (more := is_bound & (b > terms)).any()):
            break
        trial = fit(A, b * ~(is_far | more))
        if not (more := more & (b > _FAR * (abs(A) @ trial.variables))).any():
            break
        sizes, is_far = trial, is_far | more
    if (telling := _telling_entries(form, sizes)) is not None:
        sizes = fit(telling, b * ~is_far)
    rows = np.where(is_far, np.maximum(b, sizes.rows), sizes.rows)
    return SizedForm(**vars(form), sizes=sizes._replace(rows=rows), outer_sizes=outer)


def _telling_entries(form: ConicForm, sizes: Sizes) -> Matrix | None:
    """A, without the entries that are too small to say anything of their variable's size.

    A column of rounding noise suggests a huge variable. That is refuted by its bounds, or by a
    linear row in which nothing could cancel it. None if no size is refuted.
    """
    A, count = form.A.tocoo(), len(form.b)
    terms, largest = np.abs(A.data) * sizes.variables[A.col], np.zeros(count)
    np.maximum.at(largest, A.row, terms)
    is_largest = terms == largest[A.row]
    others = (np.abs(form.b) + np.bincount(A.row, terms * ~is_largest, count))[A.row]
    is_inequality = form.rows_of("nonnegative")[A.row]
    is_bound = is_inequality & (np.diff(form.A.indptr) == 1)[A.row]
    is_linear = is_inequality | form.rows_of("zero")[A.row]

    def least(where: Array) -> Array:
        found = np.full(len(form.c), np.inf)
        np.minimum.at(found, A.col[where], others[where] / np.abs(A.data[where]))
        return found

    box = np.maximum(least(is_bound & (A.data > 0)), least(is_bound & (A.data < 0)))
    most = least(is_linear & ~is_bound & is_largest & (others > 0))
    most = np.minimum(most, np.where(box > 0, box, np.inf))
    is_refuted = sizes.variables > _FAR**2 * most
    if not is_refuted.any():
        return None
    is_lost = is_refuted[A.col] & (_FAR * np.abs(A.data) * most[A.col] < others)
    return sp.csr_array((A.data * ~is_lost, A.coords), A.shape)


def _ties(form: ConicForm) -> Matrix:
    count = len(form.b)
    ties = [sp.csr_array((count, 0))]
    for cone in form.cones:
        each = np.broadcast_to(cone.ties(), (*cone.rows.shape, cone.ties().shape[2]))
        which, entry, k = each.nonzero()
        places = cone.rows[which, entry], which * each.shape[2] + k
        ties.append(sp.csr_array((each[which, entry, k], places), (count, each[:, 0].size)))
    return sp.hstack(ties)
