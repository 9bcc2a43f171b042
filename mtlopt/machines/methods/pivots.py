"""Choosing a Nystrom basis's pivots from samples, and forecasting how many it will need."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.nystrom_basis import NystromBasis

CANDIDATES_PER_PIVOT = 3
_MOST_TRIALS, _TRIAL_EXAMPLES, _TRIAL_MARGIN = 4, 6_000, 0.5
# Pivoting stops where what is left of the diagonal is this share of it: rounding error.
_SMALLEST_PIVOT = 64 * EPSILON


@dataclass(frozen=True)
class RankSettings:
    """From `first_rank`, each round multiplies the rank by `min_growth` to `max_growth`.

    Attributes:
        trial_share: Early ranks say little of the spectrum's tail, so a forecast counts only once
            the rank is this share of the most that is allowed.
    """

    first_rank: int = 48
    max_rank: int = 1_000_000
    min_growth: float = 1.2
    max_growth: float = 2.5
    trial_share: float = 1 / 6

    def next_rank(self, rank: int, missed: float, allowed: float) -> int:
        """A basis that only just fails needs few more pivots."""
        digits = math.log10(max(missed / allowed, 1)) if allowed > 0 else math.inf
        return max(self.first_rank, int(min(self.min_growth + digits / 2, self.max_growth) * rank))


def greedy_pivots(examples: Examples, candidates: Array, most: int, enough: float) -> Array:
    """Choose pivots greedily, until `enough` is left of the candidates' diagonal."""
    gram = examples.kernel(examples.inputs(candidates), examples.anchors(candidates))
    tol = max(enough, _SMALLEST_PIVOT * gram.diagonal().max())
    _, order, rank, _ = la.lapack.dpstrf(gram.T, tol=tol, lower=True, overwrite_a=True)
    return candidates[order[: min(rank, most)] - 1]


def more_pivots(
    basis: NystromBasis, sizes: Array, allowed: float, rank: int, rng: np.random.Generator
) -> Array:
    """Up to `rank` of them, but no more than it takes to miss under `allowed` of x'G x."""
    examples, n, residual = basis.examples, len(sizes), basis.measure()
    whole = examples.task_kernel.absolute_form(examples.task_sums(sizes))
    enough = min(allowed / whole if whole else 0.0, float(residual.max()) / 4)
    fresh = CANDIDATES_PER_PIVOT * rank - len(basis.pivots)
    if n <= CANDIDATES_PER_PIVOT * rank:
        return greedy_pivots(examples, np.arange(n), rank, enough)
    # The pivots so far, the worst described examples, and a sample of those that weigh most.
    cut, distances = n - max(fresh // 4, 1), np.sqrt(residual)
    worst = np.argpartition(residual, cut)[cut:]
    sampled = _sample(distances * (sizes + sizes.mean() / 10), fresh - len(worst), rng)
    candidates = np.unique(np.concatenate([basis.pivots, worst, sampled]))
    pivots = greedy_pivots(examples, candidates, rank, enough)
    if n < 10 * _TRIAL_EXAMPLES or not sizes @ distances > 0:
        return pivots
    # Measuring every example is costly, so a basis that may be the last is first tried on a sample.
    odds = _odds(distances, sizes)
    for _ in range(_MOST_TRIALS):
        if len(pivots) >= rank:
            break
        tried, shares = _trial(NystromBasis(examples, pivots), sizes, odds, rng)
        if whole * shares.mean() ** 2 <= _TRIAL_MARGIN * allowed:
            break
        candidates = np.union1d(candidates, tried[_sample(shares, rank // 2, rng)])
        pivots = greedy_pivots(examples, candidates, rank, enough := enough / 2)
    return pivots


def forecast_distances(
    basis: NystromBasis, narrower: NystromBasis, sizes: Array, rng: np.random.Generator
) -> Array | None:
    """Each example's distance from a basis, by a sample; None if all are better measured."""
    distances = np.sqrt(narrower.measure())
    if len(sizes) < 10 * _TRIAL_EXAMPLES or not sizes @ distances > 0:
        return None
    odds = _odds(distances, sizes)
    return odds * _trial(basis, sizes, odds, rng)[1].mean()


def _odds(distances: Array, sizes: Array) -> Array:
    """Rare outliers hold much of the remainder, so they are drawn more, and count for less."""
    return (1 + distances / np.average(distances, weights=sizes)) / 2


def _trial(
    basis: NystromBasis, sizes: Array, odds: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Some examples, and their distances from the basis over their odds."""
    tried = _sample(sizes * odds, _TRIAL_EXAMPLES, rng)
    diagonal = basis.examples.kernel_diagonal[tried]
    left = np.abs(diagonal - np.square(basis.columns(tried)).sum(axis=1))
    return tried, np.sqrt(left + basis.jitter * np.abs(diagonal)) / odds[tried]


def may_suffice(examples: Examples, most: int, tol: float, settings: RankSettings) -> bool:
    """Whether what the pivots miss of a sample, if it keeps on falling, is gone by rank `most`."""
    rng, rank = np.random.default_rng(0), 2 * settings.first_rank
    while True:
        candidates, others = rng.integers(len(examples), size=(2, 2 * rank))
        basis = NystromBasis(examples, greedy_pivots(examples, np.unique(candidates), rank, 0.0))
        if len(basis.pivots) < rank:
            return True
        diagonal = examples.kernel_diagonal[others]
        left = np.abs(diagonal[:, None] - np.cumsum(basis.columns(others) ** 2, axis=1))
        halfway, last = np.sqrt(left[:, [rank // 2, -1]] / diagonal.mean()).mean(axis=0) ** 2
        if last * min(last / halfway, 1) ** (2 * max(most / rank - 1, 0)) <= tol / 100:
            return True
        if rank >= most * settings.trial_share:
            return False
        rank = max(int(settings.max_growth * rank), rank + 1)


def _sample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Positions, drawn with replacement in proportion to their weights."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, totals[-1] * rng.random(count))
