"""Matplotlib's side of the figures. Names are the user's text, so none is read as a formula."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.printing import visible

try:
    from matplotlib.figure import Figure
except ImportError:
    raise ImportError("figures need Matplotlib: install mtlopt with the extra [plot]") from None

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_LABELS = 50
_LONGEST_LABEL = 32
_INCHES_A_LABEL = 0.19


class Picture(Figure):
    """A figure that a notebook shows whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def axes_for(ax: Any, columns: int = 0, rows: int = 0) -> Any:
    """The user's axes, or new ones with space for so many names along each side."""
    if ax is not None:
        return ax
    width, height = (_INCHES_A_LABEL * min(count, MOST_LABELS) for count in (columns, rows))
    size = max(6.4, 3 + width), max(4.2, 1.8 + height)
    return Picture(figsize=size, layout="constrained").add_subplot()


def label(name: Any) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    text, half = visible(name), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def name_ticks(axis: Any, names: Sequence[Any]) -> None:
    """Every name, or evenly spaced ones where there are too many."""
    places = range(0, len(names), -(-len(names) // MOST_LABELS))
    labels = [label(names[k]) for k in places]
    is_crowded = axis.axis_name == "x" and len(labels) * (max(map(len, labels)) + 1) > 55
    axis.set_ticks(places, labels, fontsize=8, rotation=90 * is_crowded, **AS_TEXT)


def heat_map(
    ax: Any, matrix: Array, rows: Sequence[Any], columns: Sequence[Any], quantity: str, **style: Any
) -> None:
    """By default, white at zero."""
    limit = np.abs(matrix).max() or 1.0
    style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit} | style
    image = ax.imshow(matrix, aspect="auto", interpolation="nearest", **style)
    name_ticks(ax.yaxis, rows)
    name_ticks(ax.xaxis, columns)
    ax.figure.colorbar(image, ax=ax).set_label(quantity, **AS_TEXT)


def legend(ax: Any, lines: Sequence[Any], names: Sequence[Any]) -> None:
    # The names go in afterwards: a legend would drop one that starts with an underscore.
    box = ax.legend(
        lines, ["?"] * len(lines), frameon=False, fontsize=8, loc=2, bbox_to_anchor=(1, 1)
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=label(name), **AS_TEXT)


def draw_graph(ax: Any, graph: Any, place: Mapping[Any, Array], *, named: bool = True) -> None:
    """Edges are as wide as their weights. Nodes are their names, or else dots."""
    import networkx as nx

    weights = np.array([weight for *_, weight in graph.edges(data="weight", default=1)])
    widths = 0.3 + 2 * weights / (weights.max(initial=0) or 1)
    nx.draw_networkx_edges(graph, place, ax=ax, arrows=False, width=widths, edge_color="grey")
    ax.plot(*np.transpose(list(place.values())), ".", color="lightsteelblue")
    box = {"boxstyle": "round,pad=0.3", "facecolor": "lightsteelblue", "linewidth": 0}
    for node, (x, y) in place.items() if named else ():
        ax.text(x, y, label(node), ha="center", va="center", fontsize=8, bbox=box, **AS_TEXT)
    ax.margins(0.1)
    ax.set_axis_off()
