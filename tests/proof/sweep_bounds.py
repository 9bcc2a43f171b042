"""The sweep's sums in awkward units, with a worst task, bounds on sums of terms, and a constant."""

from functools import cache

import mpmath
import numpy as np
from mpmath import mpf

import mtlopt as mo
from tests.proof.sweep_selections import exact, precise
from tests.proof.sweep_sums import Sample


class Bounded(Sample):
    def __init__(self, seed):
        super().__init__(seed)
        rng = np.random.default_rng([22, seed])
        self.constraint = None if self.constraint == "at_most_rows" else self.constraint
        self.is_worst = rng.random() < 0.5
        self.constant = 2.0 ** rng.integers(-2, 3) * rng.choice([0, 0, 0, 1, -1 / 64])
        #: The penalties from this one on are bounded together, and not added.
        self.first_bounded = int(rng.integers(len(self.penalties) + 1))
        self.limit = 2.0 ** rng.integers(-2, 3)
        self.loss_limit = None
        if self.first_bounded and rng.random() < 0.4:
            zero = dict.fromkeys(self.blocks, exact(np.zeros((self.X.shape[1], self.T))))
            # A little above what the answer without it attains, so that some point meets it.
            fitted = self.problem(self.clean).solve(1e-3, max_iter=30, warn=False).values
            ends = (self._loss_at(point) for point in (zero, self._exact(fitted)))
            self.loss_limit = np.ceil(64 * float(sum(ends)) / 2 + 1) / 64

    def problem(self, units):
        loss, *others = self.terms(units)
        penalties, sets = others[: len(self.penalties)], others[len(self.penalties) :]
        factor, loss = self._factor(units), mo.maximum(loss.by_task()) if self.is_worst else loss
        added, bounded = penalties[: self.first_bounded], penalties[self.first_bounded :]
        constraints = [*sets, sum(bounded) <= factor * self.limit] if bounded else sets
        if self.loss_limit is None:
            added = [loss, *added]
        else:
            constraints.append(loss <= factor * self.loss_limit)
        return mo.Problem(sum(added) + factor * self.constant, constraints)

    def _exact(self, values):
        return {name: exact(values[name]) for name in self.blocks + ["intercept"] * self.intercept}

    def _loss_at(self, point):
        return (max if self.is_worst else sum)(self.task_losses(point))

    def value(self, point):
        costs = [w * self._cost(kind, point[block]) for kind, block, w in self.penalties]
        loss, is_bounded = self._loss_at(point), self.loss_limit is not None
        if sum(costs[self.first_bounded :]) > self.limit or (is_bounded and loss > self.loss_limit):
            return mpmath.inf
        cost = sum(costs[: self.first_bounded]) + self.constant + (0 if is_bounded else loss)
        is_feasible = self._is_feasible(point[self.blocks[0]])
        return self._factor(self.raw) * cost if is_feasible else mpmath.inf

    def best_known(self):
        solution = self.problem(self.clean).solve(1e-9, max_iter=20, time_limit=10, warn=False)
        return self.value(self._exact(solution.values))

    def negligible(self):
        zero = dict.fromkeys(self.blocks, exact(np.zeros((self.X.shape[1], self.T))))
        return mpf("1e-12") * self._factor(self.raw) * self._loss_at(zero)


def case(seed):
    """A problem, and what gives (least optimum, greatest optimum, a solution's exact value)."""
    with precise:
        sample = Bounded(seed)
    best_known = cache(sample.best_known)

    def oracle(solution):
        with precise:
            upper, attained = best_known(), sample.value(sample.cleaned(solution.values))
            is_exact_fit = solution.bound == 0 and attained <= sample.negligible()
            return -mpmath.inf, attained if is_exact_fit else upper, attained

    return sample.problem(sample.raw), oracle
