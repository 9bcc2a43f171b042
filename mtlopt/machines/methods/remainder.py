"""A forecast of what the check will charge for all that a Nystrom basis misses of x'G x.

Let example i lie at the distance d_i from the span. If the signs of x are as if random, a group's
distance in `proof/groups.py` is the length of its x_i d_i. Examples of like |x_i| d_i are grouped,
m at a time, so the charge is about

    (sqrt(whole) + sqrt(parted / m))^2,    whole = q'|M| q,    parted = s'|M| s,

where q is the length of each task's x_i d_i, and s the sum of their sizes. The distances cost r^2
each. So all are measured only for the first few pivots, and a stratified sample updates them.

The signs are not quite random, since x also has the model's own smooth shape. No grouping removes
that part, which is extrapolated from the model's weights on its last pivots.
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.machines.algebra.nystrom_basis import NystromBasis

#: Smaller groups would cost more in calls than they save in kernel values.
SMALLEST_GROUP = 200
# Each stratum adds at least this part of the sample.
_STRATA_PER_SAMPLE = 24
# Groups that lie along exact contours of |x_i| d_i would add up coherently, so it is blurred.
_BLUR = 0.3
# What that adds to `parted`.
_BLURRED = 1.3
# The check's allowance for rounding, in units of the basis's own times (sum_i |x_i|)^2.
_ROUNDING = 3.0
_WINDOWS = (0.64, 0.8), (0.8, 1.0)


class Charge(NamedTuple):
    """The forecast for one x.

    Attributes:
        fixed: What no groups remove: rounding, and the model's own shape.
        longest: The size at which each task is one group.
    """

    whole: float
    parted: float
    fixed: float
    longest: int

    def at(self, size: float) -> float:
        if size >= self.longest:
            return self.whole
        return (math.sqrt(self.whole) + math.sqrt(self.parted / size)) ** 2

    def usable(self, allowed: float) -> float:
        """What `fixed` leaves of an allowance. Its forecast is too rough to give up on."""
        return max(allowed - self.fixed, allowed / 8)

    def group_size(self, allowed: float, share: Array | float = 1.0) -> Array:
        """The least that keeps a share of the charge within `allowed`; infinite if none does."""
        spare = np.sqrt(max(self.usable(allowed), 0.0) / np.asarray(share)) - math.sqrt(self.whole)
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.fmin(self.parted / spare**2, self.longest)
        return np.where(spare >= 0, np.maximum(size, SMALLEST_GROUP), math.inf)


class Trial(NamedTuple):
    """A sample, with its columns of L and its squared distances from the span.

    Attributes:
        stakes: Each one's share of `parted`'s root, with those that it stands for.
        shares: For each number of leading pivots, the charge as a multiple of that with all.
        wholes: For each, `whole` itself.
    """

    rows: Array
    columns: Array
    residual: Array
    stakes: Array
    shares: Array
    wholes: Array


class Remainder:
    """The examples' distances from a growing basis. They are stratified by the first ones.

    Attributes:
        first: The distances from the first basis.
        distances: The estimates for the latest one.
        correction: The factor by which checks have found the forecast too low.
    """

    def __init__(self, basis: NystromBasis, rng: np.random.Generator) -> None:
        self._examples, self._rng, self.correction = basis.examples, rng, 1.0
        self._rounding, self._diagonal = basis.rounding, np.abs(basis.examples.kernel_diagonal)
        self._shape = 0.0  # that part of the charge, as a share of `parted`
        self.measure(basis)
        self.first = self.distances.copy()
        self._least = np.sqrt(basis.jitter * self._diagonal + np.finfo(float).tiny)
        # Far outliers all miss nearly everything, and differ only in the little that is seen.
        seen = np.maximum(self._diagonal - self.first**2, self._least**2)
        exponents = np.frexp(self.first**2 / seen)[1]
        self._stratum = exponents - exponents.min()

    def measure(self, basis: NystromBasis) -> None:
        squares = basis.residual() + basis.jitter * self._diagonal
        self.distances = np.sqrt(squares + np.finfo(float).tiny)

    def charge(self, x: Array) -> Charge:
        e, sizes = self._examples, np.abs(x)
        form, terms = e.task_kernel.absolute_form, sizes * self.distances
        whole, parted = form(np.sqrt(e.task_sums(terms * terms))), form(e.task_sums(terms))
        rounding = _ROUNDING * self._rounding * form(e.task_sums(sizes * np.sqrt(self._diagonal)))
        return Charge(
            self.correction * whole,
            self.correction * _BLURRED * parted,
            rounding + self._shape * parted,
            int(e.task_sums(1.0 * (x != 0)).max()),
        )

    def extrapolate(self, x: Array, U: Array) -> None:
        """From a solution, as if the squared weights on further pivots fell geometrically."""
        e, rank = self._examples, U.shape[1] - 1
        squares = np.sum(U * (e.task_kernel @ U), axis=0)
        before, last = (squares[int(rank * a) : int(rank * b)].sum() for a, b in _WINDOWS)
        parted = e.task_kernel.absolute_form(e.task_sums(np.abs(x) * self.distances))
        if before > 0 and parted > 0:
            ratio = min(last / before, 0.5)
            # The tail is at most all that is missed, as it is where the pivots span everything.
            self._shape = min(last * ratio / (1 - ratio) / parted, 1.0)

    def groups(self, x: Array, size: float) -> Array:
        """Labels for groups of at most that size. The examples with no x have the label 0."""
        rows, labels = np.flatnonzero(x), np.zeros(len(x), np.intp)
        blur = np.exp(_BLUR * self._rng.standard_normal(len(rows)))
        rows = rows[np.argsort(np.abs(x[rows]) * self.distances[rows] * blur)]
        rows = rows[np.argsort(self._examples.task[rows], kind="stable")]
        counts = np.bincount(task := self._examples.task[rows])
        place = np.arange(len(rows)) - (np.cumsum(counts) - counts)[task]
        labels[rows] = 1 + place * np.ceil(counts / size)[task] // counts[task]
        return labels

    def tried(self, basis: NystromBasis, x: Array, count: int) -> Trial:
        """Measure about so many examples in another basis, and update the distances."""
        stratum, n = self._stratum, len(x)
        sizes = np.abs(x) + (np.abs(x).mean() / 10 or 1.0)
        self.distances[basis.pivots] = self._least[basis.pivots]
        terms, chance = sizes * self.distances, np.ones(n)
        if n > 2 * count:
            # Every stratum is seen, since a few outliers may hold most of the remainder.
            floors = count / _STRATA_PER_SAMPLE / np.maximum(np.bincount(stratum), 1)
            chance = np.minimum(terms * (count / terms.sum()) + floors[stratum], 1)
        rows = np.flatnonzero(self._rng.random(n) < chance)
        columns, diagonal = basis.columns(rows), self._diagonal[rows]
        squares = np.square(columns)
        residual = np.abs(diagonal - squares.sum(axis=1))
        measured = residual + basis.jitter * diagonal + np.finfo(float).tiny
        weights, own = sizes[rows] / chance[rows], stratum[rows]
        # A measured example stands for those of its stratum that were not drawn.
        before, after = (
            np.bincount(own, weights * (1 - chance[rows]) * values, stratum.max() + 1)
            for values in (self.distances[rows] ** 2, measured)
        )
        ratios = np.divide(after, before, out=np.ones(len(after)), where=before > 0)
        self.distances, self._rounding = self.distances * np.sqrt(ratios)[stratum], basis.rounding
        self.distances[rows] = np.sqrt(measured)
        # Without the later pivots, a stratum's mean square would be larger by their columns'.
        squares[:, :-1], squares[:, -1] = squares[:, 1:], measured
        sums = (weights * (own == np.arange(len(after))[:, None])) @ squares
        sums = np.cumsum(sums[:, ::-1], axis=1)[:, ::-1]
        roots = np.sqrt(np.bincount(own, weights, len(after))[:, None] * sums).sum(axis=0)
        # Tasks' residuals are as if independent, so M's diagonal weighs them.
        variances = self._examples.task_kernel.rough_diagonal[self._examples.task[rows]]
        wholes = np.cumsum(((variances * x[rows] ** 2 / chance[rows]) @ squares)[::-1])[::-1]
        stakes, shares = weights * np.sqrt(measured), (roots / roots[-1]) ** 2
        return Trial(rows, columns, residual, stakes, shares, wholes)
