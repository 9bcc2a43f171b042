"""The speed page's pictures."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from mtlopt.atomic import replacing
from solvers.pages import figure
from solvers.results import Result

_OURS, _PEER, _MISSED = "#0072B2", "#777777", "#D55E00"


def speedups(results: Sequence[Result], path: Path) -> None:
    """Each speed-up beside its target."""
    results = [result for result in results if result.speedup]
    axes = _rows(results, "The fastest peer's time over ours")
    axes.axvline(1, color=_PEER, linewidth=0.8)
    for row, result in enumerate(results):
        assert result.speedup and result.case.speedup and result.rival
        met = result.verdict == "met"
        label, color = ("target met", _OURS) if met else ("not met", _MISSED)
        axes.plot([result.case.speedup, result.speedup], [row, row], color=color, alpha=0.4)
        axes.plot(result.case.speedup, row, "|", color="black", markersize=12, label="target")
        axes.plot(result.speedup, row, "o", color=color, label=label)
        prefix = "" if result.finished(result.rival) else "≥ "
        left = result.speedup < result.case.speedup
        _annotate(axes, prefix + figure(result.speedup), result.speedup, row, left)
    _save(axes, path)


def times(results: Sequence[Result], path: Path) -> None:
    """Our time and the fastest peer's. A triangle is a lower bound."""
    results = [result for result in results if not result.ours.error]
    axes = _rows(results, "Seconds, set-up included")
    for row, result in enumerate(results):
        runs = [(result.ours, "mtlopt", _OURS)]
        if rival := result.rival:
            runs.append((rival, "fastest peer", _PEER))
            _annotate(axes, rival.label, rival.seconds, row, rival.seconds < result.ours.seconds)
        for run, label, color in runs:
            marker, suffix = ("o", "") if result.finished(run) else (">", ", at least")
            axes.plot(run.seconds, row, marker, color=color, label=label + suffix)
    _save(axes, path)


def _rows(results: Sequence[Result], label: str) -> Axes:
    height = max(len(results), 1)
    axes = Figure(figsize=(10, 1.4 + 0.3 * height), layout="constrained").add_subplot()
    axes.set(xscale="log", xlabel=label, ylim=(height - 0.4, -0.6))
    axes.set_yticks(range(len(results)), [result.case.title for result in results])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    axes.margins(x=0.25)
    axes.grid(color="#eeeeee")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _annotate(axes: Axes, text: str, x: float, row: int, left: bool) -> None:
    offset, side = ((-8, 0), "right") if left else ((8, 0), "left")
    axes.annotate(text, (x, row), offset, textcoords="offset points", ha=side, va="center", size=9)


def _save(axes: Axes, path: Path) -> None:
    picture = axes.get_figure()
    assert isinstance(picture, Figure)
    if legend := {
        label: line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }:
        picture.legend(legend.values(), legend, loc="outside upper right", ncols=4, frameon=False)
    with replacing(path) as scratch:
        picture.savefig(scratch, dpi=110)
