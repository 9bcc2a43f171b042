"""Choosing a Nystrom basis's pivots from samples, and forecasting how many it will need."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.methods.newton_system import gram_bytes
from mtlopt.machines.methods.remainder import Trial

_CANDIDATES_PER_PIVOT, _RANDOM_FROM = 3, 256
# A round adds no more, so that its factorisation is short.
_MOST_NEW_PIVOTS, _MOST_CANDIDATES = 400, 700
# Pivoting stops where what is left of the diagonal is this share of it: rounding error.
_SMALLEST_PIVOT = 64 * EPSILON
# A basis's jitter hides a squared distance under this multiple of it.
_NOISY_PIVOT = 2.0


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
        wanted = int(min(self.min_growth + digits / 2, self.max_growth) * rank)
        return max(self.first_rank, rank + 1, min(wanted, rank + _MOST_NEW_PIVOTS))


def greedy_pivots(examples: Examples, candidates: Array, most: int) -> Array:
    """Up to `most` of them, each the farthest from the span of those before."""
    gram = examples.kernel(examples.inputs(candidates), examples.anchors(candidates))
    return candidates[_pivoted(gram, _SMALLEST_PIVOT * gram.diagonal().max())[0][:most]]


def more_pivots(basis: NystromBasis, trial: Trial, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` more, each drawn by its stake in what the earlier ones leave.

    That is randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022). A small basis takes
    the farthest of those drawn instead, since extrapolating to an outlier magnifies rounding. A
    large one would then spend its pivots on outliers, and need half as many again.
    """
    e = basis.examples
    jitter = basis.jitter * np.abs(e.kernel_diagonal[trial.rows])
    is_new = ~np.isin(e.point[trial.rows], e.point[basis.pivots])
    if not len(drawn := np.flatnonzero(is_new & (trial.residual > _NOISY_PIVOT * jitter))):
        return drawn
    # The first to arrive, at these rates, are a sample without replacement.
    arrivals = rng.exponential(size=len(jitter)) / trial.stakes
    most = min(_CANDIDATES_PER_PIVOT * count, _MOST_CANDIDATES)
    drawn = drawn[np.argsort(arrivals[drawn])[:most]]
    drawn = drawn[np.unique(e.point[trial.rows[drawn]], return_index=True)[1]]
    rows, columns = trial.rows[drawn], trial.columns[drawn]
    ((_, schur),) = basis.panels(rows)(e.inputs(rows))
    schur -= columns @ columns.T
    np.einsum("ii->i", schur)[:] += jitter[drawn]
    scales = np.ones(len(drawn))
    if len(basis.pivots) >= _RANDOM_FROM:
        # In this scale, the largest diagonal entry is the next to arrive as the distances shrink.
        scales = arrivals[drawn].min() / arrivals[drawn] / np.sqrt(trial.residual[drawn])
        schur *= np.outer(scales, scales)
    order, lengths = _pivoted(schur, 0.0)
    is_sound = (lengths / scales[order]) ** 2 > (1 + _NOISY_PIVOT) * jitter[drawn[order]]
    return rows[order[is_sound][:count]]


def _pivoted(gram: Array, smallest: float) -> tuple[Array, Array]:
    """The order of a greedy Cholesky factorisation, and its factor's diagonal."""
    factor, order, rank, _ = la.lapack.dpstrf(gram.T, tol=smallest, lower=True, overwrite_a=True)
    return order[:rank] - 1, factor.diagonal()[:rank]


def may_suffice(examples: Examples, most: int, tol: float, settings: RankSettings) -> bool:
    """Whether what the pivots miss of a sample, if it keeps on falling, is gone by rank `most`."""
    rng, rank = np.random.default_rng(0), 2 * settings.first_rank
    while True:
        candidates, others = rng.integers(len(examples), size=(2, 2 * rank))
        basis = NystromBasis(examples, greedy_pivots(examples, np.unique(candidates), rank))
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


def affordable_rank(examples: Examples, memory: float) -> int:
    # A quarter of the memory is for the pivots' own matrices, and half for Newton's method.
    by_pivots, M = math.sqrt(memory / 4 / 24), examples.task_kernel
    by_grams = math.sqrt(memory / 2 / gram_bytes(M, 1)) - 1
    # Without Gram matrices, it holds a few copies of the weights instead.
    by_weights = memory / 2 / (64 * M.n_tasks)
    return max(1, min(len(examples), int(min(by_pivots, max(by_grams, by_weights)))))
