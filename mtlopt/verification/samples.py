"""Recipes for the suite's instances, and the random data that they describe."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem
from mtlopt.language.loss import Loss
from mtlopt.language.losses import cox_loss

Build = Callable[..., Problem]
Options = Mapping[str, Any]

_TARGETS_OF_LINK = {"exp": "counts", "softmax": "shares", "logistic": "proportions"}


@dataclass(frozen=True)
class Case:
    """A recipe for an instance.

    Attributes:
        sizes: The samples of each task, class or cluster.
        strength: The penalties' weights, as a share of those at which the answer vanishes.
        scale: The unit of the data.
        rank: The rank of the features, where some columns repeat others.
        n_factors: The rank of the weights that the tasks share.
        shared: Whether the tasks share one design, with as many samples as the largest has.
        balance: A factor on the second of two blocks' weights; None to seek one that uses both.
    """

    name: str
    sizes: tuple[int, ...] = (14, 14, 14, 14)
    n_features: int = 8
    strength: float = 0.2
    scale: float = 1.0
    rank: int | None = None
    n_factors: int = 2
    shared: bool = False
    balance: float | None = None

    def smaller(self) -> Iterator["Case"]:
        """The boldest cuts first."""
        sizes = self.sizes
        for cut in (lambda n: 1, lambda n: (n + 1) // 2, lambda n: max(n - 1, 1)):
            yield replace(self, sizes=sizes[: cut(len(sizes))])
            yield replace(self, sizes=sizes[-cut(len(sizes)) :])
            yield replace(self, n_features=cut(self.n_features))
            yield replace(self, sizes=tuple(map(cut, sizes)))
        for t, size in enumerate(() if self.shared else sizes):
            for fewer in (size // 2, size - 1) if size > 1 else ():
                yield replace(self, sizes=(*sizes[:t], fewer, *sizes[t + 1 :]))


class Instance(NamedTuple):
    """An instance, and the arguments that a user's own function was given to declare it."""

    problem: Problem
    arguments: Options = MappingProxyType({})


def targets_for(kind: type[Loss]) -> str:
    """What a loss fits: classes, times, counts, shares, proportions or numbers."""
    if kind.classifies:
        return "classes"
    return "times" if issubclass(kind, cox_loss) else _TARGETS_OF_LINK.get(kind.link, "numbers")


def features(case: Case, rng: np.random.Generator) -> tuple[Array, Array]:
    """Correlated samples, and each one's group."""
    group = np.repeat(np.arange(len(case.sizes)), case.sizes)
    X = rng.standard_normal((len(group), case.n_features))
    X += 0.5 * np.roll(X, 1, axis=1)
    if case.rank:
        X = X[:, np.arange(case.n_features) % case.rank]
        X[:, -1] = 0
    return X, group


def signs(scores: Array, task: Array) -> Array:
    """Labels, with both classes in every task of two samples or more."""
    y = np.where(scores > 0, 1.0, -1.0)
    second = np.flatnonzero(np.diff(task, prepend=-1)) + 1
    second = second[second < len(y)]
    y[second] = -y[second - 1]
    return y


def network(kind: str, n_tasks: int, rng: np.random.Generator) -> Any:
    """A weighted graph with a triangle in it, or a tree with two inner nodes."""
    import networkx as nx

    if kind == "graph":
        network = nx.path_graph(n_tasks)
        network.add_edges_from([(0, 2)] if n_tasks > 2 else [])
    else:
        network = nx.DiGraph([("root", f"branch {t % 2}") for t in range(n_tasks)])
        network.add_edges_from((f"branch {t % 2}", t) for t in range(n_tasks))
    for *_, attributes in network.edges(data=True):
        attributes["weight"] = rng.uniform(0.3, 3)
    return network
