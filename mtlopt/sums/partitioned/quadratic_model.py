"""One loss's part in proximal Newton: its radii, damping and model. No bound rests on it."""

from collections.abc import Mapping

import numpy as np

from mtlopt.arrays import Array
from mtlopt.language.loss import Loss
from mtlopt.linalg.affine import Point
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.partitioned.judge import Expansion
from mtlopt.sums.partitioned.losses import PartitionedLoss
from mtlopt.sums.partitioned.workers import Box

# The radius, as a share of the root mean square change that the last step made in the predictions.
_OF_STEP = 0.3
# A proof may narrow the radii by this factor at once, even where convergence is slow.
_SHORT = 10.0
# The shares of `tol` that a minorant gives up: for its radii, and for widening its intervals.
_FOR_RADII, _FOR_WIDENING = 0.2, 0.02
# For its radius, no task counts as flatter than this share of the average.
_FLAT = 0.01
# The share of its ellipsoid that a dual may use. The rest is for the check's correction.
_INSIDE = 0.9
# A task is damped if a step finds so many times its model's curvature. Else its damping fades.
_SURPRISE, _FADING = 2.0, 10.0


class QuadraticModel:
    """Its arrays are by task, in the coordinates p of `Coordinates`.

    Attributes:
        lengths: The root mean square change that the latest step makes in the predictions.
    """

    def __init__(self, loss: PartitionedLoss) -> None:
        self._loss, self._name, self.weight = loss, loss.loss.name, loss.loss.weight
        self._is_counted, self._ranks = loss.is_used[:, 0], np.maximum(loss.coordinates.ranks, 1)
        self._damping, self._traces = np.zeros((2, len(self._ranks)))
        self._budget, self._caution = 0.0, 1.0
        self._is_sloped, self._box = self._is_counted, Box(*np.ones((2, len(self._ranks))))
        self._rows: Mapping[int, Array] = {}

    def begin(self, placeholders: Form, point: Point) -> None:
        """The first radii are the loss's own scale, or else that of the residuals."""
        loss = self._loss
        misfits = self._root_mean_squares(self._argument(placeholders, point))
        if loss.loss.classifies or loss.loss.link != "identity":
            self.lengths = np.full(len(misfits), _OF_STEP)
            return
        noise = np.array([summary.residual for summary in loss.survey.summaries])
        lengths = np.hypot(misfits, noise / np.sqrt(np.maximum(loss.survey.targets.weight, 1e-300)))
        self.lengths = np.maximum(lengths, np.mean(lengths[self._is_counted]) / 10 or 1.0)

    @property
    def runs_off(self) -> bool:
        """Whether the step was long, and the loss is one that falls forever."""
        function = self._loss.extremes
        return not function.attained and self.lengths.max() > function.natural_scale / 100

    def is_within(self, budget: float) -> bool:
        """Whether the step is so short that a proof's radii are about as wide as it calls for."""
        return bool(np.all(_OF_STEP * self.lengths <= _SHORT * self._proof_radii(budget)))

    def box(self, budget: float | None) -> Box:
        """For the next pass. `budget` is what the gap may be, if the pass is to prove a bound."""
        if budget is None:
            least = self.lengths.max() / 1000 or self._box.radii.max()
            radii = _OF_STEP * np.maximum(self.lengths, least)
        else:
            radii, self._budget = self._proof_radii(budget), budget / self.weight
        price = radii**2 @ self._traces * (_FOR_WIDENING / _FOR_RADII) / self._loss.weights.sum()
        # A task with no slope anywhere may need duals that are all exactly 0.
        self._box = Box(radii, price * (self._is_sloped | (budget is None)), budget is not None)
        return self._box

    def _proof_radii(self, budget: float) -> Array:
        """Each task gets an equal share of the budget."""
        share = _FOR_RADII * self._caution * budget / self.weight / self._is_counted.sum()
        return np.sqrt(share / np.where(self._traces > 0, self._traces, 1.0))

    def at(self, here: Expansion) -> Loss:
        """The model around the point of the latest pass."""
        minorant, sums = here.minorants[self._name], here.sums[self._name]
        if self._box.proves and 0 < sums.deficit < np.inf:
            self._caution = min(self._caution * max(self._budget / 3 / sums.deficit, 0.1), 1.0)
        hessians, weights = minorant.hessians / self._box.radii[:, None, None], self._loss.weights
        traces = np.trace(hessians, axis1=1, axis2=2)
        self._traces = np.maximum(traces, _FLAT * weights * traces.sum() / weights.sum())
        self._gradients, self._centre = minorant.gradients, minorant.padded(minorant.centre)
        self._is_sloped, self._minorant = sums.sloped > 0, minorant
        # Where a loss is linear, the step is about as long as the radius.
        linear = np.linalg.norm(self._gradients, axis=1) / self._box.radii
        linear = np.where(linear > 0, linear, _FLAT * np.where(self._traces, self._traces, 1.0))
        damping = self._damping + np.where(traces > 0, 0.0, linear)
        self._hessians = hessians + damping[:, None, None] * np.eye(hessians.shape[1])
        self._p = self._centre + self._loss.first_predictions
        model, self._rows = self._loss.quadratic(
            self._p, self._gradients, self._hessians, sums.value.value
        )
        self._start = here.point
        return model

    def propose(self, model: Form, point: Point) -> None:
        """Note how far the step to this point goes."""
        (summand,) = (s for s in model.summands if s.name == self._name)
        change = summand.argument(centred(model, point)) - summand.argument(
            centred(model, self._start)
        )
        tasks = np.repeat(list(self._rows), [len(M) for M in self._rows.values()])
        squares = np.bincount(tasks, change**2, len(self._ranks))
        self.lengths = np.sqrt(squares / (2 * self._ranks))

    def learn(self, there: Expansion, length: float) -> None:
        """From the pass at the end of a step, of which this length is kept."""
        minorant = there.minorants[self._name]
        step = minorant.padded(minorant.centre) - self._centre
        self.lengths = np.sqrt(length) * self._root_mean_squares(step)
        if not np.isfinite(there.objective):
            self.lengths *= np.sqrt(length)
            return
        squares = np.maximum(np.sum(step**2, axis=1), np.finfo(float).tiny)
        found = np.sum(step * (minorant.gradients - self._gradients), axis=1) / squares
        expected = np.einsum("ti,tij,tj->t", step, self._hessians, step) / squares
        is_curved = (found > _SURPRISE * expected) & (
            self.lengths * self._ranks > self._box.radii / 10
        )
        more = np.minimum(found, expected / length * _SURPRISE) - expected
        self._damping = np.where(is_curved, self._damping + more, self._damping / _FADING)

    def dual(self, of_rows: Array) -> Array:
        """From one for each of the model's rows, to one for each coordinate that can be proved."""
        y, minorant = np.zeros(self._gradients.shape), self._minorant
        parts = np.split(of_rows, np.cumsum([len(M) for M in self._rows.values()])[:-1])
        for part, (t, M) in zip(parts, self._rows.items(), strict=True):
            y[t, : M.shape[1]] = part @ M
        distances = minorant.distances(y[minorant.is_used] / self.weight, np.zeros(()))
        for t in np.flatnonzero(~(distances < _INSIDE)).tolist():
            k = self._ranks[t]
            g, H = (
                self.weight * minorant.gradients[t, :k],
                self.weight * minorant.hessians[t, :k, :k],
            )
            y[t, :k] = g + _nearest_in_ellipsoid(H, y[t, :k] - g)
        return y[minorant.is_used]

    def _argument(self, placeholders: Form, point: Point) -> Array:
        (summand,) = (s for s in placeholders.summands if s.name == self._name)
        padded = np.zeros(self._loss.is_used.shape)
        padded[self._loss.is_used] = summand.argument(centred(placeholders, point))
        return padded

    def _root_mean_squares(self, p: Array) -> Array:
        return np.sqrt(np.sum(p**2, axis=1) / self._ranks)


def _nearest_in_ellipsoid(H: Array, target: Array) -> Array:
    """H h, for about the best h of length `_INSIDE`. It keeps the sum, as an intercept needs."""
    if not H.any():
        return np.zeros(len(H))
    values, vectors = np.linalg.eigh(H / (scale := np.trace(H)))
    ridges = np.logspace(-24, 4, 57)[:, None]
    gains, c, ones = values / (values**2 + ridges), target @ vectors / scale, vectors.sum(axis=0)
    shifts = ((c - values * gains * c) @ ones) / ((values * gains) @ ones**2)
    h = gains * (c + shifts[:, None] * ones)
    first = np.argmax(np.linalg.norm(h, axis=1) < _INSIDE)
    return vectors @ (values * h[first]) * scale
