"""Small sums of terms in awkward units, and their values at 60 digits, from the definitions.

Each has a twin in clean units. The twin's solution, mapped back exactly, is a feasible point: so
its exact value is one that no bound may exceed, whatever found it.
"""

from dataclasses import dataclass
from functools import cache

import mpmath
import networkx as nx
import numpy as np
import scipy.sparse as sp
from mpmath import mpf

import mtlopt as mo
from tests.proof.sweep_selections import exact, precise, sqrt

#: Each loss's degree in the target; 0 for a loss of margins.
LOSSES = {
    "squared_loss": 2, "huber_loss": 2, "residual_norm": 1,
    "hinge_loss": 0, "squared_hinge_loss": 0, "logistic_loss": 0,
}  # fmt: skip
PENALTIES = {
    "ridge": 2, "l1": 1, "row_sparse": 1, "row_max": 1, "column_sparse": 1, "nuclear": 1,
    "clustered": 2, "shared_subspace": 2, "tree_sparse": 1, "group_sparse": 1, "graph_smooth": 2,
    "graph_fused": 1, "graph_fused_2": 1, "mean_regularized": 2, "tree_smooth": 2,
}  # fmt: skip
#: Drawn only when asked for, so that each seed keeps its problem.
ON_REQUEST = {
    "exclusive": 2, "owl": 1, "k_support": 1, "spectral": 1,
    "nuclear**2": 2, "k_support**2": 2, "row_max**2": 2, "graph_fused**2": 2,
}  # fmt: skip
DEGREES = PENALTIES | ON_REQUEST
BY_FEATURE, COERCIVE = list(PENALTIES)[:4], list(PENALTIES)[:9]
CONSTRAINTS = ["box", "nonnegative", "at_most_rows", "nuclear_ball"]
GROUPS, GROUP_WEIGHTS, ETA, ROOT, RADIUS = [[0, 1], [1, 2]], [1.0, 0.5], 0.25, 0.5, 1.5
RANKED = np.array([2, 1, 1, 0.25, 0])
# year^p = 2017^p + sum_q CUBIC[q, p] (year - 2017)^q, for p and q from 1 to 3.
CUBIC = np.array([[1, 2 * 2017, 3 * 2017**2], [0, 1, 3 * 2017], [0, 0, 1]], dtype=float)


@dataclass(frozen=True)
class Units:
    """X becomes X `mixing` + `shifts`, y becomes `scale` y + `level`, and the objective scales."""

    mixing: np.ndarray
    shifts: np.ndarray
    scale: float = 1.0
    level: float = 0.0
    weight: float = 1.0
    row_weight: float = 1.0
    sparse: bool = False


