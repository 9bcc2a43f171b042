"""From the options on columns and layout to the readers' arguments."""

import csv
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtlopt.cli.options import given
from mtlopt.errors import OptionError

if TYPE_CHECKING:
    import networkx as nx

_SELECTIONS = ("target", "features", "ignore", "categorical")


def reader_arguments(*groups: Any) -> dict[str, Any]:
    arguments = given(*groups)
    for name, value in arguments.items():
        if name in _SELECTIONS:
            arguments[name] = [column for text in value for column in _columns(text)]
        elif name in ("task", "sheet"):
            arguments[name] = name_or_position(value)
        elif name == "order":
            arguments[name] = tuple(cell.strip() for cell in next(csv.reader([value])))
        elif name == "separator":
            arguments[name] = value.replace("\\t", "\t")
    # A MATLAB variable is given bare, and one column may be.
    return {
        name: x[0] if isinstance(x, list) and len(x) == 1 else x for name, x in arguments.items()
    }


def _columns(text: str) -> list[str | int]:
    if span := re.fullmatch(r"(\d+):(\d+)", text):
        if int(span[1]) >= int(span[2]):
            raise ValueError(f"the range of columns {text} is empty: its end is left out")
        return list(range(int(span[1]), int(span[2])))
    return [name_or_position(text)]


def name_or_position(text: str) -> str | int:
    """A whole number is a position. `name:` in front marks a name that looks like one."""
    return int(text) if re.fullmatch(r"-?\d+", text) else text.removeprefix("name:")


def task_graph(
    graph: Path | None, tree: Path | None, tasks: Sequence[Hashable]
) -> "nx.Graph | None":
    """What `--graph` or `--tree` names. The options on layout are the data file's, not theirs."""
    if (file := graph or tree) is None:
        return None
    from mtlopt.data.graph_files import read_graph, read_tree

    try:
        return (read_graph if graph else read_tree)(file, tasks=tasks)
    except OptionError as error:
        raise ValueError(error.cause) from None
