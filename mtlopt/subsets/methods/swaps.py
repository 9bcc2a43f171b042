"""Exchanging one feature at a time, with all k (d - k) exchanges priced at once.

Price every exchange, refit the cheapest, and keep it if it is better (Efroymson's stepwise
regression, 1960, for many targets). The prices only guide: no bound rests on them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from mtlopt.arrays import Array
from mtlopt.subsets.form import Criterion, Form, Regression
from mtlopt.subsets.methods.forward import stabilised_ridge
from mtlopt.subsets.repair import Fit, refit

_LEAST_IMPROVEMENT = 1e-10
# Pricing so many likely entrants costs about as little as refitting a support.
_SHORTLIST = 192

#: The change in the objective when each chosen feature gives way to each feature of a pool:
#: a row for each that leaves, and a column for each that enters.
Pricer: TypeAlias = Callable[[Fit], Array]


def improve(form: Form, support: Array) -> Iterator[Array]:
    """Ever better supports, each one exchange from the last, up to a local optimum.

    Every feature is priced only when the shortlist from the last such pricing is exhausted.
    """
    fit = refit(form, support)
    everything = np.arange(form.n_features)
    price_everything = _pricer(form, everything)
    barred = np.ones(form.n_features, dtype=bool)
    barred[form.candidates] = False
    while len(fit.support) < len(form.candidates):
        changes = price_everything(fit)
        changes[:, barred] = changes[:, fit.support] = np.inf
        better = _exchange(form, fit, changes, everything)
        if better is None:
            return
        likely = np.argsort(changes.min(axis=0))[:_SHORTLIST]
        pool = np.union1d(likely[~barred[likely]], fit.support)
        price = _pricer(form, pool)
        while better is not None:
            fit = better
            yield fit.support
            changes = price(fit)
            changes[:, np.searchsorted(pool, fit.support)] = np.inf
            better = _exchange(form, fit, changes, pool)


def _exchange(form: Form, fit: Fit, changes: Array, pool: Array) -> Fit | None:
    """The fit after the most promising exchange, if it really is better."""
    leaving, entering = np.unravel_index(np.argmin(changes), changes.shape)
    if changes[leaving, entering] == np.inf:
        return None
    kept = fit.support if len(fit.support) < form.k else np.delete(fit.support, leaving)
    trial = refit(form, np.append(kept, pool[entering]))
    return trial if trial.objective < fit.objective * (1 - _LEAST_IMPROVEMENT) else None


def _pricer(form: Form, pool: Array) -> Pricer:
    """`pool` is sorted, and holds every support that will be priced."""
    if form.kind == "regression":
        return _RegressionPricer(form, pool)
    return partial(_criterion_changes, form, pool)


def _criterion_changes(form: Criterion, pool: Array, fit: Fit) -> Array:
    """Beside some others i, feature j costs its single cost plus the sum of 2 (a_i'a_j)^2."""
    A, costs = form.design.matrix, form.single_costs
    chosen = A[:, fit.support]
    overlaps, among = 2 * (chosen.T @ A[:, pool]) ** 2, 2 * (chosen.T @ chosen) ** 2
    entering = costs[pool] + overlaps.sum(axis=0) - overlaps
    leaving = costs[fit.support] + among.sum(axis=0) - among.diagonal()
    return entering - leaving[:, None]


class _RegressionPricer:
    """Exact at lam = 0. Otherwise an upper bound: the rows that stay cost a quadratic majorant.

    That is lam |w| <= lam (|w|^2 / s + s) / 2, at the row's present length s. It leaves a ridge
    fit on the support J, with H = (A_J'A_J + diag(ridge + lam / s))^-1 and W = H A_J'B. A feature j
    outside J has

        the coefficients m_j = H A_J'a_j, its own fit on J
        the correlation  c_j = a_j'(B - A_J W)
        the pivot        p_j = |a_j|^2 + ridge - a_j'A_J m_j

    and adding it gains (|c_j| - lam)_+^2 / (2 p_j). By the inverse of a bordered matrix, with
    r_i = w_i / H_ii, first dropping i loses (H_ii |r_i|^2 - lam s_i) / 2 and leaves

        c_j + m_ij r_i   and   p_j + m_ij^2 / H_ii.
    """

    def __init__(self, form: Regression, pool: Array) -> None:
        self._form, self._ridge = form, stabilised_ridge(form)
        self._features = pool
        self._design = form.design.restricted(pool)
        self._correlations = form.correlations[:, pool]
        self._gram_rows: dict[int, Array] = {}

    def __call__(self, fit: Fit) -> Array:
        """Where the support is not full, there is a single row, for adding a feature."""
        lam, ridge = self._form.lam, self._ridge
        chosen = np.searchsorted(self._features, fit.support)
        gram, s = self._gram(chosen), np.linalg.norm(fit.rows, axis=1)
        H = np.linalg.inv(gram[:, chosen] + np.diag(ridge + lam / s))
        W, M = H @ self._correlations[:, chosen].T, H @ gram
        correlations = self._correlations - W.T @ gram
        squares = np.einsum("cj,cj->j", correlations, correlations)
        unexplained = self._design.squared_norms - np.einsum("ij,ij->j", gram, M)
        pivots = np.maximum(unexplained, 0) + ridge
        if len(chosen) < self._form.k:
            return -_gains(squares, pivots, lam)[None]

        diagonal = H.diagonal()[:, None]
        r = W / diagonal
        r_squared = (r**2).sum(axis=1, keepdims=True)
        losses = (diagonal * r_squared - lam * s[:, None]) / 2
        # These are k x d, so each is built in place, and spent arrays are written over.
        # |c_j + m_ij r_i|^2 = (2 r_i'c_j + m_ij |r_i|^2) m_ij + |c_j|^2
        new_squares = (2 * r) @ correlations
        new_squares += np.multiply(M, r_squared, out=gram)
        new_squares *= M
        new_squares += squares
        new_pivots = np.square(M, out=M)
        new_pivots /= diagonal
        new_pivots += pivots
        return np.subtract(losses, _gains(new_squares, new_pivots, lam), out=new_squares)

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
