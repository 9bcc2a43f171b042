"""Exchanging one feature at a time, with all k (d - k) exchanges priced at once."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mtlopt.arrays import Array
from mtlopt.problems.subset.criterion import Criterion
from mtlopt.problems.subset.program import Fit, SubsetProgram
from mtlopt.problems.subset.regression import Regression
from mtlopt.solvers.subset.forward import steady_ridge

_LEAST_IMPROVEMENT = 1e-10


def improve(program: SubsetProgram, support: Array) -> Iterator[Array]:
    """Ever better supports, each one exchange from the last, up to a local optimum."""
    price = _pricer(program)
    barred = np.setdiff1d(np.arange(program.n_features), program.candidates)
    fit = program.fit(np.sort(support))
    while len(fit.support) < len(program.candidates):
        changes = price(fit)
        changes[:, barred] = changes[:, fit.support] = np.inf
        leaving, entering = np.unravel_index(np.argmin(changes), changes.shape)
        kept = fit.support if len(fit.support) < program.k else np.delete(fit.support, leaving)
        trial = program.fit(np.sort(np.append(kept, entering)))
        if not trial.objective < fit.objective * (1 - _LEAST_IMPROVEMENT):
            return
        fit = trial
        yield fit.support


def _pricer(program: SubsetProgram) -> Callable[[Fit], Array]:
    """What gives the change in the objective when each chosen feature gives way to each other."""
    if isinstance(program, Regression):
        return partial(_regression_changes, program, {})
    assert isinstance(program, Criterion)
    return partial(_criterion_changes, program)


def _criterion_changes(program: Criterion, fit: Fit) -> Array:
    A = program.data.profiles
    overlaps = 2 * (A[:, fit.support].T @ A) ** 2
    joining = program.single_costs + overlaps.sum(axis=0)
    leaving = joining[fit.support] - overlaps[:, fit.support].diagonal()
    return joining - overlaps - leaving[:, None]


def _regression_changes(program: Regression, gram_rows: dict[int, Array], fit: Fit) -> Array:
    """Exact at lam = 0. Otherwise an upper bound: the rows that stay pay a quadratic majorant.

    Where the support has room, there is a single row, for adding a feature.
    """
    support, lam, ridge = fit.support, program.lam, steady_ridge(program)
    gram = _gram(program, support, gram_rows)
    lengths = np.linalg.norm(fit.values["W"][support], axis=1)
    inverse = np.linalg.inv(gram[:, support] + np.diag(ridge + lam / lengths))
    W = inverse @ program.correlations[:, support].T
    left = program.correlations - W.T @ gram
    mix = inverse @ gram
    pivots = program.design.squared_norms + ridge - np.einsum("ij,ij->j", gram, mix)
    pivots = np.maximum(pivots, ridge)
    squares = np.einsum("cj,cj->j", left, left)
    if len(support) < program.k:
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


def _gains(squares: Array, pivots: Array, lam: float) -> Array:
    """(|correlation| - lam)_+^2 / (2 pivot), written over `squares`."""
    if lam:
        squares[...] = (np.sqrt(np.maximum(squares, lam**2)) - lam) ** 2
    squares /= pivots
    squares *= 0.5
    return squares


def _gram(program: Regression, support: Array, known: dict[int, Array]) -> Array:
    """The support's rows of A'A. `known` keeps them from one exchange to the next."""
    for feature in known.keys() - set(support):
        del known[feature]
    new = np.array([j for j in support if j not in known], dtype=np.intp)
    known.update(zip(new, program.design.correlate(program.design.columns(new)), strict=True))
    return np.array([known[j] for j in support]).reshape(len(support), program.n_features)
