"""Small CVXPY models over every cone, whose optimum is known in 200-digit arithmetic.

Each builder returns the objective, the constraints, the optimum, and a function that values a
point. No two inexact constants are multiplied, so CVXPY's conic data state the very same problem.
"""

import math
import warnings
from decimal import Decimal
from itertools import combinations

import cvxpy as cp
import mpmath
import numpy as np

import mtlopt as mo
from tests.proof.decimals import INFINITY, as_mpf, box_minimum, exact, exp, log, precisely, solve

ROUNDING = Decimal(2) ** -50
COLUMNS = ["plain", "polynomial", "twins", "noise", "units", "offset", "categories"]


def design(rng, n, d, kinds=COLUMNS):
    """A design, targets, and how many of its leading columns are independent."""
    X, kind = rng.normal(size=(n, d)), rng.choice(kinds)
    y = X @ rng.normal(size=d) + rng.normal(size=n)
    if kind == "polynomial":
        X = np.linspace(*rng.choice([(1952, 2007), (20, 80), (0, 1e4)]), n)[:, None] ** np.arange(d)
    elif kind == "twins":
        X[:, -1] = X[:, 0] + 10 ** rng.uniform(-12, -4) * X[:, -1]
    elif kind == "noise":
        X[:, -1] *= 1e-17
    elif kind == "units":
        X, y = X * 10 ** rng.uniform(-8, 8, d), y * 10 ** rng.uniform(-6, 6)
    elif kind == "offset":
        X[:, 0], X[:, -1], y = 1, X[:, -1] + rng.choice([0, 1e5]), y + rng.choice([1e3, 1e6])
    elif kind == "categories":
        hot = np.eye(2)[np.arange(n) % 2]
        return np.c_[X[:, 2:], np.ones(n), hot * 2.0 ** rng.integers(-9, 9)], y, d
    return X, y, d


def is_met(miss, terms):
    return bool(np.all(miss <= ROUNDING * terms))


def weight(rng):
    return 2.0 ** rng.choice([0, 0, -30, -7, 7, 30])


def total(values):
    return sum(values, Decimal(0))


def least_squares(rng):
    X, y, rank = design(rng, rng.integers(8, 30), rng.integers(2, 7))
    d, shape = X.shape[1], rng.choice(["squares", "norm", "epigraph", "linear"])
    if rng.random() < 0.15:  # an objective near zero
        y = X @ np.linalg.lstsq(X, y)[0]
        y += np.abs(y).max() * 10 ** rng.uniform(-7, -3) * rng.normal(size=len(y))
    x, A, b = cp.Variable(d, name="x"), exact(X), exact(y)
    lower, upper, constraints = np.full(d, -np.inf), np.full(d, np.inf), []
    if rank == d and rng.random() < 0.6:
        lower = np.where(rng.random(d) < 0.5, 0, -rng.choice([np.inf, 1e20]))
        upper = np.where(rng.random(d) < 0.2, 0.5, rng.choice([np.inf, 1e20]))
        constraints = [x >= lower, x <= upper]
    elif rng.random() < 0.3:
        constraints = [x <= 1e40, x >= -1e40]
    cost = (X.T @ rng.normal(size=len(y))) * np.std(y) * (shape == "linear" and rank == d)
    kept = A[:, :rank]
    ends = exact(lower[:rank]), exact(upper[:rank])
    best = box_minimum(2 * kept.T.dot(kept), 2 * kept.T.dot(b) - exact(cost[:rank]), *ends)
    scale, t = weight(rng), cp.Variable(name="t")

    def value(w):
        squares = total((A[:, : len(w)].dot(w) - b) ** 2)
        plain = squares.sqrt() if shape in ("norm", "epigraph") else squares
        return exact(scale) * (plain + exact(cost[: len(w)]).dot(w))

    def attained(values):
        w = exact(values["x"])
        if not is_met(np.maximum(exact(lower) - w, w - exact(upper)), abs(w)):
            return INFINITY
        if shape != "epigraph":
            return value(w)
        own = exact(scale) * exact(values["t"])
        return own if own >= value(w) else INFINITY

    objective = cp.norm(X @ x - y) if shape == "norm" else cp.sum_squares(X @ x - y) + cost @ x
    if shape == "epigraph":
        objective, constraints = t, [*constraints, cp.norm(X @ x - y) <= t]
    return scale * objective, constraints, value(best), attained


