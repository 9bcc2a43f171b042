"""Solvers for the kernel machines. Each keyword's default is correct."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.spatial.distance import cdist

from mtlopt.arrays import Array


def signed_gram(K: Array, M: Array, y: Array, task: Array, constant: float = 1.0) -> Array:
    return np.outer(y, y) * M[np.ix_(task, task)] * (K + constant)


def on_simplex(H: Array) -> Array:
    """The least a'Ha on the simplex is a multiple of the least a'Ha / 2 - 1'a over a >= 0."""
    L = np.linalg.cholesky(H / H.diagonal().max())
    a = nnls(L.T, np.linalg.solve(L, np.ones(len(H))), maxiter=100 * len(H))[0]
    return a / a.sum()


def frmtl(
    K: Array,
    M: Array,
    y: Array,
    task: Array,
    C: float,
    *,
    constant: float = 1.0,
    ridge_factor: float = 1.0,
    couple: Callable[[Array], Array] = np.asarray,
    total: float = 1.0,
) -> Array:
    H = signed_gram(K, couple(M), y, task, constant) + ridge_factor * np.eye(len(y)) / C
    return total * on_simplex(H)


def frmtl_rbf(
    X: Array, gamma: float, M: Array, y: Array, task: Array, C: float, *, width_factor: float = 1.0
) -> Array:
    return frmtl(np.exp(-width_factor * gamma * cdist(X, X, "sqeuclidean")), M, y, task, C)


def core_vector_machine(
    K: Array,
    M: Array,
    y: Array,
    task: Array,
    C: float,
    *,
    eta_factor: float = 1.0,
    eps: float = 1e-10,
) -> Array:
    H = signed_gram(K, M, y, task) + np.eye(len(y)) / C
    eta, core = eta_factor * H.diagonal().max(), [0]
    while True:
        alpha = np.zeros(len(y))
        alpha[core] = on_simplex(H[np.ix_(core, core)])
        slopes = H @ alpha
        q, farthest = alpha @ slopes, int(slopes.argmin())
        if farthest in core or 2 * (q - slopes[farthest]) <= (2 * eps + eps**2) * (eta - q):
            return alpha
        core.append(farthest)


def rmtl(
    K: Array,
    M: Array,
    y: Array,
    task: Array,
    C: float,
    *,
    mean_loss: bool = False,
    couple: Callable[[Array], Array] = np.asarray,
    signed: bool = False,
    steps: int = 20_000,
) -> Array:
    """L-BFGS-B on the dual, in units of C."""
    C = C / len(y) if mean_loss else C
    Q = C * signed_gram(K, couple(M), y, task)
    shares = minimize(
        lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1),
        np.zeros(len(y)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 1)] * len(y),
        options={"ftol": 0, "gtol": 1e-10, "maxiter": steps},
    ).x
    return C * shares * (y if signed else 1)
