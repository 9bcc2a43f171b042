"""The figure of a regularisation path."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mtlopt.arrays import Array, one_of
from mtlopt.summaries.canvas import AS_TEXT, axes_for, label, legend, name_ticks
from mtlopt.summaries.overview import Overview

_MOST_NAMED, _MOST_DRAWN = 10, 200


def figure(
    axis: str, weights: Sequence[Any], overviews: Iterable[Overview], kind: str | None, ax: Any
) -> Any:
    """A line for each feature, or for the objective and each term."""
    curves = []
    for overview in overviews:
        kind = kind or ("terms" if overview.effects is None else "weights")
        curves.append(_heights(overview, one_of(kind, "plot", ("weights", "terms"))))
    names = list(dict.fromkeys(name for curve in curves for name in curve))
    heights = np.array([[curve.get(name, np.nan) for curve in curves] for name in names])
    order = np.argsort(-np.nanmax(np.abs(heights), axis=1), kind="stable")
    ax, named = axes_for(ax), order[:_MOST_NAMED]
    x = _abscissae(ax, axis, weights)
    ax.plot(x, heights[order[_MOST_NAMED:_MOST_DRAWN]].T, color="lightgrey", linewidth=0.7)
    legend(ax, ax.plot(x, heights[named].T, ".-"), [names[j][1] for j in named])
    ax.set_ylabel("value" if kind == "terms" else "each feature's effect, r.m.s. over tasks")
    ax.spines[["top", "right"]].set_visible(False)
    return ax.figure


def _heights(overview: Overview, kind: str) -> dict[tuple[int, str], float]:
    """By position and name, since two features may have one name."""
    if kind == "terms":
        assert overview.certificate is not None
        solve = overview.certificate
        return {(0, "objective"): solve.objective} | {(1, name): x for name, x in solve.terms}
    if overview.effects is None:
        raise ValueError(f"there is no plot of 'weights' for {overview.kind}: it has 'terms'")
    sizes = np.sqrt(np.mean(overview.effects[:, overview.fitted] ** 2, axis=1))
    return dict(zip(enumerate(overview.features), sizes, strict=True))


def _abscissae(ax: Any, name: str, weights: Sequence[Any]) -> Array:
    ax.set_xlabel(label(name), **AS_TEXT)
    if not all(isinstance(weight, numbers.Real) for weight in weights):
        name_ticks(ax.xaxis, weights)
        return np.arange(len(weights))
    x = np.array(weights, dtype=float)
    if x.min() > 0 and x.max() >= 10 * x.min():
        ax.set_xscale("log")
    return x
