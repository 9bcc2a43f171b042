"""Cox's partial likelihood, with Breslow's ties, for each task on its own.

A task's events fall at the times g = 1, 2, ..., with weight d_g at each. Sample k is in interval
g(k), the last at which it is still at risk. With S_g the sum of w exp(z) from interval g on,

    f(z) = sum_g d_g log S_g - sum of w z over the events

For the conjugate, let mu = y + (w at the events), C_g be the sum of y over the intervals after g,
and R_g = C_g + the sum of mu over interval g. Writing each S_(g+1) as a share of S_g separates the
supremum:

    f*(y) = sum_k mu_k log(mu_k / (w_k R_g(k))) + sum_g C_g log(C_g / R_g),   for mu, C >= 0
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import xlogy

from mtlopt.arrays import Array, Matrix
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Shape, entropy_change
from mtlopt.functions.levels import LevelFree
from mtlopt.functions.pieces import Piece, Smooth
from mtlopt.linalg.rounding import Rounded, added, gamma, total

# A repaired C is at least so many times its rounding, which leaves the exact dual room to differ.
_CLEARANCE = 16
_MOST_DENSE = 3000  # rows of a Hessian


class _Task(NamedTuple):
    rows: Array  #: Those at risk at any event, earliest first, by ravelled position.
    interval: Array  #: Of each of those.
    starts: Array  #: Where each interval starts among them.
    deaths: Array  #: d, times the task's factor.


class Cox(LevelFree):
    """Every argument is shaped like z. `factors` multiplies each task's loss."""

    separation = "", "some events can be ranked ever more surely"
    has_prox = False

    def __init__(
        self, times: Array, events: Array, weights: Array, task: Array, factors: Array
    ) -> None:
        self.groups, self.observed = task, factors * weights * events
        self.nonnegative = bool(np.all(weights[events] >= 1))
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(weights).ravel()
        self._tasks, self._at_risk, times = [], np.zeros(task.shape, bool), times.ravel()
        order = np.lexsort((times, task.ravel()))
        order = order[weights.ravel()[order] > 0]
        for rows in np.split(order, np.flatnonzero(np.diff(task.ravel()[order])) + 1):
            when = np.unique(times[rows[self.observed.ravel()[rows] > 0]])
            interval = np.searchsorted(when, times[rows], side="right") - 1
            if len(rows := rows[interval >= 0]):
                interval, self._at_risk.ravel()[rows] = interval[interval >= 0], True
                deaths = np.bincount(interval, self.observed.ravel()[rows])
                self._tasks.append(
                    _Task(rows, interval, np.flatnonzero(np.diff(interval, prepend=-1)), deaths)
                )

    def _log_risks(self, task: _Task, z: Array) -> Array:
        logs = (z.ravel() + self._log_weights)[task.rows]
        return np.logaddexp.accumulate(logs[::-1])[::-1][task.starts]

    def value(self, z: Array) -> float:
        risks = sum(task.deaths @ self._log_risks(task, z) for task in self._tasks)
        return float(risks - np.vdot(self.observed, z))

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        parts = [
            total(-self.observed * z, 3),
            Rounded(0.0, 0.0 if radius is None else self.max_change(z, radius)),
        ]
        for task in self._tasks:
            # Each row adds an error of a few roundings of the running logarithm, and none grows.
            size = np.abs((z.ravel() + self._log_weights)[task.rows]).max() + math.log(
                3 * len(task.rows)
            )
            parts.append(total(task.deaths * self._log_risks(task, z), len(task.rows)))
            parts.append(Rounded(0.0, gamma(4 * len(task.rows)) * size * task.deaths.sum()))
        return added(*parts)

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        if np.any(y < -self.observed) or y[~self._at_risk].any():
            return Rounded(math.inf)
        parts = [Rounded(0.0, math.inf if radius[~self._at_risk].any() else 0.0)]
        for task in self._tasks:
            u, observed, r = (a.ravel()[task.rows] for a in (y, self.observed, radius))
            mu, (C, C_error) = observed + u, self._tails(task, u)
            if np.any(-2 * C_error > C):
                return Rounded(math.inf)
            C = np.maximum(C, 0.0)
            R = np.append(C, 0.0) + np.bincount(task.interval, mu)
            log_weights = self._log_weights[task.rows]
            logs = np.log(np.where(mu > 0, mu, 1.0) / R[task.interval])
            parts += [total(mu * logs, 4), total(-mu * log_weights, 4)]
            parts.append(total(xlogy(C, C / R[:-1]), 4))
            # Expanded, f* is a sum of x log x in mu, C and R, and a linear term. Each may move.
            C_error = C_error + self._tails(task, r)[0]
            r = r + gamma(4) * (observed + mu)
            R_error = (
                np.append(C_error, 0.0) + np.bincount(task.interval, r) + self.sum_rounding * R
            )
            moved = sum(
                entropy_change(a, b, R.max()) for a, b in ((mu, r), (C, C_error), (R, R_error))
            )
            moved += r @ np.abs(log_weights) + gamma(2) * R.sum()
            is_inside = np.all(r <= mu) and np.all(C_error <= C)
            parts.append(Rounded(0.0, float(moved) if is_inside else math.inf))
        return added(*parts)

    def _tails(self, task: _Task, u: Array) -> tuple[Array, Array]:
        """C, and its rounding error."""
        C, sizes = (np.cumsum(a[::-1])[::-1][task.starts[1:]] for a in (u, np.abs(u)))
        return C, self.sum_rounding * sizes

    @cached_property
    def _interior(self) -> Array:
        """A dual with every C well above zero."""
        return self.gradient(np.zeros(self.observed.shape)).ravel()

    def zero_sum(self, y: Array) -> Array:
        """Also with C >= 0, by mixing in just enough of an interior dual."""
        flat = super().zero_sum(y).flatten()
        for task in self._tasks:
            u, interior = flat[task.rows], self._interior[task.rows]
            (C, C_error), (slack, _) = self._tails(task, u), self._tails(task, interior)
            if np.any(_CLEARANCE * C_error > C):
                shortfall = np.maximum(4 * _CLEARANCE * C_error - C, 0.0)
                flat[task.rows] = u + np.max(shortfall / (shortfall + slack)) * (interior - u)
        return super().zero_sum(flat.reshape(y.shape))

    def means(self, z: Array) -> Array:
        means = np.zeros(z.size)
        for task in self._tasks:
            hazards = np.logaddexp.accumulate(np.log(task.deaths) - self._log_risks(task, z))
            means[task.rows] = np.exp(
                (z.ravel() + self._log_weights)[task.rows] + hazards[task.interval]
            )
        return means.reshape(z.shape)

    def curvature(self, z: Array) -> Array:
        # The Hessian is at most diag(means).
        return np.maximum(self.means(z), 1e-10 * self.observed.max())

    def pieces(self, shape: Shape) -> list[Piece] | None:
        size = math.prod(shape)
        return [Smooth(np.arange(size), self._derivatives)] if size <= _MOST_DENSE else None

    def _derivatives(self, flat: Array) -> tuple[Array, Array]:
        """The Hessian is diag(means) - sum_g d_g p_g p_g', for the shares p_g of S_g."""
        z = flat.reshape(self.observed.shape)
        hessian = np.diag(self.means(z).ravel())
        for task in self._tasks:
            logs = (flat + self._log_weights)[task.rows, None] - self._log_risks(task, z)
            shares = np.exp(
                np.where(task.interval[:, None] >= np.arange(len(task.deaths)), logs, -np.inf)
            )
            hessian[np.ix_(task.rows, task.rows)] -= (shares * task.deaths) @ shares.T
        return self.gradient(z).ravel(), hessian

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        return super().admissible(y) * self._at_risk

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        flat, constraints = unit * z.flatten(order="C"), list[Any]()
        cost = -self.observed.ravel() @ flat
        for task in self._tasks:
            # log S_g is at most L_g if interval g and S_(g+1) together are at most exp(L_g).
            L, count = cp.Variable(len(task.deaths)), len(task.rows)
            by_interval = sp.csr_array((np.ones(count), (task.interval, np.arange(count))))
            shares = by_interval @ cp.exp(
                flat[task.rows] + self._log_weights[task.rows] - L[task.interval]
            )
            later = cp.hstack([cp.exp(L[1:] - L[:-1]), np.zeros(1)]) if L.size > 1 else 0.0
            cost, constraints = cost + task.deaths @ L, [*constraints, shares + later <= 1]
        return cost, constraints

    def recession_inequalities(self, shape: Shape) -> tuple[Matrix, Array]:
        """An event of each interval against its other samples, and against the next interval's."""
        ahead, behind, may_lead = [], [], []
        for task in self._tasks:
            is_event = self.observed.ravel()[task.rows] > 0
            leaders = np.zeros(len(task.deaths), np.intp)
            leaders[task.interval[is_event]] = task.rows[is_event]
            ahead += [leaders[task.interval], leaders[:-1]]
            behind += [task.rows, leaders[1:]]
            may_lead += [~is_event, np.ones(len(leaders) - 1, bool)]
        identity = sp.eye_array(math.prod(shape), format="csr")
        return identity[np.concatenate(ahead)] - identity[np.concatenate(behind)], np.concatenate(
            may_lead
        )
