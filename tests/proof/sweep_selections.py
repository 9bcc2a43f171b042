"""Small choices of features in awkward units, and their optima by enumeration at 60 digits.

The oracle starts from the raw inputs, so the rounding of z-scores and of the root counts too.
"""

import warnings
from itertools import combinations

import mpmath
import numpy as np
import scipy.sparse as sp
from mpmath import mpf

from mtlopt import formulations as F
from tests.proof.raw_columns import raw_columns

precise = mpmath.workdps(60)
exact = np.frompyfunc(lambda x: mpf(float(x)), 1, 1)
sqrt = np.frompyfunc(mpmath.sqrt, 1, 1)
# Zero has no relative error. A fit to twelve digits of the target counts as the optimum.
EXACT_FIT = 1e-25
# At 60 digits, a smaller pivot is an exact dependence; and one of columns dependent to rounding.
DEPENDENT, ALIASED = 1e-45, 1e-24


def case(seed):
    """A problem, and what gives (least optimum, greatest optimum, a solution's exact value)."""
    rng = np.random.default_rng(seed)
    n, d, c, k = (int(rng.integers(*ends)) for ends in [(10, 22), (4, 7), (3, 5), (1, 4)])
    C = np.eye(c)[np.arange(n) % c]
    if rng.random() < 0.3:
        C = np.maximum(C, rng.random((n, c)) < 0.25)
    if rng.random() < 0.1:  # a repeated label makes the default similarity singular
        C[:, -1] = C[:, 0]
    X = np.round(64 * (C @ rng.normal(size=(c, d)) + rng.normal(size=(n, d)))) / 64
    X[2:] *= rng.random((n - 2, d)) < rng.choice([0.3, 1])
    if rng.random() < 0.15:
        X[:, 1] = X[:, 0] + rng.choice([0, 2.0**-10]) * X[:, 1]
    # These are multiples of 2^-16, so a whole shift below 2^36 is exact.
    X += np.round(2 ** rng.uniform(0, 35, d)) * (rng.random(d) < 0.3)
    X *= 2.0 ** (rng.integers(-60, 60, d) * (rng.random(d) < 0.5))
    if (other := np.random.default_rng([seed, 1])).random() < 0.5:
        X, raw = C @ other.normal(size=(c, d)) + other.normal(size=(n, d)), other.integers(2, d + 1)
        X[:, :raw] = raw_columns(other, X[:, :raw])
        if other.random() < 0.2:  # the same quantity in other units
            X[:, -1] = 1.8 * X[:, 0] + 32
    S, unit = None, 1.0
    is_criterion = rng.random() < 0.25
    if rng.random() < 0.5:
        factor = rng.integers(-8, 9, (c, rng.integers(2, c + 2))) / 8 + np.eye(c, 1)
        unit = 2.0 ** int(rng.integers(-3, 2) if is_criterion else rng.integers(-40, 40))
        S = unit**2 * factor @ factor.T
    given = sp.csr_array(X) if rng.random() < 0.4 else X
    if is_criterion:
        with warnings.catch_warnings(action="ignore"):  # of two classes
            return F.cip_criterion(given, C, k, S), criterion_oracle(X, C, k, S)
    lam = unit * rng.choice([0, 0, 2.0**-7, 2.0**-3])
    ridge = rng.choice([0, 0, 2.0**-30, 2.0**-7, 1, 2.0**10])
    arguments = k, float(lam), float(ridge), str(rng.choice(["class", "sample"])), S
    return F.cip(given, C, *arguments), regression_oracle(X, C, *arguments)


def criterion_oracle(X, C, k, S):
    def oracle(solution):
        with precise:
            Z, labels, similarity = _standardized(X, C, S)
            A = labels.T @ Z

            def cost(J):
                return ((similarity - A[:, J] @ A[:, J].T) ** 2).sum()

            optimum = min(map(cost, supports := _supports(X, k, solution)))
            return (
                optimum,
                optimum,
                cost(solution.support) if list(solution.support) in supports else mpf("inf"),
            )

    return oracle