class Sample:
    def __init__(self, seed, budget=None, also=()):
        rng = np.random.default_rng(seed)
        self._draw_terms(rng, budget, also)
        self._draw_data(rng)
        self._draw_units(rng)

    def _draw_terms(self, rng, budget, also):
        self.loss, self.intercept = str(rng.choice(list(LOSSES))), bool(rng.random() < 0.65)
        self.blocks = ["V", "E"] if rng.random() < 0.15 else ["W"]
        is_logistic = self.loss == "logistic_loss"  # which needs a penalty to have a minimum
        kinds = [rng.choice(COERCIVE) for _ in self.blocks if is_logistic or len(self.blocks) > 1]
        pool = BY_FEATURE if rng.random() < 0.35 else list(PENALTIES)
        kinds += [*rng.choice(pool, rng.choice(3, p=[0.15, 0.55, 0.3]), replace=False)]
        kinds += also
        self.penalties = [
            (str(kind), self.blocks[k % len(self.blocks)], 2.0 ** rng.integers(-3, 3))
            for k, kind in enumerate(kinds)
        ]
        self.constraint = str(rng.choice(CONSTRAINTS)) if rng.random() < 0.3 else None
        self.constraint = "at_most_rows" if budget else self.constraint
        self.by_feature = set(kinds) <= set(BY_FEATURE) and self.constraint != "nuclear_ball"
        can_be_cubic = self.by_feature and self.intercept and not (is_logistic or self.constraint)
        self.cubic = can_be_cubic and len(self.blocks) == 1 and rng.random() < 0.3

    def _draw_data(self, rng):
        d, T, n = rng.integers(3, 6), rng.integers(2, 4), rng.integers(3, 13) + 6 * self.cubic
        self.task = None if rng.random() < 0.3 else np.sort(np.arange(n * T + 1) % T)
        rows = n if self.task is None else len(self.task)
        X = np.round(64 * rng.normal(size=(rows, d))) / 64
        X *= rng.random(X.shape) < rng.choice([0.6, 1])
        f = X @ (rng.normal(size=(d, 1)) + rng.normal(size=(d, T)) / 2)
        f = f if self.task is None else f[np.arange(rows), self.task]
        self.y = np.round(64 * (f + rng.normal(size=f.shape))) / 64
        if not LOSSES[self.loss]:
            self.y = np.where(self.y > 0, 1.0, -1.0)
            first = np.array([0]) if self.task is None else np.searchsorted(self.task, range(T))
            self.y[first], self.y[first + 1] = 1, -1
        self.feature_weights = 2.0 ** rng.integers(-1, 2, d)
        if self.cubic:
            X[:, :3] = (np.arange(rows) % 15 - 7.0)[:, None] ** [1, 2, 3]
            self.feature_weights[:3] = 0
        self.X, self.T, self.edges = X, T, 2.0 ** rng.integers(-2, 3, T)
        self.row_weights = rng.integers(1, 4, rows) if rng.random() < 0.3 else np.ones(rows)

    def _draw_units(self, rng):
        def power(most, chance, size=None):
            return 2.0 ** (rng.integers(-most, most + 1, size) * (rng.random(size) < chance))

        d, of_residuals = self.X.shape[1], bool(LOSSES[self.loss])
        columns, shifts = power(30, 0.3 * self.by_feature, d), np.zeros(d)
        if self.intercept:
            shifts = rng.choice([2017, 101_325, 5e6, 1.7e9], d) * (rng.random(d) < 0.25)
        # A raw column under a penalty that ignores its unit: a price, a ratio or a timestamp.
        if rng.random() < 0.25 and not self.cubic:
            unit = 2.0 ** rng.choice([-10, 10, 17, 23])
            if self.by_feature:
                self.feature_weights[0] /= unit
                columns[0] = unit
            else:
                self.X[:, 0] *= unit
        mixing = np.diag(columns)
        if self.cubic:
            mixing[:3, :3], shifts[:3], columns[:3] = CUBIC, 2017.0 ** np.arange(1, 4), 1
        scale = power(40, 0.5 * of_residuals)
        level = rng.choice([0, 0, 101_325, 5e6, 1e8]) * self.intercept * of_residuals
        self.clean = Units(np.eye(d), np.zeros(d))
        self.raw = Units(
            mixing, shifts * columns, scale, level * scale, power(40, 0.4),
            power(10, 0.3) ** 2, bool(rng.random() < 0.3),
        )  # fmt: skip

    def problem(self, units):
        return mo.Problem(sum(self.terms(units)))

    def terms(self, units):
        X = self.X @ units.mixing + units.shifts
        data = mo.Tasks(
            sp.csr_array(X) if units.sparse else X,
            units.scale * self.y + units.level,
            self.task,
            sample_weight=units.row_weight * self.row_weights,
        )
        first, *others = map(mo.Block, self.blocks)
        options = {"delta": units.scale} if self.loss == "huber_loss" else {}
        loss = getattr(mo, self.loss)(data, sum(others, first), intercept=self.intercept, **options)
        terms = [units.weight * loss]
        for kind, block, weight in self.penalties:
            weight *= self._factor(units) / units.scale ** DEGREES[kind]
            terms.append(weight * self._penalty(kind, mo.Block(block), units.mixing.diagonal()))
        if self.constraint:
            limit = units.scale / units.mixing.diagonal()
            arguments = {
                "box": (-limit / 4, limit),
                "at_most_rows": (2,),
                "nuclear_ball": (RADIUS * units.scale,),
            }
            terms.append(getattr(mo, self.constraint)(first, *arguments.get(self.constraint, ())))
        return terms

    def _factor(self, units):
        """Of the objective in these units, over the clean one."""
        by_rows = units.row_weight ** (0.5 if self.loss == "residual_norm" else 1)
        return units.weight * by_rows * units.scale ** LOSSES[self.loss]

    def _penalty(self, kind, W, columns):
        if kind.endswith("**2"):
            return self._penalty(kind.removesuffix("**2"), W, columns) ** 2
        if kind in BY_FEATURE:
            return getattr(mo, kind)(W, (self.feature_weights * columns) ** DEGREES[kind])
        graph, tree = nx.Graph(), nx.DiGraph()
        graph.add_weighted_edges_from(self._edges())
        tree.add_weighted_edges_from(("root", t, a) for t, a in enumerate(self.edges))
        arguments = {
            "clustered": (1, ETA), "shared_subspace": (1, ETA), "tree_sparse": (tree,),
            "group_sparse": (GROUPS, GROUP_WEIGHTS), "graph_smooth": (graph,),
            "graph_fused": (graph,), "graph_fused_2": (graph, 2), "tree_smooth": (tree, ROOT),
            "owl": (RANKED[: len(columns)],), "k_support": (2,),
        }  # fmt: skip
        return getattr(mo, kind.removesuffix("_2"))(W, *arguments.get(kind, ()))

    def _edges(self):
        return [(t, (t + 1) % self.T, self.edges[t]) for t in range(self.T if self.T > 2 else 1)]

    def cleaned(self, values):
        """A raw point in clean units. Nothing is lost at this precision."""
        raw = self.raw
        blocks = {name: exact(values[name]) for name in self.blocks}
        point = {name: exact(raw.mixing) @ W / raw.scale for name, W in blocks.items()}
        if self.intercept:
            moved = exact(values["intercept"]) + exact(raw.shifts) @ sum(blocks.values())
            point["intercept"] = (moved - raw.level) / raw.scale
        return point

    def task_losses(self, point):
        f = exact(self.X) @ sum(point[name] for name in self.blocks) + point.get("intercept", 0)
        return [
            self._task_loss(f[rows, t], exact(y), exact(self.row_weights[rows]))
            for t in range(self.T)
            for rows in [slice(None) if self.task is None else self.task == t]
            for y in [self.y[:, t] if self.task is None else self.y[rows]]
        ]

    def value(self, point):
        """In raw units, of a point in clean ones."""
        cost = sum(self.task_losses(point))
        cost += sum(w * self._cost(kind, point[block]) for kind, block, w in self.penalties)
        return (
            self._factor(self.raw) * cost
            if self._is_feasible(point[self.blocks[0]])
            else mpmath.inf
        )

    def _task_loss(self, f, y, weights):
        r, short = abs(f - y), np.maximum(1 - y * f, 0)
        match self.loss:
            case "squared_loss":
                return weights @ r**2
            case "huber_loss":
                return weights @ np.where(r <= 1, r**2, 2 * r - 1)
            case "residual_norm":
                return mpmath.sqrt(weights @ r**2)
            case "hinge_loss":
                return weights @ short
            case "squared_hinge_loss":
                return weights @ short**2
        return weights @ [mpmath.log1p(mpmath.exp(-margin)) for margin in y * f]

    def _cost(self, kind, W):
        if kind.endswith("**2"):
            return self._cost(kind.removesuffix("**2"), W) ** 2
        A, a = exact(self.feature_weights)[:, None] * W, exact(self.edges)
        gaps = [(weight, W[:, s] - W[:, t]) for s, t, weight in self._edges()]
        centre = (W @ a / (a.sum() + ROOT))[:, None]
        return {
            "ridge": lambda: (A**2).sum(),
            "l1": lambda: abs(A).sum(),
            "row_sparse": lambda: sqrt((A**2).sum(axis=1)).sum(),
            "row_max": lambda: abs(A).max(axis=1).sum(),
            "column_sparse": lambda: sqrt((W**2).sum(axis=0)).sum(),
            "nuclear": lambda: _singular_values(W).sum(),
            "exclusive": lambda: (abs(W).sum(axis=1) ** 2).sum(),
            "owl": lambda: np.sort(sqrt((W**2).sum(axis=1)))[::-1] @ RANKED[: len(W)],
            "spectral": lambda: _singular_values(W).max(),
            "k_support": lambda: _two_support(W),
            "clustered": lambda: _clustering(W),
            "shared_subspace": lambda: _clustering(W),
            "tree_sparse": lambda: sqrt((W**2).sum(axis=1)).sum() + (abs(W) @ a).sum(),
            "group_sparse": lambda: sqrt([(W[g] ** 2).sum() for g in GROUPS]) @ GROUP_WEIGHTS,
            "graph_smooth": lambda: sum(w * (gap @ gap) for w, gap in gaps),
            "graph_fused": lambda: sum(w * abs(gap).sum() for w, gap in gaps),
            "graph_fused_2": lambda: sum(w * sqrt(gap @ gap) for w, gap in gaps),
            "mean_regularized": lambda: ((W - W.sum(axis=1)[:, None] / self.T) ** 2).sum(),
            "tree_smooth": lambda: ((W - centre) ** 2 @ a).sum() + ROOT * (centre**2).sum(),
        }[kind]()

    def _is_feasible(self, W):
        match self.constraint:
            case "box":
                return W.min() >= -0.25 and W.max() <= 1
            case "nonnegative":
                return W.min() >= 0
            case "at_most_rows":
                return np.count_nonzero((W != 0).any(axis=1)) <= 2
            case "nuclear_ball":  # no float lies on its surface
                return _singular_values(W).sum() <= RADIUS * (1 + 1e-13)
        return True

    def best_known(self):
        solution = self.problem(self.clean).solve(1e-10, max_iter=30, time_limit=10, warn=False)
        names = self.blocks + ["intercept"] * self.intercept
        point = {name: exact(solution[name]) for name in names}
        if self.constraint == "nuclear_ball":
            W = point[self.blocks[0]]
            point[self.blocks[0]] = W * (RADIUS / max(_singular_values(W).sum(), RADIUS))
        return self.value(point)

    def negligible(self):
        """The cost of missing an exact fit in the twelfth digit of the clean data."""
        is_squared = self.loss in ("squared_loss", "huber_loss", "squared_hinge_loss")
        is_squared &= all(DEGREES[kind] == 2 for kind, _, _ in self.penalties)
        zero = dict.fromkeys(self.blocks, exact(np.zeros((self.X.shape[1], self.T))))
        return mpf("1e-12") ** (1 + is_squared) * self.value(zero)


