"""Choosing a span's pivots from samples, and forecasting how many it will need."""

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.nystrom_basis import NystromBasis

FIRST_RANK = 48
GROWTH = 2.5
CANDIDATES_PER_PIVOT = 3
#: A forecast counts once the rank is this share of the most that is allowed.
TRIAL_SHARE = 1 / 6
_MOST_TRIALS, _TRIAL_EXAMPLES, _TRIAL_MARGIN = 4, 6_000, 0.5
# Pivoting stops where what is left of the diagonal is this share of it: rounding error.
_SMALLEST_PIVOT = 64 * EPSILON


def greedy_pivots(examples: Examples, candidates: Array, most: int, enough: float) -> Array:
    """Choose pivots greedily, until `enough` is left of the candidates' diagonal."""
    gram = examples.kernel(examples.inputs(candidates), examples.anchors(candidates))
    tol = max(enough, _SMALLEST_PIVOT * gram.diagonal().max())
    _, order, rank, _ = la.lapack.dpstrf(gram.T, tol=tol, lower=True, overwrite_a=True)
    return candidates[order[: min(rank, most)] - 1]


def more_pivots(
    span: NystromBasis, sizes: Array, allowed: float, rank: int, rng: np.random.Generator
) -> Array:
    """Up to `rank` of them, but no more than it takes to miss under `allowed` of x'G x."""
    examples, n, residual = span.examples, len(sizes), span.measure()
    whole = examples.task_kernel.absolute_form(examples.task_sums(sizes))
    enough = min(allowed / whole if whole else 0.0, float(residual.max()) / 4)
    fresh = CANDIDATES_PER_PIVOT * rank - len(span.pivots)
    if n <= CANDIDATES_PER_PIVOT * rank:
        return greedy_pivots(examples, np.arange(n), rank, enough)
    # The pivots so far, the worst described examples, and a sample of those that weigh most.
    cut, reach = n - max(fresh // 4, 1), np.sqrt(residual)
    worst = np.argpartition(residual, cut)[cut:]
    sampled = _sample(reach * (sizes + sizes.mean() / 10), fresh - len(worst), rng)
    candidates = np.unique(np.concatenate([span.pivots, worst, sampled]))
    pivots = greedy_pivots(examples, candidates, rank, enough)
    if n < 10 * _TRIAL_EXAMPLES or not sizes @ reach > 0:
        return pivots
    # Measuring every example is costly, so a span that may be the last is first tried on a sample.
    odds = _odds(reach, sizes)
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
    span: NystromBasis, narrower: NystromBasis, sizes: Array, rng: np.random.Generator
) -> Array | None:
    """About each example's distance from a span, from a sample; None if all are better measured."""
    reach = np.sqrt(narrower.measure())
    if len(sizes) < 10 * _TRIAL_EXAMPLES or not sizes @ reach > 0:
        return None
    odds = _odds(reach, sizes)
    return odds * _trial(span, sizes, odds, rng)[1].mean()


def _odds(reach: Array, sizes: Array) -> Array:
    """Rare outliers hold much of what a span misses, so they are drawn more, and count for less."""
    return (1 + reach / np.average(reach, weights=sizes)) / 2


def _trial(
    span: NystromBasis, sizes: Array, odds: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Some examples, and their distances from the span over their odds."""
    tried = _sample(sizes * odds, _TRIAL_EXAMPLES, rng)
    diagonal = span.examples.kernel_diagonal[tried]
    left = np.abs(diagonal - np.square(span.columns(tried)).sum(axis=1))
    return tried, np.sqrt(left + span.jitter * np.abs(diagonal)) / odds[tried]


def may_suffice(examples: Examples, most: int, tol: float) -> bool:
    """Whether what the pivots miss of a sample, if it keeps on falling, is gone by rank `most`."""
    rng, rank = np.random.default_rng(0), 2 * FIRST_RANK
    while True:
        candidates, others = rng.integers(len(examples), size=(2, 2 * rank))
        span = NystromBasis(examples, greedy_pivots(examples, np.unique(candidates), rank, 0.0))
        if len(span.pivots) < rank:
            return True
        diagonal = examples.kernel_diagonal[others]
        left = np.abs(diagonal[:, None] - np.cumsum(span.columns(others) ** 2, axis=1))
        halfway, last = np.sqrt(left[:, [rank // 2, -1]] / diagonal.mean()).mean(axis=0) ** 2
        if last * min(last / halfway, 1) ** (2 * max(most / rank - 1, 0)) <= tol / 100:
            return True
        # Early ranks say little of the tail, as a polynomial kernel's spectrum ends in a cliff.
        if rank >= most * TRIAL_SHARE:
            return False
        rank = int(GROWTH * rank)


def _sample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Positions, drawn with replacement in proportion to their weights."""
    totals = np.cumsum(weights)
    return np.searchsorted(totals, totals[-1] * rng.random(count))
