"""How alike the fitted tasks are, as a matrix and as a graph."""

from typing import Any

import numpy as np

from mtlopt.arrays import Array, positive_integer
from mtlopt.summaries.findings import cosines
from mtlopt.summaries.overview import Overview

_MOST_TASKS = 10_000


def similarity(overview: Overview) -> Array:
    if overview.profiles is None:
        raise ValueError(f"this model has no tasks' functions to compare: it is {overview.kind}")
    if (T := len(overview.tasks)) > _MOST_TASKS:
        raise ValueError(f"{T:,} tasks are too many to compare: the limit is {_MOST_TASKS:,}")
    return cosines(overview.profiles)


def task_graph(overview: Overview, neighbours: int) -> Any:
    """An edge from each task to its most similar ones, where the similarity is positive."""
    import networkx as nx

    count, S = positive_integer(neighbours, "neighbours"), similarity(overview)
    np.fill_diagonal(S, 0.0)
    graph, tasks = nx.Graph(), overview.tasks
    graph.add_nodes_from(tasks)
    for s, row in enumerate(S):
        nearest = [t for t in np.argsort(-row, kind="stable")[:count] if row[t] > 0]
        graph.add_weighted_edges_from((tasks[s], tasks[t], float(row[t])) for t in nearest)
    return graph
