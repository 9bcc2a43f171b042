"""The check of a sum of terms.

By Fenchel's inequality, w f(A x + c) >= <y, A x + c> - w f*(y / w) for any y. So no x costs less
than

    D(y) = sum_i <c_i, y_i> - w_i f_i*(y_i / w_i),    if  sum_i A_i' y_i = 0.

No floats meet that equation. So the check finds a ball around the witness's duals that holds an
exact one (`exact_dual`), and takes the least of D over that ball. A multiple of an exact dual is
exact too, so the ball is first shrunk into the conjugates' domains, if need be.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.evidence import Evidence, with_bound_of
from mtlopt.core.partition import Node, Partition
from mtlopt.linalg.affine import Point
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, scaled, total
from mtlopt.sums.algebra.enclosures import accurate_value
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.exact_dual import Ball, ExactDuals
from mtlopt.sums.proof.objective import WEIGHTING, Objective
from mtlopt.sums.proof.witness import Witness, own_copy

#: The gap below which twice the precision is not worth its time, unless a tolerance says so.
CLOSED = 1e-10
# Nor is it while rounding is a smaller share of the gap than this.
_NOTICEABLE = 0.125
_REMEDY = "drop nearly dependent columns, or ask for a larger tol"


class NullVector(NamedTuple):
    """The ravelled entry that it fixes at 0, and its ravelled positions and values by variable."""

    variable: str
    entry: int
    vector: dict[str, tuple[Array, Array]]


class Check:
    """Judges any number of witnesses for one form."""

    def __init__(self, form: Form) -> None:
        self._form, self.exact_duals = form, ExactDuals(form)
        self._floor = 0.0 if form.nonnegative else -math.inf

    def __call__(self, witness: Witness, tol: float = CLOSED) -> Evidence:
        try:
            with np.errstate(all="ignore"):  # garbage may overflow, and then proves nothing
                return self._checked(own_copy(self._form, witness), tol)
        except (np.linalg.LinAlgError, OverflowError):  # what LAPACK and fsum make of an overflow
            return Evidence()

    def _checked(self, witness: Witness, tol: float) -> Evidence:
        lower, upper = self._lower(witness, False), self._upper(witness, False)
        evidence = with_bound_of(lower, upper)
        if evidence.gap > tol and not evidence.exact_fit:
            gap = upper.objective - max(lower.dual.value, self._floor)
            gap = gap if upper.point else tol * abs(lower.dual.value)
            is_blurred = lower.dual.error > _NOTICEABLE * gap and lower.dual.value > self._floor
            if is_blurred or (lower.witness and lower.dual.value == -math.inf):
                lower = max(lower, self._lower(witness, True), key=lambda each: each.bound)
            if upper.primal.error > _NOTICEABLE * gap:
                upper = min(upper, self._upper(witness, True), key=lambda each: each.objective)
        if not lower.bound > self._floor:
            lower = self._trivial(lower)
        if upper.point and lower.bound == 0 and upper.witness.is_exact_fit():
            upper = replace(upper, exact_fit=True)
        return with_bound_of(lower, upper)

    def _trivial(self, lower: Evidence) -> Evidence:
        """What needs no duals. It keeps count of what rounding took from the given ones."""
        if not self._form.nonnegative:
            return Evidence()
        zeros = {s.name: np.zeros(s.argument.shape) for s in self._form.summands}
        lost = (
            lower.dual.value if any(s.function.relative_error for s in self._form.summands) else 0.0
        )
        return Evidence(dual=Rounded(max(lost, 0.0), max(lost, 0.0)), duals=zeros)

    def _lower(self, witness: Witness, is_accurate: bool) -> Evidence:
        if len(witness.duals) < len(self._form.summands):
            return Evidence()
        if (ball := self.exact_duals.ball(witness, is_accurate)) is None:
            return Evidence()
        if is_accurate and witness.point.keys() == self._form.shapes.keys():
            around = _linear_around(self._form, ball, witness.point)
            ball = ball._replace(linear=around) if around.error < ball.linear.error else ball
        excess = excess_of(self._form, ball)
        bound = _least(self._form, ball, excess) if excess < math.inf else Rounded(-math.inf)
        if 1 + CLOSED / 100 < excess < math.inf and math.isfinite(bound.value):
            bound = _unshrunk(self._form, ball, bound)
        duals = {name: y / excess for name, y in ball.duals.items()} if excess > 1 else ball.duals
        proof = replace(witness, duals=duals)
        return Evidence(dual=bound, duals=duals, witness=proof, aliased=_names(self._form, ball))

    def _upper(self, witness: Witness, is_accurate: bool) -> Evidence:
        if witness.point.keys() != self._form.shapes.keys():
            return Evidence()
        objective = Objective(self._form, witness, is_accurate)
        if not math.isfinite(objective.total.upper):
            return Evidence()
        terms: dict[str, float] = defaultdict(float)
        for summand in self._form.summands:
            terms[summand.term] += objective.values[summand].value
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


def excess_of(form: Form, ball: Ball) -> float:
    """What a ball must be divided by to lie in the conjugates' domains: at least 1."""
    gauges = [1.0]
    for s in (s for s in form.summands if not s.function.is_linear):
        operations = s.function.gauge_operations(ball.duals[s.name].size)
        gauge = s.function.gauge_within(*_per_weight(s, ball, 1.0))
        gauges.append(math.inf if math.isnan(gauge) else gauge * (1 + gamma(operations)))
    return max(gauges)


