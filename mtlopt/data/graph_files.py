"""Task graphs and trees from files: edge lists, matrices, GraphML, Newick and NEXUS."""

import io
import math
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import networkx as nx

from mtlopt.arrays import one_of, preview
from mtlopt.data.readers import edges
from mtlopt.data.readers.adjacency import adjacency_matrix, matrix_entries
from mtlopt.data.readers.cells import as_labels, integer_labels, number
from mtlopt.data.readers.edges import Entry
from mtlopt.data.readers.newick import is_newick, newick_entries
from mtlopt.data.readers.streams import inner_name, opened, reading, text_of
from mtlopt.data.schema import lookalikes, respellings
from mtlopt.errors import advice

_FORMATS = ("edges", "adjlist", "matrix", "graphml", "newick")
_SUFFIXES = {".graphml": "graphml", ".xml": "graphml", ".adjlist": "adjlist"} | dict.fromkeys(
    (".nwk", ".newick", ".nw", ".tre", ".tree"), "newick"
)


def read_graph(
    path: str | os.PathLike[str],
    *,
    tasks: Sequence[Any] = (),
    format: str | None = None,
    encoding: str = "utf-8-sig",
) -> nx.Graph:
    """Read an undirected task graph from an edge list, an adjacency list or matrix, or GraphML.

    A line of an edge list holds two nodes and perhaps a weight, or one node that has no edges.
    An edge that the file gives in both directions counts once.
    Node names that spell integers become integers, as task labels do in `read`.

    Args:
        path: The file.
        tasks: The data's `names`. Needed only where those are text that spells integers.
        format: "edges", "adjlist", "matrix" or "graphml"; by default from the suffix or the text.
        encoding: The text encoding, for all but GraphML.
    """
    with reading(Path(path)):
        return _read(Path(path), nx.Graph(), tasks, format, encoding)


def read_tree(
    path: str | os.PathLike[str],
    *,
    tasks: Sequence[Any] = (),
    format: str | None = None,
    encoding: str = "utf-8-sig",
) -> nx.DiGraph:
    """Read a task tree from Newick, NEXUS, or any format of `read_graph`, parent first.

    A Newick branch of length L gets the weight 1 / L, so that a longer branch couples less.

    Args:
        path: The file.
        tasks: The data's `names`. With them, text that spells integers stays text, Newick's
            underscores match blanks, and inner numbers that are not tasks are support values.
        format: "newick" (for NEXUS too), or as for `read_graph`.
        encoding: The text encoding, for all but GraphML.
    """
    with reading(Path(path)):
        tree = _read(Path(path), nx.DiGraph(), tasks, format, encoding)
        if not nx.is_arborescence(tree):
            roots = [node for node, parents in tree.in_degree if parents == 0]
            crowded = [node for node, parents in tree.in_degree if parents > 1]
            raise ValueError(
                "it is not a tree whose edges run from parent to child: the nodes without a parent "
                f"are [{preview(roots)}], and those with several are [{preview(crowded)}]"
            )
    return tree


def _read(path: Path, graph: Any, tasks: Sequence[Any], format: str | None, encoding: str) -> Any:
    format = format or _SUFFIXES.get(inner_name(path).suffix.lower())
    text = "" if format == "graphml" else text_of(path, encoding)
    format = one_of(format, "format", _FORMATS) if format else _signed_format(text)
    if format == "graphml":
        entries = _graphml(path, tasks, directed=graph.is_directed())
    else:
        entries = _text_entries(text, format, tasks, directed=graph.is_directed())
    for place, nodes, weight in entries:
        graph.add_nodes_from(nodes)
        if len(nodes) == 2:
            _add_edge(graph, nodes, weight, place)
    if not graph:
        raise ValueError("it has no nodes")
    names: dict[str, Any] = integer_labels(graph)
    if len(tasks):
        names = dict(zip(graph, as_labels(graph, tasks), strict=True))
    if format == "newick":
        names |= _with_blanks(graph, tasks)
    graph = nx.relabel_nodes(graph, names)
    _refuse_misspelt(graph, tasks)
    return graph


def _refuse_misspelt(graph: Any, tasks: Sequence[Any]) -> None:
    """A node that respells a task would be a new one, and take its edges. A tree's inner may."""
    known = set(tasks)
    others = [x for x in graph if x not in known and not (graph.is_directed() and graph.succ[x])]
    for node, task in lookalikes(others, tasks):
        raise ValueError(
            f"its node {node!r} is no task, but differs from the task {task!r} only in spelling: "
            "spell them alike, or give a new task a clearly different name"
        )
    for first, node in respellings(others):
        warnings.warn(f"the nodes {first!a} and {node!a} differ only in spelling", stacklevel=4)