def case(seed, budget=None, also=()):
    """A problem, and what gives (least optimum, greatest optimum, a solution's exact value)."""
    sample = Sample(seed, budget, also)
    best_known = cache(sample.best_known)

    def oracle(solution):
        with precise:
            upper, attained = best_known(), sample.value(sample.cleaned(solution.values))
            is_exact_fit = solution.bound <= 0 and attained <= sample.negligible()
            return mpf(0), attained if is_exact_fit else upper, attained

    return sample.problem(sample.raw), oracle


def _singular_values(W):
    return np.array(mpmath.svd_r(mpmath.matrix(W.tolist()), compute_uv=False).tolist()).ravel()


def _two_support(W):
    """The largest singular value has m = 1, unless the others together outweigh it."""
    first, *others = _singular_values(W)
    rest = sum(others)
    return mpmath.hypot(first, rest) if first > rest else (first + rest) / mpmath.sqrt(2)


def _clustering(W):
    """With one cluster, eta + m is in proportion to the singular value wherever m > 0."""
    sigma, costs = _singular_values(W), [mpmath.inf]
    for r in range(1, len(sigma) + 1):
        top = sigma[:r].sum()
        if sigma[r - 1] * (1 + r * ETA) >= ETA * top:
            costs.append(top**2 / (1 + r * ETA) + (sigma[r:] ** 2).sum() / mpf(ETA))
    return ETA * (1 + ETA) * min(costs)
