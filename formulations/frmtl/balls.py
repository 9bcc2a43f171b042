"""The FrMTL paper's enclosing balls in bare CVXPY: copy this file to start your own.

Nothing here centres or rescales, so give it points near the origin and of about unit size.
"""

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray


def primal(points: NDArray[np.float64], delta: NDArray[np.float64] | None = None) -> cp.Problem:
    """The SOCP min R^2 subject to |x_i - c|^2 + delta_i^2 <= R^2. Without delta, the MEB."""
    delta = np.zeros(len(points)) if delta is None else delta
    center = cp.Variable(points.shape[1], name="center")
    radius = cp.Variable(name="radius")
    encloses = [
        cp.norm(cp.hstack([point - center, offset])) <= radius
        for point, offset in zip(points, delta, strict=True)
    ]
    return cp.Problem(cp.Minimize(cp.square(radius)), encloses)


def dual(gram: NDArray[np.float64], delta: NDArray[np.float64] | None = None) -> cp.Problem:
    """The QP max alpha'(diag K + delta^2) - alpha'K alpha on the simplex, for a PSD matrix K."""
    heights = np.diag(gram) if delta is None else np.diag(gram) + delta**2
    alpha = cp.Variable(len(gram), nonneg=True, name="alpha")
    objective = heights @ alpha - cp.quad_form(alpha, cp.psd_wrap(gram))
    return cp.Problem(cp.Maximize(objective), [cp.sum(alpha) == 1])
