"""Small sums on columns as they come, and their values at 60 digits, from the definitions.

The columns are raw powers, near twins, timestamps, rounding noise and categories, in any units. The
best known point comes from bare CVXPY in an orthogonal basis, mapped back without rounding.
"""

import warnings
from functools import cache

import cvxpy as cp
import mpmath
import networkx as nx
import numpy as np
from mpmath import mpf

import mtlopt as mo
from tests.proof.sweep_selections import exact, precise, sqrt

RESIDUAL, MARGIN = ["squared", "huber", "quantile"], ["hinge", "squared_hinge", "logistic"]
UNATTAINED = ["logistic", "poisson", "cox"]
DEVIANCES = {"tweedie": "power", "negative_binomial": "dispersion"}
PENALTIES = ["ridge", "l1", "row_sparse", "nuclear", "graph_fused"]
CONSTRAINTS = ["nonnegative", "simplex", "total", "ordered", "far_order", "far_box"]
TAU, FAR = 0.25, 1e20
exp, log = (np.frompyfunc(function, 1, 1) for function in (mpmath.exp, mpmath.log))


def columns(rng, n):
    """Some raw columns, and as many of unit size that span what they and a constant span."""
    a, b = rng.normal(size=(2, n))
    match rng.choice(["plain", "powers", "twins", "stamps", "noise", "units", "far", "hot"]):
        case "powers":
            start, step = [(1950, 2), (20, 1), (0, 1e3), (1e4, 50)][rng.integers(4)]
            t, degrees = rng.integers(0, 30, n), np.arange(1, rng.integers(3, 7))
            return (start + step * t[:, None] * 1.0) ** degrees, (t[:, None] / 15 - 1) ** degrees
        case "twins":
            return np.c_[a, a + 10.0 ** -rng.integers(3, 12) * b], np.c_[a, b]
        case "stamps":
            sent = np.round(1.7e12 + 1e10 * a)
            return np.c_[sent, sent + np.round(10.0 ** rng.integers(1, 6) * b)], np.c_[a, b]
        case "noise":
            noise = (a + 0.1) - a - 0.1 if rng.random() < 0.5 else np.full(n, 0.1 + 0.2 - 0.3)
            return noise[:, None], np.zeros((n, 1))
        case "units":
            return a[:, None] * 10.0 ** rng.uniform(-9, 9), a[:, None]
        case "far":
            return a[:, None] + 10.0 ** rng.uniform(2, 9), a[:, None]
        case "hot":
            hot = np.eye(3)[rng.permutation(n) % 3]
            return (hot - hot.mean(axis=0)) / hot.std(axis=0) if rng.random() < 0.5 else hot, hot
    return a[:, None], a[:, None]


class PseudoHuber(mo.Loss):
    """A user's loss with no conjugate, written so that nothing cancels."""

    def value(self, f, y):
        return (f - y) ** 2 / (1 + np.hypot(1, f - y))

    def gradient(self, f, y):
        return (f - y) / np.hypot(1, f - y)


