"""A model in a dozen lines, for a terminal or a notebook."""

import html
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.printing import visible
from mtlopt.summaries import findings
from mtlopt.summaries.overview import Certificate, Estimates, Overview

_MOST_LISTED = 10


class Summary:
    """What a model has learnt. Print it, or leave it as the last line of a notebook's cell.

    A finding that does not apply to the kind of model is None.

    Attributes:
        shares: Each term's share of the objective, by the terms' absolute values.
        rank: Of the coefficients.
        shared_features: Those that every task uses, the strongest first.
        unused_features: Those that no task uses.
        outliers: The tasks that stand apart, the farthest first.
        clusters: Groups of like tasks, without outliers; empty unless there are clearly several.
        zero_tasks: The tasks that use no feature, and so predict a constant.
        parts: For each addend of the coefficients, such as V in `V + E`, its "rank", and the
            "features" and "tasks" that it uses.
        shared_effects: Of random effects, by name: the "estimate" and its "standard_error", in the
            units of the raw inputs, as a mixed model gives them. The error is None where the data
            do not determine the effect. A very wide model has ten errors at most.
        variances: Of random effects: for "task", or each depth of a tree, the variance of the
            departures in each coefficient.
        noise_variances: Of random effects on a real target, by task.
        dispersion: Of random effects on counts: their variance over their mean.
    """

    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        terms = dict(overview.certificate.terms) if overview.certificate else {}
        total = sum(map(abs, terms.values())) or 1.0
        self.shares = {name: abs(value) / total for name, value in terms.items()}
        self.rank: int | None = None
        self.shared_features: list[str] | None = None
        self.unused_features: list[str] | None = None
        self.outliers: list[Any] | None = None
        self.clusters: list[list[Any]] | None = None
        self.zero_tasks: list[Any] | None = None
        self.parts: dict[str, dict[str, Any]] = {}
        self.shared_effects: dict[str, dict[str, float | None]] | None = None
        self.variances: dict[str, dict[str, float]] | None = None
        self.noise_variances: dict[Any, float] | None = None
        self.dispersion: float | None = None
        self._tasks = [overview.tasks[t] for t in overview.fitted]
        if overview.effects is not None:
            self._read_weights(overview.effects[:, overview.fitted])
        if overview.profiles is not None and len(self._tasks) > 1:
            self._compare_tasks(overview.profiles[:, overview.fitted])
        if overview.estimates is not None:
            self._read_estimates(overview.estimates)

    def _read_estimates(self, found: Estimates) -> None:
        self.shared_effects = {
            name: {"estimate": float(value), "standard_error": None if np.isnan(e) else float(e)}
            for name, value, e in zip(found.names, found.shared, found.errors, strict=True)
        }
        self.variances = {
            source: dict(zip(found.names, (deviations**2).tolist(), strict=True))
            for source, deviations in zip(found.sources, found.deviations, strict=True)
        }
        if found.noises is not None:
            variances = found.noises[self._overview.fitted] ** 2
            self.noise_variances = dict(zip(self._tasks, variances.tolist(), strict=True))
        self.dispersion = found.dispersion

    def _read_weights(self, effects: Array) -> None:
        overview = self._overview
        # A constant feature carries the target's level, which may dwarf every slope.
        slopes = effects if overview.profiles is None else overview.profiles[:, overview.fitted]
        floor = findings.NEGLIGIBLE * (np.abs(slopes).max(initial=0) or np.abs(effects).max())
        used, features = np.abs(effects) > floor, overview.features
        self.rank = findings.rank(effects, floor)
        self.shared_features = _strongest(features, effects, used.all(axis=1))
        self.unused_features = [features[j] for j in np.flatnonzero(~used.any(axis=1))]
        is_zero = (np.abs(slopes) <= floor).all(axis=0)
        self.zero_tasks = [self._tasks[t] for t in np.flatnonzero(is_zero)]
        for name, part in overview.parts.items():
            part = np.broadcast_to(part, (len(part), len(overview.tasks)))[:, overview.fitted]
            used = np.abs(part) > floor
            self.parts[name] = {
                "rank": findings.rank(part, floor),
                "features": _strongest(features, part, used.any(axis=1)),
                "tasks": _strongest(self._tasks, part.T, used.any(axis=0)),
            }

    def _compare_tasks(self, profiles: Array) -> None:
        groups, part = findings.clusters(profiles), self._overview.outlying_part
        if part is not None and 0 < 2 * len(marked := self.parts[part]["tasks"]) < len(self._tasks):
            self.outliers = marked
        elif (estimates := self._overview.estimates) is not None:
            self.outliers = [self._overview.tasks[t] for t in estimates.outliers]
        else:
            self.outliers = [self._tasks[t] for t in findings.outliers(profiles, groups)]
        if len(self._tasks) <= findings.MOST_CLUSTERED_TASKS:
            # The cut puts every task in some group, even one that is far from them all.
            members = ([self._tasks[t] for t in group] for group in groups)
            cores = ([task for task in each if task not in self.outliers] for each in members)
            kept = sorted((core for core in cores if len(core) > 1), key=len, reverse=True)
            self.clusters = kept if len(kept) > 1 else []

    def to_dict(self) -> dict[str, Any]:
        """Everything, with no list cut short, in plain Python values."""
        overview = self._overview
        solve = asdict(overview.certificate) if overview.certificate else {}
        return {
            "model": overview.kind,
            "problem": overview.formula,
            **solve,
            "terms": dict(solve.get("terms", ())),
            "tasks": list(overview.tasks),
            "facts": dict(overview.facts),
            "chosen": None if overview.chosen is None else list(overview.chosen),
            **{name: value for name, value in vars(self).items() if not name.startswith("_")},
        }

    def _lines(self) -> Iterator[tuple[str, str]]:
        """Headings and their text. An empty heading continues the one above."""
        overview = self._overview
        yield "model", overview.kind
        if overview.formula:
            yield "problem", overview.formula
        if overview.certificate:
            yield from self._solve_lines(overview.certificate)
        if len(overview.tasks) > 1:
            yield "tasks", _counted(overview.tasks)
        if overview.idle:
            yield "without rows", _counted([overview.tasks[t] for t in overview.idle])
        if overview.chosen is not None:
            yield "chosen", _counted(overview.chosen, len(overview.features))
        yield from overview.facts.items()
        if overview.estimates is None:
            yield from self._weight_lines()
        else:  # a ridge leaves no rank or support to speak of
            yield from self._estimate_lines(overview.estimates)
        if self.outliers is not None:
            yield "outlying tasks", _counted(self.outliers)
        if self.clusters is not None:
            zero = set(self.zero_tasks or ())
            texts = [_counted(c) + " (all zero)" * zero.issuperset(c) for c in self.clusters]
            yield from _under("clusters", texts or ["none stand out"])
        yield from _under("variables", [_variable(*named) for named in overview.arrays.items()])

    def _solve_lines(self, solve: Certificate) -> Iterator[tuple[str, str]]:
        local = "" if solve.stationarity is None else f", stationarity {solve.stationarity:.1e}"
        yield "status", f"{solve.status}, by {solve.method}: gap {solve.gap:.1e}{local}"
        yield "objective", f"{solve.objective:.9g}"
        terms = [f"{self.shares[name]:6.1%}  {name} = {value:.6g}" for name, value in solve.terms]
        yield from _under("terms", terms)

    def _estimate_lines(self, found: Estimates) -> Iterator[tuple[str, str]]:
        yield from _under("shared effects", _effects_table(found))
        if found.is_relative:
            yield "", "in standard deviations of each target"
        if variances := self.noise_variances:
            least, most = (end(variances, key=variances.__getitem__) for end in (min, max))
            text = f"from {variances[least]:.4g} ({least}) to {variances[most]:.4g} ({most})"
            is_common = variances[least] == variances[most]
            yield "noise variance", f"{variances[least]:.4g}" if is_common else text
        if found.dispersion is not None:
            yield "dispersion", f"{found.dispersion:.4g}"

    def _weight_lines(self) -> Iterator[tuple[str, str]]:
        d, T = len(self._overview.features), len(self._tasks)
        if self.shared_features is None or self.unused_features is None:
            return
        if T > 1 and self.rank is not None:
            yield "rank", f"{self.rank} of {min(d, T)}"
        yield "shared features" if T > 1 else "used features", _counted(self.shared_features, d)
        yield "unused features", _counted(self.unused_features, d)
        if T > 1 and self.zero_tasks:
            yield "all-zero tasks", _counted(self.zero_tasks, T)
        for name, part in self.parts.items():
            if not part["features"]:
                yield f"part {name}", "zero"
                continue
            texts = [] if part["rank"] is None else [f"rank {part['rank']}"]
            for what, total in (("features", d), ("tasks", T)):
                is_all = len(part[what]) == total
                texts.append(f"all {what}" if is_all else f"{what} {_counted(part[what], total)}")
            yield f"part {name}", "; ".join(texts)

    def __repr__(self) -> str:
        lines = [(visible(heading), visible(text)) for heading, text in self._lines()]
        margin = max(len(heading) for heading, _ in lines) + 2
        width = max(shutil.get_terminal_size().columns, margin + 40)
        return "\n".join(
            textwrap.fill(
                text, width, initial_indent=heading.ljust(margin), subsequent_indent=" " * margin
            )
            for heading, text in lines
        )

    def _repr_html_(self) -> str:
        style = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
        rows = "".join(
            f"<tr><th {style}>{_escaped(heading)}</th><td {style}>{_escaped(text)}</td></tr>"
            for heading, text in self._lines()
        )
        # The classes keep a notebook from typesetting a name that holds dollar signs.
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def _escaped(text: str) -> str:
    return html.escape(visible(text))


