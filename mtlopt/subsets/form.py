"""The two objectives of CIP: the value of a point, and what a dual point proves of a node.

A bound is for the exact z-scores and the exact root of the similarity, so each error here includes
that of the matrices. Matrix norms are Frobenius norms. Neither objective is ever negative.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from mtlopt.arrays import EPSILON, Array, Matrix, frozen
from mtlopt.core.partition import Node, Part, node_of
from mtlopt.linalg.rounding import UNIT, Rounded, added, gamma, total
from mtlopt.subsets.algebra.dependence import Source
from mtlopt.subsets.algebra.factors import Targets, length
from mtlopt.subsets.algebra.standardized import Design
from mtlopt.subsets.proof.projection import orthogonal_point

# Below this, the error terms of a dual point would underflow.
_LEAST_SQUARE = 1e-260
DEPENDENT_COLUMNS = "some columns of X are almost dependent: drop the near repeats, or raise ridge"


class Minorant(NamedTuple):
    """By `theta`, a node's support costs at least `constant` plus its free features' `slopes`.

    That takes the `aliased` features to be exactly the combinations that they are to rounding.
    """

    constant: Rounded
    slopes: Array
    theta: Array
    aliased: tuple[int, ...] = ()

    def least(self, slots: int) -> Rounded:
        return added(self.constant, _sum(np.sort(self.slopes)[:slots]))

    def reduced_costs(self, slots: int) -> Array:
        """What `least` gains if a feature that it takes is left, or if another is taken."""
        last_in, first_out = np.sort(self.slopes)[slots - 1 : slots + 1]
        return np.maximum(self.slopes - last_in, first_out - self.slopes)


class RawFeatures(NamedTuple):
    """What a form was derived from, for its certificate. The default similarity is None."""

    X: Matrix
    labels: Array
    similarity: Array | None
    space: str = "class"


class Advice(Protocol):
    """A method's help with an enumeration. It can cost time or tightness, and never truth."""

    #: A support that is proved to cost this much needs no closer look.
    cutoff: float

    def dual_point(self, support: Array) -> Array: ...

    def guess_rows(self, K: Array, b: Array) -> Array: ...


class Handle(NamedTuple):
    """All that a method can do to the check's partition. `core.partition` has the first two.

    Attributes:
        prune: (key, theta, cutoff): raises a part's bound to what theta proves, and fixes each
            feature whose other choice is proved to cost the cutoff.
        exhaust: (key, advice): bounds each support of a part, yielding how many it has just done.
    """

    whole: Callable[[], Part]
    split: Callable[[int, int], list[Part]]
    prune: Callable[[int, Array, float], Part]
    exhaust: Callable[[int, Advice], Iterator[int]]


@dataclass(frozen=True, eq=False)
class _Selection:
    """A choice of k of the `candidates`, which are columns a_j of `design`.

    `single_costs` holds |a_j a_j' - S|^2 - |S|^2, for each feature's class profile. `noise` holds
    the features that are no candidates because they are constant to rounding, though not exactly.

    A method's copy has `begin`, which starts the check's partition after at most so much work to
    compress the form. It returns the form that dual points are then for, and the handle.
    """

    design: Design
    candidates: Array
    k: int
    single_costs: Array
    source: Source
    noise: Array
    begin: "Callable[[float], tuple[Form, Handle]] | None" = field(default=None, kw_only=True)

    @property
    def n_features(self) -> int:
        return self.design.shape[1]

    @property
    def root(self) -> Node:
        return node_of(self.candidates[:0], self.candidates, self.k)