def regression_oracle(X, C, k, lam, ridge, space, S):
    def oracle(solution):
        with precise:
            Z, labels, similarity = _standardized(X, C, S)
            values, V = (
                np.array(m.tolist()) for m in mpmath.eigsy(mpmath.matrix(similarity.tolist()))
            )
            root = (V * sqrt(np.maximum(values.T, 0))) @ V.T
            A, B = (labels.T @ Z, root) if space == "class" else (Z, labels @ root)
            K, b, energy = A.T @ A + exact(ridge * np.eye(X.shape[1])), A.T @ B, (B * B).sum()
            supports = _supports(X, k, solution)
            blocks = [(K[np.ix_(J, J)], b[J]) for J in supports]
            if lam:
                guesses = _descend(
                    *(np.array(each, float) for each in zip(*blocks, strict=True)), lam
                )
                ends = [
                    _ends(*block, energy, lam, exact(W))
                    for block, W in zip(blocks, guesses, strict=True)
                ]
            else:
                named = set() if ridge else set(_aliased(solution))
                pivots = [ALIASED if named.intersection(J) else DEPENDENT for J in supports]
                ends = [
                    (_least_squares(*block, energy, least),) * 2
                    for block, least in zip(blocks, pivots, strict=True)
                ]
            J = np.flatnonzero(solution["W"].any(axis=1))
            own = _cost(K[np.ix_(J, J)], b[J], energy, lam, exact(solution["W"][J]))
            lower, upper = map(min, zip(*ends, strict=True))
            if solution.bound <= 0 and own < EXACT_FIT * energy:
                upper = max(upper, own)
            return lower, upper, own if len(J) <= k else mpf("inf")

    return oracle


def _aliased(solution):
    return [int(name[1:]) for name in solution.aliased]


def _supports(X, k, solution):
    """A column is left out only if it is constant: exactly, or to rounding and named as such."""
    rounding = np.isin(range(X.shape[1]), _aliased(solution)) * 2.0**-47 * np.abs(X).min(axis=0)
    features = np.flatnonzero(np.ptp(X, axis=0) > rounding).tolist()
    return [list(J) for J in combinations(features, min(k, len(features)))]


def _standardized(X, C, S):
    """Z / sqrt(n), the centred labels over sqrt(n), and the similarity."""
    centred, labels = (exact(M) - exact(M).sum(axis=0) / len(M) for M in (X, C))
    if S is None:
        D = exact(((C[:, :, None] - C[:, None, :]) ** 2).sum(axis=0))
        similarity = np.frompyfunc(mpmath.exp, 1, 1)(-D * (len(D) * (len(D) - 1)) / (2 * D.sum()))
    else:
        similarity = exact(S)
    lengths = np.where(np.ptp(X, axis=0) > 0, sqrt((centred**2).sum(axis=0)), mpf(1))
    return centred / lengths, labels / mpmath.sqrt(len(X)), similarity


def _least_squares(K, b, energy, least):
    """By elimination, which skips any pivot below `least`."""
    for i in range(len(K)):
        if K[i, i] > least:
            energy -= (b[i] ** 2).sum() / K[i, i]
            K, b = K - np.outer(K[i], K[i] / K[i, i]), b - np.outer(K[i] / K[i, i], b[i])
    return max(energy, mpf(0)) / 2


def _cost(K, b, energy, lam, W):
    return (energy + (W * (K @ W - 2 * b)).sum()) / 2 + lam * sqrt((W * W).sum(axis=1)).sum()


def _ends(K, b, energy, lam, W):
    """The dual value of W's residual, scaled to feasibility, and the cost of W."""
    pull = b - K @ W
    t = lam / max(mpf(lam), *sqrt((pull * pull).sum(axis=1)))
    alignment = energy - (b * W).sum()
    return t * alignment - t**2 * (alignment - (pull * W).sum()) / 2, _cost(K, b, energy, lam, W)


def _descend(K, b, lam):
    """Guesses at W, by an interior-point path on lam |w| = min (|w|^2 / u + lam^2 u) / 2."""
    u, identity, b = np.ones(b.shape[:2]), np.eye(K.shape[1]), b / lam
    for barrier in np.repeat(np.geomspace(1, 1e-13, 27), 4):
        inverse = np.linalg.inv(identity + K * u[:, None, :])
        pull = inverse @ b
        gradient = (1 - (pull**2).sum(axis=2)) / 2 - barrier / u
        hessian = (inverse @ K) * (pull @ pull.mT) + identity * (barrier / u**2)[:, None, :]
        step = np.linalg.solve(hessian, -gradient[..., None])[..., 0]
        u = u + step / np.maximum(1, (-step / u).max(axis=1, keepdims=True) / 0.8)
    return lam * u[..., None] * np.linalg.solve(identity + K * u[:, None, :], b)
