"""The scores G x between two checks, kept up for the examples that may still matter.

    scores[active] += G[active, moved] (x - the last x)[moved]

From a cold start, the active examples are a random sample that doubles, so the first rounds are
small. Toward the end, those that rest firmly on a bound are dropped (shrinking: Joachims, 1999).
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.machines.methods.common import Dual
from mtlopt.optimize.dual_qp import is_free

# Below this relative gap, the scores are made afresh in float64. Later changes are small, and so
# is what float32 loses of them.
_CLOSE_GAP = 2e-4


class ScoreCache:
    """If `rough`, changes are multiplied in float32.

    Attributes:
        active: The examples whose scores are up to date.
        gap: The duality gap over those, as a share of the dual value; infinite on a sample.
    """

    def __init__(self, dual: Dual, rough: bool, first_sample: int) -> None:
        self._dual, self._examples, self._rough = dual, dual.machine.examples, rough
        n = len(self._examples)
        self.scores, self._x, self.gap, self._is_fresh = np.zeros(n), np.zeros(n), math.inf, False
        halvings = max(int(math.log2(n / first_sample)), 0)
        sizes = [round(n / 2**power) for power in range(halvings, 0, -1)]
        self.active, *self._waiting = np.split(np.random.default_rng(0).permutation(n), sizes)

    @property
    def is_sample(self) -> bool:
        return bool(self._waiting)

    def restart(self, x: Array, scores: Array) -> None:
        """Take the check's scores, which are exact for every example."""
        self._x, self.scores, self._waiting = x.copy(), scores.copy(), []
        self.active, self.gap = np.arange(len(x)), math.inf

    def advance(self, x: Array, bias: float, solved: Array, known_change: Array) -> None:
        """Bring the scores to x, given how those of the `solved` examples have changed."""
        rows, product = self.active, self._examples.product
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
            self.active = np.concatenate([rows, fresh])
            return
        dual = self._dual
        gradient = dual.gradient(x, self.scores)
        value = dual.value(x, gradient)
        self.gap = dual.gaps(x, gradient + bias)[rows].sum() / value if value > 0 else math.inf
        slack = -dual.violations(x, gradient + bias)[rows]
        # The rounds' moves shrink, so a slack beyond the largest of this one is likely to last.
        # If it does not, the check finds out.
        if len(change):
            free = is_free(x, dual.lower, dual.upper, dual.width)
            kept = (slack <= np.abs(change).max()) | free[rows]
            self.active = rows[kept] if kept.any() else rows
