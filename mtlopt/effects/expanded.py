"""A likelihood to second order around one point, on a few rows that stand in for many samples.

These are the working responses of IRLS. Choosing the prior on them, moving to its mode and
expanding again until that stays put, is penalised quasi-likelihood (Breslow and Clayton, 1993).
"""

from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.tasks import Tasks
from mtlopt.effects.observations import Observations, Units
from mtlopt.effects.responses import Response


class Expansion(NamedTuple):
    """The loss is `value` at the scores `centre`, and is least at `working`. Each is by row.

    Attributes:
        rows: Their sample weights and targets have the real samples' totals in each task.
        offset: It is part of the scores.
        curvatures: Per unit of sample weight.
    """

    rows: Tasks
    offset: Array
    centre: Array
    working: Array
    curvatures: Array
    value: float


class ExpandedObservations(Observations):
    """`units` are those of the real samples."""

    def __init__(self, expansion: Expansion, response: Response, units: Units) -> None:
        super().__init__(expansion.rows, response, units.intercept, offset=expansion.offset)
        self.units, self._expansion = units, expansion

    def loss(self, f: Array) -> float:
        _, _, centre, working, curvatures, value = self._expansion
        rise = curvatures * (f - centre) * ((f + centre) / 2 - working)
        return self.gain * value + float(self.weights @ rise)

    def slopes(self, f: Array) -> Array:
        return self.curvatures(f) * (f - self._expansion.working)

    def curvatures(self, f: Array) -> Array:
        return np.multiply(self.weights, self._expansion.curvatures)
