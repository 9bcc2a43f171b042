"""What a model remembers of its problem, so that its coefficients can be read."""

from dataclasses import dataclass, replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.moments import Moments
from mtlopt.summaries.overview import Overview

# An interior-point method leaves this share of the unit where the coefficients are all zero.
_NOISE = 1e-6


@dataclass(frozen=True, eq=False)
class FitInfo:
    """No score depends on it. Only `losses` says whether scores are log odds.

    Attributes:
        formula: The objective, as text.
        losses: The names of its losses' classes.
        means: Of each feature over the training samples, for a linear model.
        spreads: Their standard deviations.
        parts: The name and value of each addend of the coefficients, where there are several.
        outlying_part: The name of the one that `column_sparse` acts on.
        idle: The positions of the tasks that had no samples.
        strengths: In a selection, the norm of each feature's row of coefficients.
        unit: The spread of the scores that the targets call for; 0 if it is unknown.
        tau: The quantile that each task predicts, if all do.
    """

    formula: str | None = None
    losses: tuple[str, ...] = ()
    means: Array | None = None
    spreads: Array | None = None
    parts: tuple[tuple[str, Array], ...] = ()
    outlying_part: str | None = None
    idle: tuple[int, ...] = ()
    strengths: Array | None = None
    unit: float = 0.0
    tau: Array | None = None

    def with_weights(self, overview: Overview, weights: Array) -> Overview:
        """The overview, with the effects of a linear model's coefficients."""
        sizes, varies = np.ones((len(weights), 1)), np.ones(len(weights), bool)
        if self.means is not None and self.spreads is not None:
            varies = ~Moments(self.means, self.spreads).constant
            sizes = np.where(varies, self.spreads, np.abs(self.means))[:, None]
        parts = {name: sizes * part for name, part in self.parts}
        if np.abs(effects := sizes * weights).max() < _NOISE * self.unit:
            effects, parts = 0 * effects, {name: 0 * part for name, part in parts.items()}
        return replace(
            overview,
            effects=effects,
            is_scaled=self.spreads is not None,
            parts=parts,
            outlying_part=self.outlying_part,
            profiles=effects[varies],
        )
