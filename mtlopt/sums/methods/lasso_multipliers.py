"""The proximal method of multipliers (Rockafellar, 1976) for one task whose loss has a flat part.

    min_w  loss(X w + offset) + sum_j a_j |w_j| + c_j w_j^2

At a small weight this is nearly a linear program: about as many samples lie where the loss is
curved as there are features in use, and passes over the features crawl. `augmented_newton` rounds
off each |w_j|, and e |w - w0|^2 / 2 keeps w near its last value. The Hessian is then

    D + A' diag(h) A,    D = 2 c + e + rho [|rho w + y| < a],

for the rows A of just those samples. Woodbury's identity leaves inv(h) + A inv(D) A' to factorise.
An intercept is a column of X with no penalty.
"""

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.functions.entrywise import Entrywise
from mtlopt.optimize.augmented_newton import Line
from mtlopt.sums.methods.side_by_side import lines_of

#: The most samples, where the loss is curved, whose matrix is factorised.
MOST_CURVED = 2500
# Forming it cannot be cut short, and takes at most half their number times their non-zeros.
_MOST_WORK = 1e9
# The first rho, and e rho, in units of a weight over a coefficient.
_FIRST_RHO, _PROXIMITY = 0.3, 0.2
_MOST_RHO, _ACCURACY = 1e6, 0.3
# After a round of more steps than this, a larger rho would only add kinks to cross.
_EASY_ROUND = 6


class LassoLagrangian:
    """A `Lagrangian`. `weights` multiply the loss's entries, and some penalised w_j is not zero."""

    def __init__(
        self,
        X: sp.csr_array,
        function: Entrywise,
        weights: Array,
        offset: Array,
        penalties: Array,
        w: Array,
    ) -> None:
        self._X, self._rows, self._function, self._weights = X, lines_of(X), function, weights
        self._a, self._ridge = penalties[:, 0], 2 * penalties[:, 1]
        in_use = (w != 0) & (self._a > 0)
        self._unit = float(self._a[in_use].sum() / np.abs(w[in_use]).sum())
        self._w, self._z, self.rho, self._steps = w, X @ w + offset, _FIRST_RHO * self._unit, 0
        self._center, self._y = w, np.zeros(len(w))
        self._curved, self._gram, self._inverse = np.zeros(0, np.intp), np.zeros((0, 0)), self._y
        self._differentiate()
        self._y = np.clip(-self._loss_gradient, -self._a, self._a)

    @property
    def point(self) -> Array:
        """The copy of w that the l1 norm is taken of. It has exact zeros."""
        pull = self.rho * self._w + self._y
        return (pull - np.clip(pull, -self._a, self._a)) / self.rho

    @property
    def is_affordable(self) -> bool:
        lengths = np.diff(self._X.indptr)[self._h != 0]
        return len(lengths) <= MOST_CURVED and len(lengths) * int(lengths.sum()) <= _MOST_WORK

    def stationarity(self) -> tuple[float, float]:
        g = self._loss_gradient + self._penalty_derivatives(self._w)[0]
        dy, dw = self._multipliers(self._w) - self._y, self._w - self._center
        return float(g @ g), _ACCURACY**2 * float(dy @ dy + self.rho * self._e * (dw @ dw))

    def newton_line(self) -> Line:
        from mtlopt.optimize.lanes import add_product  # loads Numba

        g, D = self._penalty_derivatives(self._w)
        g += self._loss_gradient
        curved, factor = self._factorised(1 / D)
        add_product(self._rows, curved, (g / D)[:, None], rhs := np.zeros((len(curved), 1)), (0,))
        dw = (
            self._combined(curved, scipy.linalg.cho_solve(factor, rhs, check_finite=False)) - g
        ) / D
        dz = self._X @ dw
        initial = float(g @ dw)

        def slope(t: float) -> tuple[float, float]:
            if not t:
                return initial, -initial
            u, h = self._loss_derivatives(self._z + t * dz)
            g, D = self._penalty_derivatives(self._w + t * dw)
            return float(u @ dz + g @ dw), float(h @ dz**2 + D @ dw**2)

        def move(t: float) -> None:
            self._w, self._z, self._steps = self._w + t * dw, self._z + t * dz, self._steps + 1
            self._differentiate()

        return Line(slope, move)

    def max_rho(self) -> float:
        return self.rho if self._steps > _EASY_ROUND else _MOST_RHO * self._unit

    def recenter(self, rho: float) -> None:
        self._y, self._center = self._multipliers(self._w), self._w
        if rho != self.rho:
            self._curved = self._curved[:0]
        self.rho, self._steps = rho, 0

    def _factorised(self, inverse: Array) -> tuple[Array, tuple[Array, bool]]:
        """The samples in A, and the factor. A step changes few of them, and little of inv(D)."""
        from mtlopt.optimize.lanes import updated_gram

        kept, is_new = np.flatnonzero(self._h[self._curved]), self._h != 0
        is_new[self._curved] = False
        curved = np.concatenate([self._curved[kept], np.flatnonzero(is_new)])
        gram = updated_gram(self._rows, curved, inverse, self._gram, kept, self._inverse)
        self._curved, self._gram, self._inverse, K = curved, gram, inverse, gram.copy()
        K.flat[:: len(K) + 1] += 1 / self._h[curved]
        return curved, scipy.linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)

    @property
    def _e(self) -> float:
        return _PROXIMITY * self._unit**2 / self.rho

    def _multipliers(self, w: Array) -> Array:
        return np.minimum(np.maximum(self.rho * w + self._y, -self._a), self._a)

    def _penalty_derivatives(self, w: Array) -> tuple[Array, Array]:
        y = self._multipliers(w)
        gradient = y + self._ridge * w + self._e * (w - self._center)
        return gradient, self._ridge + self._e + self.rho * (np.abs(y) < self._a)

    def _loss_derivatives(self, z: Array) -> tuple[Array, Array]:
        u, h = self._function.each_derivatives(z)
        return self._weights * u, self._weights * h * (u != 0)

    def _differentiate(self) -> None:
        u, self._h = self._loss_derivatives(self._z)
        curved = np.flatnonzero(u)
        self._loss_gradient = self._combined(curved, u[curved, None])

    def _combined(self, samples: Array, amounts: Array) -> Array:
        """X[samples]' amounts."""
        from mtlopt.optimize.lanes import add_columns

        add_columns(self._rows, samples, amounts, out := np.zeros((len(self._w), 1)), (0,))
        return out[:, 0]