def simplex(rng):
    X, y, d = design(rng, rng.integers(8, 30), rng.integers(2, 5), COLUMNS[:-1])
    x, A, b = cp.Variable(d, name="x"), exact(X), exact(y)

    def attained(values):
        w = exact(values["x"])
        is_feasible = w.min() >= 0 and is_met(abs(total(w) - 1), 2)
        return total((A.dot(w) - b) ** 2) if is_feasible else INFINITY

    values = []
    for first, *rest in (s for k in range(d) for s in combinations(range(d), k + 1)):
        B, r = A[:, rest] - A[:, [first]], b - A[:, first]
        w = solve(B.T.dot(B), B.T.dot(r)) if rest else []
        if all(share >= 0 for share in w) and total(w) <= 1:
            values.append(total((r - B.dot(w) if rest else r) ** 2))
    return cp.sum_squares(X @ x - y), [x >= 0, cp.sum(x) == 1], min(values), attained


def quantile(rng):
    """Some optimum of a linear program interpolates as many rows as there are columns."""
    X, y, rank = design(rng, rng.integers(6, 10), rng.integers(2, 4))
    x, A, b = cp.Variable(X.shape[1], name="x"), exact(X), exact(y)
    tau, scale = rng.choice([0.5, 0.25, 0.875]), weight(rng)

    def value(w):
        r = b - A[:, : len(w)].dot(w)
        return exact(scale) * total(np.maximum(exact(tau) * r, exact(tau - 1) * r))

    ridge, values = np.diag([Decimal("1e-150")] * rank), []
    for rows in map(list, combinations(range(len(y)), rank)):
        B = A[rows, :rank]
        values.append(value(solve(B.T.dot(B) + ridge, B.T.dot(b[rows]))))
    r = y - X @ x
    loss = cp.norm1(r) / 2 if tau == 0.5 else cp.sum(tau * cp.pos(r) + (1 - tau) * cp.neg(r))
    idle = [[], [x <= 1e40], [cp.norm_inf(x) <= 1e40]][rng.integers(3)]
    return scale * loss, idle, min(values), lambda values: value(exact(values["x"]))


def likelihood(rng):
    """Poisson or logistic regression, with a count on either side so that a minimum exists."""
    X, _, rank = design(rng, n := rng.integers(8, 20), rng.integers(2, 5))
    x, A, is_poisson = cp.Variable(X.shape[1], name="x"), exact(X), rng.random() < 0.5
    y = rng.integers(1, 4, n) * (1 if is_poisson else 0.25)
    # The scores are a variable, or CVXPY would round the product of y and X.
    score, b = cp.Variable(n, name="score"), exact(y)

    def value(s):
        return total(exp(s) if is_poisson else log(1 + exp(s))) - b.dot(s)

    kept, s = A[:, :rank], exact(np.zeros(n))
    for _ in range(12):
        mean = exp(s) if is_poisson else 1 / (1 + exp(-s))
        curvature = mean if is_poisson else mean * (1 - mean)
        s = s - kept.dot(solve((kept.T * curvature).dot(kept), kept.T.dot(mean - b)))

    def attained(values):
        w, own = exact(values["x"]), exact(values["score"])
        return (
            value(own) if is_met(abs(A.dot(w) - own), abs(A).dot(abs(w)) + abs(own)) else INFINITY
        )

    objective = cp.sum(cp.exp(score) if is_poisson else cp.logistic(score)) - y @ score
    return objective, [score == X @ x], value(s), attained


def norm_ball(rng):
    d, p = rng.integers(2, 8), rng.choice([1.25, 1.5, 2, 3, math.pi])
    units, radius = 2.0 ** rng.integers(-20, 20, d) ** (rng.random() < 0.6), weight(rng)
    x, c, P = cp.Variable(d, name="x"), rng.normal(size=d) * units, exact(p)
    least = -exact(radius) * total(abs(exact(c / units)) ** (P / (P - 1))) ** (1 - 1 / P)
    shift = -float(least) * (1 + 10 ** rng.uniform(-3, 0)) * (rng.random() < 0.3)

    def attained(values):
        w = exact(values["x"])
        is_inside = total(abs(exact(units) * w) ** P) <= exact(radius) ** P
        return exact(c).dot(w) + exact(shift) if is_inside else INFINITY

    ball, far = cp.pnorm(cp.multiply(units, x), p) <= radius, [x <= 1e30] * rng.integers(2)
    return c @ x + shift, [ball, *far], least + exact(shift), attained


