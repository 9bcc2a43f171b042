"""The barrier of the nuclear norm, which is the least tr(P) / 2 (Fazel, 2002):

    P = [A  Z]  and  D = [radius I     -Y   ]  are semidefinite, and P D = mu I.
        [Z' B]           [  -Y'     radius I]

The scaling R has R'D R = R^-1 P R'^-1 = diag(lam). With W = R R', a step has dP + W dD W = R Q R'.
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.pieces import SingularValues
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths, reciprocal


class NuclearBarrier(Barrier):
    def __init__(self, piece: SingularValues, weight: float, z: Array, mu: float) -> None:
        self._shape, self.y, self.diagonal = piece.shape, np.zeros(len(z)), np.zeros(len(z))
        identity, self.degree = np.eye(sum(piece.shape)), sum(piece.shape) / 2
        self._P = (mu / weight + 2 * np.linalg.norm(z)) * identity + self._embedded(z)
        self._D, self._dP, self._dD = weight * identity, 0 * identity, 0 * identity

    def _embedded(self, z: Array) -> Array:
        m, n = self._shape
        return np.block(
            [[np.zeros((m, m)), z.reshape(m, n)], [z.reshape(m, n).T, np.zeros((n, n))]]
        )

    def linearize(self, z: Array) -> None:
        """The corner of -W dD W is W11 dY W22 + W12 dY' W12.

        In bases where W11 and W22 are I and W12 is diag(sigma), that is dY + sigma dY' sigma.
        """
        (m, _), of_P = self._shape, np.linalg.cholesky(self._P)
        _, self._lam, Vt = np.linalg.svd(np.linalg.cholesky(self._D).T @ of_P)
        self._R = of_P @ Vt.T / np.sqrt(self._lam)
        (first, left), (second, right) = (np.linalg.qr(half.T) for half in np.split(self._R, [m]))
        U, sigma, Vt = np.linalg.svd(first.T @ second)
        self._bases = np.linalg.solve(left, U), np.linalg.solve(right, Vt.T)
        self._mixing = np.outer(sigma, sigma)
        self.dense = self._hessian()

    def _hessian(self) -> Array:
        """`_hessian_product` of every unit vector, by two large products."""
        (A, B), k, (m, n) = self._bases, len(self._mixing), self._shape
        E = (A.T[:, :, None, None] * B).reshape(m, m * n, n)
        corner, mixing = E[:k, :, :k], self._mixing[:, None]
        corner[...] = (corner - mixing * corner.transpose(2, 1, 0)) / (1 - mixing**2)
        images = (A @ E.reshape(m, -1)).reshape(-1, n) @ B.T
        return images.reshape(m, m * n, n).transpose(1, 0, 2).reshape(m * n, m * n)

    def hessian_product(self, dz: Array) -> Array:
        return self._hessian_product(dz)

    def _hessian_product(self, dz: Array) -> Array:
        """dY less its shift, for a dz."""
        (A, B), k = self._bases, len(self._mixing)
        E = A.T @ dz.reshape(-1, *self._shape) @ B
        corner = E[:, :k, :k]
        corner[...] = (corner - self._mixing * corner.mT) / (1 - self._mixing**2)
        return (A @ E @ B.T).reshape(dz.shape)

    def shift(self, mu: float | None) -> Array:
        lam, m = self._lam, self._shape[0]
        self._Q = -np.diag(lam)
        if mu is not None:
            predicted = self._scaled[0] @ self._scaled[1]
            self._Q += np.diag(mu / lam) - (predicted + predicted.T) / (lam + lam[:, None])
        self._shift = -self._hessian_product((self._R[:m] @ self._Q @ self._R[m:].T).ravel())
        return self._shift

    def longest_steps(self, dz: Array) -> Lengths:
        R, roots = self._R, np.sqrt(np.outer(self._lam, self._lam))
        self._dD = -self._embedded(self._hessian_product(dz) + self._shift)
        self._scaled: tuple[Array, Array] = self._Q - (dual := R.T @ self._dD @ R), dual
        self._dP = R @ self._scaled[0] @ R.T
        return Lengths(*(reciprocal(-np.linalg.eigvalsh(each / roots)[0]) for each in self._scaled))

    def _moved(self, lengths: Lengths) -> tuple[Array, Array]:
        return self._P + lengths.primal * self._dP, self._D + lengths.dual * self._dD

    def complementarity(self, lengths: Lengths) -> float:
        return float(np.vdot(*self._moved(lengths))) / 2

    def move(self, lengths: Lengths) -> None:
        self._P, self._D = self._moved(lengths)
        self.y = -self._D[: self._shape[0], self._shape[0] :].ravel()
