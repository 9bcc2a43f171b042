"""Each task's own noise, and the dispersion of counts, as far as the residuals warrant them.

A task's sum of squared residuals R is its variance times a chi-square on its d degrees of freedom.
The variances have a scaled inverse chi-square prior, worth v samples of variance s, and v and s are
of maximum likelihood (Smyth, 2004). A task's variance is then

    (v s + R) / (v + d)

and a new residual over its root has Student's distribution, on v + d degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from mtlopt.arrays import Array

_PRIOR_ROWS = 2.0 ** np.arange(0, 8.5, 0.5)
#: What own variances must add to the log likelihood. Equal ones add as much 2 times in 100.
_EVIDENCE = 2.0
#: In standard errors.
_OVERDISPERSED = 3.0
# No variance is less than this share of the pooled one, so that float64 can still eliminate.
_QUIETEST = 1e-8


class Noise(NamedTuple):
    """By task: the variance, and the degrees of freedom with which it is known."""

    variances: Array
    freedoms: Array


def moderated(squares: Array, freedoms: Array, is_constant: Array) -> Noise | None:
    """From each task's R and d. None where one variance serves all.

    A task whose target is constant says nothing of the others' noise. Its prior is worth one
    sample.
    """
    counts = (freedoms > 0) & ~is_constant
    R, d = squares[counts], freedoms[counts]
    if d.sum() < 1 or not (pooled := R.sum() / d.sum()):
        return None
    v, s, gain = _max_likelihood_prior(np.maximum(R / pooled, _QUIETEST * d), d)
    if gain > _EVIDENCE:
        variances, known = (v * s * pooled + squares) / (v + freedoms), v + freedoms
    elif is_constant.any():
        variances, known = np.full(len(squares), pooled), np.full(len(squares), d.sum())
    else:
        return None
    variances = np.where(is_constant, (pooled + squares) / (1 + freedoms), variances)
    return Noise(np.maximum(variances, _QUIETEST * pooled), known)


def _max_likelihood_prior(R: Array, d: Array) -> tuple[float, float, float]:
    """v, s, and their log likelihood less that of a variance of 1 in every task."""
    v = _PRIOR_ROWS[:, None]
    low, high = (np.full(v.shape, np.log(end(R / d))) for end in (np.min, np.max))
    for _ in range(25):  # the likelihood's slope in log s falls as s grows
        vs = v * np.exp(middle := (low + high) / 2)
        rises = np.sum(v - (v + d) * vs / (vs + R), axis=1, keepdims=True) > 0
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    each = gammaln((v + d) / 2) - gammaln(v / 2) + v / 2 * np.log(vs / 2)
    gains = np.sum(each - (v + d) / 2 * np.log((vs + R) / 2) + R / 2, axis=1)
    best = int(np.argmax(gains))
    return float(v[best, 0]), float(np.exp(middle[best, 0])), float(gains[best])


def dispersion(y: Array, means: Array, counts: Array, freedoms: Array) -> float:
    """The variance of y over its mean. For whole numbers it is 1, unless it is clearly more.

    It is Pearson's statistic, with less weight on the smallest means, where that is erratic.
    `counts` has the samples that each entry stands for, and `freedoms` those less its leverage.
    """
    typical = float(np.average(means, weights=counts))
    return Pearson.of(y, means, counts, freedoms, typical).dispersion()


class Pearson(NamedTuple):
    """The sums behind `dispersion`, which add up over parts of the samples."""

    squares: float
    expected: float
    variance: float
    freedoms: float
    entries: float
    total: float
    fractions: float

    @classmethod
    def of(
        cls, y: Array, means: Array, counts: Array, freedoms: Array, typical: float
    ) -> "Pearson":
        weights = 1 / (means + typical / 2)
        squares, expected = weights * counts * (y - means) ** 2, weights * freedoms * means
        variance = weights**2 * freedoms.clip(0) * (2 * means**2 + means)
        each = squares, expected, variance, freedoms, y.size, y, y != y.round()
        return cls(*(float(np.sum(terms)) for terms in each))

    def dispersion(self, share: float = 1.0) -> float:
        """`share` is what the fit leaves of the degrees of freedom, if the sums do not know."""
        if share * self.freedoms < 1 or not self.total:
            return 1.0
        ratio = self.squares / (share * self.expected)
        if self.fractions:
            return max(ratio, _QUIETEST * self.total / self.entries)
        error = float(np.sqrt(self.variance / share)) / self.expected
        return ratio if ratio > 1 + _OVERDISPERSED * error else 1.0
