"""A report's figures. They need Matplotlib."""

import io
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array, dense
from mtlopt.balls.algebra.clouds import Cloud
from mtlopt.balls.program import BallProgram
from mtlopt.core.problem import Problem, program_of, recipe_of
from mtlopt.core.solution import Solution
from mtlopt.language.traversal import evaluated
from mtlopt.linalg import spectral
from mtlopt.path import path
from mtlopt.summaries.canvas import Picture, draw_graph
from mtlopt.sums.hints import lookalikes
from mtlopt.sums.program import Sum

# isort: split
# After `canvas`, which says what to install if Matplotlib is missing.
from matplotlib import rc_context
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

Values = Mapping[str, Array]

_MOST_DRAWN = 2000
_MOST_NODES, _MOST_LABELS = 300, 40
_MOST_SPECTRAL_WORK = 1e10
_PATH_MULTIPLES = np.geomspace(30, 0.1, 12)
_MOST_PATH_SECONDS = 1.0


def figures(
    problem: Problem, solutions: Mapping[str, Solution], judged: Values, tol: float
) -> dict[str, Any]:
    """The figures that suit the problem, comparing the judged point with our own."""
    program, ours = program_of(problem), solutions["fast"].values
    if not ours:  # our solve found no point
        return {}
    other = solutions.get("reference") if judged is ours else None
    points = {"fast": ours} | ({"reference": other.values} if other and other.values else {})
    if judged and judged is not ours:
        points = {"candidate": judged} | points
    names = program.statement.blocks if isinstance(program, Sum) else ("W",)
    blocks = [name for name in names if all(name in values for values in points.values())]
    # Names are the user's text, in which a dollar sign is no formula.
    with rc_context({"text.parse_math": False, "font.size": 9}):
        drawn = {f"Heat map of {n}": _heat_maps(n, points, _axis_names(program, n)) for n in blocks}
        matrices = [name for name in blocks if ours[name].ndim == 2]
        work = [min(ours[name].shape) * ours[name].size for name in matrices]
        if matrices and max(work) < _MOST_SPECTRAL_WORK:
            svd = partial(spectral.svd, vectors=False)
            drawn["Singular values"] = _curves(points, matrices, svd, "index", "singular value")
        if all("alpha" in values for values in points.values()):
            drawn["Dual weights"] = _curves(
                points, ["alpha"], lambda alpha: -np.sort(-alpha, axis=None), "rank", "alpha"
            )
        if program.family == "ball" and len(ours.get("center", ())) > 1:
            drawn["The ball, on the first two axes"] = _balls(program, points)
        for name, graph in _graphs(problem).items():
            drawn[f"Task graph of {name}"] = _task_graph(graph)
        is_plain = isinstance(program, Sum) and program.statement.is_plain
        is_quick = solutions["fast"].seconds < _MOST_PATH_SECONDS
        if is_plain and lookalikes.penalty_names(program) and is_quick:
            with suppress(ValueError):  # at other weights it may not be convex, or have no minimum
                drawn |= {"Path": _path(program)} if program.form.has_conjugates else {}
        return {"Gap against time": _convergence(solutions, tol)} | drawn


