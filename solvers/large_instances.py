"""Problems at the sizes of text, genomics and spectral unmixing, with their seeded generators."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from solvers.instances import Supervised

W = mo.Block("W")
# Traits come in families of so many, and two families make a clade.
_FAMILY = 5


@dataclass(frozen=True)
class Labels(Supervised):
    """A "hinge" or "logistic" loss for each column of y, plus half of |W|^2."""

    loss: str

    def problem(self) -> mo.Problem:
        loss = mo.hinge_loss if self.loss == "hinge" else mo.logistic_loss
        return mo.Problem(loss(self.data(), W) + mo.ridge(W) / 2)


@dataclass(frozen=True)
class Mixtures(Supervised):
    """Least squares, with each task's weights on the simplex."""

    def problem(self) -> mo.Problem:
        return mo.Problem(mo.squared_loss(self.data(), W), [W >= 0, W.sum(axis=0) == 1])


@dataclass(frozen=True)
class NonCrossing(Supervised):
    """Evenly spaced quantiles on shared features, in order at every sample."""

    def problem(self) -> mo.Problem:
        T = self.n_tasks
        b, tau = mo.Block("b", shape=(1, T)), np.arange(1, T + 1) / (T + 1)
        fit, f = mo.quantile_loss(self.data(), W, tau=tau, intercept=b), self.X @ W + b
        return mo.Problem(fit + mo.row_sparse(W), [f[:, 1:] >= f[:, :-1]])


@dataclass(frozen=True)
class BestSubset(Supervised):
    """Ridge regression on at most k features."""

    k: int
    ridge: float

    def problem(self) -> mo.Problem:
        objective = mo.squared_loss(self.data(), W) + self.ridge * mo.ridge(W)
        return mo.Problem(objective, [mo.at_most_rows(W, self.k)])


@dataclass(frozen=True)
class Traits(Supervised):
    """Least squares under "rows", "tree" or "graph": l2,1, the tree-guided lasso or GFlasso."""

    penalty: str
    alpha: float

    def problem(self) -> mo.Problem:
        import networkx as nx

        data, traits = self.data(), range(self.n_tasks)
        if self.penalty == "rows":
            return F.multi_task_lasso(data, self.alpha)
        if self.penalty == "tree":
            tree = nx.DiGraph()
            for t in traits:
                nx.add_path(
                    tree, ["all", f"clade {t // _FAMILY // 2}", f"family {t // _FAMILY}", t]
                )
            return F.tree_guided(data, tree, self.alpha)
        graph = nx.Graph((s, t) for t in traits for s in range(t - t % _FAMILY, t))
        penalty = mo.l1(W) + 0.3 * mo.graph_fused(W, graph)
        return mo.Problem(mo.squared_loss(data, W) + self.alpha * penalty)


def labels(n: int, d: int, T: int, loss: str) -> Labels:
    """Documents of about 80 words of a power law. A lone label is even, and several are rare."""
    rng, count = np.random.default_rng(0), 80 * n
    places = rng.integers(n, size=count), (10 * (1 + d / 10) ** rng.random(count) - 10).astype(int)
    X = sp.csr_array((np.ones(count), tuple(each.astype(np.int32) for each in places)), (n, d))
    X = sp.csr_array(X.sqrt() * np.log(1 + n / (1 + (X > 0).sum(axis=0))))
    X = sp.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None])
    topics = np.zeros((d, T))
    topics[:3000] = rng.exponential(size=topics[:3000].shape)
    scores = X @ (topics * (topics > min(3.4, np.log(d / 6))))
    scores = 3 * scores / scores.std() + rng.logistic(size=(n, T))
    return Labels(X, scores > np.quantile(scores, 0.5 if T == 1 else 0.95, axis=0), None, loss)


def mixtures(bands: int, d: int, T: int) -> Mixtures:
    """Each of T spectra mixes four of d smooth, positive ones."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, bands)[:, None]
    roots = np.cos(np.pi * grid * np.arange(bands)) / (1 + np.arange(bands))
    X = np.exp(0.3 * roots @ rng.standard_normal((bands, d)))
    shares = rng.dirichlet(np.ones(4), T)
    Y = np.einsum("btk,tk->bt", X[:, rng.integers(d, size=(T, 4))], shares)
    return Mixtures(X, Y + 0.02 * rng.standard_normal(Y.shape), None)


def non_crossing(n: int, d: int, T: int) -> NonCrossing:
    """The noise grows with the first feature, so the quantiles fan out."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = X @ rng.standard_normal(d) + np.logaddexp(0, X[:, 0] + 0.5) * rng.standard_normal(n)
    return NonCrossing(X, np.repeat(y[:, None], T, axis=1), None)


def best_subset(n: int, d: int, k: int) -> BestSubset:
    """Each column overlaps its neighbour, and k of them explain five sixths of the variance."""
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((n, d + 1))
    X = (0.95 * draws[:, 1:] + 0.32 * draws[:, :-1]) / np.sqrt(n)
    signal = X[:, rng.permutation(d)[:k]] @ rng.choice([-1.0, 1.0], k)
    y = signal + signal.std() * np.sqrt(0.2) * rng.standard_normal(n)
    return BestSubset(X, y[:, None], None, k, ridge=0.2)


def traits(n: int, d: int, T: int, penalty: str) -> Traits:
    """Markers in linked blocks of ten. One in 250 acts on one family of traits."""
    rng = np.random.default_rng(0)
    X = np.zeros((n, d))
    for _ in range(2):  # each copy of the genome
        linked = np.repeat(rng.random((n, -(-d // 10)), np.float32), 10, axis=1)[:, :d]
        own = rng.random((n, d), np.float32)
        X += np.where(own < 0.2, 5 * own, linked) < np.linspace(0.15, 0.5, d)
    X -= X.mean(axis=0)
    X /= np.maximum(X.std(axis=0), 1e-3)
    causal = rng.permutation(d)[: max(d // 250, 3)]
    family = rng.integers(-(-T // _FAMILY), size=(len(causal), 1))
    effects = rng.standard_normal((len(causal), 1)) * (np.arange(T) // _FAMILY == family)
    signal = X[:, causal] @ (effects * rng.uniform(0.7, 1.3, effects.shape))
    Y = signal / signal.std() + rng.standard_normal((n, T))
    slopes = 2 * X.T @ (Y := Y - Y.mean(axis=0))
    top = np.abs(slopes).max() if penalty == "graph" else np.linalg.norm(slopes, axis=1).max()
    return Traits(X, Y, None, penalty, {"rows": 0.3, "tree": 0.045, "graph": 0.25}[penalty] * top)