def allocation(rng):
    """Entropy, logarithms or a geometric mean, under a budget."""
    d, kind = rng.integers(2, 9), rng.choice(["entropy", "logarithms", "mean"])
    x, budget = cp.Variable(d, name="x"), 10 ** rng.uniform(-6, 6)
    prices = np.ones(d) if kind == "entropy" else 10 ** (rng.uniform(-1, 1, d) * rng.choice([1, 6]))
    c = rng.normal(size=d) if kind == "entropy" else rng.integers(1, 5, d).astype(float)
    C, B = exact(c), exact(budget)

    def value(w):
        if kind == "entropy":
            return C.dot(w) + w.dot(log(w))
        return -C.dot(log(w)) if kind == "logarithms" else -(C.dot(log(w)) / total(C)).exp()

    def attained(values):
        w = exact(values["x"])
        return value(w) if is_met(abs(exact(prices).dot(w) - B), 2 * B) else INFINITY

    shares = exp(-C) if kind == "entropy" else C
    objective = {
        "entropy": c @ x - cp.sum(cp.entr(x)),
        "logarithms": -c @ cp.log(x) if kind == "logarithms" else None,
        "mean": -cp.geo_mean(x, c) if kind == "mean" else None,
    }[kind]
    constraints = [prices @ x == budget] + [x <= 1e20] * rng.integers(2)
    return objective, constraints, value(B * shares / total(shares) / exact(prices)), attained


def eigenvalues(M):
    with mpmath.workdps(90):
        matrix = mpmath.matrix([[mpmath.mpf(str(entry)) for entry in row] for row in M])
        return np.array([Decimal(str(e)) for e in mpmath.eigsy(matrix, eigvals_only=True)])


def semidefinite(rng):
    """The least eigenvalue, a Gaussian's precision, or singular value thresholding."""
    n, kind = rng.integers(2, 5), rng.choice(["eigenvalue", "precision", "nuclear"])
    G, scale = np.round(64 * rng.normal(size=(n, n + 2))) / 64, weight(rng)
    if kind == "nuclear":
        X, Y, cut = cp.Variable(G.shape, name="X"), G * scale, scale * 2.0 ** rng.integers(-8, 3)

        def singular(M):
            return np.array([abs(e).sqrt() for e in eigenvalues(M.dot(M.T))])

        def attained(values):
            V = exact(values["X"])
            return total(((V - exact(Y)) ** 2).ravel()) + 2 * exact(cut) * total(singular(V))

        s = singular(exact(Y))
        least = total(s**2 - np.maximum(s - exact(cut), 0) ** 2)
        return cp.sum_squares(X - Y) + 2 * cut * cp.normNuc(X), [], least, attained
    units = 2.0 ** (rng.integers(-12, 12, n) * rng.integers(2))
    X, S = cp.Variable((n, n), name="X", PSD=True), G @ G.T - (kind == "eigenvalue") * np.eye(n)
    C, squares = S * np.outer(units, units), exact(units**2)

    def attained(values):
        V = exact(values["X"])
        spectrum, linear = eigenvalues(V), total((exact(C) * V).ravel())
        if kind == "precision":
            return linear - total(log(spectrum)) if spectrum.min() > 0 else INFINITY
        is_on_budget = is_met(abs(squares.dot(V.diagonal()) - exact(scale)), 2 * exact(scale))
        return linear if spectrum.min() >= 0 and is_on_budget else INFINITY

    if kind == "precision":
        return cp.trace(C @ X) - cp.log_det(X), [], n + total(log(eigenvalues(exact(C)))), attained
    least = exact(scale) * eigenvalues(exact(S)).min()
    return cp.trace(C @ X), [units**2 @ cp.diag(X) == scale], least, attained


BUILDERS = [least_squares] * 3 + [
    simplex,
    quantile,
    likelihood,
    norm_ball,
    allocation,
    semidefinite,
]


def posed(seed):
    with precisely():
        build = BUILDERS[seed % len(BUILDERS)]
        objective, constraints, optimum, attained = build(np.random.default_rng(seed))
    return cp.Problem(cp.Minimize(objective), constraints), optimum, attained


def case(seed):
    model, optimum, attained = posed(seed)

    def oracle(solution):
        with precisely():
            own = attained(solution.values) if solution.objective < math.inf else INFINITY
            return *as_mpf(optimum, optimum), as_mpf(own)[0] if own < INFINITY else mpmath.inf

    return mo.from_cvxpy(model), oracle


def is_solved_by_cvxpy(seed, best):
    """Whether bare CVXPY, at its defaults, reports the optimum to six digits."""
    model, optimum, _ = posed(seed)
    with warnings.catch_warnings(action="ignore"):
        try:
            value = model.solve("CLARABEL")
        except cp.SolverError:
            return False
    return model.status == "optimal" and math.isclose(value, optimum, rel_tol=1e-6)
