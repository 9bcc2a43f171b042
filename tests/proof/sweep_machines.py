"""Small kernel machines in awkward units, with an oracle that shares no code with the check."""

from decimal import Decimal
from math import factorial, prod
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from tests.proof.decimals import (
    INFINITY,
    as_mpf,
    box_minimum,
    exact,
    exp,
    gram,
    log,
    precisely,
    solve,
)
from tests.proof.raw_columns import raw_columns
from tests.proof.sweep_balls import cvxpy_reaches, restated

RESIDUAL_LOSSES = "squared", "huber", "epsilon", "quantile"
ZERO = Decimal(0)


class Statement(NamedTuple):
    X: Any
    y: np.ndarray
    task: np.ndarray
    weights: np.ndarray
    C: float
    kernel: Any
    structure: Any
    n_tasks: int
    bias: str
    loss: str
    options: dict


def case(seed):
    s = statement(np.random.default_rng(seed))
    if (rng := np.random.default_rng([seed, 1])).random() < 0.5:
        s = unprepared(rng, s)
    return posed(s)


def is_solved_by_cvxpy(seed, best):
    return cvxpy_reaches(case(seed)[0], best)


def posed(s):
    data = mo.Tasks(s.X, s.y, s.task, sample_weight=s.weights, names=range(s.n_tasks))
    if s.loss == "frmtl":
        problem = F.frmtl(data, s.C, s.kernel, s.structure, s.bias)
    else:
        problem = F.kernel_machine(data, s.loss, s.C, s.kernel, s.structure, s.bias, **s.options)

    def oracle(solution):
        with precisely():
            return as_mpf(*_Oracle(s).judged(solution))

    return problem, oracle


def statement(rng, most_tasks=3):
    n, d, T = rng.integers(4, 13), rng.integers(1, 4), int(rng.integers(1, most_tasks + 1))
    X = np.round(rng.normal(size=(n, d)) * 64) / 64
    y = np.r_[-1, 1, np.where(X[2:, 0] + rng.normal(size=n - 2) > 0, 1, -1)]
    kind = rng.choice(["linear", "rbf", "polynomial"], p=[0.55, 0.35, 0.1])
    if kind == "linear" and rng.random() < 0.3:
        X[:, -1] *= 2.0 ** rng.choice([-40, -20, 20, 40])
    elif kind == "linear" and rng.random() < 0.3:  # a year's timestamps, in seconds or finer
        X[:, -1] = (1.7e9 + np.round(3e7 * rng.random(n))) * rng.choice([1, 1000])
    X, scale = restated(rng, X, shifts=kind == "rbf")
    kernel = {
        "linear": mo.Linear(),
        "rbf": mo.RBF(2.0 ** rng.integers(-6, 3) / scale**2),
        "polynomial": mo.Polynomial(int(rng.integers(1, 4)), 0.5 / scale**2),
    }[kind]
    lam = 2.0 ** rng.integers(-6, 11)
    edges = [(int(rng.integers(-1, t)), t, {"weight": rng.choice([0.5, 1, 3])}) for t in range(T)]
    graph = nx.Graph(edges).subgraph(range(T))
    structure = [mo.Star(lam), mo.Tree(nx.DiGraph(edges), lam), mo.Graph(graph, lam)]
    loss = rng.choice(
        ["frmtl", "hinge"] * 2 + ["squared_hinge", "logistic", "poisson", *RESIDUAL_LOSSES]
    )
    bias = rng.choice(["penalized", "none"] + ["shared"] * (loss != "frmtl"))
    share = 2.0 ** rng.choice([0, 0, -30, 30])
    weights, C = rng.integers(1, 4, n) * share, 2.0 ** rng.integers(-6, 8) / share
    task, structure = rng.integers(0, T, n), structure[rng.integers(3)]
    options = {}
    if loss == "poisson":
        y = rng.poisson(rng.choice([1, 1000]) * np.exp(y)) + (np.arange(n) == 0)
    elif loss in RESIDUAL_LOSSES:
        unit = 2.0 ** rng.choice([0, 0, -30, 30])
        level = rng.choice([0, 101_325, 1e8]) * (bias == "shared")
        y = unit * (y + np.round(rng.normal(size=n) * 64) / 64 + level)
        C *= unit if loss in ("epsilon", "quantile") else 1
        options = {
            "huber": {"delta": unit / 2},
            "epsilon": {"epsilon": unit * rng.choice([0, 0.25, 1])},
            "quantile": {"tau": rng.choice([0.1, 0.5, 0.9], T)},
        }.get(loss, {})
    return Statement(X, y, task, weights, C, kernel, structure, T, str(bias), str(loss), options)


