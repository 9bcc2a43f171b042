"""A loss on Dask's partitions, as the client has it: its passes, and its stand-ins."""

import math
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
import scipy.linalg as la
from scipy.special import logit

from mtlopt.arrays import Array, preview
from mtlopt.data.schema import positions
from mtlopt.data.tasks import altered
from mtlopt.errors import UnboundedError
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.function import Function
from mtlopt.functions.residuals import Refactored
from mtlopt.language.affine_maps import lowered, spread
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.loss import (
    Entries,
    Loss,
    counted_targets,
    function_of,
    is_of_residuals,
    without_data,
)
from mtlopt.language.losses import squared_loss
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.rounding import UNIT, UPWARD, accurate_dots
from mtlopt.sums.algebra.enclosures import accurate_value
from mtlopt.sums.partitioned.coordinates import coordinates_of
from mtlopt.sums.partitioned.workers import Box, Request, Samples, Sums

# The constants among which a classifier's first predictions are chosen.
_CONSTANTS = np.linspace(-16, 16, 257)
# An eigenvalue of a Hessian below this share of the largest is rounding.
_FLATTEST = 1e-13


class _Rotated(squared_loss):
    """On computed rows, whose dependent columns are so only to the rounding of a rotation."""

    def _function(self, entries: Entries) -> Function:
        return Refactored(relative_error=UNIT, of_rows=True, weights=entries.weights)


