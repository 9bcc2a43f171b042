"""What a summary or a figure is made from. Each kind of model fills in what it has."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array


@dataclass(frozen=True, eq=False)
class Certificate:
    """How the solve ended, as in `Solution`. The terms are pairs of a name and a value."""

    status: str
    objective: float
    bound: float
    gap: float
    method: str
    terms: tuple[tuple[str, float], ...] = ()
    stationarity: float | None = None


@dataclass(frozen=True, eq=False)
class Estimates:
    """What random effects say of the tasks as a population, in the units of the raw inputs.

    Attributes:
        names: Of the coefficients. A category is measured from its column's first.
        shared: The shared effects.
        errors: Their standard errors; NaN for those that were not worked out.
        sources: Of departures from them: "task", or each depth of a tree.
        deviations: The departures' standard deviations, with a row for each source.
        noises: Each task's standard deviation about its predictions; None for classes and counts.
        dispersion: The counts' variance over their mean; None for other targets.
        is_relative: Whether the targets have their own units. Then effects and deviations are in
            standard deviations of each, and from its mean.
        outliers: The positions of the tasks that depart far more than the rest, farthest first.
    """

    names: tuple[str, ...]
    shared: Array
    errors: Array
    sources: tuple[str, ...]
    deviations: Array
    noises: Array | None = None
    dispersion: float | None = None
    is_relative: bool = False
    outliers: tuple[int, ...] = ()

    def check(self, n_features: int, n_tasks: int) -> None:
        """Refuse a record, as read from a file, that does not fit its model."""
        n, noises = len(self.names), np.zeros(n_tasks) if self.noises is None else self.noises
        arrays = self.shared, self.errors, self.deviations, noises, np.array(self.dispersion or 1.0)
        if not (
            [array.shape for array in arrays]
            == [(n,), (n,), (len(self.sources), n), (n_tasks,), ()]
            and all(array.dtype.kind == "f" for array in arrays)
            and all(isinstance(name, str) for name in (*self.names, *self.sources))
            and all(type(t) is int and 0 <= t < n_tasks for t in self.outliers)
            and n <= n_features + 1
        ):
            raise ValueError("its estimates are of another model")


class Bars(NamedTuple):
    """Named heights."""

    quantity: str
    names: tuple[str, ...]
    heights: Array


@dataclass(frozen=True, eq=False)
class Overview:
    """A fitted model as named arrays.

    An *effect* is a coefficient times its feature's standard deviation, or times its value if it is
    constant. So effects are in the units of the score, whatever those of the features.

    Attributes:
        kind: What the model is, in a few words.
        facts: Further lines of text about it, by their headings.
        tasks: The names of the columns below.
        features: The names of the rows of `effects` and `parts`.
        effects: Features x tasks, for a linear model.
        is_scaled: False where the features' sizes are unknown, so the effects are bare
            coefficients.
        parts: The effects of each addend of the coefficients. A shared one has one column.
        outlying_part: The part on which the objective asks for few tasks.
        profiles: A column for each task, whose distances are those between the tasks' functions.
        idle: The positions of the tasks that had no samples.
        chosen: The features of a selection.
        arrays: The variables of a problem that has no model.
        bars: What to draw for a model that has no tasks to compare.
    """

    kind: str
    facts: Mapping[str, str] = field(default_factory=dict)
    tasks: tuple[Hashable, ...] = ()
    features: tuple[str, ...] = ()
    effects: Array | None = None
    is_scaled: bool = True
    parts: Mapping[str, Array] = field(default_factory=dict)
    outlying_part: str | None = None
    profiles: Array | None = None
    idle: tuple[int, ...] = ()
    chosen: tuple[str, ...] | None = None
    arrays: Mapping[str, Array] = field(default_factory=dict)
    bars: Bars | None = None
    formula: str | None = None
    certificate: Certificate | None = None
    estimates: Estimates | None = None

    @property
    def fitted(self) -> Array:
        """The positions of the tasks that had samples."""
        return np.setdiff1d(np.arange(len(self.tasks)), self.idle)
