"""Intervals from a Gaussian posterior of the coefficients, with the variances taken as known."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from scipy.special import digamma, expit, gammaincc, ndtri, polygamma, stdtrit

from mtlopt.arrays import (
    Array,
    Matrix,
    as_floats,
    boolean,
    dense,
    one_of,
    positive_number,
)
from mtlopt.data.scaling import Scaling
from mtlopt.data.schema import Schema, refuse_lookalikes, task_labels
from mtlopt.threads import spans

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_ENTRIES = 1 << 22
_FAMILIES = ("gaussian", "logistic", "poisson")
# Past this shape, the log of a gamma variable is as good as normal.
_LARGEST_SHAPE = 1e8
_LOG_OF_LARGEST_COUNT = 50 * np.log(2)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A sample's score is `level + unit * z'w`, where `z = (x - centre) / scale`, and then any 1.

    What is by task has one more entry at the end, for a task never seen.

    Attributes:
        family: "gaussian", "logistic" or "poisson".
        means: Of w, by task.
        factors: By task, a matrix F for which F F' is the covariance of w.
        levels: By task.
        units: By task.
        departures: The variances that a task never seen adds to those of w.
        noises: By task, the variance of a target about its score; for counts, over their mean.
        freedoms: By task, the degrees of freedom with which that is known.
    """

    family: str
    centre: Array
    scale: Array
    means: Array
    factors: Array
    levels: Array
    units: Array
    departures: Array
    noises: Array
    freedoms: Array

    def check(self, n_features: int, n_tasks: int) -> None:
        """Refuse a record, as read from a file, that does not fit its model."""
        T, p = n_tasks + 1, len(self.departures)
        shapes = {"centre": (n_features,), "scale": (n_features,), "departures": (p,)}
        shapes |= dict.fromkeys(("levels", "units", "noises", "freedoms"), (T,))
        for name, shape in {**shapes, "means": (T, p), "factors": (T, p, None)}.items():
            array = getattr(self, name)
            wanted = tuple(array.shape[-1] if n is None else n for n in shape)
            if array.dtype.kind != "f" or array.shape != wanted or np.isnan(array).any():
                raise ValueError(f"its uncertainty's {name} are not numbers of shape {wanted}")
        if self.family not in _FAMILIES or p - n_features not in (0, 1):
            raise ValueError("its uncertainty is of another model")

    def of_predictions(
        self, schema: Schema, X: Any, task: Any, level: float, unknown: Any, offset: Any = None
    ) -> Array:
        """The predictions' shape, with a last axis for the lower and the upper bound."""
        tail = _tail(level)
        features, task = schema.features(X), schema.labels(X, task)
        n, T = features.shape[0], len(schema.names)
        is_new = np.zeros(n, bool)
        if one_of(unknown, "value of unknown", ("error", "average")) == "average":
            task, is_new = _new_as_first(task, schema.names, n)
        if (tasks := schema.task_index(task, n)) is None:
            offsets = _offsets(offset, (n, T)).T
            every = [self._bounds(features, np.full(n, t), offsets[t], tail) for t in range(T)]
            return np.stack(every, axis=1)
        if schema.shared and self.family == "gaussian" and is_new.any():
            raise ValueError("a target never seen has no interval, since its unit is unknown")
        return self._bounds(features, np.where(is_new, T, tasks), _offsets(offset, (n,)), tail)

    def of_coefficients(self, schema: Schema, level: float, contrasts: bool) -> "pd.DataFrame":
        """A row for each task and feature, with "estimate", "lower" and "upper" in raw units."""
        import pandas as pd

        names, combinations = raw_coefficients(
            schema, self.centre, self.scale, self._has_intercept, boolean(contrasts, "contrasts")
        )
        estimate = self.units[:-1, None] * (combinations @ self.means[:-1].T).T
        estimate[:, -1] += self._has_intercept * self.levels[:-1]
        errors = np.array([np.linalg.norm(combinations @ F, axis=1) for F in self.factors[:-1]])
        multiples = self.units * stdtrit(self.freedoms, 1 - _tail(level))
        half = multiples[:-1, None] * errors
        columns = {"estimate": estimate, "lower": estimate - half, "upper": estimate + half}
        index = pd.MultiIndex.from_product([schema.names, names], names=["task", "feature"])
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index)

    @property
    def _has_intercept(self) -> bool:
        return len(self.departures) > len(self.scale)

    def _bounds(self, features: Matrix, tasks: Array, offset: Array, tail: float) -> Array:
        mean, variance = np.empty((2, len(tasks)))
        for rows in spans(len(tasks), max(1, _BLOCK_ENTRIES // self.factors[0].size)):
            Z, own = (dense(features[rows]) - self.centre) / self.scale, tasks[rows]
            Z = np.column_stack([Z, np.ones(len(Z))]) if self._has_intercept else Z
            mean[rows] = np.einsum("ij,ij->i", Z, self.means[own])
            variance[rows] = np.square(Z[:, None] @ self.factors[own]).sum(axis=(1, 2))
            variance[rows] += (own == len(self.means) - 1) * (Z**2 @ self.departures)
        mean = self.levels[tasks] + self.units[tasks] * mean + offset
        variance *= self.units[tasks] ** 2
        if self.family == "poisson":
            return _count_bounds(mean, variance, self.noises[tasks], tail)
        half = stdtrit(self.freedoms, 1 - tail)[tasks] * np.sqrt(variance + self.noises[tasks])
        bounds = np.column_stack([mean - half, mean + half])
        return expit(bounds) if self.family == "logistic" else bounds


def raw_coefficients(
    schema: Schema, centre: Array, scale: Array, intercept: bool, contrasts: bool
) -> tuple[list[str], Matrix]:
    """The coefficients of the raw inputs: their names, and the matrix that makes them from w.

    With `contrasts`, each category of a text column is measured from that column's first.
    """
    names, (origin, stretch) = list(schema.feature_names), _raw_axes(schema)
    per_unit, d = stretch / scale, len(names)
    rows, kept = sp.diags_array(per_unit, shape=(d, d + intercept)).tolil(), np.ones(d, bool)
    for first, *others in _categories(schema) if contrasts else ():
        for j in others:
            rows[j, first], names[j] = -per_unit[first], f"{names[j]} - {names[first]}"
        # The intercept takes in the first category, which then needs no row.
        origin[first] += stretch[first]
        kept[first] = not intercept
    names, rows = list(compress(names, kept)), rows.tocsr()[kept]
    if not intercept:
        return names, rows
    at_origin = sp.csr_array(np.append((origin - centre) / scale, 1.0)[None])
    return [*names, "intercept"], sp.vstack([rows, at_origin], format="csr")


def _count_bounds(mean: Array, variance: Array, dispersion: Array, tail: float) -> Array:
    """Whole numbers that hold a count as nearly as they can with the chance `1 - 2 tail`.

    The count's log rate is normal. Dispersion past Poisson's joins that variance. Amounts that are
    less dispersed are taken for counts of a smaller unit.
    """
    unit = np.minimum(dispersion, 1.0)
    mean, dispersion = mean - np.log(unit), dispersion / unit
    mean = mean.clip(-_LOG_OF_LARGEST_COUNT, _LOG_OF_LARGEST_COUNT)
    extra = np.log1p((dispersion - 1) * np.exp(-mean))
    mean, variance = mean - extra / 2, variance + extra

    def nearest(chance: Any) -> Array:
        """The k from -1 up whose P(count <= k) is nearest to the chance, by bisection."""
        far = (mean - np.sqrt(variance) * ndtri(tail / 4)).clip(max=_LOG_OF_LARGEST_COUNT)
        low, high = np.full(len(mean), -1.0), np.ceil(4 * np.exp(far) - 4 * np.log(tail))
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            is_below = _count_cdf(middle, mean, variance) < chance
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        between = (_count_cdf(low, mean, variance) + _count_cdf(high, mean, variance)) / 2
        return np.where(chance < between, low, high)

    below = nearest(tail)
    above = nearest(np.minimum(_count_cdf(below, mean, variance) + 1 - 2 * tail, 1 - tail / 2))
    return unit[:, None] * np.column_stack([below + 1, np.maximum(above, below + 1)])


def _count_cdf(k: Array, mean: Array, variance: Array) -> Array:
    """P(count <= k) = P(log G > f), for G a gamma variable of shape k + 1 and f the log rate.

    `log G - f` is taken for the scaled log of another gamma variable, with the same mean and
    variance and about the same skew. That is exact as the variance of f goes to 0 or grows large.
    """
    shape = np.maximum(k + 1, 1)
    own = polygamma(1, shape)
    matched = np.minimum(shape * (1 + variance / own) ** 3, np.maximum(shape, _LARGEST_SHAPE))
    distance = (digamma(shape) - mean) / np.sqrt(own + variance)
    edge = digamma(matched) - np.sqrt(polygamma(1, matched)) * distance
    return (k >= 0) * gammaincc(matched, np.exp(edge.clip(max=2 * _LOG_OF_LARGEST_COUNT)))


def _tail(level: float) -> float:
    if positive_number(level, "level") >= 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level!r}")
    return (1 - level) / 2


def _offsets(offset: Any, shape: tuple[int, ...]) -> Array:
    given = as_floats(0.0 if offset is None else offset, "offset")
    if given.shape not in ((), shape, shape[:1]):
        raise ValueError(f"offset has shape {given.shape}, but the predictions have {shape}")
    return np.broadcast_to(given.T, shape[::-1]).T


def _new_as_first(task: Any, names: tuple[Any, ...], n_rows: int) -> tuple[Any, Array]:
    """The labels with the first task's in place of each new one, and where those were."""
    if task is None:
        return None, np.zeros(n_rows, bool)
    labels, index = task_labels(task if np.ndim(task) else [task] * n_rows)
    unseen = set(labels) - set(names)
    refuse_lookalikes((label for label in labels if label in unseen), names)
    is_new = np.array([label in unseen for label in labels])
    known = [names[0] if new else label for label, new in zip(labels, is_new, strict=True)]
    return np.array(known, dtype=object)[index], is_new[index]


def _categories(schema: Schema) -> list[list[int]]:
    """For each text column, the positions of its categories among the features."""
    position = {name: j for j, name in enumerate(schema.feature_names)}
    texts = (column.feature_names for column in schema.encoding or () if column.categories)
    return [[position[name] for name in names] for names in texts if position.keys() >= set(names)]


def _raw_axes(schema: Schema) -> tuple[Array, Array]:
    """The features where the inputs are zero, and their change for a unit of each input."""
    d = len(schema.feature_names)
    origin, stretch = np.zeros(d), np.ones(d)
    for step in schema.steps:
        if isinstance(step, Scaling) and len(step.scale) == d:
            origin, stretch = (origin - step.offset) / step.scale, stretch / step.scale
        else:  # the inputs are then that step's outputs
            origin, stretch = np.zeros(d), np.ones(d)
    return origin, stretch
