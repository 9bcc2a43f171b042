"""The l2,1 problem on a few features: min <W, KW>/2 - <b, W> + lam sum_j |w_j|.

With the scales u of `optimize.variational` and M = I + K diag(u), each feature's correlation with
the residual is a row of C = M^-1 b. Then W = diag(u) C, g_j = |c_j| and H = (M^-1 K) o (C C').
IRLS (Nie, Huang, Cai and Ding, 2010) sets u_j = |w_j| / lam, and projected Newton steps finish.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.norms import row_norms
from mtlopt.optimize.quadratic_programs import DenseHessian
from mtlopt.optimize.variational import newton_step

_IRLS_STEPS, _IRLS_STEPS_BEFORE_NEWTON, _NEWTON_STEPS = 30, 5, 100
_STATIONARY = 1e-11
# Keeps I + K diag(u) invertible in floating point when K is singular and lam is tiny.
_MOST_CONDITION = 1e13


def solve_row_lasso(K: Array, b: Array, lam: float) -> Array:
    """The minimiser, with exact zero rows."""

    def trial(u: Array, C: Array, d: Array) -> tuple[tuple[Array, Array], float]:
        moved = _correlations(K, b, scales := _capped(u + d, K))
        # The change in the cost, exactly, in a form that does not cancel.
        return (scales, moved), (scales - u) @ (lam**2 - (C * moved).sum(axis=1))

    u = _first_scales(K, b, lam)
    for _ in range(_IRLS_STEPS_BEFORE_NEWTON):
        u = _capped(u * row_norms(_correlations(K, b, u)) / lam, K)
    C = _correlations(K, b, u)
    for _ in range(_NEWTON_STEPS):
        excess = (g := row_norms(C)) - lam
        if np.all(np.where(u > 0, np.abs(excess), excess) <= _STATIONARY * lam):
            break
        H = DenseHessian(_correlations(K, K, u) * (C @ C.T))
        if (found := newton_step(H, u, g, lam, partial(trial, u, C))) is None:
            break
        u, C = found
    return u[:, None] * C


def irls(
    K: Array, b: Array, lam: float, is_enough: Callable[[Array, Array, Array], Array]
) -> Array:
    """Rough minimisers for a stack of such problems, each until `is_enough(K, b, W)` of it."""
    rows, alive, u = np.empty(b.shape), np.arange(len(K)), _first_scales(K, b, lam)
    for _ in range(_IRLS_STEPS):
        rows[alive] = W = u[..., None] * _correlations(K, b, u)
        if not (low := ~is_enough(K, b, W)).any():
            break
        alive, K, b, W = alive[low], K[low], b[low], W[low]
        u = _capped(np.sqrt(np.einsum("nic,nic->ni", W, W)) / lam, K)
    return rows


def _correlations(K: Array, b: Array, u: Array) -> Array:
    return np.linalg.solve(np.eye(K.shape[-1]) + K * u[..., None, :], b)


def _first_scales(K: Array, b: Array, lam: float) -> Array:
    lengths = np.sqrt(np.einsum("...c,...c->...", b, b))
    # Each row as if it were alone, but none at zero, where IRLS would leave it.
    return _capped(np.maximum(lengths - lam, lengths / 8) / (lam * _diagonal(K)), K)


def _capped(u: Array, K: Array) -> Array:
    return np.minimum(np.maximum(u, 0), _MOST_CONDITION / _diagonal(K))


def _diagonal(K: Array) -> Array:
    diagonal = np.einsum("...ii->...i", K)
    return np.where(diagonal > 0, diagonal, 1.0)
