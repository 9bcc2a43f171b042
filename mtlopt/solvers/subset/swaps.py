"""Exchanging one feature at a time, with all k (d - k) exchanges priced at once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from mtlopt.arrays import Array
from mtlopt.problems.subset.criterion import Criterion
from mtlopt.problems.subset.program import Fit, SubsetProgram
from mtlopt.problems.subset.regression import Regression
from mtlopt.solvers.subset.forward import steady_ridge

_LEAST_IMPROVEMENT = 1e-10
# Pricing so many likely entrants costs about as little as refitting a support.
_SHORTLIST = 192

#: The change in the objective when each chosen feature gives way to each feature of a pool.
Pricer: TypeAlias = Callable[[Fit], Array]


def improve(program: SubsetProgram, support: Array) -> Iterator[Array]:
    """Ever better supports, each one exchange from the last, up to a local optimum.

    Every feature is priced only when the shortlist from the last such pricing has run dry.
    """
    fit = program.fit(np.sort(support))
    everything = np.arange(program.n_features)
    price_everything = _pricer(program, everything)
    barred = np.ones(program.n_features, dtype=bool)
    barred[program.candidates] = False
    while len(fit.support) < len(program.candidates):
        changes = price_everything(fit)
        changes[:, barred] = changes[:, fit.support] = np.inf
        better = _exchange(program, fit, changes, everything)
        if better is None:
            return
        likely = np.argsort(changes.min(axis=0))[:_SHORTLIST]
        pool = np.union1d(likely[~barred[likely]], fit.support)
        price = _pricer(program, pool)
        while better is not None:
            fit = better
            yield fit.support
            changes = price(fit)
            changes[:, np.searchsorted(pool, fit.support)] = np.inf
            better = _exchange(program, fit, changes, pool)


def _exchange(program: SubsetProgram, fit: Fit, changes: Array, pool: Array) -> Fit | None:
    """The fit after the most promising exchange, if it really is better."""
    leaving, entering = np.unravel_index(np.argmin(changes), changes.shape)
    if changes[leaving, entering] == np.inf:
        return None
    kept = fit.support if len(fit.support) < program.k else np.delete(fit.support, leaving)
    trial = program.fit(np.sort(np.append(kept, pool[entering])))
    return trial if trial.objective < fit.objective * (1 - _LEAST_IMPROVEMENT) else None


def _pricer(program: SubsetProgram, pool: Array) -> Pricer:
    """`pool` is sorted, and holds every support that will be priced."""
    if isinstance(program, Regression):
        return _RegressionPricer(program, pool)
    assert isinstance(program, Criterion)
    return partial(_criterion_changes, program, pool)


def _criterion_changes(program: Criterion, pool: Array, fit: Fit) -> Array:
    A, costs = program.data.profiles, program.single_costs
    chosen = A[:, fit.support]
    overlaps, among = 2 * (chosen.T @ A[:, pool]) ** 2, 2 * (chosen.T @ chosen) ** 2
    leaving = costs[fit.support] + among.sum(axis=0) - among.diagonal()
    return costs[pool] + overlaps.sum(axis=0) - overlaps - leaving[:, None]


class _RegressionPricer:
    """Exact at lam = 0. Otherwise an upper bound: the rows that stay pay a quadratic majorant."""

    def __init__(self, program: Regression, pool: Array) -> None:
        self._program, self._ridge = program, steady_ridge(program)
        self._features = pool
        self._design = program.design.restricted(pool)
        self._correlations = program.correlations[:, pool]
        self._gram_rows: dict[int, Array] = {}

    def __call__(self, fit: Fit) -> Array:
        """Where the support has room, there is a single row, for adding a feature."""
        lam, ridge = self._program.lam, self._ridge
        chosen = np.searchsorted(self._features, fit.support)
        gram = self._gram(chosen)
        lengths = np.linalg.norm(fit.values["W"][fit.support], axis=1)
        inverse = np.linalg.inv(gram[:, chosen] + np.diag(ridge + lam / lengths))
        W = inverse @ self._correlations[:, chosen].T
        left = self._correlations - W.T @ gram
        mix = inverse @ gram
        pivots = (
            np.maximum(self._design.squared_norms - np.einsum("ij,ij->j", gram, mix), 0) + ridge
        )
        squares = np.einsum("cj,cj->j", left, left)
        if len(chosen) < self._program.k:
            return -_gains(squares, pivots, lam)[None]

        # Dropping row i adds mix[i, j] * released[i] to feature j's correlation with the residual.
        diagonal = inverse.diagonal()[:, None]
        released = W / diagonal
        released_squares = (released**2).sum(axis=1, keepdims=True)
        after = (2 * released) @ left
        after += np.multiply(mix, released_squares, out=gram)
        after *= mix
        after += squares
        mix *= mix
        mix /= diagonal
        mix += pivots
        losses = (released_squares * diagonal - lam * lengths[:, None]) / 2
        return np.subtract(losses, _gains(after, mix, lam), out=after)

    def _gram(self, chosen: Array) -> Array:
        """The chosen rows of A'A, most of them kept from the last exchange."""
        known, wanted = self._gram_rows, chosen.tolist()
        new = np.array([j for j in wanted if j not in known], dtype=np.intp)
        rows = self._design.correlate(self._design.columns(new))
        known.update(zip(new.tolist(), rows, strict=True))
        self._gram_rows = {j: known[j] for j in wanted}
        return np.array([known[j] for j in wanted]).reshape(len(wanted), len(self._features))


def _gains(squares: Array, pivots: Array, lam: float) -> Array:
    """(|correlation| - lam)_+^2 / (2 pivot), written over `squares`."""
    if lam:
        squares[...] = (np.sqrt(np.maximum(squares, lam**2)) - lam) ** 2
    squares /= pivots
    squares *= 0.5
    return squares
