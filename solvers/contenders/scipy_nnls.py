"""SciPy's `nnls`, a task at a time. A heavy row of ones stands for the constraint."""

import numpy as np
from scipy.optimize import nnls

from solvers.contenders import Answer, Contender, powers_of_ten
from solvers.large_instances import Mixtures


def solve(instance: Mixtures, tol: float) -> Answer:
    A = np.vstack([instance.X, np.full(instance.X.shape[1], 1 / tol)])
    W = np.column_stack([nnls(A, np.append(y, 1 / tol))[0] for y in instance.y.T])
    return {"W": W / W.sum(axis=0)}


NNLS = Contender("SciPy's nnls", solve, lambda i: isinstance(i, Mixtures), powers_of_ten(-4, -6))