def _strongest(names: Sequence[Any], rows: Array, kept: Array) -> list[Any]:
    order = np.argsort(-np.linalg.norm(rows, axis=1), kind="stable")
    return [names[j] for j in order[kept[order]]]


def _counted(names: Sequence[Any], total: int | None = None) -> str:
    if not names:
        return "none"
    count = f"{len(names):,}" + ("" if total is None else f" of {total:,}")
    more = ", ..." if len(names) > _MOST_LISTED else ""
    return f"{count}: {', '.join(map(str, names[:_MOST_LISTED]))}{more}"


def _under(heading: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    return ((heading if k == 0 else "", text) for k, text in enumerate(texts))


def _effects_table(found: Estimates) -> list[str]:
    """Aligned lines. Of many effects, those that are the most standard errors from zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        order = np.argsort(-np.abs(found.shared) / found.errors, kind="stable")
    shown, n = np.sort(order[:_MOST_LISTED]), len(found.names)
    columns = {"estimate": found.shared, "std. error": found.errors}
    for source, deviations in zip(found.sources, found.deviations, strict=True):
        columns[f"{source} variance"] = deviations**2
    names = ["", *(visible(found.names[j]) for j in shown)]
    lines = [name.ljust(max(map(len, names))) for name in names]
    for heading, values in columns.items():
        cells = [heading, *("" if np.isnan(values[j]) else f"{values[j]:.4g}" for j in shown)]
        width = 2 + max(map(len, cells))
        lines = [line + cell.rjust(width) for line, cell in zip(lines, cells, strict=True)]
    return lines + [f"and {n - len(shown):,} more"] * (n > len(shown))


def _variable(name: str, value: Array) -> str:
    if value.size == 1:
        return f"{name} = {value.item():.6g}"
    floor = findings.NEGLIGIBLE * np.abs(value).max()
    rank = findings.rank(value, floor) if value.ndim == 2 and min(value.shape) > 1 else None
    return (
        f"{name}: {' x '.join(map(str, value.shape))}, from {value.min():.4g} to "
        f"{value.max():.4g}, {np.count_nonzero(np.abs(value) > floor):,} non-zero"
        + ("" if rank is None else f", rank {rank}")
    )
