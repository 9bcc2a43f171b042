"""Moving a point inside the bounds on sums of terms, and making multipliers exact.

Each bound's excess g is convex. So if g(x) > 0 >= g(p), then g <= 0 from the share
g(x) / (g(x) - g(p)) of the way to p onward. The p that are tried first are multiples of x, which
keep its zeros and its rank. The last is a point known to be inside: a Slater point.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.linalg.affine import Point
from mtlopt.sums.form import Form
from mtlopt.sums.proof.objective import Objective

# How far along each direction to look for a point inside: near ones give the least move.
_NEAR, _FAR = (1e-8, 1e-5, 1e-2), (1e-8, 1e-5, 1e-2, 1.0)
# Twice the precision is worth its time where rounding is this share of a bound's limit.
_NOTICEABLE = 1e-10
_RETRIES = 4


class Bounds:
    """`settled` moves a point onto the other constraints, and `valued` is the check's reading.

    Attributes:
        inside: A point that meets every constraint, with slack in the bounds if there is any.
    """

    def __init__(
        self,
        form: Form,
        settled: Callable[[Point], Point | None],
        valued: Callable[[Point, bool], Objective],
    ) -> None:
        self._settled, self._valued = settled, valued
        self._limits = np.abs([math.fsum(form.branches[k].constants) for k in form.bounds])
        self.inside: Point | None = None

    def excesses(self, x: Point) -> Array:
        """At least each bound's sum less its limit."""
        for is_accurate in (False, True):
            found = self._valued(x, is_accurate).totals.excesses.values()
            if all(e.error <= _NOTICEABLE * c for e, c in zip(found, self._limits, strict=True)):
                break
        return np.nan_to_num([excess.upper for excess in found], nan=np.inf, posinf=np.inf)

    def repaired(self, x: Point) -> Point | None:
        if not len(self._limits) or (before := self.excesses(x)).max() <= 0:
            return x
        for direction, lengths in self._directions(x):
            for length in lengths:
                point, after = self._moved(x, direction, length)
                if after.max() <= 0:
                    with np.errstate(invalid="ignore"):
                        share = np.max(before[before > 0] / (before - after)[before > 0])
                    return self._nearest(x, direction, share * length, length) or point
                if np.any((after >= before) & (before > 0) & (after < np.inf)):
                    break  # it only rises from here
        return self.inside

    def _directions(self, x: Point) -> Iterator[tuple[Point, tuple[float, ...]]]:
        yield {name: -value for name, value in x.items()}, _NEAR
        yield x, _NEAR
        if self.inside is not None:
            yield {name: (self.inside[name] - x[name]) * (x[name] != 0) for name in x}, _NEAR
            yield {name: self.inside[name] - x[name] for name in x}, _FAR

    def _moved(self, x: Point, direction: Point, length: float) -> tuple[Point | None, Array]:
        point = self._settled({name: x[name] + length * direction[name] for name in x})
        return point, self.excesses(point) if point else np.full(len(self._limits), np.inf)

    def _nearest(self, x: Point, direction: Point, least: float, most: float) -> Point | None:
        """Rounding may ask for a little more than convexity does."""
        for length in (1.01 * least + 4 * EPSILON) * 4.0 ** np.arange(_RETRIES):
            if length < most and (found := self._moved(x, direction, length))[1].max() <= 0:
                return found[0]
        return None


def exact_multipliers(form: Form, given: Array | None) -> Array:
    """None is negative, and each maximum's are whole multiples of 2^-52 that sum to 1."""
    multipliers = np.maximum(
        np.zeros(len(form.branches)) if given is None else np.nan_to_num(given), 0.0
    )
    for own in form.maxima.values():
        shares = multipliers[own] if multipliers[own].any() else np.ones(len(own))
        shares = np.floor(shares / shares.sum() / EPSILON) * EPSILON
        shares[shares.argmax()] += 1 - shares.sum()
        multipliers[own] = shares
    return multipliers


def magnitudes(form: Form) -> dict[int | None, float]:
    """A guess at the size of each branch, and under None of the objective, in their own units."""
    rng, zero = np.random.default_rng(0), form.zeros()
    usual = {
        name: form.sizes[name] * rng.standard_normal(shape) / math.sqrt(shape[0])
        for name, shape in form.shapes.items()
    }
    sizes: dict[int | None, float] = dict.fromkeys([None, *range(len(form.branches))], 0.0)
    for s in (s for s in form.summands if not s.function.indicator):
        values = (abs(s.function.value(s.argument(x))) for x in (zero, usual))
        sizes[s.branch] += s.weight * next((v for v in values if 0 < v < math.inf), 0.0)
    sizes[None] += sum(max(sizes[k] for k in own) for own in form.maxima.values())
    return {branch: size or 1.0 for branch, size in sizes.items()}
