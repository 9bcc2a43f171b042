"""Cholesky's factorisation of a block tridiagonal matrix with a dense border.

    [M  U]   [L   0] [L'  Z]
    [U' C] = [Z'  R] [0   R'],     Z = L^-1 U,   R R' = C - Z'Z

With M's blocks M_k on its diagonal and B_k below, L has L_k and G_k = B_k L_k'^-1, where
L_k L_k' = M_k - G_(k-1) G_(k-1)' (Golub and Van Loan, Matrix Computations, section 4.5).
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.cholesky import inverse_factors


class BorderedFactor:
    """It overwrites its arguments. `below` is None where M is block diagonal."""

    def __init__(self, blocks: Array, below: Array | None, border: Array, corner: Array) -> None:
        self._G = below
        if below is None:
            self._F = inverse_factors(blocks)
        else:
            self._F = blocks
            for k, block in enumerate(blocks):
                blocks[k] = inverse_factors(block - below[k - 1] @ below[k - 1].T if k else block)
                below[k] = below[k] @ blocks[k].T
        self._Z = self._forward(border)
        self._corner = inverse_factors(corner - self._Z.T @ self._Z) if len(corner) else corner

    def solve(self, rhs: Array) -> Array:
        n, F = len(self._Z), self._corner
        inner = self._forward(rhs[:n, None])[:, 0]
        outer = F.T @ (F @ (rhs[n:] - inner @ self._Z))
        return np.concatenate([self._backward(inner - self._Z @ outer), outer])

    def _forward(self, rhs: Array) -> Array:
        F, G = self._F, self._G
        staged = rhs.reshape(*F.shape[:2], rhs.shape[1])
        if G is None:
            return (F @ staged).reshape(rhs.shape)
        result = np.empty(staged.shape)
        for k, own in enumerate(staged):
            result[k] = F[k] @ (own - G[k - 1] @ result[k - 1] if k else own)
        return result.reshape(rhs.shape)

    def _backward(self, rhs: Array) -> Array:
        F, G = self._F, self._G
        staged = rhs.reshape(F.shape[:2])
        if G is None:
            return (staged[:, None] @ F).ravel()
        result = np.zeros((len(F) + 1, F.shape[1]))
        for k in reversed(range(len(F))):
            result[k] = (staged[k] - result[k + 1] @ G[k]) @ F[k]
        return result[:-1].ravel()