def as_svg(figure: Picture) -> bytes:
    buffer = io.BytesIO()
    # The browser draws the text, so a name may use letters that Matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _axes(**labels: Any) -> Any:
    axes = Picture(figsize=(4.5, 3.1), layout="constrained").add_subplot(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _logarithmic(axis: Any) -> None:
    """Matplotlib's own labels for a log scale are formulas, which are switched off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _convergence(solutions: Mapping[str, Solution], tol: float) -> Picture:
    axes = _axes(xlabel="seconds", ylabel="proven gap")
    for name, solution in solutions.items():
        seconds, gaps = np.array([(r.seconds, r.gap) for r in solution.history]).reshape(-1, 2).T
        axes.plot(seconds, gaps.clip(EPSILON, 10), "o-", markersize=4, label=name)
    axes.axhline(tol, color="grey", linestyle=":", label="tolerance")
    _logarithmic(axes.xaxis)
    _logarithmic(axes.yaxis)
    axes.yaxis.set_major_formatter("{x:.0e}")
    # Whole decades, so that a solve of one step has labelled ticks too.
    first, last = np.log10([axes.dataLim.minposx, axes.dataLim.xmax])
    axes.set_xlim(10 ** np.floor(first - 0.05), 10 ** np.ceil(last + 0.05))
    axes.legend(frameon=False)
    return axes.figure


def _axis_names(program: Any, name: str) -> tuple[str, str]:
    """What a block's rows and columns are."""
    if not isinstance(program, Sum):
        return "feature", "task"
    (rows, *columns), (d, T) = program.form.shapes[name], program.statement.layout.shape
    has_data = bool(program.statement.losses)
    down = "feature" if has_data and rows == d else "row"
    return down, "task" if has_data and columns == [T] else "column"


def _heat_maps(name: str, points: Mapping[str, Values], axis_names: tuple[str, str]) -> Picture:
    panels = {label: _pooled(values[name]) for label, values in points.items()}
    limit = max(np.abs(block).max() for block in panels.values()) or 1.0
    n_points = len(panels)
    limits = dict.fromkeys(panels, limit)
    if n_points == 2:  # on a scale of its own, since an error of 1% is invisible side by side
        panels["difference"] = _pooled(np.subtract(*(v[name] for v in points.values())))
        limits["difference"] = np.abs(panels["difference"]).max() or limit
    d, T = _columns(points["fast"][name]).shape
    figure = Picture(figsize=(4.5, 3.1), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (label, block) in zip(row, panels.items(), strict=True):
        style = {"cmap": "RdBu_r", "vmin": -limits[label], "vmax": limits[label], "aspect": "auto"}
        axes.imshow(block, interpolation="nearest", extent=(-0.5, T - 0.5, d - 0.5, -0.5), **style)
        axes.set(title=label, xlabel=axis_names[1])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    row[0].set_ylabel(axis_names[0])
    for group in filter(len, (row[:n_points], row[n_points:])):
        image = group[0].images[0]
        ticks = np.array([-1, 1]) * float(f"{0.6 * image.norm.vmax:.1g}")
        bar: dict[str, Any] = {"location": "bottom", "aspect": 12 * len(group), "pad": 0.03}
        figure.colorbar(image, ax=group, ticks=ticks, format="{x:g}", **bar)
    return figure


def _columns(block: Array) -> Array:
    return block.reshape(len(block), -1)


def _pooled(block: Array, most: int = 200) -> Array:
    """Few enough cells to see. Each shows its largest entry, so that no lone row is lost."""
    block = _columns(block)
    for axis, size in enumerate(block.shape):
        starts = np.arange(0, size, -(-size // most))
        high, low = (f.reduceat(block, starts, axis) for f in (np.maximum, np.minimum))
        block = np.where(high > -low, high, low)
    return block


def _curves(
    points: Mapping[str, Values], names: list[str], curve: Callable[..., Array], x: str, y: str
) -> Picture:
    """A line for each named array of each point."""
    axes, styles = _axes(xlabel=x, ylabel=y), dict(zip(points, ("o-", "x--"), strict=False))
    for name, label in product(names, points):
        heights = curve(points[label][name])
        shown = np.arange(0, len(heights), -(-len(heights) // _MOST_DRAWN))
        # The name comes last: a legend drops a label that starts with an underscore.
        axes.plot(shown + 1, heights[shown], styles[label], markersize=4, label=f"{label}: {name}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return axes.figure


def _balls(program: BallProgram, points: Mapping[str, Values]) -> Picture:
    axes, cloud, n = _axes(aspect="equal"), program.form.points, len(program.form)
    assert isinstance(cloud, Cloud)
    rows = np.union1d(np.arange(0, n, -(-n // _MOST_DRAWN)), points["fast"]["support"])
    axes.plot(*(dense(cloud[rows][:, :2]) + cloud.origin[:2]).T, ".", color="grey")
    for i, (label, values) in enumerate(points.items()):
        radius = values.get("radius", program.about(values["center"]).point["radius"])
        style = {"fill": False, "color": f"C{i}", "linestyle": "--" if i else "-", "label": label}
        axes.add_patch(Circle(tuple(values["center"][:2]), float(radius), **style))
    axes.figure.legend(frameon=False, loc="outside right upper")
    return axes.figure


def _graphs(problem: Problem) -> dict[str, Any]:
    if isinstance(program := program_of(problem), Sum):
        holders: Mapping[str, Any] = {term.name: term for term in program.statement.terms}
    else:
        recipe = recipe_of(problem)
        holders = {"the structure": recipe and recipe.arguments.get("structure")}
    graphs = {name: getattr(h, "graph", getattr(h, "tree", ())) for name, h in holders.items()}
    return {name: graph for name, graph in graphs.items() if 0 < len(graph) <= _MOST_NODES}


def _task_graph(graph: Any) -> Picture:
    import networkx as nx

    axes = _axes()
    if nx.is_directed(graph) and nx.is_arborescence(graph):
        layers = dict(enumerate(reversed(list(nx.topological_generations(graph)))))
        place = nx.multipartite_layout(graph, layers, align="horizontal")
    else:
        place = nx.spring_layout(graph, seed=0)
    draw_graph(axes, graph, place, named=len(graph) <= _MOST_LABELS)
    return axes.figure


def _path(program: Sum) -> Picture:
    names = lookalikes.penalty_names(program)
    solutions = path(
        lambda c: Problem(lookalikes.rescaled(program, dict.fromkeys(names, float(c)))),
        _PATH_MULTIPLES,
        tol=1e-4,
        time_limit=_MOST_PATH_SECONDS,
        warn=False,
    )
    losses, first = program.statement.losses, program.statement.blocks[0]
    blocks = (evaluated(losses[0].block, s.values) if losses else s[first] for s in solutions)
    norms = np.array([np.linalg.norm(_columns(block), axis=1) for block in blocks])
    what = "each feature's row" if losses else f"each row of {first}"
    axes = _axes(xlabel="multiple of every penalty's weight", ylabel=f"norm of {what}")
    axes.plot(_PATH_MULTIPLES, norms[:, np.argsort(-norms.max(axis=0))[:_MOST_LABELS]], linewidth=1)
    axes.axvline(1, color="grey", linestyle=":")
    _logarithmic(axes.xaxis)
    return axes.figure
