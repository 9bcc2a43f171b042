"""lp and Schatten norms, powers, softplus, stacks and semidefinite terms, in awkward units.

Units are powers of two, so the solution in clean ones is exactly a point of the raw problem. Its
value at 60 digits, from the definitions, is one that no bound may exceed.
"""

from functools import cache

import mpmath
import numpy as np
from mpmath import mpf

import mtlopt as mo
from tests.proof.sweep_selections import exact, precise

ORDERS, POWERS = [1, 1.01, 4 / 3, 1.5, 2, 3, 40, np.inf], [1, 1, 1.05, 4 / 3, 2, 3.5]


def lp(sizes, p):
    return max(sizes) if p == np.inf else sum(size ** mpf(p) for size in sizes) ** (1 / mpf(p))


def singular_values(Z):
    return list(mpmath.svd_r(mpmath.matrix(Z.tolist()), compute_uv=False))


def eigenvalues(A):
    assert (A == A.T).all()
    return list(mpmath.eigsy(mpmath.matrix(A.tolist()), eigvals_only=True))


class Regression:
    """In raw units, y and W are `unit` times as large, and the objective `weight` unit^2 times."""

    def __init__(self, rng):
        d, T, n = rng.integers(2, 6), rng.integers(1, 5), rng.integers(3, 14)
        self.X, self.Y = np.round(64 * rng.normal(size=(2, n, max(d, T)))) / 64
        self.X, self.Y = self.X[:, :d], self.Y[:, :T] + self.X[:, :1]
        self.p, self.q, self.a = rng.choice(ORDERS), rng.choice(POWERS), 2.0 ** rng.integers(-3, 3)
        self.is_spectral, self.is_stacked, self.is_soft, self.intercept = rng.random(4) < 0.45
        self.shifts = rng.choice([0, 2017, 5e6], d) * self.intercept
        self.unit, self.weight = 2.0 ** (rng.integers(-30, 31, 2) * (rng.random(2) < 0.6))

    def problem(self, is_raw):
        unit, weight, shifts = (self.unit, self.weight, self.shifts) if is_raw else (1, 1, 0)
        W, data = mo.Block("W"), mo.Tasks(self.X + shifts, unit * self.Y)
        Z = mo.hstack([W, np.full((len(self.X.T), 1), unit)]) if self.is_stacked else W
        norm = mo.schatten(Z, self.p) if self.is_spectral else mo.row_sparse(Z, p=self.p)
        penalty = self.a * (norm / unit) ** self.q + float(self.is_soft) * mo.softplus(W / unit)
        loss = mo.squared_loss(data, W, intercept=bool(self.intercept))
        return mo.Problem(weight * (loss + unit**2 * penalty))

    def value(self, values, is_raw):
        unit, shifts = (self.unit, self.shifts) if is_raw else (1, 0)
        W, b = exact(values["W"]) / unit, exact(values.get("intercept", 0)) / unit
        Z = np.hstack([W, np.ones((len(W), 1), int)]) if self.is_stacked else W
        rows = [singular_values(Z)] if self.is_spectral else abs(Z)
        cost = ((exact(self.X + shifts) @ W + b - self.Y) ** 2).sum()
        cost += self.a * sum(lp(row, self.p) for row in rows) ** mpf(self.q)
        cost += sum(mpmath.log1p(mpmath.exp(w)) for w in W.flat) if self.is_soft else 0
        return self.weight * self.unit**2 * cost


class Graphical:
    """Each variable has its own raw unit, and each precision's entry the inverse of two of them."""

    def __init__(self, rng):
        d, self.kind = rng.integers(1, 7), rng.choice(["one", "joint", "latent", "covariance"])
        self.names = {"joint": "AB", "latent": "AL"}.get(self.kind, "A")
        self.a = 2.0 ** rng.integers(-12, 0) * (self.kind != "one" or rng.random() < 0.7)
        X = rng.normal(size=(2, rng.integers(2, 20) if self.a else 2 * d + 4, d))
        X += 2.0 ** rng.integers(-2, 2 if self.a else 10) * X[:, :, :1]
        self.S = [(S + S.T) / 2 for S in X.transpose(0, 2, 1) @ X / X.shape[1]]
        spread = rng.integers(-10, 11, d) * (self.kind != "covariance" and rng.random() < 0.5)
        roots = 2.0 ** (rng.integers(-15, 16) * (rng.random() < 0.6) + spread)
        self.units, self.weight = np.outer(roots, roots), 2.0 ** rng.choice([0, -30, 20])
        self.off = 1 - np.eye(d) * (rng.random() < 0.8)

    def problem(self, is_raw):
        units, weight = (self.units, self.weight) if is_raw else (np.ones(self.units.shape), 1)
        A, B = (mo.Block(name, shape=units.shape, symmetric=True) for name in (2 * self.names)[:2])
        sparse = self.a * mo.l1(self.off * units * A)
        if self.kind == "covariance":
            fit = mo.ridge(units[0, 0] * A - (self.S[0] - self.S[1]))
            return mo.Problem(weight * (fit + sparse), [mo.psd(A - np.eye(len(units)) / units / 8)])
        first = A - B if self.kind == "latent" else A
        cost = mo.inner(self.S[0] * units, first) + mo.neg_log_det(first) + sparse
        if self.kind == "joint":
            cost += mo.inner(self.S[1] * units, B) + mo.neg_log_det(B) + mo.l1(units * (A - B)) / 8
        if self.kind == "latent":
            cost += 2 * self.a * np.trace(units * B) + mo.psd(B)
        return mo.Problem(weight * cost)

    def value(self, values, is_raw):
        units, S = self.units if is_raw else 1, list(map(exact, self.S))
        A, B = (exact(values[name]) * units for name in (2 * self.names)[:2])
        cost = self.a * abs(self.off * A).sum()

        def likelihood(S, A):
            if min(values := eigenvalues(A)) <= 0:
                return mpmath.inf
            return (S * A).sum() + sum(map(mpmath.log, self.units.diagonal() / exact(1) / values))

        def inside(A):
            return 0 if min(eigenvalues(A)) >= 0 else mpmath.inf

        if self.kind == "covariance":
            cost += ((A - (self.S[0] - self.S[1])) ** 2).sum() + inside(A - np.eye(len(A)) / 8)
        elif self.kind == "latent":
            cost += likelihood(S[0], A - B) + 2 * self.a * np.trace(B) + inside(B)
        else:
            cost += likelihood(S[0], A)
            cost += likelihood(S[1], B) + abs(A - B).sum() / 8 if self.kind == "joint" else 0
        return self.weight * cost


def case(seed):
    """A problem, and what gives (least optimum, greatest optimum, a solution's exact value)."""
    sample = (Regression if seed % 2 else Graphical)(np.random.default_rng([seed, 22]))

    @cache
    def best_known():
        solution = sample.problem(False).solve(1e-10, max_iter=6, time_limit=10, warn=False)
        return sample.value(solution.values, False)

    def oracle(solution):
        with precise:
            return -mpmath.inf, best_known(), sample.value(solution.values, True)

    return sample.problem(True), oracle
