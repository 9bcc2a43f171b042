"""A few rows that stand in for many: they give every linear model the same squared loss.

With Z = [X y], the loss of w is |Z (w, -1)|^2, which depends on Z only through Z'Z. So the rows of
any R with R'R = Z'Z will do, and no solver has to know.

With the count and the mean, R factors the centred matrix, and its rows are spread around the mean
and weighted, which is all that an intercept needs. The stand-ins' loss s and the real loss q are
proved to satisfy |q - s| <= rho s + alpha for coefficients of any size, and the bound and the
objective both pay for that. Features count as dependent if the statistics vanish along their null
vector to within 256 u of the terms' sizes, or 16 u for QR factors. `to_cvxpy()` and instance files
hold the stand-ins as plain samples, so `save_instance` refuses statistics whose error may exceed a
millionth of the loss of predicting each task's mean.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array, as_floats
from mtlopt.data.triangles import Triangle

#: Each given sum is trusted to this share of the product of its columns' lengths: 256 u. A column
#: that is constant in a task rounds alike at every row, and NumPy's sum of 250 is off by 140 u.
SUM_ERROR = 128 * EPSILON
#: How far summed statistics may be from those of real rows, relative to their diagonal.
_SLACK = 1e-8


@dataclass(frozen=True, eq=False)
class Summary:
    """One task's rows Z = [X y], as their count, their mean and a factor of Z - mean.

    Where the mean is None, the factor is of Z itself and the count is unknown. Nothing here is
    trusted: a loss measures its stand-in rows against `sums` or `triangle`.

    Attributes:
        factor: With a row for each independent column of X.
        residual: The length of the part of y that X leaves unexplained, which the factor lacks.
        sums: As given: [1 X y]'[1 X y], or [X y]'[X y] without a mean.
        triangle: In place of the sums, where the rows themselves were reduced.
    """

    factor: Array
    residual: float = 0.0
    count: float = 0.0
    mean: Array | None = None
    sums: Array | None = None
    triangle: Triangle | None = None

    @classmethod
    def of_triangle(cls, triangle: Triangle) -> "Summary":
        R, d = triangle.R, len(triangle.origin) - 1
        mean, centred = triangle.origin + R[0, 1:] / R[0, 0], R[1:, 1:]
        size = np.hypot(np.linalg.norm(centred, axis=0), R[0, 0] * mean)[:d]
        Q, upper, _ = la.qr(centred[:, :d] / np.where(size > 0, size, 1.0), pivoting=True)
        rank = np.count_nonzero(np.abs(upper.diagonal()) > 4 * (d + 2) * EPSILON)
        turned = Q.T @ centred
        residual = float(np.linalg.norm(turned[rank:, d]))
        return cls(turned[:rank], residual, triangle.count, mean, triangle=triangle)

    @property
    def rank(self) -> int:
        """That of X, beside a column of ones if there is a mean. So many stand-ins differ in X."""
        return len(self.factor) + (self.mean is not None)

    def stand_ins(self) -> tuple[Array, Array]:
        """Rows and their weights. With a mean, they also keep the count and the column sums.

        The residual comes from rows that no linear model can tell apart, so rounding gives X no
        further direction with which to fit it.
        """
        unexplained = np.append(np.zeros(self.factor.shape[1] - 1), self.residual)
        if self.mean is None:
            rows = np.vstack([self.factor, unexplained]) if self.residual else self.factor
            return rows, np.ones(len(rows))
        k, root = self.rank, math.sqrt(self.count)
        rows = self.mean + la.helmert(k).T @ self.factor * (math.sqrt(k) / root)
        rows = np.vstack([rows + unexplained / root, rows - unexplained / root])
        return rows, np.full(2 * k, self.count / (2 * k))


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
        return [Summary(*_factor(gram[t], gram[t], t), sums=gram[t]) for t in range(T)]
    if not all(given):
        raise ValueError("counts, X_sums and y_sums go together: give all three or none")
    counts = _shaped(counts, "counts", (T,))
    sums = np.column_stack([_shaped(X_sums, "X_sums", (T, d)), _shaped(y_sums, "y_sums", (T,))])
    return [_centred(gram[t], counts[t], sums[t], t) for t in range(T)]


def _centred(gram: Array, count: float, sums: Array, task: int) -> Summary:
    whole = np.block([[count, sums], [sums[:, None], gram]])
    if count > 0:
        mean = sums / count
        return Summary(*_factor(gram - np.outer(sums, mean), gram, task), count, mean, whole)
    if whole.any():
        raise ValueError(f"counts[{task}] is {count:g}, which its other statistics contradict")
    return Summary(gram[:0], sums=whole)


def _factor(matrix: Array, gram: Array, task: int) -> tuple[Array, float]:
    """A factor and a residual. Rounding is judged against `gram`'s diagonal, column by column."""
    size = np.sqrt(np.abs(gram.diagonal()))
    unit = np.ldexp(1.0, np.frexp(size)[1])  # powers of two rescale exactly
    scaled = matrix / unit / unit[:, None]
    if np.abs(scaled - scaled.T).max() > _SLACK:
        raise ValueError(f"XtX[{task}] is not symmetric")
    if np.linalg.eigvalsh(scaled)[0] < -_SLACK * len(gram) or gram[size == 0].any():
        raise ValueError(
            f"no rows have the statistics at position {task}: [X y]'[X y] is not positive "
            "semidefinite. Sum them all over the same rows, in float64"
        )
    # Four sums make up the variance of a constant column.
    d, noise = len(gram) - 1, 4 * SUM_ERROR + len(gram) * EPSILON
    varies = np.flatnonzero(scaled.diagonal()[:d] > noise)
    factor = np.zeros((0, d + 1))
    if len(varies):
        upper, order, rank, _ = la.lapack.dpstrf(scaled[np.ix_(varies, varies)], tol=noise)
        columns, upper, factor = varies[order - 1], np.triu(upper[:rank]), np.zeros((rank, d + 1))
        factor[:, columns] = upper
        factor[:, d] = la.solve_triangular(upper[:, :rank], scaled[columns[:rank], d], trans="T")
    left = scaled[d, d] - factor[:, d] @ factor[:, d]
    return factor * unit, math.sqrt(max(left, 0.0)) * unit[d]


def _shaped(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_floats(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match XtX, but has {array.shape}")
    return array
