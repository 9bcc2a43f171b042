"""The sizes that a conic problem's data suggest, in whatever units they come.

Least squares on the logarithms (Curtis and Reid, 1972) of

    |A_ij| x_j = |b_i| = row_i,    |c_j| x_j = P_jj x_j^2 = objective

over the entries that are not zero. Rescaling a variable, a row or the objective rescales the
answer in the same way.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from mtlopt.arrays import Array, Matrix

_MOST_STEPS = 500
_HINT = 0.1


class Sizes(NamedTuple):
    variables: Array
    rows: Array
    objective: float


def natural_sizes(P: Matrix, c: Array, A: Matrix, b: Array, ties: Matrix, alike: Array) -> Sizes:
    """The logarithms of the rows' sizes are kept in the range of `ties`.

    Each pair of rows in `alike` has one size, unless the data say otherwise.
    """
    m, n = A.shape
    entries, curvature = A.tocoo(), P.diagonal()
    # An equation for each number: log |number| + power * log x[column] = log size[row].
    # The objective is row m.
    numbers = np.concatenate([entries.data, b, c, curvature])
    rows = np.concatenate([entries.row, np.arange(m), np.full(2 * n, m)])
    columns = np.concatenate([entries.col, np.zeros(m, int), np.arange(n), np.arange(n)])
    powers = np.repeat([1.0, 0.0, 1.0, 2.0], [entries.nnz, m, n, n])
    used = np.flatnonzero(numbers)
    of_x = sp.csr_array((powers[used], (np.arange(len(used)), columns[used])), (len(used), n))
    tied = sp.csr_array(sp.block_diag([ties, sp.eye_array(1)]))
    hints = _HINT * (tied[alike[:, 0]] - tied[alike[:, 1]])
    system = sp.block_array([[-of_x, tied[rows[used]]], [None, hints]], format="csr")
    norms = np.sqrt(system.power(2).sum(axis=0))
    steps = 1 / np.where(norms > 0, norms, 1.0)
    side = np.append(np.log(np.abs(numbers[used])), np.zeros(len(alike)))
    fit = lsqr(system @ sp.diags_array(steps), side, atol=1e-9, btol=1e-9, iter_lim=_MOST_STEPS)
    logs = steps * fit[0]
    sizes = np.exp(tied @ logs[n:])
    return Sizes(np.exp(logs[:n]), sizes[:m], float(sizes[m]) if c.any() or P.nnz else 0.0)
