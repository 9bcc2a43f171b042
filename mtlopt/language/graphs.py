"""Task graphs and trees from networkx, matched to the tasks by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mtlopt.arrays import nonnegative_number, preview
from mtlopt.errors import advice
from mtlopt.linalg.graphs import Edges, RootedTree


def checked_graph(graph: Any, name: str = "graph") -> Any:
    """A copy of a networkx graph whose weights are sound."""
    return _sound(graph, name).copy()


def _sound(graph: Any, name: str) -> Any:
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise ValueError(f"{name} must be a networkx graph, not a {type(graph).__name__}")
    for first, second, weight in graph.edges(data="weight", default=1):
        nonnegative_number(weight, f"the weight of {name}'s edge ({first!r}, {second!r})")
    return graph


def checked_tree(tree: Any) -> Any:
    """A copy of a networkx digraph whose edges run from parent to child, with one root."""
    import networkx as nx

    tree = checked_graph(tree, "tree")
    if not tree.is_directed():
        raise ValueError("tree must be a networkx DiGraph, with edges from parent to child")
    if not nx.is_directed_acyclic_graph(tree):
        raise ValueError(f"tree has a cycle through {preview(e[0] for e in nx.find_cycle(tree))}")
    if crowded := [node for node, parents in tree.in_degree if parents > 1]:
        raise ValueError(
            f"tree gives {preview(crowded)} several parents: edges run from parent to child"
        )
    if len(roots := [node for node, parents in tree.in_degree if parents == 0]) != 1:
        raise ValueError(f"tree must have one root, but has {len(roots)}: {preview(roots)}")
    return tree


def task_edges(graph: Any, names: Sequence[Any]) -> Edges:
    """The edges of a graph whose nodes are the tasks. Self-loops and zero weights drop out."""
    position = _positions(_sound(graph, "graph"), names, "graph")
    if extra := list(position)[len(names) :]:
        raise ValueError(
            f"graph has the nodes {preview(extra)}, which are not tasks: remove them"
            + advice(", or declare them with Tasks(..., names=)", shell="")
        )
    kept = [
        (position[first], position[second], weight)
        for first, second, weight in graph.edges(data="weight", default=1)
        if first != second and weight > 0
    ]
    first, second, weight = np.array(kept, dtype=float).reshape(-1, 3).T
    return Edges(len(names), first.astype(np.intp), second.astype(np.intp), weight)


def task_tree(tree: Any, names: Sequence[Any]) -> RootedTree:
    """A tree that holds every task. Its other nodes need no data."""
    import networkx as nx

    tree = checked_tree(tree)
    position = _positions(tree, names, "tree")
    parent = np.full(len(position), -1, dtype=np.intp)
    weights = np.ones(len(position))
    for above, below, weight in tree.edges(data="weight", default=1):
        parent[position[below]], weights[position[below]] = position[above], weight
    order = np.array([position[node] for node in nx.topological_sort(tree)], dtype=np.intp)
    return RootedTree(tuple(position), parent, weights, order)


def _positions(graph: Any, names: Sequence[Any], what: str) -> dict[Any, int]:
    if missing := [name for name in names if name not in graph]:
        raise ValueError(
            f"{what} lacks the tasks {preview(missing)}: its nodes are {preview(graph.nodes)}"
        )
    return {node: i for i, node in enumerate(dict.fromkeys([*names, *graph.nodes]))}
