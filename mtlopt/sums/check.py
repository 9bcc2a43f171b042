"""The check of a sum of terms.

By Fenchel's inequality, w f(A x + c) >= <y, A x + c> - w f*(y / w) for any y. So no x costs less
than

    D(y) = sum_i <c_i, y_i> - w_i f_i*(y_i / w_i),    if  sum_i A_i' y_i = 0.

No floats meet that equation. So the check finds a box around the witness's duals that holds an
exact one (`exact_dual`), and takes the least of D over that box. A multiple of an exact dual is
exact too, so the box is first divided by its gauge, which takes it into the conjugates' domains.
The upper bound is `objective`. Each is found again in twice the precision if rounding is a
noticeable part of the duality gap. Where no term can be negative, 0 is a bound as well.
With maxima, bounds or constants, the sum that is bounded is their Lagrangian (`branches`).

Only the upper bound is found whatever the time. A lower one that is not finished when it is due is
dropped whole, which leaves the floor: no part of it is used, and nothing half made is kept.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import check_time, dropped_when_due, in_time, seconds_left
from mtlopt.core.evidence import Coordinate, Evidence, with_bound_of
from mtlopt.core.partition import Node, Partition
from mtlopt.linalg.affine import Point
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, scaled, total
from mtlopt.sums.algebra.enclosures import accurate_value
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.branches import (
    AFFINE_PARTS,
    LEVELS,
    WEIGHTING,
    has_slack_variables,
    lagrangian,
    plainest_multipliers,
    with_constant,
)
from mtlopt.sums.proof.exact_dual import Enclosure, ExactDuals
from mtlopt.sums.proof.objective import Objective
from mtlopt.sums.proof.supports import on_part
from mtlopt.sums.proof.witness import Witness, own_copy

#: The gap below which twice the precision is not worth its time, unless a tolerance says so.
CLOSED = 1e-10
# Nor is it while rounding is a smaller share of the gap than this.
_NOTICEABLE = 0.125
_REMEDY = "drop nearly dependent columns, or ask for a larger tol"


class Check:
    """Judges any number of witnesses for one form."""

    def __init__(self, form: Form) -> None:
        self._form, self.exact_duals = form, ExactDuals(form)
        self._floor, self._with_slacks = self.floor().bound, has_slack_variables(form)

    def floor(self, lost: float = 0.0) -> Evidence:
        """What needs no duals. It keeps count of what rounding has `lost` from a better bound."""
        form = self._form
        if not form.nonnegative:
            return Evidence()
        zeros = {s.name: np.zeros(s.argument.shape) for s in form.summands}
        least = with_constant(form, plainest_multipliers(form), Rounded(lost, lost))
        return Evidence(dual=least, duals=zeros)

    def __call__(self, witness: Witness, tol: float = CLOSED) -> Evidence:
        try:
            with np.errstate(all="ignore"):  # garbage may overflow, and then proves nothing
                multipliers = np.array(witness.multipliers, dtype=float)
                plain = lagrangian(self._form, multipliers, self._with_slacks)
                own = replace(own_copy(self._form, witness), multipliers=multipliers)
                if plain is not None and plain is not self._form:
                    witness = replace(own_copy(plain, witness), multipliers=multipliers)
                    return self._checked(own, partial(self._lower, plain, witness, tol), tol)
                return self._checked(own, partial(self._lower, plain, own, tol), tol)
        except (np.linalg.LinAlgError, OverflowError):  # what LAPACK and fsum make of an overflow
            return Evidence()

    def _checked(self, witness: Witness, bound: Callable[[bool], Evidence], tol: float) -> Evidence:
        upper = self._upper(witness, False)
        lower = _unless_late(bound, False)
        evidence = with_bound_of(lower, upper)
        if evidence.gap > tol and not evidence.exact_fit:
            if not upper.point and self._form.bounds:  # rounding alone may be what breaks one
                upper = self._upper(witness, True)
            gap = upper.objective - max(lower.dual.value, self._floor)
            gap = gap if upper.point else tol * abs(lower.dual.value)
            is_rounding = lower.dual.error > _NOTICEABLE * gap and lower.dual.value > self._floor
            if is_rounding or (lower.witness and lower.dual.value == -math.inf):
                lower = max(lower, _unless_late(bound, True), key=lambda each: each.bound)
            if upper.primal.error > _NOTICEABLE * gap and seconds_left() > 0:
                upper = min(upper, self._upper(witness, True), key=lambda each: each.objective)
        if not lower.bound > self._floor:
            is_approximate = any(s.function.relative_error for s in self._form.summands)
            lost = lower.dual.value - self._floor if is_approximate else 0.0
            lower = self.floor(max(lost, 0.0))
        if upper.point and lower.bound == 0 and upper.witness.is_exact_fit():
            upper = replace(upper, exact_fit=True)
        return with_bound_of(lower, upper)

    def _lower(
        self, form: Form | None, witness: Witness, tol: float, is_accurate: bool
    ) -> Evidence:
        """`form` is the Lagrangian at the witness's multipliers."""
        if form is None or any(s.name not in witness.duals for s in form.summands):
            return Evidence()
        exact_duals = self.exact_duals if form is self._form else ExactDuals(form)
        if (box := exact_duals.enclosure(witness, is_accurate)) is None:
            return Evidence()
        check_time()
        if is_accurate and witness.point.keys() == form.shapes.keys():
            around = _linear_around(form, box, witness.point)
            box = box._replace(linear=around) if around.error < box.linear.error else box
        gauge = _gauge(form, box)
        bound = _dual_objective(form, box, gauge) if gauge < math.inf else Rounded(-math.inf)
        if 1 + max(tol, CLOSED) / 100 < gauge < math.inf and math.isfinite(bound.value):
            bound = _with_scaling_as_error(form, box, bound)
        duals = {name: y / gauge for name, y in box.duals.items()} if gauge > 1 else box.duals
        proof = replace(witness, duals=duals)
        if self._with_slacks:
            least = duals[AFFINE_PARTS] * (1 - gamma(4)) - box.radii.get(AFFINE_PARTS, 0.0)
            if not np.all(witness.multipliers <= least):
                return Evidence()
        # With slacks, the branches' constants are in the affine parts.
        bound = with_constant(self._form, witness.multipliers * (not self._with_slacks), bound)
        duals = {name: y for name, y in duals.items() if name not in (AFFINE_PARTS, LEVELS)}
        terms = np.array([branch.term for branch in self._form.branches], object)
        duals = {**duals, **{term: witness.multipliers[terms == term] for term in set(terms)}}
        return Evidence(dual=bound, duals=duals, witness=proof, aliased=box.aliased)

    def _upper(self, witness: Witness, is_accurate: bool) -> Evidence:
        if witness.point.keys() != self._form.shapes.keys():
            return Evidence()
        objective = Objective(self._form, witness, is_accurate)
        if not math.isfinite(objective.total.upper):
            return Evidence()
        terms: dict[str, float] = defaultdict(float)
        for summand in self._form.summands:
            terms[summand.term] += objective.values[summand].value
        terms |= {name: each.value for name, each in objective.totals.maxima.items()}
        worst = max(objective.values, key=lambda summand: objective.values[summand].error)
        maps = [outer for outer, _ in worst.argument.routes]
        is_uncentred = any(m.per_task for m in maps) and not any(m.intercepts for m in maps)
        centring = "centre the target and the columns" + " or use intercept=True" * is_uncentred
        cause = f"what makes up {worst.term} is far larger than its value: {centring}, {_REMEDY}"
        cause = getattr(worst.function, "reason", "") or cause
        return Evidence(
            objective.total,
            point=witness.point,
            cancellation=cause,
            terms=dict(terms),
            witness=objective,
            misses=objective.misses,
            charge=objective.charge,
        )


