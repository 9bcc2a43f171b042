"""What a tuning found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.core.solution import Solution
from mtlopt.tuning.trials import Point, Trial, is_number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        best: The chosen weights, by name.
        solution: The solution at those weights, on all rows.
        scoring: The name of the score.
        score: Its mean over the folds at `best`. Having been chosen, it flatters a little.
        dead_blocks: The blocks that are all zero in `solution`, so that the model is a simpler one.
    """

    best: Point
    solution: Solution
    scoring: str
    score: float
    _trials: Sequence[Trial]
    _sign: int
    dead_blocks: tuple[str, ...] = ()

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each point, in the order tried.

        Beside the weights stand the mean "score", its "std" over the folds, the number of "folds"
        that it rests on, and their largest duality gap, "max_gap". Where a search dropped a point
        early, its score is the incumbent's, moved by their difference on the folds both ran.
        """
        import pandas as pd

        points = pd.DataFrame([trial.point for trial in self._trials], columns=list(self.best))
        results = pd.DataFrame(
            [
                (self._sign * trial.mean, trial.std, trial.folds, trial.gap)
                for trial in self._trials
            ],
            columns=["score", "std", "folds", "max_gap"],
        )
        return pd.concat([points, results], axis=1)

    def plot(self) -> "Figure":
        """The score against each weight. A line joins those with the best of the others."""
        from mtlopt.summaries.canvas import Picture

        figure = Picture((1 + 3 * len(self.best), 3), layout="constrained")
        panels = figure.subplots(1, len(self.best), sharey=True, squeeze=False)[0]
        for name, axes in zip(self.best, panels, strict=True):
            self._draw(name, axes)
        panels[0].set_ylabel(f"held-out {self.scoring}")
        return figure

    def _draw(self, name: str, axes: Any) -> None:
        values = [trial.point[name] for trial in self._trials]
        scores = np.array([self._sign * trial.mean for trial in self._trials])
        is_scale = all(map(is_number, values))
        x = np.array(values if is_scale else list(map(_label, values)))
        others = {other: repr(w) for other, w in self.best.items() if other != name}
        line = np.flatnonzero(
            [all(repr(t.point[other]) == w for other, w in others.items()) for t in self._trials]
        )
        line = line[np.argsort(x[line])] if is_scale else line
        axes.plot(x, scores, "o", color="0.7", markersize=4)
        axes.plot(x[line], scores[line], "o-" if is_scale else "o", markersize=4)
        axes.plot(
            [self.best[name] if is_scale else _label(self.best[name])], [self.score], "*", ms=13
        )
        if is_scale and x.min() > 0:
            axes.set_xscale("log")
        axes.set_xlabel(_label(name))

    def __repr__(self) -> str:
        weights = ", ".join(
            f"{name}={w:.4g}" if is_number(w) else f"{name}={w!r:.40}"
            for name, w in self.best.items()
        )
        found = f"{self.scoring} {self.score:.5g}, best of {len(self._trials)}"
        dead = "".join(f"; dead block {name} is all zero" for name in self.dead_blocks)
        return f"Tuning({weights}; {found}{dead})"


def _label(value: Any) -> str:
    """The user's text, in which a dollar sign is no formula."""
    return str(value).replace("$", r"\$")
