"""Second-order methods on a small dense machine: min |K v|^2 / 2 + loss(A v).

Each step solves (K'K + A'H A) dv = A'y - K'K v through a QR factorisation of [K; sqrt(H) A], which
no scaling of the columns disturbs. For a smooth loss, it is Newton's, with y = -loss' and
H = loss''. Where the conjugate is quadratic on intervals (`DualQP`), it is Mehrotra's
predictor-corrector step (1992) on

    A v + ridge x - target - sum_k sign_k m_k = 0,    s_k m_k = mu,    K'K v = A'x,

where each finite end k of an interval has the slack s_k and the multiplier m_k.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array
from mtlopt.machines.methods.common import Dual, MachineSettings
from mtlopt.optimize.line_search import exact_length


@dataclass(frozen=True)
class DenseSettings(MachineSettings):
    """The steps are cheap beside a check, and one more of them makes the support plain.

    Attributes:
        check_margin: So a check waits until the estimated gap is this share of the tolerance,
        steps_per_check: or for so many steps.
        to_boundary: The share of the way to the boundary that an interior-point step goes.
    """

    max_steps: int = 200
    check_margin: float = 1e-2
    steps_per_check: int = 20
    to_boundary: float = 0.995


@dataclass(frozen=True, eq=False)
class DenseMachine:
    """A is block diagonal, but for a last column of ones if the bias is free.

    Attributes:
        blocks: For each task, its examples, its columns of A and its block.
        K: It is square, and has no column for the bias.
    """

    dual: Dual
    blocks: list[tuple[Array, slice, Array]]
    K: Array

    @property
    def size(self) -> int:
        return len(self.K) + self.dual.machine.free_bias

    def scores(self, v: Array) -> Array:
        scores = np.full(len(self.dual.cost), v[len(self.K) :].sum())
        for rows, columns, block in self.blocks:
            scores[rows] += block @ v[columns]
        return scores

    def penalized(self, v: Array) -> Array:
        """K v."""
        return self.K @ v[: len(self.K)]

    def objective(self, v: Array) -> float:
        machine, root = self.dual.machine, self.penalized(v)
        return float(root @ root) / 2 + machine.loss.value(self.scores(v) + machine.centered)

    def newton_solver(self, H: Array) -> Callable[[Array, Array], Array]:
        """A function from y and v to dv."""
        free, r = self.dual.machine.free_bias, len(self.K)
        parts = [np.pad(self.K, ((0, 0), (0, int(free))))]
        for rows, columns, block in self.blocks:
            weighted = np.sqrt(H[rows, None]) * np.c_[block, np.ones((len(rows), int(free)))]
            if len(rows) > weighted.shape[1]:
                weighted = np.asarray(np.linalg.qr(weighted, mode="r"))
            parts.append(part := np.zeros((len(weighted), self.size)))
            part[:, columns], part[:, r:] = np.hsplit(weighted, [block.shape[1]])
        R = np.linalg.qr(np.vstack(parts), mode="r")

        def solve(y: Array, v: Array) -> Array:
            step = np.zeros(self.size)
            for _ in range(2):  # one step of iterative refinement
                rest = y - H * self.scores(step)
                rhs = np.full(self.size, rest.sum())
                for rows, columns, block in self.blocks:
                    rhs[columns] = rest[rows] @ block
                rhs[:r] -= self.penalized(v + step) @ self.K
                step += la.cho_solve((R, False), rhs, check_finite=False)
            return step

        return solve


class Iterate(NamedTuple):
    """`gap` is a relative estimate. `sparse` is x with its active entries at their ends."""

    v: Array
    x: Array
    sparse: Array
    gap: float


def dense_steps(problem: DenseMachine, settings: DenseSettings) -> Iterator[Iterate]:
    """Until rounding stops the progress."""
    method = _InteriorPoint(problem, settings) if problem.dual.is_exact else _Newton(problem)
    converged = 0
    for _ in range(settings.max_steps):
        with np.errstate(all="ignore"):
            iterate = method.advance()
        if not np.isfinite(iterate.v).all() or not np.isfinite(iterate.x).all():
            return
        yield iterate
        if (converged := converged + (not iterate.gap > 16 * EPSILON)) > 2:
            return


class _Newton:
    def __init__(self, problem: DenseMachine) -> None:
        self.problem, self.v = problem, np.zeros(problem.size)

    def advance(self) -> Iterate:
        problem, dual, loss = self.problem, self.problem.dual, self.problem.dual.loss
        x, H = dual.derivatives(z := problem.scores(self.v) + dual.offset)
        dv = problem.newton_solver(H)(x, self.v)
        dz, Kv, Kdv = problem.scores(dv), problem.penalized(self.v), problem.penalized(dv)

        def slope(t: float) -> tuple[float, None]:
            return float((Kv + t * Kdv) @ Kdv + loss.gradient(z + t * dz) @ dz), None

        length = exact_length(slope)
        self.v, x = self.v + length * dv, x - H * dz
        decrement = float(H @ dz**2 + Kdv @ Kdv) if length else 0.0
        return Iterate(self.v, x, x, decrement / (problem.objective(self.v) or np.inf))


class _InteriorPoint:
    """x has a row for each interval: two where the conjugate has a kink at 0, and else one."""

    def __init__(self, problem: DenseMachine, settings: DenseSettings) -> None:
        self.problem, self.to_boundary, dual = problem, settings.to_boundary, problem.dual
        lower, upper, self.target = dual.lower[None], dual.upper[None], dual.target[None]
        if dual.width:
            lower, upper = np.vstack([0 * dual.cost, lower]), np.vstack([upper, 0 * dual.cost])
            self.target = self.target + np.array([[-dual.width], [dual.width]])
        ends = np.array([lower, upper])
        usual = dual.cost * (1.0 if dual.is_kinked else dual.unit)
        self.x = (np.maximum(lower, -usual) + np.minimum(upper, usual)) / 2
        self.v = np.zeros(problem.size)
        is_upper, *_ = finite = np.nonzero(np.isfinite(ends))
        #: For each finite end: its entry of the flattened x, its value, and which way is inward.
        self.entry, self.end = np.ravel_multi_index(finite[1:], self.x.shape), ends[finite]
        self.sign = 1.0 - 2 * is_upper
        self.slack = self.sign * (self.x.ravel()[self.entry] - self.end)
        self.multiplier = dual.unit + np.maximum(-self.sign * self.target.ravel()[self.entry], 0)

    def advance(self) -> Iterate:
        problem, s, m = self.problem, self.slack, self.multiplier
        h = 1 / (problem.dual.ridge + self._by_entry(m / s))
        solve = problem.newton_solver(h.sum(axis=0))
        shortfall = self.target - problem.scores(self.v) - problem.dual.ridge * self.x

        def direction(products: Array) -> tuple[Array, Array, Array, Array, float]:
            """Toward these products of slacks and multipliers; and the longest step along it."""
            residual = shortfall + self._by_entry(self.sign * products / s)
            dv = solve((self.x + h * residual).sum(axis=0), self.v)
            dx = h * (residual - problem.scores(dv))
            ds = self.sign * dx.ravel()[self.entry]
            dm = (products - m * ds) / s - m
            fastest = max(np.max(-ds / s, initial=0), np.max(-dm / m, initial=0))
            return dv, dx, ds, dm, 1 / max(fastest / self.to_boundary, 1)

        dv, dx, ds, dm, length = direction(np.zeros(len(s)))
        # At an active end, the predictor would remove the slack and keep the multiplier.
        is_active = ds / s < dm / m
        if len(s):
            mu, reached = s @ m / len(s), (s + length * ds) @ (m + length * dm) / len(s)
            dv, dx, ds, dm, length = direction(mu * (reached / mu) ** 3 - length * ds * dm)
        self.v, self.x = self.v + length * dv, self.x + length * dx
        self.slack, self.multiplier = s + length * ds, m + length * dm
        # Near an end at 0, the slack has the digits that x has lost.
        at_zero = self.end == 0
        self.x.ravel()[self.entry[at_zero]] = (self.sign * self.slack)[at_zero]
        sparse = self.x.copy()
        sparse.ravel()[self.entry[is_active]] = self.end[is_active]
        gap = float(self.slack @ self.multiplier) / (self.problem.objective(self.v) or np.inf)
        return Iterate(self.v, self.x.sum(axis=0), sparse.sum(axis=0), gap)

    def _by_entry(self, values: Array) -> Array:
        return np.bincount(self.entry, values, self.x.size).reshape(self.x.shape)
