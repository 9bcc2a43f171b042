"""The data as the likelihood sees them: each column centred and in its own unit, then ones.

So the chosen precisions depend on neither the origin nor the unit of any column, nor on those of y.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.clock import check_time
from mtlopt.data.scaling import Scaling, varying
from mtlopt.data.tasks import Tasks, class_signs, real_targets
from mtlopt.effects.noise import Noise
from mtlopt.effects.responses import Gaussian, Logistic, Poisson, Response
from mtlopt.language.rows import rows_of
from mtlopt.linalg.designs import Design, SharedDesign, StackedDesign
from mtlopt.memory import require_memory
from mtlopt.sums.methods.ridge import gram_matrices
from mtlopt.threads import spans

# A mean this small beside its column's unit is what centring left.
_CENTRED = 1e-9
_BLOCK_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False)
class Units:
    """z = (x - centre) / scale, followed by a 1 if there is an intercept."""

    centre: Array
    scale: Array
    intercept: bool

    @classmethod
    def fit(cls, X: Matrix, weights: Array, intercept: bool, centre: bool, robust: bool) -> "Units":
        """The scale is the standard deviation; if `robust`, the variance over the mean deviation.

        That is the same for every 0/1 column, where z-scores would magnify the rarest ones.
        """
        shares, varies = weights / weights.sum(), varying(X)
        mean, variance = shares @ X, varies * Scaling.fit(X, weights).scale ** 2
        origin = mean * intercept
        square = variance + (mean - origin) ** 2
        if robust:
            scale = square / np.where(square > 0, _mean_deviation(X, shares, origin), 1.0)
        else:
            scale = np.sqrt(square)
        scale = np.where(scale > 0, scale, np.where(mean != 0, np.abs(mean), 1.0))
        return cls(origin * (centre & (np.abs(origin) > _CENTRED * scale)), scale, intercept)

    def __call__(self, X: Matrix) -> Array:
        Z = (dense(X) - self.centre) / self.scale
        return np.column_stack([Z, np.ones(len(Z))]) if self.intercept else Z


class Observations:
    """The negative log likelihood, times the noise's variance, of w, which has a row for each task.

    A score in the targets' own units is `level + target_units[task] * z'w + offset`.

    Attributes:
        gain: What the sample weights were multiplied by, so that they count samples.
        counts: The samples that each entry stands for. It broadcasts against y.
        count: Their sum, and `task_counts` that in each task.
        own_units: Whether each task's target has its own unit, and its own free intercept.
        level: What was taken off the scores: one number, or with `own_units` one for each task.
        noise: The tasks' variances; None while one for all is still to be chosen with the prior.
        variance: Their harmonic mean over the samples, to which all precisions are relative.
        precisions: Each task's, relative to that.
        varies_within: For each column, whether some task can tell it from its intercept.
    """

    def __init__(
        self,
        data: Tasks,
        response: Response,
        intercept: bool = True,
        *,
        centre: bool = True,
        offset: Array | None = None,
        own_units: bool = False,
    ) -> None:
        require_memory({"the array of random effects": (data.n_features, data.n_tasks)})
        rows, T = rows_of(data), data.n_tasks
        self.response, self.is_gaussian = response, isinstance(response, Gaussian)
        self.n_tasks, self._task, self._X = T, rows.task, rows.X
        self.task_of_each, self.own_units = rows.task_of_each, own_units
        self.gain = 1 / data.weight_unit
        self.counts = self.weights = self.gain * rows.weights
        classifies = isinstance(response, Logistic)
        self.y = rows.taken(class_signs(data)[0] if classifies else real_targets(data))
        self.task_counts = self.task_sums(self.counts)
        self.count = float(self.task_counts.sum())
        self.units = Units.fit(rows.X, rows.weights.ravel(), intercept, centre, robust=classifies)
        self.varies_within: Any = np.ones(data.n_features, bool)
        if intercept:
            self.varies_within = rows.centred[0].lengths.any(axis=1)
        self.may_centre = intercept and centre and not own_units
        self.n_slopes, self.width = data.n_features, data.n_features + intercept
        self.noise: Noise | None = None
        self.variance, self.precisions, self.target_units = 1.0, np.ones(T), np.ones(T)
        self.level: Any = 0.0
        self._offset: Any = 0.0 if offset is None else rows.taken(offset)
        if self.is_gaussian:
            self.y, self._offset = self.y - self._offset, 0.0
            self._standardise() if own_units else self._centre()
        elif intercept:
            self._centre_offset()

    def task_sums(self, values: Array) -> Array:
        each = np.broadcast_to(values, self.y.shape)
        return each.sum(0) if self._task is None else np.bincount(self._task, each, self.n_tasks)

    def task_means(self, values: Array) -> Array:
        """0 for a task with no samples."""
        totals = np.where(self.task_counts > 0, self.task_counts, 1.0)
        return self.task_sums(self.counts * values) / totals

    def mean(self, values: Array) -> float:
        return float(self.task_sums(self.counts * values).sum() / self.count)

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance of y in each task. Those of a constant are exact."""
        origins, task = np.zeros(self.n_tasks), self.task_of_each
        origins[np.broadcast_to(task, self.y.shape)] = self.y
        means = origins + self.task_means(self.y - origins[task])
        return means, self.task_means((self.y - means[task]) ** 2)

    def _centre(self) -> None:
        if self.units.intercept:  # measured from a target, so that constants leave zeros
            self.level = float(self.y.flat[0] + self.mean(self.y - self.y.flat[0]))
            self.y = self.y - self.level

    def _standardise(self) -> None:
        """A constant target has the unit 0. One never observed has the others' mean and unit."""
        (means, variances), task = self.moments(), self.task_of_each
        level = means * self.units.intercept
        unit, is_seen = np.sqrt(variances + (means - level) ** 2), self.task_counts > 0
        self.y = (self.y - level[task]) / np.where(unit > 0, unit, 1.0)[task]
        self.level = np.where(is_seen, level, level[is_seen].mean())
        self.target_units = np.where(is_seen, unit, unit[is_seen].mean())

    def _centre_offset(self) -> None:
        """So that the vague prior on the shared intercept does not depend on an exposure's unit."""
        offset = np.broadcast_to(self._offset, self.y.shape)
        if isinstance(self.response, Poisson):
            # With no event at all, as if there had been half of one.
            events = self.count * self.mean(self.y) or 0.5
            self.level = float(np.log(events) - logsumexp(offset, b=self.counts))
        else:
            self.level = -self.mean(offset)
        self._offset = self._offset + self.level

    def with_noise(self, noise: Noise) -> "Observations":
        other = copy.copy(self)
        other.noise, other.variance = noise, self.count / np.sum(self.task_counts / noise.variances)
        if np.ptp(noise.variances):
            other.precisions = other.variance / noise.variances
            other.weights = self.counts * other.precisions[self.task_of_each]
        else:
            other.precisions, other.weights = np.ones(self.n_tasks), self.counts
        return other

    def with_targets(self, y: Array) -> "Observations":
        """In the units of `self.y`. Their noise is still to be chosen."""
        other = copy.copy(self)
        other.y, other.noise, other.variance = y, None, 1.0
        other.precisions, other.weights = np.ones(self.n_tasks), self.counts
        return other

    def shifted(self, shift: Array) -> "Observations":
        """With this added to the columns of Z."""
        other, units = copy.copy(self), self.units
        other.units = replace(units, centre=units.centre - shift * units.scale)
        for cached in ("_design", "_squares", "_fixed_grams"):
            vars(other).pop(cached, None)
        return other

    def predictions(self, w: Array) -> Array:
        design, shift = self._design
        return design.forward(w.T) - design.spread(w @ shift)

    def adjoint(self, u: Array) -> Array:
        """The adjoint of `predictions`."""
        design, shift = self._design
        return design.adjoint(u).T - np.outer(design.task_sums(u), shift)

    def scores(self, w: Array) -> Array:
        return (self.predictions(w) if w.any() else np.zeros(self.y.shape)) + self._offset

    def loss(self, f: Array) -> float:
        with np.errstate(over="ignore"):  # a step that is too long is then halved
            return float(np.sum(self.weights * self.response.loss(f, self.y)))

    def slopes(self, f: Array) -> Array:
        return self.weights * self.response.slope(f, self.y)

    def curvatures(self, f: Array) -> Array:
        return self.weights * self.response.curvature(f)

    def grams(self, curvatures: Array) -> Array:
        """Each task's Z'M Z, or one for all."""
        if not self.is_gaussian:
            return self._grams(curvatures)
        is_even = self.weights is self.counts
        return self._fixed_grams if is_even else self._fixed_grams * self.precisions[:, None, None]

    def quadratic_forms(self, blocks: Array) -> Array:
        """z'B z for each sample z, where B is its task's block."""
        design, shift = self._design
        blocks, Z = self._centring @ blocks @ self._centring.T if shift.any() else blocks, design.X
        if not isinstance(design, StackedDesign):
            return np.column_stack([(Z * (Z @ block)).sum(axis=1) for block in blocks])
        forms = np.empty(len(design.task) + 1)  # padding lands in the last
        if sp.issparse(Z):
            for rows in spans(len(design.task), max(1, _BLOCK_ENTRIES // self.width**2)):
                z = dense(Z[rows])
                forms[:-1][rows] = np.einsum("ij,ijk,ik->i", z, blocks[design.task[rows]], z)
        else:
            for batch in design.batches:
                products = batch.slab @ blocks[batch.tasks]
                forms[batch.slots] = np.einsum("tij,tij->ti", products, batch.slab)
        return forms[:-1]

    def gram_diagonals(self, curvatures: Array) -> Array:
        design, shift = self._design
        M = np.broadcast_to(curvatures, design.target)
        sums, totals = design.adjoint(M).T, design.task_sums(M)[:, None]
        return np.maximum(self._squares.adjoint(M).T - 2 * shift * sums + totals * shift**2, 0)

    @cached_property
    def _design(self) -> tuple[Design, Array]:
        """Z, or where X is sparse, Z plus a shift in each column that keeps it so."""
        X, units, shift = self._X, self.units, np.zeros(self.width)
        if not sp.issparse(X) or X.shape[0] * X.shape[1] <= 4 * X.nnz:
            return self._design_of(units(X)), shift
        shift[: self.n_slopes] = units.centre / units.scale
        ones = np.ones((X.shape[0], int(units.intercept)))
        Z = sp.hstack([X @ sp.diags_array(1 / units.scale), ones], format="csr")
        return self._design_of(Z), shift

    @cached_property
    def _squares(self) -> Design:
        return self._design_of(self._design[0].X ** 2)

    @cached_property
    def _fixed_grams(self) -> Array:
        return self._grams(self.counts)

    def _grams(self, curvatures: Array) -> Array:
        design, shift = self._design
        if design.task is None:
            columns = curvatures.T[:, :, None]
            grams = np.concatenate([gram_matrices(design, column) for column in columns])
        else:
            grams = gram_matrices(design, curvatures)
        return self._centring.T @ grams @ self._centring if shift.any() else grams

    @property
    def _centring(self) -> Array:
        """The design's last column is the ones, so Z is the design times this."""
        centring = np.eye(self.width)
        centring[-1] -= self._design[1]
        return centring

    def _design_of(self, Z: Matrix) -> Design:
        check_time()
        T = self.n_tasks
        return SharedDesign(Z, T) if self._task is None else StackedDesign(Z, self._task, T)


def _mean_deviation(X: Matrix, shares: Array, origin: Array) -> Array:
    if not sp.issparse(X):
        return shares @ np.abs(X - origin)
    share, d = np.repeat(shares, np.diff(X.indptr)), X.shape[1]
    stored = np.bincount(X.indices, share * np.abs(X.data - origin[X.indices]), d)
    return stored + np.maximum(1 - np.bincount(X.indices, share, d), 0) * np.abs(origin)