class Sample:
    def __init__(self, seed, loss=None):
        rng = np.random.default_rng(seed)
        self.loss = str(rng.choice(["squared", *RESIDUAL, *MARGIN, "poisson", "cox"]))
        self.loss = loss or self.loss
        self.power, self.dispersion = 1.02 + seed * 0.618 % 0.96, 10 ** (seed * 0.414 % 6 - 4)
        self.T, self.intercept = int(rng.integers(1, 4)), self.loss != "cox" and rng.random() < 0.75
        self.task = np.repeat(np.arange(self.T), rng.integers(25, 45))
        n = len(self.task)
        plain = [rng.normal(size=(n, 2))] * 2
        raw, clean = zip(plain, *(columns(rng, n) for _ in range(rng.integers(1, 3))), strict=True)
        self.X, clean = np.hstack(raw), np.hstack(clean)
        self._draw_targets(rng, clean @ rng.normal(size=clean.shape[1]) / 2)
        self._draw_terms(rng)

    def _draw_targets(self, rng, f):
        noise, self.offset = rng.normal(size=len(f)), np.zeros(len(f))
        self.event = (rng.random(len(f)) < 0.7) | (np.diff(self.task, prepend=-1) > 0)
        if self.loss in (*RESIDUAL, "pseudo_huber"):
            is_near_zero = rng.random() < 0.2
            self.y = self.X[:, :2] @ [0.25, 0.75] if is_near_zero else f
            self.y = self.y + noise * (10.0 ** -rng.integers(3, 8) if is_near_zero else 0.5)
            self.offset += (rng.random() < 0.2) * 10.0 ** rng.integers(3, 9) * rng.random(len(f))
            self.y = self.y + self.offset
        elif self.loss in MARGIN:
            self.y = np.where(f + 2 * noise > np.median(f), 1.0, -1.0)
            self.y[np.searchsorted(self.task, range(self.T)) + np.c_[:2]] = [[1], [-1]]
        elif self.loss == "poisson":
            self.y = 1.0 * rng.poisson(np.exp(1 + np.clip(f, -2, 2)))
            self.offset[(self.y == 0) & (rng.random() < 0.4)] = -FAR
        elif self.loss in DEVIANCES:
            self.y = 1.0 * rng.negative_binomial(2, 2 / (2 + np.exp(1 + np.clip(f, -2, 2))))
            self.y *= rng.gamma(2, 1, len(f)) if self.loss == "tweedie" else 1
            self.y *= 10.0 ** rng.choice([0, 0, -3, 3, 6]) if self.intercept else 1
        else:
            self.y = np.round(10 * rng.exponential(np.exp(-f / 2))) + 1

    def _draw_terms(self, rng):
        kinds = [*PENALTIES, "ridge", "l1", None, None, None]
        self.penalty = kinds[rng.integers(len(kinds))]
        if self.penalty == "graph_fused" and self.T == 1:
            self.penalty = None
        if self.loss == "logistic" and self.penalty in (None, "graph_fused"):  # it may separate
            self.penalty = "ridge"
        self.weight = 10.0 ** rng.uniform(-4, 1)
        self.constraint = str(rng.choice(CONSTRAINTS)) if rng.random() < 0.45 else None
        # A slope that the penalty outweighs, so that there is a minimum.
        slope = self.weight * rng.uniform(-0.2, 0.2, (self.X.shape[1], self.T))
        is_held = self.penalty in PENALTIES[:4] or self.constraint == "simplex"
        self.slope = slope if is_held and rng.random() < 0.2 else None

    def problem(self):
        data, W = mo.Tasks(self.X, self.y, self.task), mo.Block("W")
        options = {"offset": self.offset} if self.offset.any() else {}
        options |= {"event": self.event} if self.loss == "cox" else {"intercept": self.intercept}
        options |= {"tau": TAU} if self.loss == "quantile" else {}
        options |= {own: getattr(self, own) for k, own in DEVIANCES.items() if k == self.loss}
        objective = getattr(mo, f"{self.loss}_loss", PseudoHuber)(data, W, **options)
        if self.penalty:
            chain = [nx.path_graph(self.T)] * (self.penalty == "graph_fused")
            objective += self.weight * getattr(mo, self.penalty)(W, *chain)
        if self.slope is not None:
            objective += mo.inner(self.slope, W)
        return mo.Problem(objective, self._constraints(W))

    def _constraints(self, W):
        """In our language or in CVXPY's."""
        return {
            None: lambda: [],
            "nonnegative": lambda: [W >= 0],
            "simplex": lambda: [W >= 0, W.sum(axis=0) == 1],
            "total": lambda: [W.sum(axis=0) == 1],
            "ordered": lambda: [W[0] <= W[1]],
            "far_order": lambda: [W[0] <= W[1] + FAR],
            "far_box": lambda: [W >= -1, W <= FAR],
        }[self.constraint]()

    def feasible(self, W):
        """A nearby point that meets the constraints exactly."""
        least = {"nonnegative": 0, "simplex": 0, "far_box": -1}.get(self.constraint)
        W = W.copy() if least is None else np.maximum(W, mpf(least))
        if self.constraint in ("simplex", "total"):
            lengths = np.linalg.norm(self.X, axis=0)[:, None]  # a short column moves the fit least
            rows = np.argmin(lengths + 1e300 * (1e-3 * (least == 0) > W) * (least == 0), axis=0)
            W[rows, range(self.T)] += 1 - W.sum(axis=0)
        if self.constraint == "ordered":
            W[0] = np.minimum(W[0], W[1])
        return W

    def value(self, W, b):
        f = (exact(self.X) * W.T[self.task]).sum(axis=1) + b[self.task] + exact(self.offset)
        cost = self._loss(f, exact(self.y))
        cost += 0 if self.slope is None else (exact(self.slope) * W).sum()
        penalties = {
            None: lambda: 0,
            "ridge": lambda: (W**2).sum(),
            "l1": lambda: abs(W).sum(),
            "row_sparse": lambda: sqrt((W**2).sum(axis=1)).sum(),
            "nuclear": lambda: sum(mpmath.svd_r(mpmath.matrix(W.tolist()), compute_uv=False)),
            "graph_fused": lambda: abs(W[:, 1:] - W[:, :-1]).sum(),
        }
        return cost + self.weight * penalties[self.penalty]()

    def _loss(self, f, y):
        r, short = y - f, np.maximum(1 - y * f, 0)
        a, b, k = mpf(self.power) - 1, 2 - mpf(self.power), 1 / mpf(self.dispersion)
        losses = {
            "pseudo_huber": lambda: sqrt(1 + r**2) - 1,
            "tweedie": lambda: y * exp(f * -a) / a + exp(f * b) / b - y**b / (a * b),
            "negative_binomial": lambda: (
                (y + k) * log((exp(f) + k) / (y + k)) + y * (log(y + (y == 0)) - f)
            ),
            "squared": lambda: r**2,
            "huber": lambda: np.where(abs(r) <= 1, r**2, 2 * abs(r) - 1),
            "quantile": lambda: np.maximum(TAU * r, (TAU - 1) * r),
            "hinge": lambda: short,
            "squared_hinge": lambda: short**2,
            "logistic": lambda: log(1 + exp(-y * f)),
            "poisson": lambda: exp(f) - y * f + y * log(np.maximum(y, 1)) - y,
            "cox": lambda: (
                log(np.array([e[k].sum() for e in [exp(f)] for k in self._at_risk()]))
                - f[self.event]
            ),
        }
        return losses[self.loss]().sum()

    def _at_risk(self):
        return ((self.task == self.task[:, None]) & (self.y >= self.y[:, None]))[self.event]

    def _basis(self, A):
        """R and A R, whose columns are orthonormal beside a row for each variable that is held."""
        held = 1.0 if self.constraint not in (None, "ordered", "far_order") else 0.0
        held = max(held, self.weight**0.5 * bool(self.penalty in PENALTIES[:4]))
        stacked = np.vstack([A, held * np.eye(A.shape[1])[1:]])
        pivots = np.abs(np.linalg.qr(stacked, "r").diagonal())
        # The last bits of a dependent column are no part of the problem.
        R = exact(np.eye(A.shape[1])[:, pivots > 3e-15 * np.linalg.norm(stacked, axis=0)])
        for _ in range(2):
            R = R @ exact(np.linalg.inv(np.linalg.qr((exact(stacked) @ R).astype(float), "r")))
        return R, (exact(A) @ R).astype(float)

    def by_cvxpy(self, is_bare):
        """The exact value of its answer, in the user's own columns if `is_bare`; inf if none."""
        has_level = self.intercept or self.loss == "cox"
        A = np.c_[np.full(len(self.y), 1.0 * has_level), self.X]
        parts = [A[self.task == t] for t in range(self.T)]
        bases = [(exact(np.eye(A.shape[1])), a) if is_bare else self._basis(a) for a in parts]
        v = [cp.Variable(R.shape[1]) for R, _ in bases]
        f = cp.hstack([Q @ own for (_, Q), own in zip(bases, v, strict=True)])
        W = cp.vstack([R[1:].astype(float) @ own for (R, _), own in zip(bases, v, strict=True)]).T
        constraints = self._constraints(W)
        if not is_bare and (self.constraint or "").startswith("far"):
            constraints = constraints[:-1]
        model = cp.Problem(cp.Minimize(self._objective(f, W, is_bare)), constraints)
        try:
            with warnings.catch_warnings(action="ignore"):
                model.solve("CLARABEL", **({} if is_bare else {"tol_gap_abs": 1e-14}))
        except cp.SolverError:
            return mpmath.inf
        if any(own.value is None for own in v):
            return mpmath.inf
        x = np.array([R @ exact(own.value) for (R, _), own in zip(bases, v, strict=True)]).T
        return self.value(self.feasible(x[1:]), x[0] * has_level)

    def _objective(self, f, W, is_bare):
        y, offset = self.y, self.offset if is_bare else np.maximum(self.offset, -100)
        r, f = y - offset - f, f + offset
        a, b, k = self.power - 1, 2 - self.power, 1 / self.dispersion
        losses = {
            "pseudo_huber": lambda: cp.norm(cp.vstack([r, np.ones(len(y))]), axis=0),
            "tweedie": lambda: cp.multiply(y, cp.exp(-a * f)) / a + cp.exp(b * f) / b,
            "negative_binomial": lambda: (
                cp.multiply(y + k, cp.logistic(f - np.log(k))) - cp.multiply(y, f)
            ),
            "squared": lambda: cp.square(r),
            "huber": lambda: cp.huber(r),
            "quantile": lambda: cp.maximum(TAU * r, (TAU - 1) * r),
            "hinge": lambda: cp.pos(1 - cp.multiply(y, f)),
            "squared_hinge": lambda: cp.square(cp.pos(1 - cp.multiply(y, f))),
            "logistic": lambda: cp.logistic(-cp.multiply(y, f)),
            "poisson": lambda: cp.exp(f) - cp.multiply(y, f),
            "cox": lambda: cp.log_sum_exp(f[None] - 1e3 * ~self._at_risk(), axis=1) - f[self.event],
        }
        penalties = {
            None: lambda: 0,
            "ridge": lambda: cp.sum_squares(W),
            "l1": lambda: cp.sum(cp.abs(W)),
            "row_sparse": lambda: cp.sum(cp.norm(W, axis=1)),
            "nuclear": lambda: cp.normNuc(W),
            "graph_fused": lambda: cp.sum(cp.abs(W[:, 1:] - W[:, :-1])),
        }
        linear = 0 if self.slope is None else cp.sum(cp.multiply(self.slope, W))
        return cp.sum(losses[self.loss]()) + self.weight * penalties[self.penalty]() + linear

    def point(self, solution):
        return exact(solution["W"]), exact(solution.values.get("intercept", np.zeros(self.T)))

    def misses_a_constraint(self, W):
        """By more than a few roundings of that entry's own terms."""
        terms = abs(W).sum(axis=0) + 1 if self.constraint in ("simplex", "total") else abs(W)
        return bool(np.any(abs(self.feasible(W) - W) > 1e-14 * terms))


