"""Every task's ridge regression under one covariance Omega = B B', from the tasks' Gram matrices.

With A = X'X, b = X'y and K = I + X Omega X' for a task, and F'F = (I + B'A B)^-1,

    w = B F'F B'b      g = X'K^-1 y = b - A w      H = X'K^-1 X = A - (F B'A)'(F B'A)

The least cost is y'K^-1 y. A change D of Omega adds -g'D g + (D g)'H (D g), to second order.
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.cholesky import inverse_factors
from mtlopt.linalg.designs import Design
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import as_fit
from mtlopt.sums.methods.ridge import gram_matrices, remembered

# g is about this many times smaller than the b and A w that it is the difference of.
_MOST_CONDITION = 1e10


class TaskGrams:
    """Of a sum of squares: each task's A and b, and y'y in all, with any intercept at its best."""

    def __init__(self, form: Form, loss: Summand) -> None:
        fit = as_fit(loss.argument)
        assert fit is not None
        self.fit, design = fit, fit.design
        y = -loss.argument({name: np.zeros(shape) for name, shape in form.shapes.items()})
        weights = np.broadcast_to(loss.weight * loss.function.metric, y.shape)
        self.A, self.b, self.total, self._means, self._levels = remembered(
            design,
            "task grams",
            (y, weights, np.array(fit.intercept is None)),
            lambda: _statistics(design, y, weights, centred=fit.intercept is not None),
        )

    def mean_diagonal(self) -> Array:
        """Positive, even for a feature that is zero."""
        diagonal = np.einsum("tjj->j", self.A) / len(self.A)
        return np.where(diagonal > 0, diagonal, np.inf)

    def intercept(self, W: Array) -> dict[str, Array]:
        if not self.fit.intercept:
            return {}
        return {str(self.fit.intercept.lone): self._levels - np.einsum("tj,jt->t", self._means, W)}


def _statistics(
    design: Design, y: Array, weights: Array, *, centred: bool
) -> tuple[Array, Array, float, Array, Array]:
    A, b, total = gram_matrices(design, weights), design.adjoint(weights * y).T, weights @ y**2
    if not centred:
        return A, b, float(total), np.zeros(b.shape), np.zeros(len(b))
    sums, counts = design.adjoint(weights).T, design.task_sums(weights)
    counts += counts == 0
    means, levels = sums / counts[:, None], design.task_sums(weights * y) / counts
    A -= sums[:, :, None] * means[:, None]
    return A, b - sums * levels[:, None], float(total - counts @ levels**2), means, levels


class Ridges:
    """W and G have a column for each task, and `value` is the sum of the least costs."""

    def __init__(self, grams: TaskGrams, B: Array) -> None:
        self._A, self._BA = grams.A, np.ascontiguousarray(B.T) @ grams.A
        system = self._BA @ B
        (diagonal := np.einsum("tii->ti", system))[...] += 1
        if not diagonal.max(initial=1.0) <= _MOST_CONDITION:
            raise FloatingPointError("g would be lost in the rounding of b")
        self._F = inverse_factors(system) if B.size else system
        whitened = self._F @ (grams.b @ B)[:, :, None]
        shares = self._F.mT @ whitened
        self.W, self.G = B @ shares[:, :, 0].T, (grams.b - (shares.mT @ self._BA)[:, 0]).T
        self.value = grams.total - float(np.vdot(whitened, whitened))

    def hessian(self, Q: Array, later: Array, earlier: Array, rows: Array) -> Array:
        """The matrix of sum_t (D g)'H (D g), for these changes D of Omega, in turn.

        First q_p q_i' + q_i q_p' for each p of `later` and i of `earlier`, but q_i q_i' if p = i.
        Then e_j e_j' for each of the rows.
        """
        Z, g = self._F @ self._BA, self.G.T
        H = Z.mT @ Z.copy()  # for small matrices, BLAS's symmetric product is the slower
        np.subtract(self._A, H, out=H)
        U = Q[:, : earlier.max(initial=-1) + 1]
        # For D = sum_i z_i u_i' + u_i z_i', D g is sum_i z_i (u_i'g) + u_i (g'z_i).
        u, UH = g @ U, np.ascontiguousarray(U.T) @ H
        half = u[:, :, None, None] * UH[:, None] + (UH @ U / 2)[..., None] * g[:, None, None]
        mixed = _over_tasks(half, g)
        both = _over_tasks(u[:, :, None] * u[:, None], H) + mixed + mixed.transpose(1, 0, 3, 2)
        H *= g[:, None]
        across = _over_tasks(u, H) + _over_tasks(g, UH * g[:, None]).transpose(1, 0, 2)
        halves = np.where(later == earlier, 0.5, 1.0)[:, None]
        both = (Q.T @ both @ Q)[earlier[:, None], earlier, later[:, None], later]
        across = halves * (Q.T @ across)[earlier, later][:, rows]
        of_rows = np.einsum("tj,tjk->jk", g, H)[rows[:, None], rows]
        return np.block([[halves * both * halves.T, across], [across.T, of_rows]])


def _over_tasks(left: Array, right: Array) -> Array:
    """The sum of the outer products along the first axes."""
    product = left.reshape(len(left), -1).T @ right.reshape(len(right), -1)
    return product.reshape(left.shape[1:] + right.shape[1:])
