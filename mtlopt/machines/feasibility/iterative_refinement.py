"""More digits for a dual point x, where long features magnify its last bit.

At the optimum, each task's sums F'x equal the model's U. Iterative refinement, with residuals r in
twice the precision, takes the step

    d = argmin sum_i d_i^2 / h_i + M_tt |F'd - r|^2,    with sum(x + d) = 0 if the bias is free,

where h_i says how freely x_i can move. A QR factorisation for each task solves that.
"""

import math
from functools import cached_property

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.machines.algebra.compensated import Pair, two_sum
from mtlopt.machines.algebra.explicit import Explicit
from mtlopt.machines.form import Machine

_MOST_ROUNDS = 5
# The sum along a feature that is better conditioned than this is left as the method made it.
_WELL_CONDITIONED = 1e6
# As shares of the objective: the gain for which an entry may use all its slack, and one too small
# for another round.
_WORTHWHILE, _NEGLIGIBLE = 1e-9, 1e-14
# A loss of this share of the tolerance is not worth mending.
_SLIGHT = 0.1


class Refinement:
    """x must stay between `lower` and `upper`. It is left alone if it is good enough for `tol`."""

    def __init__(
        self, machine: Machine, explicit: Explicit, lower: Array, upper: Array, tol: float
    ) -> None:
        self._tol = tol
        self._machine, self._explicit, self._lower, self._upper = machine, explicit, lower, upper
        self._extents = np.abs(explicit.values.high).max(axis=0) * explicit.scale
        self._is_long = self._extents**2 * machine.curvature_ratio > _WELL_CONDITIONED
        self._variance = machine.examples.task_kernel.rough_diagonal

    @np.errstate(all="ignore")
    def __call__(self, dual: Array, U: Array | None) -> Pair:
        """Without a model, the sums that are all rounding are taken to stand for 0."""
        machine, explicit, x = self._machine, self._explicit, Pair(dual, np.zeros(len(dual)))
        sums, errors, sizes = (explicit if U is None else explicit.plain).sums(x)
        is_rough = U is not None
        if U is None:
            U = np.where(np.abs(sums) < 4 * len(dual) * EPSILON * sizes, 0.0, sums)
        else:
            U = U[:, explicit.positions]
        loss = np.abs(dual) @ np.minimum(np.abs(dual) / machine.loss.weights, machine.unit)
        objective = self._square(U) + (
            loss if machine.loss.smooth else np.abs(dual).sum() * machine.unit
        )
        if is_rough:
            # The check pays for an excess at first order.
            excess = _sum(x) * self._extents if machine.free_bias else 0 * self._extents
            miss, allowed = (np.abs(U - sums) + errors) * self._is_long, _SLIGHT * self._tol
            if self._square(miss) * allowed + self._square(excess) < allowed**2 * objective:
                return x
            sums = explicit.sums(x)[0]
        wanted, step, previous = np.where(self._is_long, U, sums), None, math.inf
        for _ in range(_MOST_ROUNDS):
            excess = _sum(x) if machine.free_bias else 0.0
            miss = self._square(wanted - sums) + self._square(excess * self._extents) / _NEGLIGIBLE
            if not _NEGLIGIBLE * objective < miss < previous / 4:
                break
            step, previous = step or self._step(dual, objective), miss
            residuals = (wanted - sums) @ self._rotated[0]
            moved = self._added(x, step(residuals, -excess if machine.free_bias else None))
            if not np.isfinite(moved.high).all():
                break
            x, sums = moved, explicit.sums(moved)[0]
        return self._balanced(x) if machine.free_bias else x

    def _balanced(self, x: Pair) -> Pair:
        """What is left of the sum costs less in the last digits of an entry than as an excess."""
        excess, step = _sum(x), np.zeros(len(x.high))
        slack = np.minimum(np.minimum(x.high - self._lower, self._upper - x.high), np.abs(x.high))
        if not excess or not len(able := np.flatnonzero(EPSILON * slack > abs(excess))):
            return x
        step[able[np.abs(x.high[able]).argmin()]] = -excess
        return self._added(x, step)

    @cached_property
    def _rotated(self) -> tuple[Array, Array]:
        return self._explicit.orthogonalized()

    def _square(self, sums: Array) -> float:
        return float(np.sum(self._variance * np.sum(sums**2, axis=-1)))

    def _added(self, x: Pair, step: Array) -> Pair:
        high, lost = two_sum(x.high, step)
        high, low = two_sum(high, lost + x.low)
        is_outside = (high - self._lower + low < 0) | (high - self._upper + low > 0)
        return Pair(np.clip(high, self._lower, self._upper), np.where(is_outside, 0.0, low))

    def _step(self, dual: Array, objective: float) -> "_Step":
        loss, slack = self._machine.loss, np.minimum(dual - self._lower, self._upper - dual)
        if loss.conjugate_pieces and loss.conjugate_pieces[2]:  # the conjugate has a kink at 0
            slack = np.minimum(slack, np.abs(dual))
        if loss.smooth:
            freedom = np.fmin(slack**2 / (_WORTHWHILE * objective), loss.weights)
        else:
            freedom = np.minimum(slack, np.abs(dual).max()) ** 2 / (_WORTHWHILE * objective)
        return _Step(self._explicit, self._rotated[1], np.sqrt(freedom), self._variance)


def _sum(x: Pair) -> float:
    return math.fsum([*x.high.tolist(), *x.low.tolist()])


class _Step:
    """d = sqrt(h) Q inv(R') r, where Q R = [sqrt(h) F; I / sqrt(M_tt)], plus what balances it."""

    def __init__(self, explicit: Explicit, F: Array, roots: Array, variance: Array) -> None:
        self._factors, self._balancer, self._balance = [], np.zeros(len(F)), 0.0
        for tasks, stack in explicit.stacks:
            own, count = roots[stack][:, :, None], stack.shape[1]
            prior = np.eye(F.shape[1]) / np.sqrt(variance[tasks, None, None].clip(1e-300))
            Q, R = np.linalg.qr(np.concatenate([own * F[stack], prior], axis=1))
            self._factors.append((tasks, stack, own * Q[:, :count], np.linalg.inv(R).mT))
            # What the features leave of the constant changes the sum of x, and little else.
            left = np.concatenate([own, np.zeros((len(tasks), F.shape[1], 1))], axis=1)
            for _ in range(2):
                left -= Q @ (Q.mT @ left)
            self._balancer[stack] = (own * left[:, :count])[:, :, 0]
            self._balance += float(np.sum(left**2))

    def __call__(self, residuals: Array, total: float | None) -> Array:
        """`total`, if given, is what the step must sum to."""
        step = np.empty(len(self._balancer))
        for tasks, stack, Q, inverse in self._factors:
            step[stack] = (Q @ (inverse @ residuals[tasks, :, None]))[:, :, 0]
        if total is None or not self._balance:
            return step
        return step + self._balancer * ((total - step.sum()) / self._balance)