@dataclass(frozen=True, eq=False)
class Regression(_Selection):
    """|AW - B|^2 / 2 + lam sum_j |w_j| + ridge |W|^2 / 2, with at most k non-zero rows w_j.

    A further feature never hurts, so a proof need only cover the supports of exactly k. The part of
    B that `targets` omits can only add to the optimum, so a bound ignores it.
    """

    targets: Targets
    lam: float
    ridge: float
    kind: Literal["regression"] = "regression"

    @property
    def dual_shape(self) -> tuple[int, ...]:
        return self.targets.matrix.shape

    @cached_property
    def correlations(self) -> Array:
        """B'A: a column for each feature."""
        return frozen(self.design.correlate(self.targets.matrix))

    @cached_property
    def target_squares(self) -> float:
        """|B|^2, summed pairwise."""
        return total(self.targets.matrix**2).value

    @cached_property
    def target_size(self) -> float:
        """At least |B|, computed or exact."""
        return length(self.targets.matrix) + self.targets.error

    def admits(self, support: Array) -> bool:
        return len(support) <= self.k

    def value(self, support: Array, rows: Array) -> tuple[Rounded, bool]:
        """The cost of the W with these rows, and whether it is an exact fit."""
        B, error, null_space, omitted = self.targets
        residual = B - self.design.columns(support) @ rows
        squares = np.einsum("jc,jc->j", rows, rows)
        # The exact residual is within `radius`: B's error, and each row times a column's.
        per_unit, size = self.design.product_error(len(support)), float(np.sqrt(squares).sum())
        radius = error + per_unit * size + gamma(1) * length(residual)
        in_null_space = self.design.longest * math.sqrt(len(support)) * length(rows @ null_space)
        moved = radius * (length(residual) + radius / 2) + omitted * (in_null_space + omitted / 2)
        penalties = total(self.lam * np.sqrt(squares) + self.ridge / 2 * squares, B.shape[1] + 4)
        cost = added(total(residual**2 / 2), penalties, Rounded(0.0, moved))
        return cost, self._is_exact_fit(residual, rows, penalties.value)

    def _is_exact_fit(self, residual: Array, rows: Array, penalties: float) -> bool:
        """Each column of B is judged by its own length, which no W and no other column inflates."""
        B, error, _, omitted = self.targets
        own, per_unit = np.einsum("ic,ic->c", B, B), self.design.product_error(len(rows))
        left = np.einsum("ic,ic->c", residual, residual) + 2 * penalties
        # Zero is the error of k rows as long as the column.
        if (left > (self.k * per_unit) ** 2 * own).any():
            return False
        # Nor may A W's error hide a loss that would show in the last digit of that squared length,
        # or B's error more than the eigenvalues' rounding in a similarity of that size.
        is_modest = (per_unit * np.abs(rows).sum(axis=0)) ** 2 <= EPSILON * own
        is_known = (error + omitted) ** 2 <= gamma(4 * (len(own) + 3) ** 3) * own
        return bool(np.all(is_modest & is_known))

    def minorant(self, node: Node, theta: Array) -> Minorant:
        if not (self.lam or self.ridge):
            return self._projection(node)
        proved, e = [self._penalised(node, theta)], self.design.product_error(len(theta))
        # That loses about e^2 / ridge, or e / lam. To drop such penalties may lose less.
        if self.ridge < e and self.lam < math.sqrt(e) * self.target_size:
            proved.append(self._projection(node))
            proved.sort(key=lambda minorant: minorant.least(node.slots).lower)
        return proved[-1]

    def _penalised(self, node: Node, theta: Array) -> Minorant:
        """<theta, B> - |theta|^2 / 2 - sum_j (|a_j'theta| - lam)_+^2 / (2 ridge), at a good scale.

        Weak duality gives it for any theta. At ridge = 0 it needs every |a_j'theta| <= lam.
        """
        allowed, n_inside = node.allowed, len(node.inside)
        alignment, squared = self._products(theta)
        if not (alignment > 0 and squared > _LEAST_SQUARE):
            return Minorant(Rounded(0.0), np.zeros(len(node.free)), 0 * theta)
        if 8 * len(allowed) < self.n_features:
            products = self.design.restricted(allowed).correlate(theta)
        else:
            products = self.design.correlate(theta).take(allowed, axis=1)
        # Raised by their own error, and by enough for the two roundings of `t * lengths` below.
        radius = self.design.product_error(sum(theta.shape) + 4) * math.sqrt(squared)
        lengths = np.sqrt(np.einsum("cj,cj->j", products, products)) + radius
        # Any scale t >= 0 is valid. The bound's slope in t is the least of some lines, one for each
        # number of features above lam, so the best t is the least of their roots.
        listed = lengths.tolist()
        largest = listed[:n_inside] + sorted(listed[n_inside:], reverse=True)[: node.slots]
        t, rise, fall = alignment / squared, self.ridge * alignment, self.ridge * squared
        for each in sorted(largest, reverse=True):
            rise, fall = rise + self.lam * each, fall + each**2
            t = min(t, rise / fall)
        if self.ridge:
            slopes = np.maximum(t * lengths - self.lam, 0) ** 2 * (-(1 + gamma(8)) / 2 / self.ridge)
        else:
            slopes, t = np.zeros(len(allowed)), min(t, self.lam / max(listed, default=radius))
        constant = added(self._gain(alignment, squared, t), _sum(slopes[:n_inside]))
        return Minorant(constant, slopes[n_inside:], t * theta)

    def _products(self, theta: Array) -> tuple[float, float]:
        return float(np.vdot(theta, self.targets.matrix)), float(np.vdot(theta, theta))

    def _gain(self, alignment: float, squared: float, t: float) -> Rounded:
        """<t theta, B> - |t theta|^2 / 2, from those two products. Each sums m c terms."""
        size, share = t * math.sqrt(squared), gamma(self.targets.matrix.size + 4)
        error = size * (self.targets.error + share * (self.target_size + size))
        return Rounded(t * (alignment - t * squared / 2), error)

    def _projection(self, node: Node) -> Minorant:
        """The same bound at the residual of least squares on all a node's allowed features.

        A column that is dependent to rounding costs its penalty's conjugate. With no penalty it is
        aliased, which is the check's one convention.
        """
        allowed, is_free = node.allowed, not (self.lam or self.ridge)
        point = orthogonal_point(self.design, self.source, allowed, self.targets.matrix, is_free)
        slopes, n_inside = np.zeros(len(allowed)), len(node.inside)
        gain = self._gain(*self._products(point.theta), 1.0)
        error = gain.error + point.radius * (self.target_size + length(point.theta) + point.radius)
        excess = np.maximum(point.correlations * (1 + gamma(4)) - self.lam, 0)
        if not error < gain.value or (excess.any() and not self.ridge):
            # The bound 0 always holds.
            return Minorant(
                Rounded(abs(gain.value), abs(gain.value)), slopes[n_inside:], point.theta
            )
        if excess.any():
            slopes[point.rest] = excess**2 * (-(1 + gamma(8)) / 2 / self.ridge)
        constant = added(Rounded(gain.value, error), _sum(slopes[:n_inside]))
        aliased = tuple(allowed[point.rest].tolist()) if point.are_aliased else ()
        return Minorant(constant, slopes[n_inside:], point.theta, aliased)