def check(form: Form, witness: Witness) -> Evidence:
    return Check(form)(witness)


def _unless_late(bound: Callable[[bool], Evidence], is_accurate: bool) -> Evidence:
    with dropped_when_due():
        check_time()
        return bound(is_accurate)
    return Evidence()


def _gauge(form: Form, box: Enclosure) -> float:
    """What a box must be divided by to lie in the conjugates' domains: at least 1."""
    gauges = [1.0]
    for s in (s for s in form.summands if not s.function.is_linear):
        y, radius = in_time(_per_weight(s, box, 1.0))
        if s.function.is_surely_inside(y, radius):
            continue
        own, operations = s.function.gauge_within(y, radius), s.function.gauge_operations(y.size)
        gauges.append(math.inf if math.isnan(own) else own * (1 + gamma(operations)))
    return max(gauges)


def _linear_around(form: Form, box: Enclosure, point: Point) -> Rounded:
    """The sum of <A x + c, y>. For an exact dual it is that of <c, y>, but it cancels less."""
    x = {name: value.copy() for name, value in form.centred(point)[0].items()}
    for name, position in box.fixed:
        x[name][position] = 0.0
    parts = []
    for s in form.summands:
        check_time()
        (z, error), y = accurate_value(s.argument, x, {}), box.duals[s.name]
        moved = np.sum(error * np.abs(y) + box.radii.get(s.name, 0.0) * (np.abs(z) + error))
        parts += [total(z * y), Rounded(0.0, UPWARD * float(moved))]
    return added(*parts)


