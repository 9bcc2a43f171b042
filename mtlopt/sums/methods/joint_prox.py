"""The prox of all the maxima and bounds together, by their multipliers l.

For given l, each summand of branch k takes its own prox with l_k times the step. Let g_k(l_k) be
the branch's value there. It falls as l_k rises, and is the gradient of the prox's concave dual. So

    a bound has g_k <= 0,  a maximum has g_k <= t and sum l_k = 1,  with equality wherever l_k > 0.

The secant method solves that: with each g_k taken as a line, it is a projection on a simplex. The
slopes and l are kept from one prox to the next, so that two or three rounds are usually enough.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.sums.feasibility.bounds import magnitudes
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.reductions.branches import TaskSummands

_MOST_ROUNDS = 40
# It ends once a step would move the prox by this share of the first step's move.
_ACCURACY = 3e-3
# A slope may flatten by this factor in one round, and by this in all.
_FLATTENING, _FLATTEST = 16.0, 1e-14
# Not every prox takes a step of zero.
_VANISHING = 1e-30

#: (which summand, its multiplier or one for each entry) -> its argument after the prox.
Prox = Callable[[int, Array | float], Array]


def first_multipliers(form: Form) -> tuple[Array, Array]:
    """Even shares for a maximum, and for a bound what makes it as large as the objective.

    Also the size of each branch.
    """
    sizes = magnitudes(form)
    own = np.array([sizes[k] for k in range(len(form.branches))])
    multipliers = sizes[None] / own / max(len(form.bounds), 1)
    for branches in form.maxima.values():
        multipliers[branches], own[branches] = 1 / len(branches), own[branches].max()
    return multipliers, own


class JointProx:
    def __init__(self, form: Form, summands: Sequence[Summand]) -> None:
        self._summands, self._maxima = summands, list(map(np.array, form.maxima.values()))
        self._constants = np.array([math.fsum(branch.constants) for branch in form.branches])
        self._first, sizes = first_multipliers(form)
        self.multipliers, self._slopes = self._first, sizes / self._first
        self._flattest = _FLATTEST * self._slopes

    def solve(self, prox: Prox) -> None:
        """The last calls of `prox` are at the solution."""
        now, values = self.multipliers, self._values(self.multipliers, prox)
        noise = 64 * EPSILON * self._gross
        for own in self._maxima:
            noise[own] = noise[own].max()
        enough, is_current = 0.0, True
        for _ in range(_MOST_ROUNDS):
            slopes, (trial, excess) = self._slopes, self._on_lines(now, values)
            step = trial - now
            if (length := slopes @ step**2) <= enough or np.all(slopes * np.abs(step) <= noise):
                break
            enough = enough or _ACCURACY**2 * length
            fall = values - (found := self._values(trial, prox))
            is_seen = np.maximum(np.abs(fall), slopes * np.abs(step)) > 16 * noise
            secants = np.divide(fall, step, out=slopes.copy(), where=is_seen & (step != 0))
            self._slopes = np.maximum(secants, np.maximum(slopes / _FLATTENING, self._flattest))
            # A step far past the dual's peak only teaches the slopes.
            if is_current := fall @ step <= 1.5 * (excess @ step):
                now, values = trial, found
        if not is_current:
            self._values(now, prox)
        self.multipliers = now

    def _on_lines(self, now: Array, values: Array) -> tuple[Array, Array]:
        """The multipliers if each branch were its line; and its value less any maximum's t."""
        slopes, excess = self._slopes, values.copy()
        for own in self._maxima:
            excess[own] -= values[own] @ now[own]  # which keeps the digits of their differences
            at_zero = excess[own] + slopes[own] * now[own]
            order = np.argsort(-at_zero)
            rates = 1 / slopes[own][order]
            excess[own] -= np.max((np.cumsum(at_zero[order] * rates) - 1) / np.cumsum(rates))
        trial = np.maximum(now + excess / slopes, 0.0)
        for own in self._maxima:  # the flattest line has the most rounding
            flattest = own[np.argmin(np.where(trial[own] > 0, slopes[own], np.inf))]
            trial[flattest] = max(trial[flattest] + 1 - trial[own].sum(), 0.0)
        return trial, excess

    def _values(self, multipliers: Array, prox: Prox) -> Array:
        values, multipliers = self._constants.copy(), multipliers + _VANISHING * self._first
        self._gross = np.abs(values)
        for i, s in enumerate(self._summands):
            if isinstance(s, TaskSummands):
                z = prox(i, (multipliers[s.branches] * s.factors)[s.tasks])
                each = s.function.metric * s.function.each(z)  # type: ignore[attr-defined]
                by_task = s.weight * s.factors * np.bincount(s.tasks.ravel(), each.ravel())
                values += (own := np.bincount(s.branches, by_task, len(values)))
                self._gross += np.abs(own)
            else:
                value = s.weight * s.function.value(prox(i, multipliers[s.branch]))
                values[s.branch] += value
                self._gross[s.branch] += abs(value)
        return values