def case(seed, loss=None):
    """A problem, and what gives (least optimum, greatest optimum, a solution's exact value)."""
    sample = Sample(seed, loss)
    by_cvxpy = cache(sample.by_cvxpy)

    def oracle(solution):
        with precise:
            W, b = sample.point(solution)
            upper = min(by_cvxpy(False), sample.value(sample.feasible(W), b))
            return (
                -mpmath.inf,
                upper,
                mpmath.inf if sample.misses_a_constraint(W) else sample.value(W, b),
            )

    return sample.problem(), oracle


def is_solved_by_cvxpy(seed, best, loss=None):
    """Whether bare CVXPY, on the user's own columns, is within 1e-6 of the best value known."""
    sample = Sample(seed, loss)
    with precise:
        best = min(best, sample.by_cvxpy(False))
        return bool(sample.by_cvxpy(True) - best <= 1e-6 * abs(best) < mpmath.inf)


class WithLosses:
    """A family of the same problems, under each of these losses in turn."""

    def __init__(self, *losses):
        self._losses = losses

    def case(self, seed):
        return case(seed, self._losses[seed % len(self._losses)])

    def is_solved_by_cvxpy(self, seed, best):
        return is_solved_by_cvxpy(seed, best, self._losses[seed % len(self._losses)])
