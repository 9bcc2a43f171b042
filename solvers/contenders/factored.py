"""Matrix completion by SciPy's L-BFGS on two factors, as a practitioner would write it.

The nuclear norm of W is the least (|U|^2 + |V|^2) / 2 over the factors with U V' = W.
"""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize

from mtlopt.arrays import Array
from solvers.contenders import Answer, Contender, powers_of_ten
from solvers.large_instances import Completion

_RANK = 20


def solve(instance: Completion, tol: float) -> Answer:
    Y, alpha = instance.y, instance.alpha
    rows, columns = np.nonzero(~np.isnan(Y))
    seen, residuals = Y[rows, columns], sp.csr_array(~np.isnan(Y), dtype=float)

    def objective(flat: Array) -> tuple[float, Array]:
        U, V = np.split(flat.reshape(-1, _RANK), [len(Y)])
        residuals.data = np.einsum("sr,sr->s", U[rows], V[columns]) - seen
        slopes = 2 * np.vstack([residuals @ V, residuals.T @ U]).ravel() + alpha * flat
        return residuals.data @ residuals.data + alpha * (flat @ flat) / 2, slopes

    start = np.random.default_rng(0).normal(0, 0.1, sum(Y.shape) * _RANK)
    found = minimize(objective, start, method="L-BFGS-B", jac=True, tol=tol).x
    U, V = np.split(found.reshape(-1, _RANK), [len(Y)])
    return {"W": U @ V.T}


LBFGS = Contender(
    "L-BFGS on two factors", solve, lambda i: isinstance(i, Completion), powers_of_ten(-6, -14)
)
