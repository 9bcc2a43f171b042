"""A few rows that stand in for many: they give every linear model the same squared loss.

With Z = [X y], the loss of w is |Z (w, -1)|^2, which depends on Z only through Z'Z. So the rows of
any R with R'R = Z'Z will do, and no solver has to know.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array, as_floats

#: How far summed statistics may be from those of real rows, relative to their diagonal.
_SLACK = 1e-8


@dataclass(frozen=True, eq=False)
class Summary:
    """One task's rows Z, as their count, their mean and R with R'R = (Z - mean)'(Z - mean).

    Where the mean is None, R'R = Z'Z and the count is unknown.
    """

    factor: Array
    count: float = 0.0
    mean: Array | None = None

    @classmethod
    def of_rows(cls, rows: Array) -> "Summary":
        # Measuring from a row keeps a constant column exactly constant.
        offsets = rows - rows[0]
        mean = offsets.mean(axis=0)
        offsets -= mean
        return cls(_triangle(offsets), len(rows), rows[0] + mean)

    @classmethod
    def merged(cls, parts: Sequence["Summary"]) -> "Summary":
        """The summary of all the parts' rows. Nothing is squared, so no digits are lost."""
        counts, means = np.array([p.count for p in parts]), np.array([p.mean for p in parts])
        offsets = means - means[0]
        mean = counts @ offsets / counts.sum()
        between = np.sqrt(counts)[:, None] * (offsets - mean)
        factor = _triangle(np.vstack([*(p.factor for p in parts), between]))
        return cls(factor, counts.sum(), means[0] + mean)

    def stand_ins(self) -> tuple[Array, Array]:
        """Rows and their weights. With a mean, they also keep the count and the column sums."""
        factor = self.factor[self.factor.any(axis=1)]
        if self.mean is None:
            return factor, np.ones(len(factor))
        if not len(factor):
            return self.mean[None], np.array([self.count], dtype=float)
        reach = np.sqrt(len(factor) / self.count) * factor
        rows = np.vstack([self.mean + reach, self.mean - reach])
        return rows, np.full(len(rows), self.count / len(rows))


def summaries_of_sums(
    XtX: Any, Xty: Any, yty: Any, counts: Any, X_sums: Any, y_sums: Any
) -> list[Summary]:
    """Check and factor each task's statistics."""
    XtX = as_floats(XtX, "XtX")
    if XtX.ndim != 3 or XtX.shape[1] != XtX.shape[2] or not XtX.size:
        raise ValueError(f"XtX must hold a d x d matrix for each task, but has shape {XtX.shape}")
    T, d, _ = XtX.shape
    gram = np.empty((T, d + 1, d + 1))
    gram[:, :d, :d] = XtX
    gram[:, d, :d] = gram[:, :d, d] = _shaped(Xty, "Xty", (T, d))
    gram[:, d, d] = _shaped(yty, "yty", (T,))
    given = [value is not None for value in (counts, X_sums, y_sums)]
    if not any(given):
        return [Summary(_factor(gram[t], gram[t], t)) for t in range(T)]
    if not all(given):
        raise ValueError("counts, X_sums and y_sums go together: give all three or none")
    counts = _shaped(counts, "counts", (T,))
    sums = np.column_stack([_shaped(X_sums, "X_sums", (T, d)), _shaped(y_sums, "y_sums", (T,))])
    return [_centred(gram[t], counts[t], sums[t], t) for t in range(T)]


def _triangle(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _centred(gram: Array, count: float, sums: Array, task: int) -> Summary:
    if count > 0:
        return Summary(
            _factor(gram - np.outer(sums, sums / count), gram, task), count, sums / count
        )
    if count < 0 or gram.any() or sums.any():
        raise ValueError(f"counts[{task}] is {count:g}, which its other statistics contradict")
    return Summary(gram)


def _factor(matrix: Array, gram: Array, task: int) -> Array:
    """R with R'R = matrix. Rounding is judged against `gram`'s diagonal, column by column."""
    size = np.sqrt(np.abs(gram.diagonal()))
    unit = np.where(size > 0, size, 1.0)
    scaled = matrix / np.outer(unit, unit)
    if np.abs(scaled - scaled.T).max() > _SLACK:
        raise ValueError(f"XtX[{task}] is not symmetric")
    values, vectors = np.linalg.eigh(scaled)
    if values[0] < -_SLACK * len(values) or gram[size == 0].any():
        raise ValueError(
            f"no rows have the statistics at position {task}: [X y]'[X y] is not positive "
            "semidefinite. Sum them all over the same rows, in float64"
        )
    noise = EPSILON * len(values) * max(values[-1], 1.0)
    kept = values > noise
    varies = scaled.diagonal() > noise
    return np.sqrt(values[kept])[:, None] * vectors.T[kept] * (size * varies)


def _shaped(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_floats(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match XtX, but has {array.shape}")
    return array