def unprepared(rng, s):
    """The same machine on raw columns, and perhaps with an objective near zero."""
    n, d = len(s.y), rng.integers(2, 5)
    X = rng.normal(size=(n, d))
    X[:, 0] += s.y > np.median(s.y)
    X, y, C = raw_columns(rng, X), s.y, s.C
    kernel = [
        mo.Linear(),
        mo.Polynomial(int(rng.integers(2, 4)), rng.choice([1, 1 / d]), rng.choice([0, 1, 1])),
        mo.RBF(1 / (X.var(axis=0).sum() or 1)),
    ][rng.choice(3, p=[0.5, 0.4, 0.1])]
    if s.loss in RESIDUAL_LOSSES and rng.random() < 0.3:  # the targets are almost in the span
        y = np.ptp(y) * (
            X[:, 0] / abs(X[:, 0]).max() + 10.0 ** rng.integers(-9, -3) * rng.random(n)
        )
    if rng.random() < 0.15:
        C *= rng.choice([1e-12, 1e4])
    given = sp.csr_array(X) if rng.random() < 0.2 else X
    return s._replace(X=given, y=y, C=C, kernel=kernel)


def _task_kernel(structure, T):
    """The tasks' block of the inverse of the penalty's matrix over all nodes."""
    lam = exact(structure.lam)
    if isinstance(structure, mo.Star):
        edges, ridged = [(-1, t, Decimal(1) / T) for t in range(T)], [-1]
    elif isinstance(structure, mo.Tree):
        edges, ridged = [(u, v, exact(a)) for u, v, a in structure.tree.edges(data="weight")], [-1]
    else:
        edges = [(u, v, exact(a)) for u, v, a in structure.graph.edges(data="weight")]
        ridged = range(-1, T)
    form = exact(np.zeros((T + 1, T + 1)))
    form[ridged, ridged] += 1
    for u, v, a in edges:
        form[np.ix_([u, v], [u, v])] += lam * a * np.array([[1, -1], [-1, 1]], dtype=object)
    return solve(form, exact(np.eye(T + 1)))[:T, :T]


def _monomials(kernel, X, exponents):
    """Their values, and their coefficients in the kernel."""
    X, values, variances = exact(X), [], []
    for powers in exponents.tolist():
        values.append(
            prod((X[:, j] ** m for j, m in enumerate(powers) if m), start=0 * X[:, 0] + 1)
        )
        rest = kernel.degree - sum(powers)
        ways = factorial(kernel.degree) // prod(map(factorial, [*powers, rest]))
        constant = exact(kernel.coef0) ** rest if rest else 1
        variances.append(ways * exact(kernel.gamma) ** sum(powers) * constant)
    return np.array(values).T, np.array(variances)


def _expansion_of_split(model):
    """The anchors of both its parts, and each task's weights on them."""
    upper, tree = model.upper, model.upper.task_kernel
    under = np.eye(len(tree.parent), dtype=int)
    for nodes in tree.levels[1:]:
        under[nodes] += under[tree.parent[nodes]]
    M = (under * exact(tree.variance)).dot(under.T)
    shared = exact(upper.coefficients).dot(M)[:, model.hub]
    anchors = sp.vstack([sp.csr_array(upper.anchors), sp.csr_array(model.anchors)]).toarray()
    return anchors, np.vstack([shared, exact(model.coefficients.toarray())])


