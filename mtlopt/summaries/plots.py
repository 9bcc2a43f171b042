"""A model's figures."""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from mtlopt.arrays import Array, one_of, preview
from mtlopt.summaries.canvas import (
    AS_TEXT,
    MOST_LABELS,
    axes_for,
    draw_graph,
    heat_map,
    label,
    name_ticks,
)
from mtlopt.summaries.findings import NEGLIGIBLE
from mtlopt.summaries.overview import Bars, Overview
from mtlopt.summaries.similarity import similarity, task_graph

_MOST_NODES = 500
_NEIGHBOURS = 2


def figure(overview: Overview, kind: str | None, part: str | None, ax: Any) -> Any:
    """Of that kind; by default, of the first that applies."""
    is_comparable = overview.profiles is not None and len(overview.tasks) > 1
    has_weights = overview.effects is not None or overview.bars or overview.arrays
    terms = dict(overview.certificate.terms) if overview.certificate else {}
    kinds = {"weights": has_weights, "similarity": is_comparable, "graph": is_comparable}
    possible = [name for name, applies in (kinds | {"terms": terms}).items() if applies]
    default = next(iter(possible), "weights")
    kind = default if kind is None else one_of(kind, "plot", [*kinds, "terms"])
    if kind not in possible:
        others = f"it has {preview(possible)}" if possible else "it has none"
        raise ValueError(f"there is no plot of {kind!r} for {overview.kind}: {others}")
    parts = (overview.parts or overview.arrays) if kind == "weights" else {}
    if part is not None and part not in parts:
        raise ValueError(f"the plot has no part {part!r}: it has {preview(parts) or 'none'}")
    if kind == "weights":
        return _weights(overview, part, ax).figure
    if kind == "terms":
        return _bars(Bars("weighted value", (*terms,), np.array([*terms.values()])), ax).figure
    return (_graph if kind == "graph" else _similarity)(overview, ax).figure


def _weights(overview: Overview, part: str | None, ax: Any) -> Any:
    if overview.bars:
        return _bars(overview.bars, ax)
    if overview.effects is None:
        name = part or max(overview.arrays, key=lambda name: overview.arrays[name].size)
        value = np.atleast_1d(overview.arrays[name])
        value = value.reshape(len(value), -1)
        ax = axes_for(ax, *value.shape[::-1])
        heat_map(ax, value, range(len(value)), range(value.shape[1]), label(name))
        ax.set(xlabel="column", ylabel="row")
        return ax
    effects = overview.effects if part is None else overview.parts[part]
    quantity = "weight × feature's standard deviation" if overview.is_scaled else "weight"  # noqa: RUF001
    if effects.shape[1] == 1:
        ax = _bars(Bars(quantity, overview.features, effects[:, 0]), ax)
    else:
        rows = _strongest(np.linalg.norm(effects, axis=1))
        ax = axes_for(ax, effects.shape[1], len(rows))
        features = [overview.features[j] for j in rows]
        heat_map(ax, effects[rows], features, overview.tasks, quantity)
        ax.set(xlabel="task", ylabel=_how_many(len(rows), len(effects)) or "feature")
    ax.set_title("" if part is None else label(part), **AS_TEXT)
    return ax


def _strongest(strengths: Array) -> Array:
    """As many as can be named, in their own order."""
    return np.sort(np.argsort(-strengths, kind="stable")[:MOST_LABELS])


def _how_many(shown: int, total: int) -> str:
    return "" if shown == total else f"the largest {shown} of {total:,}"


def _bars(bars: Bars, ax: Any) -> Any:
    rows = _strongest(np.abs(bars.heights))
    ax = axes_for(ax, rows=len(rows))
    ax.barh(np.arange(len(rows)), bars.heights[rows])
    name_ticks(ax.yaxis, [bars.names[j] for j in rows])
    ax.set(xlabel=bars.quantity, ylabel=_how_many(len(rows), len(bars.names)))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _similarity(overview: Overview, ax: Any) -> Any:
    """With like tasks side by side."""
    S = similarity(overview)
    order = leaves_list(linkage(squareform(1 - S, checks=False), "average"))
    tasks = [overview.tasks[t] for t in order]
    ax = axes_for(ax, len(S), len(S))
    scale = {} if S.min() < 0 else {"cmap": "Reds", "vmin": min(S.min(), 1 - NEGLIGIBLE)}
    heat_map(ax, S[np.ix_(order, order)], tasks, tasks, "similarity", **scale)
    ax.set(xlabel="task", ylabel="task")
    return ax


def _graph(overview: Overview, ax: Any) -> Any:
    import networkx as nx

    if (T := len(overview.tasks)) > _MOST_NODES:
        raise ValueError(f"{T:,} tasks are too many to draw as a graph: the limit is {_MOST_NODES}")
    graph, ax = task_graph(overview, _NEIGHBOURS), axes_for(ax, T, T // 2)
    # Tasks that no path joins lie a little farther apart than any that one does.
    steps = nx.floyd_warshall_numpy(graph, weight=None)
    steps[np.isinf(steps)] = steps[np.isfinite(steps)].max() + 2
    steps = np.sqrt(steps)  # or long chains would leave neighbours no space for their names
    lengths = {s: dict(zip(graph, row, strict=True)) for s, row in zip(graph, steps, strict=True)}
    place = nx.kamada_kawai_layout(graph, lengths, nx.spring_layout(graph, seed=0))
    draw_graph(ax, graph, place)
    return ax