def _signed_format(text: str) -> str | None:
    """The format that the text's opening shows. Edge lists and matrices have none of their own."""
    if re.match(r"\s*<(\?xml|graphml)", text):
        return "graphml"
    return "newick" if is_newick(text) else "adjlist" if edges.is_adjacency_list(text) else None


def _text_entries(
    text: str, format: str | None, tasks: Sequence[Any], *, directed: bool
) -> Iterable[Entry]:
    if format == "newick":
        if not directed:
            remedy = advice("use read_tree", shell="give it as --tree")
            raise ValueError(f"it holds a tree, whose inner nodes are no tasks: {remedy}")
        return newick_entries(text, tasks)
    lines = edges.split_lines(text)
    if format == "adjlist":
        return edges.adjacency_list_entries(lines)
    if not lines:
        return ()
    may_be_matrix = format == "matrix" or not (format or edges.has_header(lines))
    if may_be_matrix and (matrix := adjacency_matrix(lines, declared=format == "matrix")):
        return matrix_entries(matrix, tasks, directed=directed)
    return edges.edge_entries(lines, tasks)


def _with_blanks(tree: Any, tasks: Sequence[Any]) -> dict[str, Any]:
    """The nodes that differ from a task, which no node names exactly, only as _ does from blank."""
    known = set(tasks)
    free = {node.replace("_", " "): node for node in tree if node not in known}
    lacking = [task for task in tasks if isinstance(task, str) and task not in tree]
    return {free[plain]: task for task in lacking if (plain := task.replace("_", " ")) in free}


def _add_edge(graph: Any, nodes: Sequence[str], weight: str, place: str) -> None:
    value = number(weight)
    if value is None or not 0 <= value < math.inf:
        raise ValueError(
            f"{place} has the weight {weight!r}, which is not a non-negative number such as 1200.5 "
            "(a header must name source and target, and any line above it start with #)"
        )
    if graph.has_edge(*nodes) and graph.edges[tuple(nodes)]["weight"] != value:
        raise ValueError(f"{place} repeats the edge {preview(nodes)} with another weight")
    graph.add_edge(*nodes, weight=value)


def _graphml(path: Path, tasks: Sequence[Any], *, directed: bool) -> Iterable[Entry]:
    with opened(path) as file:
        content = io.BytesIO(file.read())
    try:
        graph = nx.read_graphml(content)
    except (nx.NetworkXError, SyntaxError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"it is not GraphML ({error})") from None
    if directed and not graph.is_directed():
        raise ValueError("its edges are undirected, but a tree's run from parent to child")
    graph = nx.relabel_nodes(graph, _node_names(graph, tasks))
    defaults = graph.graph.get("edge_default", {})
    for node in graph:
        yield "a node", [node], ""
    for first, second, own in graph.edges(data=True):
        attributes = defaults | own
        weight = attributes.get("weight", attributes.get("Weight", 1))  # Gephi has written both
        yield f"the edge {preview([first, second])}", [first, second], str(weight)


def _node_names(graph: Any, tasks: Sequence[Any]) -> dict[str, str]:
    """By id, or by the attribute `name` or `label`: whichever names the most tasks.

    Without tasks to tell, ids count unless they are the n0, n1, ... that igraph and yEd make up.
    """
    ids = {node: node for node in graph}
    attributes = [
        {node: str(own.get(key, "")).strip() or node for node, own in graph.nodes(data=True)}
        for key in ("name", "label", "Name", "Label")
    ]
    are_made_up = all(re.fullmatch(r"n\d+", node) for node in graph)
    choices = [x for x in attributes if x != ids]
    choices.insert(len(choices) if are_made_up else 0, ids)
    known = set(tasks)
    names = max(
        choices, key=lambda x: len(known.intersection(as_labels(x.values(), tasks).tolist()))
    )
    counts = Counter(names.values())
    repeated = [name for name, count in counts.items() if count > 1]
    if twice := [label for label in as_labels(repeated, tasks).tolist() if label in known]:
        raise ValueError(f"it has several nodes called {preview(twice)}")
    return {node: name for node, name in names.items() if counts[name] == 1}