class _Oracle:
    def __init__(self, s):
        self.s, self.y, self.cost = s, exact(s.y), exact(s.C) * exact(s.weights)
        self.own = exact(next(iter(s.options.values()), 0.0))
        self.own = self.own[s.task] if s.loss == "quantile" else self.own
        self.M = _task_kernel(s.structure, s.n_tasks)
        K = gram(s.kernel, s.X, s.X) + (s.bias == "penalized")
        self.G = K * self.M[np.ix_(s.task, s.task)]

    def judged(self, solution):
        lower, upper = self.bounds()
        scores, penalty = self.model(solution)
        if self.s.loss != "frmtl":
            return lower, upper, penalty + self.loss(scores)
        rho = exact(solution["rho"])
        return -1 / (4 * lower), -1 / (4 * upper), penalty - rho + rho**2 * self.loss(scores / rho)

    def loss(self, f):
        y, r, own = self.y, self.y - f, self.own
        each = {
            "frmtl": lambda: np.maximum(1 - y * f, ZERO) ** 2 / 2,
            "squared_hinge": lambda: np.maximum(1 - y * f, ZERO) ** 2,
            "hinge": lambda: np.maximum(1 - y * f, ZERO),
            "logistic": lambda: log(1 + exp(-y * f)),
            "poisson": lambda: exp(f) - y * f + y * log(y) - y,
            "squared": lambda: r**2,
            "huber": lambda: np.where(abs(r) <= own, r**2, 2 * own * abs(r) - own**2),
            "epsilon": lambda: np.maximum(abs(r) - own, ZERO),
            "quantile": lambda: np.maximum(own * r, (own - 1) * r),
        }
        return self.cost.dot(each[self.s.loss]())

    def bounds(self):
        """The values of a dual point x and of its model. A free bias gets a negligible penalty."""
        unit = abs(self.y).max()
        stiff = (
            Decimal("1e20") * (self.G.max() + unit / self.cost.min()) * (self.s.bias == "shared")
        )
        is_curved = self.s.loss in ("logistic", "poisson")
        x, conjugate = (self.by_newton if is_curved else self.by_active_set)(self.G + stiff)
        f = self.G.dot(x)
        upper = x.dot(f) / 2 + self.loss(f + stiff * x.sum())
        if stiff and x.sum():
            heavier = x * x.sum() > 0
            x = np.where(heavier, x * (1 - x.sum() / x[heavier].sum()), x)
        return -x.dot(self.G.dot(x)) / 2 - conjugate(x), upper

    def by_active_set(self, G):
        cost, y, own, name = self.cost, self.y, self.own, self.s.loss
        ridge = {"frmtl": 1 / cost, "hinge": 0 * cost, "epsilon": 0 * cost, "quantile": 0 * cost}
        ridge, width = ridge.get(name, 1 / (2 * cost)), own if name == "epsilon" else ZERO
        most = {"hinge": cost, "epsilon": cost, "huber": 2 * own * cost}.get(name, INFINITY * cost)
        low, high = ((own - 1) * cost, own * cost) if name == "quantile" else (-most, most)
        if name not in RESIDUAL_LOSSES:
            low, high = np.where(y > 0, ZERO, low), np.where(y > 0, high, ZERO)
        # A slight ridge makes the matrix definite.
        slight = Decimal("1e-40") / (cost * (1 + cost.max() * self.G.max()).sqrt())
        H = G + np.diag(ridge + slight)
        if width:  # x is a positive part plus a negative part
            H = np.block([[H, G], [G, H]])
            ends = np.r_[0 * low, low], np.r_[high, 0 * high]
            x = box_minimum(H, np.r_[y - width, y + width], *ends).reshape(2, -1).sum(axis=0)
        else:
            x = box_minimum(H, y, low, high)
        return x, lambda x: x.dot(ridge * x / 2 - y) + width * abs(x).sum()

    def by_newton(self, G):
        cost, y, x = self.cost, self.y, 0 * self.cost
        is_poisson = self.s.loss == "poisson"

        def value(x):
            return x.dot(G.dot(x)) / 2 + self.loss(G.dot(x))

        current = value(x)
        for _ in range(300):
            f = G.dot(x)
            mean = exp(f) if is_poisson else 1 / (1 + exp(y * f))
            pull = cost * (y - mean if is_poisson else y * mean)
            bend = cost * np.maximum(mean if is_poisson else mean * (1 - mean), Decimal("1e-90"))
            step = solve(G + np.diag(1 / bend), (pull - x) / bend)
            if (pull - x).dot(G.dot(step)) < current * Decimal("1e-40"):
                x = x + step
                break
            step /= max(1, abs(G.dot(step)).max() / 50)
            while (trial := value(x + step)) > current:
                step /= 4
            x, current = x + step, trial

        def conjugate(x):
            if is_poisson:
                rate = np.maximum(y - x / cost, ZERO)
                return cost.dot(rate * log(rate) - rate - y * log(y) + y)
            share = np.clip(y * x / cost, ZERO, 1 + ZERO)
            return cost.dot(share * log(share) + (1 - share) * log(1 - share))

        return x, conjugate

    def model(self, solution):
        """The scores and the penalty of the model that predicts."""
        model = getattr(solution.model, "scorer", solution.model)
        s, rows, b = self.s, np.arange(len(self.y)), exact(model.intercept)
        if "W" in solution.values:
            W = exact(model.weights)
            scores, square = exact(s.X).dot(W), (W.T * solve(self.M, W.T)).sum()
        elif "monomials" in solution.values:
            values, variances = _monomials(s.kernel, s.X, model.exponents)
            V = exact(model.weights)
            scores, square = values.dot(V), (V.T * solve(self.M, V.T) / variances).sum()
        elif "exact_nodes" in solution.values:
            anchors, V = _expansion_of_split(model)
            scores = gram(s.kernel, s.X, anchors).dot(V)
            square = (gram(s.kernel, anchors, anchors).dot(V).T * solve(self.M, V.T)).sum()
        elif model.anchors.shape[0]:
            anchors, U = model.anchors, exact(model.coefficients)
            scores = gram(s.kernel, s.X, anchors).dot(U).dot(self.M)
            square = (gram(s.kernel, anchors, anchors).dot(U) * U.dot(self.M)).sum()
        else:
            scores, square = exact(np.zeros((len(rows), s.n_tasks))), Decimal(0)
        if s.bias == "penalized":
            square += b.dot(solve(self.M, b))
        else:
            assert len(set(b)) == 1 and (s.bias == "shared" or not b[0])
        return scores[rows, s.task] + b[s.task], square / 2
