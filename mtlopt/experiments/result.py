"""What a comparison found, as a table, a plot and LaTeX."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.experiments.criteria import Predictor
from mtlopt.experiments.statistics import corrected_p_value, standard_error
from mtlopt.summaries.summary import visible
from mtlopt.tuning.folds import Split
from mtlopt.tuning.trials import Point

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# TeX's default font has other glyphs for < > |, and the row before would take in a leading [ or *.
_LATEX_TEXT = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)
_LEAST_P_SHOWN = 0.001


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison:
    """The result of `compare`.

    Attributes:
        scoring: The name of the score.
        greater_is_better: False for an error.
        scores: The test scores, with a row for each split and a column for each model.
        baselines: Those of the "pooled" and the "independent" baseline.
        seconds: Like `scores`, the time to tune and fit.
        best: For each model, the weights that each split chose.
        dead_blocks: For each model that has any, the number of splits in which a block of the
            chosen model was all zero, by the block's name.
        splits: The training and the test rows of each.
        models: With `keep_models`, each model's fit to each split. It predicts from `data.X`.
    """

    scoring: str
    greater_is_better: bool
    scores: "pd.DataFrame"
    baselines: "pd.DataFrame"
    seconds: "pd.DataFrame"
    best: dict[str, list[Point]]
    dead_blocks: dict[str, dict[str, int]]
    splits: list[Split]
    models: dict[str, list[Predictor]]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each model, in the order given.

        It has the "mean" score and its "std_error" over the splits, the mean "rank" (1 is best),
        the median "seconds", the `p_value` against the model of the best mean, and any
        "dead_blocks". The standard error allows only for the choice of splits, so judge a
        difference by the p-value.
        """
        import pandas as pd

        columns = {
            "mean": self.scores.mean(),
            "std_error": standard_error(self.scores.to_numpy()),
            "rank": self.scores.rank(axis=1, ascending=not self.greater_is_better).mean(),
            "seconds": self.seconds.median(),
            "p_value": [self.p_value(name, self._winner) for name in self.scores],
            "dead_blocks": [self._dead(name) for name in self.scores],
        }
        return pd.DataFrame(columns, index=self.scores.columns)

    def p_value(self, first: str, second: str) -> float:
        """Of a two-sided paired t-test, with Nadeau and Bengio's correction for overlapping splits.

        Either name is a model's, or else a baseline's. There is no adjustment for multiple tests.
        """
        return self._tested(self._column(first) - self._column(second))

    def plot(self, *, ax: Any = None) -> "Figure":
        """Each model's scores, with their mean and its standard error, over the baselines'."""
        from mtlopt.summaries.canvas import AS_TEXT, axes_for, label

        rows = self._rows(baselines=True)
        axes = axes_for(ax, rows=2 * len(rows))
        styles = [None] * self.scores.shape[1] + ["--", ":"]
        for place, ((_, scores), style) in enumerate(zip(rows, styles, strict=True)):
            colour = "0.35" if style else "C0"
            axes.plot(scores, np.full(len(scores), place), "o", color=colour, alpha=0.25, ms=4)
            error = np.nan_to_num(standard_error(scores))
            axes.errorbar(scores.mean(), place, xerr=error, fmt="D", color=colour, capsize=4)
            if style and np.isfinite(scores).all():
                axes.axvline(scores.mean(), color=colour, linestyle=style, linewidth=0.8)
        names = [label(name) for name, _ in rows]
        for k, name in enumerate(self.scores):
            names[k] += f"\n(zero: {label(dead)})" if (dead := self._dead(name)) else ""
        axes.set_yticks(range(len(rows)), names, **AS_TEXT)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=self._heading)
        return axes.figure

    def to_latex(self, *, baselines: bool = False, digits: int | None = None) -> str:
        """A `tabular` for the package booktabs, with the best mean in bold. Names stay text.

        Args:
            baselines: Whether they follow the models, under a rule.
            digits: After the decimal point; by default, two of the least standard error.
        """
        header, *body = self._cells(baselines, digits)
        lines = []
        for k, (name, score, rank, seconds, p) in enumerate(body):
            score = score.replace("±", r"\pm")
            is_best = k < self.scores.shape[1] and self.scores.columns[k] == self._winner
            formulas = rf"\mathbf{{{score}}}" if is_best else score, rank, seconds, p
            cells = [name.translate(_LATEX_TEXT), *(f"${x}$" if x else "" for x in formulas)]
            lines += [r"\midrule"] * (k in (0, self.scores.shape[1]))
            lines.append(" & ".join(cells) + r" \\")
        top = r"\begin{tabular}{lrrrr}", r"\toprule", " & ".join([*header[:-1], "$p$"]) + r" \\"
        return "\n".join([*top, *lines, r"\bottomrule", r"\end{tabular}", ""])

    def __repr__(self) -> str:
        cells = self._cells(baselines=True)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
            for name, *rest in cells
        ]
        lines.insert(1 + self.scores.shape[1], "-" * len(lines[0]))
        if len(self.splits) > 1:
            lines.append(
                f"p is against {visible(self._winner)!r}, and allows for overlapping splits"
            )
        lines += [
            f"{visible(name)}: dead block {visible(block)}, all zero in {count} of "
            f"{len(self.splits)} splits"
            for name, counts in self.dead_blocks.items()
            for block, count in counts.items()
        ]
        return "\n".join([self._heading, *lines])

    @property
    def _winner(self) -> str:
        means = self.scores.mean()
        return means.idxmax() if self.greater_is_better else means.idxmin()

    @property
    def _heading(self) -> str:
        better, count = "higher" if self.greater_is_better else "lower", len(self.splits)
        return f"Test {self.scoring} on {count} split{'s' * (count > 1)} ({better} is better)"

    def _column(self, name: str) -> Array:
        for frame in (self.scores, self.baselines):
            if name in frame:
                return frame[name].to_numpy()
        known = preview([*self.scores, *self.baselines])
        raise ValueError(f"no model is named {name!r}: there are {known}")

    def _tested(self, differences: Array) -> float:
        n_train, n_test = np.sum([(len(train), len(test)) for train, test in self.splits], axis=0)
        return corrected_p_value(differences, n_test / n_train)

    def _dead(self, name: str) -> str:
        counts = self.dead_blocks.get(name, {}).items()
        return ", ".join(f"{block} in {count} of {len(self.splits)}" for block, count in counts)

    def _rows(self, baselines: bool) -> list[tuple[str, Array]]:
        rows = [(name, scores.to_numpy()) for name, scores in self.scores.items()]
        others = self.baselines.items() if baselines else ()
        return rows + [(f"{name} baseline", scores.to_numpy()) for name, scores in others]

    def _cells(self, baselines: bool, digits: int | None = None) -> list[list[str]]:
        """The table as text, under its header."""
        table, best = self.table, self._column(self._winner)
        places = _decimals(table) if digits is None else digits
        cells = [["Model", self.scoring, "Rank", "Seconds", "p"]]
        for k, (name, scores) in enumerate(self._rows(baselines)):
            figures = scores.mean(), standard_error(scores)
            score = " ± ".join(f"{x:.{places}f}" for x in figures if np.isfinite(x))
            own = [f"{table[x].iloc[k]:.2f}" if k < len(table) else "" for x in ("rank", "seconds")]
            p = math.nan if k < len(table) and name == self._winner else self._tested(scores - best)
            shown = f"<{_LEAST_P_SHOWN}" if p < _LEAST_P_SHOWN else f"{p:.3f}" * (p == p)
            cells.append([visible(name), score, *own, shown])
        return cells


def _decimals(table: "pd.DataFrame") -> int:
    """Enough for two digits of the least standard error, but no more than six of the least mean."""
    least_mean, least_error = (np.abs(x[x != 0]).min() for x in (table["mean"], table["std_error"]))
    if not np.isfinite(least_mean):
        return 0
    size = max(least_error, least_mean / 1e4) if np.isfinite(least_error) else least_mean / 100
    return max(0, 1 - math.floor(math.log10(size)))