@dataclass(frozen=True, eq=False)
class Criterion(_Selection):
    """|S - sum_{j in J} a_j a_j'|^2 over supports J of exactly k features."""

    similarity: Array
    similarity_error: float
    kind: Literal["criterion"] = "criterion"

    @property
    def dual_shape(self) -> tuple[int, ...]:
        return self.similarity.shape

    @cached_property
    def magnitude(self) -> float:
        """At least |S| + sum_j |a_j a_j'|, for any support."""
        return length(self.similarity) + self.similarity_error + self.k * self.design.longest**2

    @cached_property
    def residual_error(self) -> float:
        """The error of any residual: that of S, of each a_j a_j', and of their sum."""
        products = 2 * self.k * self.design.longest * self.design.error
        return self.similarity_error + products + gamma(self.k + 1) * self.magnitude

    def admits(self, support: Array) -> bool:
        return len(support) == self.k and bool(np.isin(support, self.candidates).all())

    def residual(self, support: Array) -> Array:
        chosen = self.design.columns(support)
        return self.similarity - chosen @ chosen.T

    def value(self, support: Array, rows: Array) -> tuple[Rounded, bool]:
        """The cost of a support, which has no rows, and whether it is an exact fit."""
        residual = self.residual(support)
        moved = Rounded(0.0, self.residual_error * (2 * length(residual) + self.residual_error))
        is_small = length(residual) <= self.residual_error and self._is_rounding(residual, support)
        return added(total(residual**2), moved), is_small

    def _is_rounding(self, residual: Array, support: Array) -> bool:
        """Whether each entry is within the rounding of its own terms, and of their profiles."""
        sizes = np.abs(self.design.columns(support))
        own, sums = np.abs(self.similarity) + sizes @ sizes.T, sizes.sum(axis=1)
        allowed = gamma(self.k + 8) * own + self.design.error * np.add.outer(sums, sums)
        return bool(np.all(np.abs(residual) <= allowed))

    def minorant(self, node: Node, theta: Array) -> Minorant:
        """|R|^2 >= 2 <theta, R> - |theta|^2, and R is linear in the support's indicator."""
        A, size = self.design.columns(node.free), length(theta)
        constant = total(theta * (2 * self.residual(node.inside) - theta), 2)
        # The second term is the rounding of the slopes of up to k features.
        error = self.residual_error + gamma(2 * len(theta)) * self.magnitude
        moved = Rounded(0.0, 2 * size * error)
        return Minorant(added(constant, moved), -2 * (A * (theta @ A)).sum(axis=0), theta)


Form: TypeAlias = Regression | Criterion


def _sum(slopes: Array) -> Rounded:
    value = math.fsum(slopes.tolist())
    return Rounded(value, UNIT * abs(value))
