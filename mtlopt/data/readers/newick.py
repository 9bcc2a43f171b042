"""Newick trees, alone or in a NEXUS file.

The parser keeps a stack and does not recurse, since a tree may be as deep as it has leaves.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mtlopt.data.readers.cells import integer, number
from mtlopt.data.readers.edges import Entry

_WORD = r"[^\s()\[\],:;'][^\s()\[\],:;]*"
_TOKEN = re.compile(rf"\s*+('(?:[^'\\]|''|\\.)*+'|{_WORD}|\S)", re.DOTALL)
_BRACKET = re.compile(r"[\[\]]")
_MARKS = frozenset("(),:;")
#: A branch of length zero, to a node that has a name, counts as this share of the shortest other.
_ZERO_LENGTH = 0.01


@dataclass
class _Node:
    parent: int | None
    label: str | None = None
    length: float | None = None
    is_inner: bool = False


def is_newick(text: str) -> bool:
    """Whether text whose suffix says nothing opens as a tree does."""
    text = text.strip()
    is_one_statement = text.endswith(";") or "\n" not in text
    return text[:6].upper() == "#NEXUS" or (text.startswith(("(", "[")) and is_one_statement)


def newick_entries(text: str, tasks: Sequence[Any]) -> Iterator[Entry]:
    """The one tree's branches, parents first. A branch of length L has the weight 1 / L."""
    statements = _statements(text)
    is_nexus = bool(statements) and statements[0][0].upper() == "#NEXUS"
    trees, translation = _nexus_trees(statements) if is_nexus else (statements, {})
    if len(trees) != 1:
        raise ValueError(f"it must hold one tree, but holds {len(trees)}")
    nodes = _nodes(trees[0])
    for node in nodes:
        if node.label and not node.is_inner:
            node.label = translation.get(node.label, node.label)
    _drop_supports(nodes, tasks)
    _drop_repeated_clades(nodes, tasks)
    if repeated := [x for x, count in Counter(n.label for n in nodes).items() if x and count > 1]:
        raise ValueError(f"it has several nodes called {repeated[0]!r}")
    shortest = min((node.length for node in nodes[1:] if node.length), default=1.0)
    names: list[str] = []
    for count, node in enumerate(nodes):
        name = node.label or f"<node {count}>"
        if node.parent is None:
            yield "the root", [name], ""
        elif node.length == 0 and node.is_inner and not node.label:
            name = names[node.parent]  # no distance parts them, so they are one node
        elif node.length is not None and not 0 <= node.length < math.inf:
            raise ValueError(f"the branch to {name!r} has length {node.length}: make it 0 or more")
        else:
            weight = 1 if node.length is None else _weight(node.length, shortest)
            yield f"the branch to {name!r}", [names[node.parent], name], repr(weight)
        names.append(name)


def _weight(length: float, shortest: float) -> float:
    return 1 / length if length else 1 / shortest / _ZERO_LENGTH


def _statements(text: str) -> list[list[str]]:
    """The tokens between semicolons, without the comments, which may nest."""
    statements: list[list[str]] = [[]]
    position = 0
    while match := _TOKEN.match(text, position):
        token, position = match[1], match.end()
        if token == "[":
            position = _end_of_comment(text, position)
        elif token in ("'", "]"):
            line = text.count("\n", 0, position) + 1
            raise ValueError(f"line {line} has an unmatched {token}")
        elif token == ";":
            statements.append([])
        else:
            if token in (",", ")") and statements[-1][-1:] == [":"]:
                statements[-1].pop()  # a colon with no length
            statements[-1].append(token)
    return [tokens for tokens in statements if tokens]


def _end_of_comment(text: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(text, start):
        if not (depth := depth + (1 if bracket[0] == "[" else -1)):
            return bracket.end()
    line = text.count("\n", 0, start) + 1
    raise ValueError(f"line {line} has an unmatched [")


def _label(token: str) -> str:
    return re.sub(r"''|\\(['\\])", lambda m: m[1] or "'", token[1:-1]) if token[0] == "'" else token


def _nexus_trees(statements: list[list[str]]) -> tuple[list[list[str]], dict[str, str]]:
    """The trees' tokens, and the taxa that their leaves' labels stand for."""
    trees: list[list[str]] = []
    translation: dict[str, str] = {}
    for command, *tokens in statements:
        words = [_label(token) for token in tokens if token != ","]
        match command.lower():
            case "taxlabels":  # a taxon may go by its number, unless another is called so
                translation = {str(i): x for i, x in enumerate(words, 1)} | {x: x for x in words}
            case "translate":
                if len(words) % 2:
                    raise ValueError("its Translate table must hold pairs of a key and a taxon")
                translation |= dict(zip(words[::2], words[1::2], strict=True))
            case "tree" | "utree":
                signs = (i for i, token in enumerate(tokens) if token.endswith("="))
                trees.append(tokens[next(signs, -1) + 1 :])
    return trees, translation


def _nodes(tokens: list[str]) -> list[_Node]:
    """The nodes in the order in which they open."""
    nodes, current, rest = [_Node(None)], 0, iter(tokens)
    for token in rest:
        node = nodes[current]
        if token == "(" and node == _Node(node.parent):
            node.is_inner = True
            nodes.append(_Node(current))
            current = len(nodes) - 1
        elif token == "," and node.parent is not None:
            nodes.append(_Node(node.parent))
            current = len(nodes) - 1
        elif token == ")" and node.parent is not None:
            current = node.parent
        elif token == ":" and node.length is None:
            if (length := number(text := next(rest, ""))) is None:
                raise ValueError(f"a branch's length is {text!r:.40}, which is not a number")
            node.length = length
        elif token not in _MARKS and node.label is None and node.length is None:
            node.label = _label(token).strip()
        else:
            after = f" after {node.label!r:.40}" if node.label else ""
            raise ValueError(
                f"it has an unexpected {token!r:.40}{after}: match the parentheses, and quote a "
                "name that holds a blank or a mark"
            )
    if current:
        raise ValueError("it has an unmatched (")
    return nodes


def _drop_supports(nodes: list[_Node], tasks: Sequence[Any]) -> None:
    """Unname the inner nodes whose numbers, such as 100, 0.95 or 80/99, repeat or are not tasks.

    Where the tasks are not known, any whole number could be one.
    """
    known = set(map(str, tasks))
    counts = Counter(_spelling(node.label) for node in nodes if node.label)
    for node in nodes:
        label = node.label or ""
        if node.is_inner and all(number(part) is not None for part in label.split("/")):
            is_whole = "." not in label
            could_be_task = is_whole and (not known or _spelling(label) in known)
            if counts[_spelling(label)] > 1 or not (label in known or could_be_task):
                node.label = None


def _drop_repeated_clades(nodes: list[_Node], tasks: Sequence[Any]) -> None:
    """Unname the inner nodes that share a name, as in a taxonomy, unless one must be that task."""
    counts = Counter(node.label for node in nodes)
    inner_tasks = set(map(str, tasks)) - {node.label for node in nodes if not node.is_inner}
    for node in nodes:
        if node.is_inner and counts[node.label] > 1 and node.label not in inner_tasks:
            node.label = None


def _spelling(label: str) -> str:
    return label if "." in label or (whole := integer(label)) is None else str(whole)
