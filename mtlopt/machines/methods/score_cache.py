"""The scores G x between two checks, kept up for the examples that may still matter.

    scores[watched] += G[watched, moved] (x - the last x)[moved]

From a cold start, the watched examples are a random sample that grows, so the first rounds are
small. Toward the end, those that rest firmly on a bound are dropped (Joachims, 1999).
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.machines.methods.dual import Dual
from mtlopt.machines.methods.projected_newton import is_free

_FIRST_SAMPLE = 1_500
_GROWTH = 2.0
# Below this relative gap, the scores are made afresh in float64. Later changes are small, and so
# is what float32 loses of them.
_CLOSE_GAP = 2e-4


class Estimates:
    """If `rough`, changes are multiplied in float32.

    Attributes:
        watched: The examples whose scores are up to date.
        gap: The duality gap over those, as a share of the dual value; infinite on a sample.
    """

    def __init__(self, dual: Dual, rough: bool, cold: bool) -> None:
        self._dual, self._examples, self._rough = dual, dual.machine.examples, rough
        n = len(self._examples)
        self.scores, self._x, self.gap, self._is_fresh = np.zeros(n), np.zeros(n), math.inf, False
        halvings = max(int(math.log(n / _FIRST_SAMPLE, _GROWTH)), 0) if cold else 0
        sizes = [round(n / _GROWTH**power) for power in range(halvings, 0, -1)]
        self.watched, *self._waiting = np.split(np.random.default_rng(0).permutation(n), sizes)

    @property
    def is_sample(self) -> bool:
        return bool(self._waiting)

    def restart(self, x: Array, scores: Array) -> None:
        """Take the check's scores, which are exact for every example."""
        self._x, self.scores, self._waiting = x.copy(), scores.copy(), []
        self.watched, self.gap = np.arange(len(x)), math.inf

    def advance(self, x: Array, bias: float, solved: Array, known_change: Array) -> None:
        """Bring the scores to x, given how those of the `solved` examples have changed."""
        rows, product = self.watched, self._examples.product
        others = np.setdiff1d(rows, solved, assume_unique=True)
        if self.gap <= _CLOSE_GAP and self._rough and not self._is_fresh:
            earlier, self._is_fresh = self.scores[others], True
            self.scores[rows] = product(x, rows)
            change = self.scores[others] - earlier
        else:
            change = product(x - self._x, others, self._rough)
            self.scores[others] += change
            self.scores[solved] += known_change
        self._x = x.copy()
        if self._waiting:
            fresh = self._waiting.pop(0)
            self.scores[fresh] = product(x, fresh, self._rough)
            self.watched = np.concatenate([rows, fresh])
            return
        dual = self._dual
        gradient = self.scores + dual.ridge * x - dual.target
        value = dual.value(x, gradient)
        self.gap = dual.gaps(x, gradient + bias)[rows].sum() / value if value > 0 else math.inf
        slack = -dual.urges(x, gradient + bias)[rows]
        # The rounds' moves shrink, so a slack beyond the largest of this one is likely to last.
        # If it does not, the check finds out.
        if len(change):
            kept = (slack <= np.abs(change).max()) | is_free(x, dual.lower, dual.upper, dual.width)[
                rows
            ]
            self.watched = rows[kept] if kept.any() else rows