def _linear_around(form: Form, ball: Ball, point: Point) -> Rounded:
    """The sum of <A x + c, y>. For an exact dual it is that of <c, y>, but it cancels less."""
    x = {name: value.copy() for name, value in form.centred(point)[0].items()}
    for name, entry in ball.fixed:
        x[name].flat[entry] = 0.0
    parts = []
    for s in form.summands:
        (z, slip), y = accurate_value(s.argument, x, {}), ball.duals[s.name]
        moved = np.sum(slip * np.abs(y) + ball.radii.get(s.name, 0.0) * (np.abs(z) + slip))
        parts += [total(z * y), Rounded(0.0, UPWARD * float(moved))]
    return added(*parts)


def _least(form: Form, ball: Ball, excess: float) -> Rounded:
    """Of D over the ball, divided by `excess`."""
    if excess > 1 and any(s.function.is_linear for s in form.summands):
        return Rounded(-math.inf)  # a linear term's dual cannot shrink
    conjugates = [
        scaled(-s.weight, s.function.conjugate_within(*_per_weight(s, ball, excess)))
        for s in form.summands
        if not (s.function.is_norm or s.function.is_linear)  # whose conjugates are then 0
    ]
    linear = scaled(1 / excess, ball.linear)
    value, error = added(linear, Rounded(0.0, gamma(1) * abs(linear.value)), *conjugates)
    if not math.isfinite(value):  # outside a domain, or an overflow
        return Rounded(-math.inf)
    return Rounded(value, math.inf if math.isnan(error) else error + WEIGHTING * abs(value))


def _unshrunk(form: Form, ball: Ball, bound: Rounded) -> Rounded:
    """The same bound, with the cost of shrinking counted as rounding: the duals came scaled."""
    middle = _least(form, ball._replace(radii={}), 1 + CLOSED / 100).value
    if not (lost := middle - bound.value) > 0:
        return bound
    return Rounded(middle, bound.error + lost + gamma(2) * (abs(middle) + lost))


def _per_weight(summand: Summand, ball: Ball, excess: float) -> tuple[Array, Array]:
    divisor = summand.weight * excess
    y = ball.duals[summand.name] / divisor
    # Two roundings here, and three where a function adds the radius and divides by its own weights.
    return y, gamma(5) * np.abs(y) + ball.radii.get(summand.name, 0.0) / divisor


def _names(form: Form, ball: Ball) -> tuple[str, ...]:
    places = ((name, np.unravel_index(entry, form.shapes[name])) for name, entry in ball.aliased)
    return tuple(f"{name}[{', '.join(map(str, index))}]" for name, index in places)


def null_vectors(form: Form, witness: Witness) -> list[NullVector]:
    """Those of a witness that the check accepted, in the user's variables and without levels."""
    if witness.aliasing is None:
        return []
    free = ExactDuals(form).stages(witness.absorbs)[1]
    fixed, vectors = witness.aliasing
    lifted = {name: (N @ vectors).tocsc() for name, N in free.basis.items()}
    return [
        NullVector(
            *entry,
            {
                n: (V.indices[a:b], V.data[a:b])
                for n, V in lifted.items()
                for a, b in [V.indptr[k : k + 2]]
                if a < b
            },
        )
        for k in range(len(fixed))
        for entry in free.entries(fixed[k : k + 1])
    ]


class SupportSearch:
    """A partition of a row budget's supports. A part's bound is that of the sum on all its rows."""

    def __init__(self, form: Form) -> None:
        assert form.budget is not None
        rows, k = np.arange(form.budget.argument.shape[0]), form.budget.function.k  # type: ignore[attr-defined]
        self._form, self._aliased = form, dict[str, None]()
        self.partition = Partition(Node(rows[:0], rows, k), self._bound)

    def improved(self, evidence: Evidence) -> Evidence:
        """With the bound of the weakest part, if that is the better. The parts prove it."""
        weakest = self.partition.weakest
        if not evidence.bound < weakest.bound.lower < math.inf:
            return evidence
        return replace(
            evidence,
            dual=weakest.bound,
            duals={name: np.array(y) for name, y in weakest.witness.duals.items()},
            witness=self.partition.leaves,
            aliased=tuple(self._aliased),
        )

    def _bound(self, node: Node, witness: Witness) -> Rounded:
        evidence = check(self._form.restricted(node.allowed), witness)
        self._aliased |= dict.fromkeys(evidence.aliased)
        return evidence.dual
