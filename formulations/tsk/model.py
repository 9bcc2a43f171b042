"""Low-rank + row-sparse multi-task regression in bare CVXPY. Copy it to start your own.

    minimize  sum_t |y_t - Phi_t (v_t + e_t)|^2 + alpha |V|_* + beta sum_j |E[j, :]|_2

With Phi_t = X_t it is a linear model. With `tsk_features` it is the multi-task TSK fuzzy system.
"""

from collections.abc import Sequence
from typing import TypeAlias

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Floats: TypeAlias = NDArray[np.float64]


def low_rank_row_sparse(
    designs: Sequence[Floats], targets: Sequence[Floats], alpha: float, beta: float
) -> tuple[cp.Problem, cp.Variable, cp.Variable]:
    """The problem, V and E, from a design matrix and a target vector for each task."""
    shape = designs[0].shape[1], len(designs)
    V, E = cp.Variable(shape, name="V"), cp.Variable(shape, name="E")
    loss = sum(
        cp.sum_squares(y - Phi @ (V[:, t] + E[:, t]))
        for t, (Phi, y) in enumerate(zip(designs, targets, strict=True))
    )
    penalty = alpha * cp.normNuc(V) + beta * cp.sum(cp.norm(E, 2, axis=1))
    return cp.Problem(cp.Minimize(loss + penalty)), V, E


def tsk_features(X: Floats, centers: Floats, variances: Floats) -> Floats:
    """[g_1 (1, x), ..., g_K (1, x)] for Gaussian rules, given a row of parameters for each."""
    strengths = softmax(-((X[:, None, :] - centers) ** 2 / (2 * variances)).sum(axis=2), axis=1)
    extended = np.column_stack([np.ones(len(X)), X])
    return np.hstack([strength[:, None] * extended for strength in strengths.T])
