"""Where each sample's task stands among a model's nodes: its tasks, and then their ancestors.

A known task is its own node. A new one is the weighted mean of its neighbours, so with A the
edge weights from the new tasks to each other, B those to the nodes, and D the sums of both, the new
tasks' shares of the nodes are `(D - A)^-1 B`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix, nonnegative_number, one_of, preview
from mtlopt.data.schema import refuse_lookalikes, task_labels

Neighbours = dict[Any, float]


def is_refused(unknown: Any) -> bool:
    """Whether `unknown` makes a new task an error."""
    if isinstance(unknown, str):
        return one_of(unknown, "value of unknown", ("error", "average")) == "error"
    if not isinstance(unknown, Mapping) and not hasattr(unknown, "is_multigraph"):
        raise ValueError(
            'unknown must be "error", "average", a dict from each new task to its neighbours, or '
            f"a networkx graph, not a {type(unknown).__name__}"
        )
    return False


def shares_of(task: Any, n_rows: int, nodes: Sequence[Any], shared: int, unknown: Any) -> Matrix:
    """A row for each row of X, which sums to 1 over the nodes.

    Args:
        task: One label, or a label for each sample.
        n_rows: Of X.
        nodes: Their names; None for one that cannot be named.
        shared: The node that stands for "average".
        unknown: As for `predict`.
    """
    if np.ndim(task) and len(task) != n_rows:
        raise ValueError(f"task has {len(task)} entries, but X has {n_rows} rows")
    labels, index = task_labels(task if np.ndim(task) else [task])
    position = {name: j for j, name in enumerate(nodes) if name is not None}
    new = [label for label in labels if label not in position]
    refuse_lookalikes(new, position)
    if isinstance(unknown, str) or not new:
        columns = [position.get(label, shared) for label in labels]
        shares = sp.eye_array(len(nodes), format="csr")[columns]
    else:
        edges = _edges(new, position, unknown)
        position |= {name: len(nodes) + k for k, name in enumerate(edges)}
        every = sp.vstack([sp.eye_array(len(nodes)), _means(edges, position, len(nodes))])
        shares = sp.csr_array(every)[[position[label] for label in labels]]
    return shares[np.broadcast_to(index, n_rows)]


def _edges(new: list[Any], known: Mapping[Any, int], unknown: Any) -> dict[Any, Neighbours]:
    """The neighbours of each new task, and of every other new node that those lead to."""
    graph = unknown if isinstance(unknown, Mapping) else unknown.to_undirected()
    if missing := [label for label in new if label not in graph]:
        raise ValueError(f"unknown task {preview(missing)}: it has no place among the neighbours")
    edges: dict[Any, Neighbours] = {}
    waiting = list(new)
    while waiting:
        if (name := waiting.pop()) in edges:
            continue
        edges[name] = _neighbours(graph, name)
        further = [other for other in edges[name] if other not in known]
        if unplaced := [other for other in further if other not in graph]:
            raise ValueError(
                f"the neighbours of {name!r} include {preview(unplaced)}, but the model knows "
                f"only {preview(known)}"
            )
        waiting += further
    return edges


def _neighbours(graph: Any, name: Any) -> Neighbours:
    if not isinstance(graph, Mapping):
        pairs = [edge[1:] for edge in graph.edges(name, data="weight", default=1)]
    elif hasattr(given := graph[name], "items"):
        pairs = list(given.items())
    else:
        is_one = isinstance(given, str) or not hasattr(given, "__iter__")
        pairs = [(other, 1) for other in ([given] if is_one else given)]
    weights: Neighbours = {}
    for other, weight in pairs:
        if nonnegative_number(weight, f"the weight from {name!r} to {other!r}") and other != name:
            weights[other] = weights.get(other, 0.0) + weight
    return weights


def _means(edges: dict[Any, Neighbours], position: Mapping[Any, int], n_nodes: int) -> Matrix:
    from scipy.sparse.csgraph import dijkstra
    from scipy.sparse.linalg import spsolve

    size = n_nodes + len(edges)
    entries = [(position[s], position[t], a) for s in edges for t, a in edges[s].items()]
    rows, columns, weights = np.array(entries, dtype=float).reshape(-1, 3).T
    links = sp.csr_array((weights, (rows.astype(np.int32), columns.astype(np.int32))), (size, size))
    steps = dijkstra(links.T, indices=np.arange(n_nodes), unweighted=True, min_only=True)
    if adrift := [name for name in edges if np.isinf(steps[position[name]])]:
        raise ValueError(f"no edge leads from {preview(adrift)} to a task that the model knows")
    A, B = links[n_nodes:, n_nodes:], links[n_nodes:, :n_nodes]
    solved = spsolve(sp.csc_array(sp.diags_array(links.sum(axis=1)[n_nodes:]) - A), B.tocsc())
    return sp.csr_array(solved.reshape(B.shape))
