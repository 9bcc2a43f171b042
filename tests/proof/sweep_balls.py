"""Small balls in awkward units, with an oracle that shares no code with the check."""

import warnings
from decimal import Decimal

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from tests.proof.decimals import INFINITY, as_mpf, box_minimum, exact, gram, precisely
from tests.proof.raw_columns import raw_columns


def restated(rng, X, shifts):
    """The rows in other units, dense or sparse and wide, and the scale of their distances."""
    scale = 2.0 ** rng.choice([0, 0, -40, -10, 10, 40])
    if shifts and rng.random() < 0.5:
        X = X + (rng.random(X.shape[1]) < 0.5) * rng.choice([101_325, 5e6, 1e8])
    if rng.random() < 0.3:
        extra = np.zeros((len(X), 70))
        extra[np.arange(len(X)), rng.integers(0, 70, len(X))] = rng.choice([0.5, 1])
        X = np.c_[X, extra]
        X[0, 0] *= rng.random() < 0.5  # a column with a zero in it cannot be centred
        return sp.csr_array(X * scale), scale
    return X * scale, scale


def case(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(1, 11), rng.integers(1, 5)
    X = np.round(rng.normal(size=(n, d)) * rng.choice([1, 64])) / 64
    kind = rng.choice(["ordinary", "rbf", "polynomial"], p=[0.5, 0.35, 0.15])
    if kind == "ordinary" and rng.random() < 0.3:
        X[:, 0] *= 2.0 ** rng.choice([-30, 30])
    X, scale = restated(rng, X, shifts=kind != "polynomial")
    kernel = {
        "ordinary": mo.Linear(),
        "rbf": mo.RBF(2.0 ** rng.integers(-6, 4) / scale**2),
        "polynomial": mo.Polynomial(int(rng.integers(1, 4)), 1 / scale**2),
    }[kind]
    if (other := np.random.default_rng([seed, 1])).random() < 0.5:
        X = raw_columns(other, other.normal(size=(n, max(d, 2))))
        scale = np.ptp(X, axis=0).max() or 1.0
        kernel = {"rbf": mo.RBF(1 / scale**2), "polynomial": mo.Polynomial(2)}.get(kind, kernel)
    delta, C = np.zeros(n), np.inf
    if rng.random() < 0.3:
        delta = rng.random(n) * (scale if kind == "ordinary" else 1) / 2
        problem = F.ccmeb(X, delta, kernel)
    elif rng.random() < 0.4:
        C = max(float(rng.choice([1 / n, 0.25, 0.3, 0.5, 0.9, 1, 3])), 1 / n)
        problem = F.meb(X, kernel, C)
    else:
        problem = F.meb(X, kernel)

    def oracle(solution):
        with precisely():
            return as_mpf(*_judged(X, kernel, exact(delta) ** 2, exact(C), solution))

    return problem, oracle


def cvxpy_reaches(problem, best):
    """Whether Clarabel, on the model in the user's units, ends within 1e-6 of the best value."""
    try:
        with warnings.catch_warnings(action="ignore"):
            (model := problem.to_cvxpy()).solve(solver="CLARABEL", time_limit=2)
    except (cp.SolverError, ValueError):
        return False
    return model.status == "optimal" and abs(model.value - best) <= 1e-6 * abs(best)


def is_solved_by_cvxpy(seed, best):
    return cvxpy_reaches(case(seed)[0], best)


def _judged(X, kernel, lifts, C, solution):
    K, n = gram(kernel, X, X), len(lifts)

    def reaches(alpha):
        alpha = alpha / alpha.sum()
        return K.diagonal() + lifts - 2 * K.dot(alpha) + alpha.dot(K).dot(alpha)

    def value(reaches, square):
        excess = np.maximum(reaches - square, 0).sum()
        return square + C * excess if excess else square

    # Measured from the first point. A stiff penalty holds the sum at 1, and a slight ridge makes
    # the matrix definite; the bounds below hold whatever these do to alpha.
    near = K - K[0] - K[:, :1] + K[0, 0]
    size = (near.diagonal() + lifts).max() or Decimal(1)
    stiff, ridge = size * Decimal("1e30"), np.diag([size * Decimal("1e-30")] * n)
    box = np.full(n, Decimal(0)), np.full(n, C)
    alpha = box_minimum(2 * near + stiff + ridge, near.diagonal() + lifts + stiff, *box)
    best = reaches(alpha)
    lower = min(alpha.sum(), 1) * alpha.dot(best) / alpha.sum()
    upper = min(value(best, square) for square in [*best, *[0] * (C < INFINITY)])
    if "center" in solution.values:
        own = ((exact(X) - exact(solution.center)) ** 2).sum(axis=1) + lifts
    else:
        own = reaches(exact(solution["alpha"]))
    # What the last digits leave of a zero is no part of a value.
    noise = K.diagonal().max() * Decimal("1e-100")
    own, square = np.where(abs(own) > noise, own, 0), exact(solution.radius) ** 2
    attained = value(own, square) if C < INFINITY or own.max() <= square else INFINITY
    return (0, 0, attained) if upper <= noise else (lower, upper, attained)
