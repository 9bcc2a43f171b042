"""The kinds of problem in the large races: text, genomics, retail and spectral unmixing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

import mtlopt as mo
from mtlopt import formulations as F
from solvers.instances import Supervised, tree_of_tens

W = mo.Block("W")
#: Traits come in families of so many, and two families make a clade.
FAMILY = 5


@dataclass(frozen=True)
class Labels(Supervised):
    """A "hinge" or "logistic" loss for each column of y, plus |W|^2 / 2 ("l2") or |W|_1 ("l1")."""

    loss: str
    penalty: str

    def problem(self) -> mo.Problem:
        loss = mo.hinge_loss if self.loss == "hinge" else mo.logistic_loss
        penalty = mo.l1(W) if self.penalty == "l1" else mo.ridge(W) / 2
        return mo.Problem(loss(self.data(), W) + penalty)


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
                nx.add_path(tree, ["all", f"clade {t // FAMILY // 2}", f"family {t // FAMILY}", t])
            return F.tree_guided(data, tree, self.alpha)
        graph = nx.Graph((s, t) for t in traits for s in range(t - t % FAMILY, t))
        penalty = mo.l1(W) + 0.3 * mo.graph_fused(W, graph)
        return mo.Problem(mo.squared_loss(data, W) + self.alpha * penalty)


@dataclass(frozen=True)
class Completion(Supervised):
    """The squared error of the entries of y that are not NaN, plus alpha times the nuclear norm."""

    alpha: float

    def problem(self) -> mo.Problem:
        return F.trace_norm(self.data(), self.alpha)


@dataclass(frozen=True)
class Shops(Supervised):
    """Poisson counts with intercepts, whose slopes are fused along the edges."""

    edges: list[list[int]]
    alpha: float

    def problem(self) -> mo.Problem:
        import networkx as nx

        fused = mo.graph_fused(W, nx.Graph(self.edges), norm=2)
        return mo.Problem(mo.poisson_loss(self.data(), W, intercept=True) + self.alpha * fused)


@dataclass(frozen=True)
class SmallTasks(Supervised):
    """FrMTL with a Gaussian kernel, on a "star", a "tree" of ten children a node, or a "grid"."""

    structure: str

    def problem(self) -> mo.Problem:
        import networkx as nx

        T, structure = self.n_tasks, cast(Any, mo.Star(1))
        if self.structure == "tree":
            structure = mo.Tree(tree_of_tens(T), 1)
        elif self.structure == "grid":
            side = math.isqrt(T)
            edges = [(t, t + 1) for t in range(T - 1) if (t + 1) % side]
            structure = mo.Graph(nx.Graph(edges + [(t, t + side) for t in range(T - side)]), 1)
        return F.frmtl(self.data(), 1, mo.RBF(0.2), structure)
