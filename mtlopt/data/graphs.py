"""Task graphs and trees from files: edge lists, GraphML and Newick."""

import csv
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import newick

from mtlopt.arrays import one_of, preview
from mtlopt.data.readers.cells import as_labels, integer_labels, number
from mtlopt.data.readers.files import reading

_SUFFIXES = {".graphml": "graphml", ".xml": "graphml"} | dict.fromkeys(
    (".nwk", ".newick", ".nw", ".tre", ".tree"), "newick"
)
_HEADERS = (
    ["source", "target"],
    ["from", "to"],
    ["parent", "child"],
    ["node1", "node2"],
    ["task1", "task2"],
)


def read_graph(
    path: str | os.PathLike[str],
    *,
    tasks: Sequence[Any] = (),
    format: str | None = None,
    encoding: str = "utf-8-sig",
) -> nx.Graph:
    """Read an undirected task graph from an edge list or GraphML.

    A line of an edge list holds two nodes and perhaps a weight, or one node that has no edges.
    Node names that spell integers become integers, as task labels do in `read`.

    Args:
        path: The file.
        tasks: The data's `names`. Needed only where those are text that spells integers.
        format: "edges" or "graphml"; by default from the suffix.
        encoding: The text encoding of an edge list.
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
    """Read a task tree from an edge list (parent, then child), directed GraphML or Newick.

    A Newick branch of length L gets the weight 1 / L, so that a longer branch couples less.

    Args:
        path: The file.
        tasks: The data's `names`. Needed only where those are text that spells integers.
        format: "edges", "graphml" or "newick"; by default from the suffix.
        encoding: The text encoding of an edge list or Newick.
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
    format = format or _SUFFIXES.get(path.suffix.lower(), "edges")
    one_of(format, "format", ["edges", "graphml", *["newick"] * graph.is_directed()])
    if format == "graphml":
        entries = _graphml(path, directed=graph.is_directed())
    else:
        entries = (_newick if format == "newick" else _edge_list)(path.read_text(encoding))
    for place, nodes, weight in entries:
        graph.add_nodes_from(nodes)
        if len(nodes) == 2:
            _add_edge(graph, nodes, weight, place)
    if not graph:
        raise ValueError("it has no nodes")
    names: dict[str, Any] = integer_labels(graph)
    if len(tasks):
        names = dict(zip(graph, as_labels(graph, tasks), strict=True))
    return nx.relabel_nodes(graph, names)


def _add_edge(graph: Any, nodes: Sequence[str], weight: str, place: str) -> None:
    value = number(weight)
    if value is None or not 0 <= value < math.inf:
        raise ValueError(
            f"{place} has the weight {weight!r}, which is not a plain non-negative number (a "
            "header must start with source and target, or with #)"
        )
    if graph.has_edge(*nodes) and graph.edges[tuple(nodes)]["weight"] != value:
        raise ValueError(f"{place} repeats the edge {preview(nodes)} with another weight")
    graph.add_edge(*nodes, weight=value)


#: A place in the file, one node or the two of an edge, and the edge's weight as text.
_Entries = Iterable[tuple[str, Sequence[str], str]]


def _edge_list(text: str) -> _Entries:
    lines = {
        count: line
        for count, line in enumerate(text.splitlines(), 1)
        if line.strip(" \t,;") and not line.lstrip().startswith("#")
    }
    counts = {mark: sum(mark in line for line in lines.values()) for mark in "\t;,|"}
    separator = max(counts, key=counts.__getitem__) if any(counts.values()) else " "
    rows = {count: _cells(line, separator) for count, line in lines.items()}
    if rows and [cell.lower() for cell in rows[min(rows)][:2]] in _HEADERS:
        del rows[min(rows)]
    weighted = any(any(cells[2:]) for cells in rows.values())
    for count, cells in rows.items():
        nodes = [cell for cell in cells[:2] if cell]
        # Among other separators, a lone name with a space is more likely a title or an edge.
        lone = len(nodes) == 1 and (" " in nodes[0] or any(cells[2:]))
        if not cells[0] or any(cells[3:]) or (lone and not lines[count].startswith('"')):
            raise ValueError(
                f"line {count} must hold two nodes and perhaps a weight: {lines[count]!r}"
            )
        yield f"line {count}", nodes, cells[2] if weighted and len(cells) > 2 else "1"


def _cells(line: str, separator: str) -> list[str]:
    line = re.sub(r"\{(?:'weight': (\S+))?\}\s*$", r"\1", line)  # as networkx writes a weight
    reader = csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [""])]


def _graphml(path: Path, *, directed: bool) -> _Entries:
    try:
        graph = nx.read_graphml(path)
    except (nx.NetworkXError, ParseError) as error:
        raise ValueError(f"it is not GraphML ({error})") from None
    if directed and not graph.is_directed():
        raise ValueError("its edges are undirected, but a tree's run from parent to child")
    default = graph.graph.get("edge_default", {}).get("weight", 1)
    for node in graph:
        yield "a node", [node], ""
    for first, second, weight in graph.edges(data="weight", default=default):
        yield f"the edge {preview([first, second])}", [first, second], str(weight)


def _newick(text: str) -> _Entries:
    trees = newick.loads(text.strip(), strip_comments=True)
    if len(trees) != 1:
        raise ValueError(f"it must hold one tree, but holds {len(trees)}")
    names: dict[int, str] = {}
    seen: set[str] = set()
    for count, node in enumerate(trees[0].walk()):
        name = (node.unquoted_name or "").strip()
        # A fraction on an inner node is a support value, not a name.
        if not name or (node.descendants and "." in name and number(name) is not None):
            name = f"<node {count}>"
        if name in seen:
            raise ValueError(f"it has several nodes called {name!r}")
        seen.add(names.setdefault(id(node), name))
        if node.ancestor is None:
            yield "the root", [name], ""
        else:
            yield f"the branch to {name!r}", [names[id(node.ancestor)], name], _coupling(node, name)


def _coupling(node: Any, name: str) -> str:
    # The library reports 0.0 for both a length of zero and none.
    if node._length is None:
        return "1"
    if not node.length > 0:
        raise ValueError(f"the branch to {name!r} has length {node.length}, which is not positive")
    return repr(1 / node.length)
