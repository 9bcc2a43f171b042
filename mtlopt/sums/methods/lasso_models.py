"""The quadratic models of a few tasks' losses on some columns of a sparse X, under l1 and ridge.

    min  <u, X S + d> + |X S + d|^2_h / 2 + sum_j a_j |W_j + S_j| + c_j (W_j + S_j)^2

The intercept's step d stays at its best, -(sum(u) + sums . S) / sum(h), for sums = X'h. That
centres the columns and leaves them sparse.

Coordinate descent finds the signs. Its order is new in each pass: columns of counts all lean one
way, and a fixed order then needs ten times the passes. Where it is slow,
conjugate gradients solve for the coefficients in use, with their signs held.
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import check_time
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.sums.methods.side_by_side import SideBySide

# Of a column's weighted squares, the least share that is left beside an intercept.
_LEAST_CURVATURE = 1e-10
# Conjugate gradients follow each run of so many passes.
_RUN, _MOST_CG_STEPS, _CG_ACCURACY = 8, 40, 0.1
_MOST_HALVINGS = 8


def penalty_by_task(W: Array, penalties: Array) -> Array:
    return penalties[:, 0] @ np.abs(W) + penalties[:, 1] @ W**2


class LassoModel:
    """It holds tables: of W + S, and of q = h X S.

    Args:
        penalties: The columns a and c, of the `chosen` features,
        W: and their coefficients,
        slope: and their -X'u.
        u_sums: Each task's sum(u), if there are intercepts.
    """

    def __init__(
        self,
        products: SideBySide,
        chosen: Array,
        penalties: Array,
        h: Array,
        W: Array,
        slope: Array,
        u_sums: Array | None,
    ) -> None:
        from mtlopt.optimize.lanes import add_moments  # loads Numba

        self._products, self._chosen, self._penalties = products, chosen, penalties
        self._h, self._start = products.table(h), products.padded(W)
        self._W, self._q = products.padded(W), products.zeros(len(self._h))
        self._gradient = products.padded(-slope)
        self._inverse_totals, self._d = products.zeros(2)
        if u_sums is not None:
            totals = np.einsum("it->t", self._h)
            np.divide(1, totals, out=self._inverse_totals, where=totals > 0)
            self._d[: len(u_sums)] = -u_sums * self._inverse_totals[: len(u_sums)]
        self._sums, squares = products.zeros(len(chosen)), products.zeros(len(chosen))
        add_moments(products.lines.columns, chosen, self._h, self._sums, squares, products.width)
        centred = squares - self._sums * (self._sums * self._inverse_totals)
        self._curvatures = np.maximum(centred, _LEAST_CURVATURE * squares)

    def minimize(self, share: Array, most_passes: int) -> int:
        """Until each task's moves are that share of its first ones. It counts the passes."""
        from mtlopt.optimize.lanes import descent_pass

        products, order = self._products, np.arange(len(self._chosen))
        model = self._h, self._gradient, self._curvatures, self._sums, self._inverse_totals
        arguments = self._chosen, order, model, self._penalties, (self._W, self._q, self._d)
        rng, enough = np.random.default_rng(0), None
        for count in range(1, most_passes + 1):
            check_time()
            rng.shuffle(order)
            scratch = products.zeros(2)
            descent_pass(products.lines.columns, *arguments, scratch, products.width)
            gains = scratch[1, : products.count]
            enough = share**2 * gains if enough is None else enough
            if (gains <= enough).all():
                break
            if count % _RUN == 0:
                self._solve_on_signs()
        return count

    def step(self) -> tuple[Array, Array, Array]:
        """S, d, and the change of the ravelled predictions."""
        products, S = self._products, self._W - self._start
        change = products.entries(products.combination(self._chosen, S) + self._d)
        return S[:, : products.count], self._d[: products.count], change

    def _solve_on_signs(self) -> None:
        """Each task goes as far as lowers its model, with zeros for signs that would change."""
        W, (a, c) = self._W, self._penalties.T[:, :, None]
        gradient = self._gradient + self._adjoint(self._q, self._d)
        diagonal = self._curvatures + 2 * c
        is_free = ((W != 0) | (a == 0)) & (diagonal > 0)
        inverse = is_free / np.where(is_free, diagonal, 1.0)
        V = conjugate_gradients(
            lambda V: self._adjoint(*self._forward(V)) + 2 * c * V,
            -(gradient + a * np.sign(W) + 2 * c * W),
            _CG_ACCURACY,
            _MOST_CG_STEPS,
            lambda residual: inverse * residual,
            _dots,
        )
        for _ in range(_MOST_HALVINGS):
            S = np.where((a > 0) & (W * (W + V) < 0), -W, V)
            q, d = self._forward(S)
            rise = _dots(gradient + self._adjoint(q, d) / 2 + c * (2 * W + S), S)
            is_lower = rise + a[:, 0] @ (np.abs(W + S) - np.abs(W)) < 0
            for held, change in (self._q, q), (self._d, d), (W, S):
                held += is_lower * change
            if not (V := V * ~is_lower / 2).any():
                break

    def _forward(self, S: Array) -> tuple[Array, Array]:
        """What it adds to q and to d."""
        q = self._h * self._products.combination(self._chosen, S)
        return q, -_dots(self._sums, S) * self._inverse_totals

    def _adjoint(self, q: Array, d: Array) -> Array:
        products = self._products
        return products.product(products.lines.columns, q, self._chosen) + self._sums * d


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("jt,jt->t", first, second)