def _dual_objective(form: Form, box: Enclosure, gauge: float) -> Rounded:
    """The least of D over the box divided by `gauge`."""
    if gauge > 1 and any(s.function.is_linear for s in form.summands):
        return Rounded(-math.inf)  # a linear term's dual cannot shrink
    conjugates = [
        _weighted(s, s.function.conjugate_within(*in_time(_per_weight(s, box, gauge))))
        for s in form.summands
        if not (s.function.is_norm or s.function.is_linear)  # whose conjugates are then 0
    ]
    linear = scaled(1 / gauge, box.linear)
    value, error = added(linear, Rounded(0.0, gamma(1) * abs(linear.value)), *conjugates)
    if not math.isfinite(value):  # outside a domain, or an overflow
        return Rounded(-math.inf)
    return Rounded(value, math.inf if math.isnan(error) else error + WEIGHTING * abs(value))


def _weighted(summand: Summand, conjugate: Rounded) -> Rounded:
    value, error = scaled(-summand.weight, conjugate)
    if summand.roundings and math.isfinite(value):
        error += gamma(summand.roundings) * (abs(value) + error)
    return Rounded(value, error)


def _with_scaling_as_error(form: Form, box: Enclosure, bound: Rounded) -> Rounded:
    """The same bound, with the cost of shrinking counted as rounding: the duals came scaled."""
    middle = _dual_objective(form, box._replace(radii={}), 1 + CLOSED / 100).value
    if not (lost := middle - bound.value) > 0:
        return bound
    return Rounded(middle, bound.error + lost + gamma(2) * (abs(middle) + lost))


def _per_weight(summand: Summand, box: Enclosure, gauge: float) -> tuple[Array, Array]:
    divisor = summand.weight * gauge
    y = box.duals[summand.name] / divisor
    # Two roundings here, and three where a function adds the radius and divides by its own weights.
    operations = 5 + summand.roundings
    return y, gamma(operations) * np.abs(y) + box.radii.get(summand.name, 0.0) / divisor


class SupportSearch:
    """A partition of a row budget's supports. `proof.supports` has the sum that bounds a part."""

    def __init__(self, form: Form) -> None:
        assert form.budget is not None
        rows, k = np.arange(form.budget.argument.shape[0]), form.budget.function.k  # type: ignore[attr-defined]
        self._form, self._aliased = form, dict[Coordinate, None]()
        self.partition = Partition(Node(rows[:0], rows, k), self._bound)

    def improved(self, evidence: Evidence) -> Evidence:
        """With the bound of the weakest part, if that is the better. The parts prove it."""
        weakest = self.partition.weakest
        if weakest.witness is None or not evidence.bound < weakest.bound.lower < math.inf:
            return evidence
        return replace(
            evidence,
            dual=weakest.bound,
            duals={name: np.array(y) for name, y in weakest.witness.duals.items()},
            witness=self.partition.leaves,
            aliased=tuple(self._aliased),
        )

    def _bound(self, node: Node, witness: Witness) -> Rounded:
        evidence = check(on_part(self._form, node), witness)
        self._aliased |= dict.fromkeys(evidence.aliased)
        return evidence.dual
