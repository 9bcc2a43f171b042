"""The kinds of problem on the bench, as the raw arrays that every contender starts from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.arrays import Array, Matrix
from mtlopt.language.terms import Term


class Instance(ABC):
    @abstractmethod
    def problem(self) -> mo.Problem:
        """Our statement of it. Building this counts toward our time."""


@dataclass(frozen=True)
class Supervised(Instance):
    """Stacked rows, whose tasks are numbered from 0; or, with no `task`, a shared design."""

    X: Matrix
    y: Array
    task: Any

    @property
    def n_tasks(self) -> int:
        return self.y.shape[1] if self.task is None else int(self.task.max()) + 1

    def data(self) -> mo.Tasks:
        return mo.Tasks(self.X, self.y, task=self.task)


@dataclass(frozen=True)
class LowRank(Supervised):
    """Low-rank plus row-sparse regression, on TSK features if there are `rules`."""

    alpha: float
    beta: float
    rules: int | None = None

    def problem(self) -> mo.Problem:
        return self.scaled(self.data(), 1.0)

    def scaled(self, data: mo.Tasks, factor: float) -> mo.Problem:
        alpha, beta = factor * self.alpha, factor * self.beta
        if self.rules is None:
            return F.low_rank_row_sparse(data, alpha=alpha, beta=beta)
        return F.tsk(data, rules=self.rules, alpha=alpha, beta=beta)


@dataclass(frozen=True)
class Lasso(Supervised):
    """The squared loss, with no 1/2, plus alpha times the sum of row norms."""

    alpha: float

    def problem(self) -> mo.Problem:
        return self.scaled(self.data(), 1.0)

    def scaled(self, data: mo.Tasks, factor: float) -> mo.Problem:
        return F.multi_task_lasso(data, factor * self.alpha)


@dataclass(frozen=True)
class GeneralizedLasso(Supervised):
    """A "logistic" or "poisson" loss with an intercept, plus alpha times the l1 norm."""

    loss: str
    alpha: float

    def problem(self) -> mo.Problem:
        return self.scaled(self.data(), 1.0)

    def scaled(self, data: mo.Tasks, factor: float) -> mo.Problem:
        loss, W = mo.logistic_loss if self.loss == "logistic" else mo.poisson_loss, mo.Block("W")
        return mo.Problem(loss(data, W, intercept=True) + factor * self.alpha * mo.l1(W))


@dataclass(frozen=True)
class Named(Supervised):
    """A named formulation with an intercept, at its default weights."""

    formulation: str
    loss: str

    def problem(self) -> mo.Problem:
        return getattr(F, self.formulation)(self.data(), loss=self.loss, intercept=True)


@dataclass(frozen=True)
class Published(Supervised):
    """GFlasso, if there are signed `differences`; else as `name` says. Both weights are alpha."""

    name: str
    alpha: float
    differences: Any = None

    def problem(self) -> mo.Problem:
        data, W, w0 = self.data(), mo.Block("W"), mo.Block("w0", shared=True)
        fit: Term
        coupling: Term
        if self.name == "poisson":
            fit, coupling = mo.poisson_loss(data, W), mo.row_sparse(W)
        elif self.name == "data-shared":
            fit, coupling = mo.squared_loss(data, w0 + W), mo.l1(w0)
        else:
            fit, coupling = mo.squared_loss(data, W), mo.l1(W @ self.differences)
        return mo.Problem(fit + self.alpha * (mo.l1(W) + coupling))


@dataclass(frozen=True)
class OnGraph(Supervised):
    """Squared loss + l1 + graph_fused; or, if `logistic`, that loss + row_sparse + graph_smooth."""

    edges: list[tuple[int, int]]
    sparsity: float
    coupling: float
    logistic: bool

    def problem(self) -> mo.Problem:
        import networkx as nx

        data, graph, W = self.data(), nx.Graph(self.edges), mo.Block("W")
        if self.logistic:
            penalty = self.sparsity * mo.row_sparse(W) + self.coupling * mo.graph_smooth(W, graph)
            return mo.Problem(mo.logistic_loss(data, W) + penalty)
        penalty = self.sparsity * mo.l1(W) + self.coupling * mo.graph_fused(W, graph)
        return mo.Problem(mo.squared_loss(data, W) + penalty)


@dataclass(frozen=True)
class Machine(Supervised):
    """FrMTL or, if `hinge`, rMTL with a shared bias. Labels are -1 and +1; gamma 0 is linear."""

    gamma: float
    lam: float
    C: float = 1.0
    hinge: bool = False

    def task_kernel(self) -> Array:
        return 1 + self.n_tasks / self.lam * np.eye(self.n_tasks)

    def problem(self) -> mo.Problem:
        kernel = mo.RBF(self.gamma) if self.gamma else mo.Linear()
        common: dict[str, Any] = {"C": self.C, "kernel": kernel, "structure": mo.Star(self.lam)}
        if self.hinge:
            return F.rmtl(self.data(), bias="shared", **common)
        return F.frmtl(self.data(), **common)


@dataclass(frozen=True)
class KernelRidge(Supervised):
    """The squared loss with an RBF kernel, on a star."""

    gamma: float

    def problem(self) -> mo.Problem:
        return F.kernel_machine(self.data(), "squared", kernel=mo.RBF(self.gamma))


def _pairs(T: int) -> Any:
    import networkx as nx

    return nx.Graph((t, t + 1) for t in range(0, T, 2))


def tree_of_tens(T: int) -> Any:
    """A tree with ten children at each node."""
    import networkx as nx

    tree, level, depth = nx.DiGraph(), list[Any](range(T)), 0
    while len(level) > 1:
        parents = [(depth := depth + (i == 0), i // 10) for i in range(len(level))]
        tree.add_edges_from(zip(parents, level, strict=True))
        level = list(dict.fromkeys(parents))
    return tree


#: Each at its default weights.
COUPLINGS: dict[str, Callable[[mo.Tasks], mo.Problem]] = {
    "Mean": F.mean_regularized,
    "Mean, logistic": partial(F.mean_regularized, loss="logistic"),
    "Chain, smooth": F.temporal,
    "Chain, fused": F.fused_temporal,
    "Graph of pairs": lambda data: F.graph_regularized(data, _pairs(data.n_tasks)),
    "Graph of pairs, no ridge": lambda data: F.graph_regularized(
        data, _pairs(data.n_tasks), ridge=0
    ),
    "Tree, smooth": lambda data: F.tree_regularized(data, tree_of_tens(data.n_tasks)),
    "Tree, sparse": lambda data: F.tree_guided(data, tree_of_tens(data.n_tasks)),
    "Shared features": F.multi_task_lasso,
    "Shared features, hinge": partial(F.multi_task_lasso, loss="hinge"),
    "Low rank + row-sparse": F.low_rank_row_sparse,
    "Clusters": F.clustered,
}


@dataclass(frozen=True)
class Coupled(Supervised):
    coupling: str

    def problem(self) -> mo.Problem:
        return COUPLINGS[self.coupling](self.data())


@dataclass(frozen=True)
class Ball(Instance):
    points: Array

    def problem(self) -> mo.Problem:
        return F.meb(self.points)


@dataclass(frozen=True)
class Selection(Instance):
    """CIP in sample space."""

    X: Array
    labels: Array
    k: int
    ridge: float = 1.0

    def problem(self) -> mo.Problem:
        return F.cip(self.X, self.labels, k=self.k, lam=0, ridge=self.ridge, space="sample")


@dataclass(frozen=True)
class WeightPath(Instance):
    """One problem at each of several multiples of its weights."""

    base: Lasso | GeneralizedLasso | LowRank
    factors: Array

    def problem(self) -> mo.Problem:
        return self.base.scaled(self.base.data(), self.factors[-1])
