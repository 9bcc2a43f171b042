"""The l2,1 problem on a few features: min <W, KW>/2 - <b, W> + lam sum_j |w_j|.

As lam |w| is the least (|w|^2 / u + lam^2 u) / 2 over u >= 0, this is a smooth convex problem in
one number u_j a row. Then W = diag(u) C, where C = (I + K diag(u))^-1 b is the correlation of
each feature with the residual. The gradient in u_j is (lam^2 - |c_j|^2) / 2. Reweighting (Nie,
Huang, Cai and Ding, 2010) sets u_j = |w_j| / lam, and Newton steps finish.
"""

from collections.abc import Callable

import numpy as np

from mtlopt.arrays import EPSILON, Array

_REWEIGHTINGS = 30
_NEWTON_STEPS = 100
_STATIONARY = 1e-11
# Keeps I + K diag(u) invertible in floating point when K is singular and lam is tiny.
_MOST_WEIGHT = 1e13


def solve_row_lasso(K: Array, b: Array, lam: float) -> Array:
    """The minimiser, with exact zero rows, by projected Newton steps in u."""
    u = _first_weights(K, b, lam)
    for _ in range(5):
        u = _capped(u * np.linalg.norm(_correlations(K, b, u), axis=1) / lam, K)
    C = _correlations(K, b, u)
    for _ in range(_NEWTON_STEPS):
        gradient = (lam**2 - (C * C).sum(axis=1)) / 2
        if np.all(np.where(u > 0, np.abs(gradient), -gradient) <= _STATIONARY * lam**2):
            break
        hessian = _correlations(K, K, u) * (C @ C.T)
        direction = _newton_point(hessian, gradient, u) - u
        for step in 0.5 ** np.arange(20):
            trial = _capped(u + step * direction, K)
            moved = _correlations(K, b, trial)
            # The exact change in the objective, in a form that does not cancel.
            if (trial - u) @ (lam**2 - (C * moved).sum(axis=1)) < 0:
                u, C = trial, moved
                break
        else:
            break
    return u[:, None] * C


def reweighted_rows(K: Array, b: Array, lam: float, is_enough: Callable[..., Array]) -> Array:
    """Rough minimisers for a stack of such problems, each until `is_enough(K, b, W)` of it."""
    rows, alive, u = np.empty(b.shape), np.arange(len(K)), _first_weights(K, b, lam)
    for _ in range(_REWEIGHTINGS):
        rows[alive] = W = u[..., None] * _correlations(K, b, u)
        if not (low := ~is_enough(K, b, W)).any():
            break
        alive, K, b, W = alive[low], K[low], b[low], W[low]
        u = _capped(np.sqrt(np.einsum("nic,nic->ni", W, W)) / lam, K)
    return rows


def _correlations(K: Array, b: Array, u: Array) -> Array:
    return np.linalg.solve(np.eye(K.shape[-1]) + K * u[..., None, :], b)


def _first_weights(K: Array, b: Array, lam: float) -> Array:
    lengths = np.sqrt(np.einsum("...c,...c->...", b, b))
    # Each row as if it were alone, but none at zero, where reweighting would leave it.
    return _capped(np.maximum(lengths - lam, lengths / 8) / (lam * _diagonal(K)), K)


def _capped(u: Array, K: Array) -> Array:
    return np.minimum(np.maximum(u, 0), _MOST_WEIGHT / _diagonal(K))


def _diagonal(K: Array) -> Array:
    diagonal = np.einsum("...ii->...i", K)
    return np.where(diagonal > 0, diagonal, 1.0)


def _newton_point(hessian: Array, gradient: Array, u: Array) -> Array:
    """The minimiser of the quadratic model over u >= 0."""
    from scipy.optimize import nnls

    scale = np.sqrt(np.maximum(hessian.diagonal(), EPSILON * np.abs(hessian).max())) + 1e-300
    eigenvalues, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    roots = np.sqrt(np.maximum(eigenvalues, 1e-10))
    factor = roots[:, None] * vectors.T
    target = factor @ (scale * u) - vectors.T @ (gradient / scale) / roots
    return nnls(factor, target, maxiter=50 * len(u))[0] / scale
