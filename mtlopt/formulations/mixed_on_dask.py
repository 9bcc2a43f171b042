"""The prior of `random_effects` for classes and counts on Dask: a pass for each expansion."""

from dataclasses import dataclass, replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import seconds_left
from mtlopt.data.batches import Batch
from mtlopt.data.tasks import Tasks, altered
from mtlopt.effects.expanded import ExpandedObservations, Expansion
from mtlopt.effects.noise import Noise, Pearson
from mtlopt.effects.observations import Observations, Units
from mtlopt.effects.prior import Hierarchy
from mtlopt.effects.reml import Fit, centred_fit
from mtlopt.effects.responses import Poisson, Response
from mtlopt.language.expressions import Block
from mtlopt.language.layout import layout_of_data
from mtlopt.language.losses import logistic_loss, poisson_loss
from mtlopt.sums.partitioned.losses import PartitionedLoss
from mtlopt.sums.partitioned.workers import Box, Request, Sums

_MOST_PASSES = 30
# In units of the log likelihood, what a step must change. A tenth of a standard error is 0.005.
_SETTLED = 5e-3
# A step is halved if the loss along it is so many times as curved as its expansion.
_TOO_CURVED = 2.0
# So near, a secant of these losses is their curvature.
_RADIUS = 1e-3


def reml_fit_on_dask(
    data: Tasks, response: Response, intercept: bool, hierarchy: Hierarchy, joint_mode: bool
) -> Fit:
    counts = isinstance(response, Poisson)
    kind = poisson_loss if counts else logistic_loss
    loss = PartitionedLoss(kind(data, Block("W")), layout_of_data(data))
    units, T = Units.fit(data.X, data.sample_weight, intercept, True, robust=False), data.n_tasks
    coefficients = np.zeros((T, 1 + data.n_features))
    coefficients[:, 0] = intercept * loss.first_predictions[:, 0]
    sums, extra = _read(loss, coefficients, None if counts else units.centre)
    if not counts:
        deviations = extra / loss.weights.sum()
        scale = np.divide(units.scale**2, deviations, out=units.scale.copy(), where=deviations > 0)
        units = replace(
            units, scale=np.where(np.ptp(loss.survey.ranges, axis=0), scale, units.scale)
        )
    passes, determined = 1, 0.0
    while True:
        expansion = _expansion(loss, coefficients, sums)
        seen: Observations = ExpandedObservations(expansion, response, units)
        if counts and (ratio := Pearson(*extra).dispersion(1 - determined / seen.count)) != 1:
            seen = seen.with_noise(Noise(np.full(T, ratio), np.full(T, np.inf)))
        fit = centred_fit(seen, hierarchy, joint_mode)
        change, determined = fit.scores - expansion.centre, fit.determined
        slope = float(seen.slopes(expansion.centre) @ change) / seen.gain
        curvature = float(seen.curvatures(change) @ change**2) / seen.gain
        is_settled = seen.gain * curvature / 2 < _SETTLED * T * fit.noise
        if is_settled or passes >= _MOST_PASSES or seconds_left() <= 0:
            return fit
        step, length = _coefficients_of(fit, loss) - coefficients, 1.0
        while passes < _MOST_PASSES:
            found, passes = _read(loss, coefficients + length * step, None), passes + 1
            most = length * slope + _TOO_CURVED * length**2 * curvature / 2
            if found[0].value.lower - sums.value.upper <= most:
                coefficients, (sums, extra) = coefficients + length * step, found
                break
            length /= 2


def _coefficients_of(fit: Fit, loss: PartitionedLoss) -> Array:
    """Of [1, x - origin], for each task."""
    seen, origins = fit.seen, loss.coordinates.origins
    w = fit.w[: seen.n_tasks]
    constants = np.sum(w * seen.units(origins), axis=1) + seen.level
    return np.column_stack([constants, w[:, : seen.n_slopes] / seen.units.scale])


def _expansion(loss: PartitionedLoss, coefficients: Array, sums: Sums) -> Expansion:
    """Each row comes with its mirror image in their mean, so that they have no skew."""
    targets, is_counts, parts = loss.survey.targets, not loss.loss.classifies, []
    for t, own in sorted(sums.by_task.items()):
        rows, M, mass = loss.rows_with_gram(t, own[:-1] / _RADIUS)
        residuals = np.linalg.lstsq(M.T, own[-1])[0] * (len(M) / mass)
        rows, residuals = _mirrored(rows), _mirrored(residuals)
        weight = targets.weight[t]
        offset = (
            targets.log_exposure[t] - np.log(weight) if is_counts else targets.offset[t] / weight
        )
        scores = (
            coefficients[t, 0] + (rows - loss.coordinates.origins[t]) @ coefficients[t, 1:] + offset
        )
        y = targets.mean[t] if is_counts else np.arange(len(rows)) % 2
        each = y, t, weight / len(rows), offset, scores, scores - residuals, mass / weight
        parts.append((rows, *np.broadcast_arrays(*each)))
    X, y, task, weights, offset, centre, working, curvatures = map(
        np.concatenate, zip(*parts, strict=True)
    )
    data = altered(loss.loss.data, X=X, y=y, task=task, sample_weight=weights, summaries=())
    return Expansion(data, offset, centre, working, curvatures, sums.value.value)


def _mirrored(rows: Array) -> Array:
    """Measured from the first, so that a constant column stays one."""
    deviations = rows - rows[0]
    return np.concatenate([rows, rows[0] + (2 * deviations.mean(axis=0) - deviations)])


def _read(loss: PartitionedLoss, coefficients: Array, centre: Array | None) -> tuple[Sums, Array]:
    T, targets = len(coefficients), loss.survey.targets
    box = Box(np.full(T, _RADIUS), np.zeros(T))
    request = Request(loss.samples, coefficients, 0 * coefficients, box)
    mean = float(targets.total.sum() / targets.weight.sum())
    measure = _Measure(request, centre, mean, loss.loss.data.weight_unit)
    return loss.survey.partitions.reduce(measure, _merged)


@dataclass(frozen=True, eq=False)
class _Measure:
    """Beside the loss's sums: Pearson's for counts, or the deviations from a given centre."""

    request: Request
    centre: Array | None
    mean: float
    weight_unit: float

    def __call__(self, batch: Batch) -> tuple[Sums, Array]:
        samples, extra = self.request.samples, np.zeros(())
        weights = np.ones(batch.y.shape[1]) if batch.weights is None else batch.weights
        if self.centre is not None:
            extra = len(batch.y) * (np.abs(batch.X - self.centre[:, None]) @ weights)
        elif not samples.loss.classifies:
            with np.errstate(all="ignore"):  # a step may overflow, and is then halved
                means = np.exp(samples.scores(batch, self.request.coefficients))
                counts = np.broadcast_to(weights / self.weight_unit, means.shape)
                extra = np.array(Pearson.of(batch.y, means, counts, counts, self.mean))
        return self.request(batch), extra


def _merged(parts: list[tuple[Sums, Array]]) -> tuple[Sums, Array]:
    return Sums.merged([sums for sums, _ in parts]), np.sum([extra for _, extra in parts], axis=0)