class PartitionedLoss:
    """`intercept` is the name of the loss's free intercept, if it has one.

    Attributes:
        is_used: The coordinates of the tasks that it counts.
        weights: By task, the sum of what multiplies each sample's loss, but for the term's weight.
    """

    def __init__(self, loss: Loss, layout: Layout, intercept: str | None = None) -> None:
        data = loss.data
        assert data.survey is not None
        self.loss, self.survey, self.coordinates = loss, data.survey, coordinates_of(data)
        totals = self.survey.targets.weight
        if loss.tasks is not None:
            totals = totals * np.isin(np.arange(data.n_tasks), positions(loss.tasks, data.names))
        if not totals.any():
            raise ValueError("no row has both a target and a positive sample_weight")
        whole = np.full(len(totals), math.fsum(totals) if loss.reduce == "mean" else 1.0)
        divisors = totals if loss.reduce == "task_mean" else whole
        factors = np.divide(1, divisors, out=np.zeros(len(totals)), where=totals > 0)
        self.weights = factors * totals
        self.is_used = self.coordinates.is_used & (totals > 0)[:, None]
        tasks = {name: slice(t, t + 1) for t, name in enumerate(data.names)}
        self.samples = Samples(
            without_data(loss),
            {0: slice(0, data.n_tasks)} if data.schema.shared else tasks,
            factors,
            self.survey.targets.mean * is_of_residuals(loss),
            self.coordinates.origins,
            self.coordinates.maps,
            self.coordinates.corrections,
            self.coordinates.ranks,
        )
        self._layout, self._intercept = layout, intercept

    @cached_property
    def extremes(self) -> Entrywise:
        """The loss on the least and the greatest target of each task, 2 x T."""
        targets, is_counted = self.survey.targets, self.is_used[:, 0]
        y = np.array([targets.least, targets.greatest])
        y = np.where(is_counted, y, y[:, is_counted][:, :1])
        return function_of(self.samples.loss, y, np.arange(y.shape[1])[None], np.ones(()))

    def require_held_intercepts(self) -> None:
        """For a free intercept. A loss that never rises at either extreme target, never does."""
        function, is_counted = self.extremes, self.is_used[:, 0]
        if function.attained or not function.separation[0]:
            return
        rises, falls = (
            way[0, is_counted] & way[1, is_counted]
            for way in function.recession((2, len(is_counted)))
        )
        if self.loss.intercept == "shared":
            rises, falls = rises & rises.all(), falls & falls.all()
        if len(lone := np.flatnonzero(is_counted)[rises != falls]):
            raise UnboundedError(
                f"{self.loss.name} has no minimum: task "
                f"{preview([self.survey.names[t] for t in lone])} has {function.separation[0]}, so "
                "its free intercept grows forever. Use a penalised column of ones in place of the "
                "intercept"
            )

    def coefficients(self, point: Point) -> tuple[Array, Array]:
        """Of [1, x - origin] for each task, at the user's point; and their errors."""
        (W, W_error), (b, b_error) = (accurate_value(each, point, {}) for each in self._affines)
        T, origins = W.shape[1], self.coordinates.origins.T
        b, b_error = (np.broadcast_to(each.ravel(), T) for each in (b, b_error))
        constants, error = accurate_dots(
            np.vstack([np.ones((2, T)), origins]), np.vstack([b, -self.samples.levels, W])
        )
        error = error + b_error + np.sum(np.abs(origins) * W_error, axis=0)
        counts = self.is_used[:, :1]
        return np.vstack([constants, W]).T * counts, UPWARD * np.vstack([error, W_error]).T * counts

    def read(
        self,
        point: Point,
        box: Box | None = None,
        previous: Point | None = None,
        lengths: tuple[float, ...] = (),
    ) -> Sums:
        """One pass."""
        before = None if previous is None else self.coefficients(previous)[0]
        request = Request(self.samples, *self.coefficients(point), box, before, lengths)
        return self.survey.partitions.reduce(request, Sums.merged)

    def slope_at_zero(self) -> Array:
        """In the coefficients; with an intercept, on centred columns and at the targets' level."""
        loss, targets, (T, d) = self.loss, self.survey.targets, self.coordinates.origins.shape
        coefficients, is_counted = np.zeros((T, 1 + d)), self.is_used[:, 0]
        if is_of_residuals(loss):
            levels = targets.mean - targets.offset / np.where(is_counted, targets.weight, 1.0)
            free = {True: levels, "shared": levels[is_counted].mean()}
            own = 0.0 if isinstance(loss.intercept, Expression) else free.get(loss.intercept, 0.0)
            coefficients[:, 0] = own - self.samples.levels
        request = Request(self.samples, coefficients, 0 * coefficients, Box(*np.ones((2, T))))
        slope = np.zeros((d, T))
        for t, own in self.survey.partitions.reduce(request, Sums.merged).by_task.items():
            rows = self.coordinates.rows[t, : own.shape[1]]
            slope[:, t] = own[-1] @ (rows - rows.mean(axis=0) * (loss.intercept is not False))
        return slope

    def squared_slopes(self, W: Array, b: Array) -> float:
        """Their sum over the samples, each times its weight, for a model's coefficients."""
        constants = b + np.sum(self.coordinates.origins.T * W, axis=0) - self.samples.levels
        measure = partial(self.samples.squared_slopes, np.vstack([constants, W]).T)
        return self.survey.partitions.reduce(measure, math.fsum)

    def placeholder(self) -> Loss:
        """A squared loss on the distinct stand-ins. Its argument is p less `first_predictions`."""
        task, rows = np.nonzero(self.is_used)[0], self.coordinates.rows[self.is_used]
        shares = (self.weights / np.maximum(self.coordinates.ranks, 1))[task]
        return self._squares(rows, self.first_predictions[self.is_used], task, shares)

    @cached_property
    def first_predictions(self) -> Array:
        """A guess at p that needs no pass: the best constant, or else the least squares fit."""
        loss, targets = self.loss, self.survey.targets
        weights = np.where(targets.weight > 0, targets.weight, 1.0)
        half = loss.data.weight_unit / 2  # as if there had been so much of each outcome
        if loss.classifies:
            low, high = counted_targets(loss)[1]
            positive = np.clip((targets.total - low * weights) / (high - low), 0, weights)
            share = (positive + half) / (weights + 2 * half)
            y = np.repeat([[low, high]], len(_CONSTANTS), axis=0)
            function = function_of(self.samples.loss, y, np.zeros((1, 1), int), np.ones(()))
            costs = function.each(np.repeat(_CONSTANTS[:, None], 2, axis=1))
            constants = _CONSTANTS[np.argmin(costs @ [1 - share, share], axis=0)]
        elif loss.link == "logistic":
            constants = logit(
                np.clip((targets.total + half) / (weights + 2 * half), 1e-7, 1 - 1e-7)
            )
        elif loss.link == "exp":
            least = half * (np.abs(targets.total).sum() / weights.sum() or 1.0)
            rates = np.log(np.maximum(targets.total, least)) - targets.log_exposure
            return np.broadcast_to(rates[:, None], self.is_used.shape)
        else:
            return self.coordinates.fitted
        return np.broadcast_to((constants - targets.offset / weights)[:, None], self.is_used.shape)

    def quadratic(
        self, centre: Array, gradients: Array, hessians: Array, value: float
    ) -> tuple[Loss, Mapping[int, Array]]:
        """A squared loss with these derivatives in p at `centre`, and about this value there.

        Its rows are spread around the weighted mean, as a `Summary`'s are. Their coordinates are
        returned too, by task.
        """
        parts, found = [], {}
        for t in np.flatnonzero(self.is_used[:, 0]).tolist():
            k = self.coordinates.ranks[t]
            rows, M, mass = self.rows_with_gram(t, hessians[t, :k, :k])
            residuals = np.linalg.lstsq(M.T, gradients[t, :k], rcond=UNIT)[0] * (k / mass)
            level = centre[t, :k].mean()
            y = level + (M @ (centre[t, :k] - level) - residuals)
            parts.append((rows, y, np.full(k, t), np.full(k, mass / k / 4), residuals))
            found[t] = np.vstack([M, M])
        rows, y, task, weights, residuals = map(np.concatenate, zip(*parts, strict=True))
        # Each row comes twice, with two targets, whose distance adds a constant.
        left = max(value - 2 * weights @ residuals**2, abs(value) / 2) / len(y)
        apart = np.sqrt(left / (2 * weights))
        order = np.argsort(np.tile(task, 2), kind="stable")
        twice = (np.concatenate([a, a])[order] for a in (rows, task, weights))
        rows, task, weights = twice
        return self._squares(rows, np.append(y + apart, y - apart)[order], task, weights), found

    def rows_with_gram(self, task: int, H: Array) -> tuple[Array, Array, float]:
        """k rows, their coordinates M, and a mass m, with (m / k) M'M about H."""
        M, mass = _with_gram(H)
        origin = self.coordinates.origins[task]
        rows = origin + M @ (self.coordinates.rows[task, : len(H)] - origin)
        return rows, self.coordinates.of(task, rows), mass  # as the rows were rounded

    def _squares(self, X: Array, y: Array, task: Array, weights: Array) -> Loss:
        loss, arrays = self.loss, {"X": X, "y": y, "task": task, "sample_weight": weights}
        data = altered(loss.data, **arrays, summarized=False, summaries=())
        return loss.weight * _Rotated(data, loss.block, intercept=loss.intercept, name=loss.name)

    @cached_property
    def _affines(self) -> tuple[Affine, Affine]:
        """The coefficients, d x T, and the intercepts."""
        loss, lowering = self.loss, Lowering(self._layout)
        W = spread(lowered(loss.block, lowering), (loss.data.n_features, loss.data.n_tasks))
        if isinstance(loss.intercept, Expression):
            return W, lowered(loss.intercept, lowering)
        shape = (loss.data.n_tasks if loss.intercept is True else 1,)
        return W, Affine(shape) if self._intercept is None else Affine.variable(
            self._intercept, shape
        )


def _with_gram(H: Array) -> tuple[Array, float]:
    """k rows M that each sum to 1, and a mass m, with (m / k) M'M = H."""
    k = len(H)
    H = (H + H.T) / 2 + _FLATTEST * np.trace(H) * np.eye(k)
    mass = float(H.sum())
    mean, basis = H.sum(axis=0) / mass, la.helmert(k)
    values, vectors = np.linalg.eigh(basis @ (H - mass * np.outer(mean, mean)) @ basis.T)
    root = (vectors * np.sqrt(np.maximum(values, _FLATTEST * mass / k) * k / mass)) @ vectors.T
    return mean + basis.T @ root @ basis, mass
