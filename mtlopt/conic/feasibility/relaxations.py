"""Conic forms that measure how far something is from feasible."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.feasibility.scaling import SizedForm, Sizes, sized_form
from mtlopt.conic.proof.cones import Nonnegative


def without_objective(form: SizedForm) -> SizedForm:
    """A bound above zero on it shows that no point is feasible."""
    return sized_form(None, np.zeros_like(form.c), 0.0, form.A, form.b, form.cones)


def only_rows(form: SizedForm, kept: Array) -> SizedForm:
    """The others read 0 in K, which always holds."""
    A = sp.csr_array(sp.diags_array(1.0 * kept) @ form.A)
    A.eliminate_zeros()
    A.sort_indices()
    return replace(form, A=A, b=kept * form.b)


def restricted(form: SizedForm, G: Matrix, h: Array) -> SizedForm:
    """With the rows Gx <= h too, which are of size 1."""
    A, b = sp.vstack([form.A, G], format="csr"), np.append(form.b, h)
    A.sum_duplicates()
    cones = (*form.cones, Nonnegative(np.arange(len(form.b), len(b))[:, None]))
    sizes = form.sizes._replace(rows=np.append(form.sizes.rows, np.ones_like(h)))
    return replace(form, A=A, b=b, cones=cones, sizes=sizes, outer_sizes=sizes)


def relaxed(form: SizedForm, allowance: Array) -> SizedForm:
    """Minimise 1 + t, with b + t * allowance for b. The last variable is t.

    The 1 makes a relative accuracy in the objective an absolute one in t.
    """
    A = sp.hstack([form.A, -allowance[:, None]], format="csr")
    A.sum_duplicates()
    c = np.append(np.zeros_like(form.c), 1.0)
    sizes = Sizes(np.append(form.sizes.variables, 1.0), form.sizes.rows, 1.0)
    P, auxiliary = sp.csr_array((len(c), len(c))), np.zeros(len(c), bool)
    return SizedForm(P, c, 1.0, A, form.b, form.cones, auxiliary, False, sizes, sizes)
