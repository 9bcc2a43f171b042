"""rMTL and FrMTL in bare CVXPY: a starting point to copy and change.

Rows are stacked. `y` holds -1 and +1, `task` holds each row's task as 0..T-1, and `cost` is C,
or C times each row's weight. FrMTL's objective is reconstructed from the prose of Shi, Wang, Xu
and Wang, J. Frontiers of Computer Science and Technology 11(6), 2017.
"""

from collections.abc import Collection, Hashable, Iterable
from typing import TypeAlias

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


# Each penalty takes the weights W, with a column for each task.


def star_penalty(W: cp.Expression, lam: float) -> cp.Expression:
    shared = cp.Variable((W.shape[0], 1))
    own = W - shared @ np.ones((1, W.shape[1]))
    return cp.sum_squares(shared) / 2 + lam / (2 * W.shape[1]) * cp.sum_squares(own)


def tree_penalty(
    W: cp.Expression,
    lam: float,
    root: Hashable,
    edges: Collection[tuple[Hashable, Hashable, float]],
) -> cp.Expression:
    """`edges` holds (parent, child, weight). Nodes other than 0..T-1 have no data."""
    w = {node: cp.Variable(W.shape[0]) for edge in edges for node in edge[:2]}
    w.update({t: W[:, t] for t in range(W.shape[1])})
    pulls = sum(a * cp.sum_squares(w[child] - w[parent]) for parent, child, a in edges)
    return cp.sum_squares(w[root]) / 2 + lam / 2 * pulls


def graph_penalty(
    W: cp.Expression, lam: float, edges: Iterable[tuple[int, int, float]]
) -> cp.Expression:
    """`edges` holds (task, task, weight)."""
    pulls = sum(a * cp.sum_squares(W[:, s] - W[:, t]) for s, t, a in edges)
    return cp.sum_squares(W) / 2 + lam / 2 * pulls


def margins(W: cp.Expression, X: Floats, y: Floats, task: NDArray[np.integer]) -> cp.Expression:
    """y_i f(x_i). For a penalised bias, give X a column of ones."""
    return cp.multiply(y, cp.sum(cp.multiply(X, W.T[task]), axis=1))


def rmtl_primal(
    W: cp.Expression,
    penalty: cp.Expression,
    X: Floats,
    y: Floats,
    task: NDArray[np.integer],
    cost: float | Floats,
    shared_bias: bool = False,
) -> cp.Problem:
    margin = margins(W, X, y, task) + (y * cp.Variable(name="b") if shared_bias else 0)
    return cp.Problem(cp.Minimize(penalty + cp.sum(cp.multiply(cost, cp.pos(1 - margin)))))


def frmtl_primal(
    W: cp.Expression,
    penalty: cp.Expression,
    X: Floats,
    y: Floats,
    task: NDArray[np.integer],
    cost: float | Floats,
) -> cp.Problem:
    rho = cp.Variable(name="rho")
    slack = cp.pos(rho - margins(W, X, y, task))
    return cp.Problem(cp.Minimize(penalty - rho + cp.sum(cp.multiply(cost, slack**2)) / 2))


def signed_gram(K: Floats, M: Floats, y: Floats, task: NDArray[np.integer]) -> Floats:
    """Q, from the kernel matrix K (plus 1, for a penalised bias) and the task kernel M."""
    return np.outer(y, y) * M[np.ix_(task, task)] * K


def rmtl_dual(Q: Floats, y: Floats, cost: float | Floats, shared_bias: bool = False) -> cp.Problem:
    alpha = cp.Variable(len(y), name="alpha")
    constraints = [alpha >= 0, alpha <= cost] + ([y @ alpha == 0] if shared_bias else [])
    value = cp.sum(alpha) - cp.quad_form(alpha, cp.psd_wrap(Q)) / 2
    return cp.Problem(cp.Maximize(value), constraints)


def frmtl_dual(Q: Floats, cost: float | Floats) -> cp.Problem:
    alpha = cp.Variable(len(Q), name="alpha")
    H = Q + np.eye(len(Q)) / cost
    value = -cp.quad_form(alpha, cp.psd_wrap(H)) / 2
    return cp.Problem(cp.Maximize(value), [alpha >= 0, cp.sum(alpha) == 1])
