"""The sizes that a conic problem's data suggest, in any units. No check reads them.

Least squares on the logarithms (Curtis and Reid, 1972) of

    |A_ij| x_j = |b_i| = row_i,    |c_j| x_j = P_jj x_j^2 = objective

over the entries that are not zero. Rescaling a variable, a row or the objective rescales the
answer in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.form import ConicForm
from mtlopt.conic.proof.cones import Cone

# A bound this many times beyond its row's other terms may stand for no bound at all.
_FAR = 1e3
_MOST_REFITS, _MOST_LSQR_STEPS = 3, 500
# The weight of the equations which say that an exponential cone's y and z have one size.
_ALIKE = 0.1


class Sizes(NamedTuple):
    variables: Array
    rows: Array
    objective: float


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
    sizes = outer = _fitted(form, A, b)
    is_far, is_inequality = np.zeros(len(b), bool), form.rows_of("nonnegative")
    for _ in range(_MOST_REFITS):
        terms = abs(A) @ sizes.variables
        is_bound = is_inequality & (b > 0) & (terms > 0) & ~is_far
        # Far bounds inflate the sizes, so they may show only by how near the others then seem.
        is_odd = ((b != 0) & ~is_far & (_FAR * np.abs(b) < terms)) | (is_bound & (b > _FAR * terms))
        if not (is_odd.any() and (more := is_bound & (b > terms)).any()):
            break
        trial = _fitted(form, A, b * ~(is_far | more))
        if not (more := more & (b > _FAR * (abs(A) @ trial.variables))).any():
            break
        sizes, is_far = trial, is_far | more
    if (informative := _informative_entries(form, sizes)) is not None:
        sizes = _fitted(form, informative, b * ~is_far)
    rows = np.where(is_far, np.maximum(b, sizes.rows), sizes.rows)
    return SizedForm(**vars(form), sizes=sizes._replace(rows=rows), outer_sizes=outer)


def _fitted(form: ConicForm, A: Matrix, b: Array) -> Sizes:
    """For the form with this A and b. Only scalings that keep each cone are allowed."""
    (m, n), P, c = A.shape, form.P, form.c
    entries, curvature = A.tocoo(), P.diagonal()
    # An equation for each number: log |number| + power * log x[column] = log size[row].
    # The objective is row m.
    numbers = np.concatenate([entries.data, b, c, curvature])
    rows = np.concatenate([entries.row, np.arange(m), np.full(2 * n, m)])
    columns = np.concatenate([entries.col, np.zeros(m, int), np.arange(n), np.arange(n)])
    powers = np.repeat([1.0, 0.0, 1.0, 2.0], [entries.nnz, m, n, n])
    used = np.flatnonzero(numbers)
    of_x = sp.csr_array((powers[used], (np.arange(len(used)), columns[used])), (len(used), n))
    tied = sp.csr_array(sp.block_diag([_cone_scalings(form), sp.eye_array(1)]))
    pairs = [cone.rows[:, 1:] for cone in form.cones if cone.kind == "exponential"]
    alike = np.vstack([np.zeros((0, 2), int), *pairs])
    hints = _ALIKE * (tied[alike[:, 0]] - tied[alike[:, 1]])
    system = sp.block_array([[-of_x, tied[rows[used]]], [None, hints]], format="csr")
    norms = np.sqrt(system.power(2).sum(axis=0))
    steps = 1 / np.where(norms > 0, norms, 1.0)
    rhs = np.append(np.log(np.abs(numbers[used])), np.zeros(len(alike)))
    fit = lsqr(system @ sp.diags_array(steps), rhs, 0.0, 1e-9, 1e-9, iter_lim=_MOST_LSQR_STEPS)
    logs = steps * fit[0]
    sizes = np.exp(tied @ logs[n:])
    return Sizes(np.exp(logs[:n]), sizes[:m], float(sizes[m]) if c.any() or P.nnz else 0.0)


def _informative_entries(form: ConicForm, sizes: Sizes) -> Matrix | None:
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


def _cone_scalings(form: ConicForm) -> Matrix:
    count = len(form.b)
    scalings = [sp.csr_array((count, 0))]
    for cone in form.cones:
        each = np.broadcast_to(cone.scalings(), (*cone.rows.shape, cone.scalings().shape[2]))
        which, entry, k = each.nonzero()
        places = cone.rows[which, entry], which * each.shape[2] + k
        scalings.append(sp.csr_array((each[which, entry, k], places), (count, each[:, 0].size)))
    return sp.hstack(scalings)
