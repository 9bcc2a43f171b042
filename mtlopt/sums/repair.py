"""From a method's proposal for a sum of terms, to a witness that the check is likely to accept.

For the duals:

1. each is moved into the cone of its conjugate's domain;
2. they are projected off the directions that no penalty absorbs;
3. the penalties' duals absorb what remains of their sum;
4. all are scaled by one factor, into their conjugates' domains.

A linear term's dual cannot be scaled. Then the last step moves toward a point inside the domains.
Nor does scaling take a dual into a semidefinite cone: there, projections alternate with 2 and 3.
With maxima or bounds, the duals are those of the Lagrangian at the proposed multipliers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.clock import check_time, dropped_when_due, due, in_time
from mtlopt.core.driver import SHARE_OF_VALUE
from mtlopt.errors import InfeasibleError
from mtlopt.linalg.affine import Point
from mtlopt.linalg.rounding import gamma
from mtlopt.sums.feasibility.bounds import Bounds, exact_multipliers
from mtlopt.sums.feasibility.constraints import Feasibility
from mtlopt.sums.feasibility.costs import seconds_to_judge
from mtlopt.sums.feasibility.dual_residual import Absorber, Absorbers, Allocation
from mtlopt.sums.feasibility.one_sided import moved_inside, one_sided_bounds
from mtlopt.sums.feasibility.orthogonality import Projection, Sizes
from mtlopt.sums.feasibility.points import uncentred
from mtlopt.sums.feasibility.task_projection import projection_for
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.basic_duals import BasicDuals
from mtlopt.sums.proof.branches import AFFINE_PARTS, has_slack_variables, lagrangian
from mtlopt.sums.proof.exact_dual import ExactDuals
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.rays import constraints_of, proof_of_conflict
from mtlopt.sums.proof.witness import Witness

# In shares of an entry's size, a slack that is clear; and of the cost, a gap that is.
_SLACK, _NOTICEABLE = 1e-3, 1e-9
# The share of a multiplier that is left for rounding, at each attempt.
_MARGINS = 1e-11, 1e-10, 1e-8, 1e-7
_RETRACTIONS = 12

Plan = tuple[Allocation, Projection]


class Conflict(InfeasibleError):
    """`ray` is the witness for the constraints alone that the check accepted."""

    ray: Witness


class Proposal(NamedTuple):
    """A point in the form's variables, and duals by summand. Neither need be feasible.

    Hidden variables may be left out. So may a dual, which is then the gradient at the point.
    Each branch has a multiplier, which the duals of its summands include.
    """

    x: Point
    duals: Point = MappingProxyType({})
    multipliers: Array | None = None


class Balanced(dict[str, Array]):
    """Duals whose method vouches for their zero sum, which spares the repair a product with X."""


class Repair:
    """It keeps its factorisations from one proposal to the next.

    Args:
        lend: The free directions that some masks leave, from a check that needs them anyway.
    """

    def __init__(self, form: Form, lend: Callable[[Point], FreeDirections] | None = None) -> None:
        self.form = form
        self.feasibility = Feasibility(form, partial(_refuse_if_proved, form))
        self.hidden = self.feasibility.hidden
        self.bounds = Bounds(form, self.feasibility.settled, self.feasibility.valued)
        exact = self._exact = ExactDuals(form)
        self._lend = lend or (lambda basic: exact.structure(basic)[1])
        self._plans: dict[bytes, Plan] = {}
        self._inside: list[Point] = []

    @property
    def suspicion(self) -> str:
        return self.feasibility.suspicion

    @suspicion.setter
    def suspicion(self, cause: str) -> None:
        self.feasibility.suspicion = cause

    @property
    def has_feasible_point(self) -> bool:
        return (self.bounds.inside if self.form.bounds else self.feasibility.fallback) is not None

    def find_any(self) -> None:
        """Look hard for a feasible point, and refuse constraints that are proved to have none."""
        self.feasibility.find_any()
        if self.feasibility.fallback is not None:
            self.feasibility.suspicion = ""

    def witness(self, proposal: Proposal, fixes_aliased: bool = False) -> Witness:
        """With `fixes_aliased`, the point may move until its dependent variables are zero."""
        if not all(np.isfinite(value).all() for value in proposal.x.values()):
            return Witness({})
        # A method may have added variables for itself.
        own = {name: value for name, value in proposal.x.items() if name in self.form.shapes}
        x = self._feasible(own)
        near = x or self.hidden.completed(own)
        repair, witness = (
            self._of_lagrangian(near, proposal)
            if self.form.branches
            else (self, self.duals(near, proposal.duals))
        )
        if x is None:
            return witness
        if fixes_aliased and witness.aliasing is not None:
            (plan,) = repair._plans.values()
            moved = plan[1].without_aliased({**repair.form.zeros(), **x})
            x = self._feasible({name: moved[name] for name in x}) or x
        return replace(witness, point=uncentred(self.form, x), anchors=self.feasibility.anchors(x))

    def duals(self, x: Point, given: Point) -> Witness:
        """Duals that sum to zero and lie in their domains, as nearly as can be managed."""
        # The point's value is found next, however late. Duals that leave no time for it are no use.
        spare = SHARE_OF_VALUE * seconds_to_judge(self.form) if due() < math.inf else 0.0
        with dropped_when_due(spare):
            check_time()
            return self._duals(x, given)
        return Witness({})

    def _duals(self, x: Point, given: Point) -> Witness:
        form, duals, sizes = self.form, {}, dict[str, Array | float]()
        if not form.has_conjugates:
            return Witness({})
        for s in form.summands:
            y = given[s.name] if s.name in given else s.weight * s.function.gradient(s.argument(x))
            y = s.weight * s.function.gradient(y) if s.function.is_linear else y
            if not np.isfinite(y).all():
                return Witness({})
            is_set = s.function.extended_valued
            sizes[s.name] = np.maximum(form.size_of(s), np.abs(s.argument(x))) if is_set else np.inf
            duals[s.name] = in_time(s.function.zero_sum(s.function.admissible(y, sizes[s.name])))
        duals |= self._complementary(x, duals)
        cones = [summand for summand in form.summands if summand.function.cone]
        if cones or (witness := self._by_one_sided_bounds(duals, sizes)) is None:
            plan = in_time(self.plan(duals))
            witness = self._summing_to_zero(duals, sizes, plan, given)
            self._one_sided = []  # to try them again would drop this costly plan
            if any(summand.function.is_linear for summand in form.summands):
                if cones:
                    return self._retracted(witness, form.summands, sizes, plan)
                return self._moved_inside(witness, sizes, plan)
            if cones:
                witness = self._retracted(witness, cones, sizes, plan)
        if not 1 < (gauge := self._gauge(witness.duals, if_outside=True)) < math.inf:
            return witness
        return replace(witness, duals={name: y / gauge for name, y in witness.duals.items()})

    def take_over(self, earlier: "Repair") -> None:
        """The plan for the same sum at other weights, unless its projection reads one of those."""
        pairs = zip(self.form.summands, earlier.form.summands, strict=True)
        changed = {own.name for own, other in pairs if own.weight != other.weight}
        if earlier._plans:
            self._absorbers = Absorbers(self.form, earlier._absorbers)
        plans, earlier._plans = earlier._plans, {}
        self._plans = {
            k: plan for k, plan in plans.items() if changed.isdisjoint(plan[1].free.shapes)
        }

    def forget(self) -> None:
        """Let the next dual find its own basis of the free directions."""
        self._plans = {}

    def plan(self, duals: Point | None = None, bounds: Sequence[Absorber] = ()) -> Plan:
        """Who absorbs what beside duals of this size; without them, wherever anything can."""
        masks = self._absorbers.masks(duals) + [bound.capacity > 0 for bound in bounds]
        if (key := b"".join(mask.tobytes() for mask in masks)) not in self._plans:
            allocation = Allocation(self.form, [*self._absorbers.each, *bounds], masks)
            free = self._lend(allocation.basic)
            self._plans = {key: (allocation, projection_for(self.form, free, allocation))}
        return self._plans[key]

    @cached_property
    def _absorbers(self) -> Absorbers:
        return Absorbers(self.form)

    def _of_lagrangian(self, x: Point, proposal: Proposal) -> tuple["Repair", Witness]:
        """Two things may call for other multipliers than the proposed ones, and another attempt.

        With slacks they are duals themselves, and the weights must stay below them. And beside a
        linear term no dual can shrink, but a bound's multiplier can rise.
        """
        form, duals, with_slacks = self.form, {**proposal.duals}, has_slack_variables(self.form)
        wanted = exact_multipliers(form, proposal.multipliers)
        for margin in _MARGINS:
            duals[AFFINE_PARTS], multipliers = wanted, (1 - margin * with_slacks) * wanted
            if (plain := lagrangian(form, multipliers, with_slacks)) is None:
                return self, Witness({})
            repair = Repair(plain)
            witness = repair.duals({**plain.zeros(), **x}, _each_inside(plain, duals))
            if not (duals := {**witness.duals}):
                break
            if with_slacks:
                wanted = np.maximum(duals[AFFINE_PARTS], 0.0)
                if np.all(multipliers <= (1 - margin / 2) * wanted):
                    break
                continue
            wanted = multipliers.copy()
            for s in form.summands if any(s.function.is_linear for s in plain.summands) else ():
                if s.branch in form.bounds and s.name in duals and not s.function.is_linear:
                    least = s.function.gauge(duals[s.name] / s.weight)
                    if multipliers[s.branch] < (1 + margin / 2) * least < math.inf:
                        wanted[s.branch] = max(wanted[s.branch], (1 + 100 * margin) * least)
            if np.array_equal(wanted, multipliers):
                break
        return repair, replace(witness, multipliers=multipliers)

    def _feasible(self, given: Point) -> Point | None:
        x = self.feasibility.settled(given)
        return x and self.bounds.repaired(x)

    def _complementary(self, x: Point, duals: Point) -> Iterator[tuple[str, Array]]:
        """A box's duals, less any that are noticeable where the point is far from its edges."""
        form = self.form
        boxes = [s for s in self.feasibility.constraints if s.function.bounds]
        others = (s for s in form.summands if boxes and not s.function.extended_valued)
        cost = sum(np.sum(np.abs(duals[s.name]) * form.size_of(s)) for s in others)
        for s in boxes if cost else ():
            y, slack = duals[s.name], _SLACK * form.size_of(s)
            if (edges := s.function.active_bounds(s.argument(x), slack)) is not None:
                yield s.name, y * (edges | (np.abs(y) * slack <= _NOTICEABLE * cost))

    def _by_one_sided_bounds(self, duals: Point, sizes: Sizes) -> Witness | None:
        """With those absorbing what would be many free directions; None unless they can."""
        if not (bounds := self._one_sided):
            return None
        witness = self._summing_to_zero(duals, sizes, self.plan(duals, bounds))
        for bound in (bound for bound in bounds if bound.summand.name in witness.basic):
            basic = witness.basic[bound.summand.name]
            if (inside := moved_inside(self.form, bound, basic, witness.duals)) is None:
                return None
            witness = replace(witness, duals=inside)
        return witness

    @cached_property
    def _one_sided(self) -> list[Absorber]:
        return one_sided_bounds(self.form)

    def _summing_to_zero(
        self, duals: Point, sizes: Sizes, plan: Plan, given: Point | None = None
    ) -> Witness:
        allocation, projection = plan
        witness = replace(projection.witness(duals, sizes), basic=allocation.basic)
        if isinstance(given, Balanced) and all(
            name in given and np.linalg.norm(y - given[name]) <= gamma(64) * np.linalg.norm(y)
            for name, y in witness.duals.items()
        ):
            return witness
        check_time()
        return replace(witness, duals=allocation.absorbed(witness.duals))

    def _gauge(
        self, duals: Point, radii: Point = MappingProxyType({}), *, if_outside: bool = False
    ) -> float:
        """The largest gauge within some radii, allowing for its rounding here and in the check."""
        gauges = [0.0]
        for s in (s for s in self.form.summands if not s.function.is_linear):
            check_time()
            y, f = duals[s.name] / s.weight, s.function
            if if_outside and f.is_surely_inside(y, np.zeros(())):
                continue
            own = f.gauge_within(y, radii[s.name] / s.weight) if s.name in radii else f.gauge(y)
            gauges.append(own * (1 + gamma(2 * f.gauge_operations(y.size))))
        return max(gauges)

    def _moved_inside(self, witness: Witness, sizes: Sizes, plan: Plan) -> Witness:
        """Toward a dual inside the domains, until the check's box is inside them too."""
        for _ in range(3):  # a move changes the box a little
            if (box := self._exact.enclosure(witness, is_accurate=True)) is None:
                break
            duals, radii = witness.duals, {name: 2 * each for name, each in box.radii.items()}
            if self._gauge(duals, box.radii) <= 1:
                self._inside = self._inside or [duals]
                break
            if not (gauge := self._gauge(duals, radii)) < math.inf:
                break
            known = [*self._inside, *self._inner(duals, sizes, gauge, plan)]
            self._inside = [inner := min(known, key=lambda y: self._gauge(y, radii))]
            if not (least := self._gauge(inner, radii)) < 1:
                break
            # A gauge is convex, so this share of the way from there is still inside.
            share = (1 - least) / (gauge - least)
            mixed = {name: y + (1 - share) * (inner[name] - y) for name, y in duals.items()}
            witness = self._summing_to_zero(mixed, sizes, plan)
        return witness

    def _retracted(
        self, witness: Witness, summands: Sequence[Summand], sizes: Sizes, plan: Plan
    ) -> Witness:
        """Alternating projections on the domains and on a zero sum, ever more over-relaxed.

        A dual that absorbs the residual would take back its own move, so later ones have none.
        """
        for count in range(1, _RETRACTIONS):
            if (box := self._exact.enclosure(witness, is_accurate=True)) is None:
                break
            moved = {}
            for s in (s for s in summands if not s.function.is_linear):
                # A congruence keeps the cone, and lets one depth suit entries in unlike units.
                own = self.form.diagonals.get(s.argument.mix[0][0]) if s.argument.mix else None
                unit = s.weight / (
                    np.sqrt(own * own[:, None]) if s.function.cone and own is not None else 1
                )
                y = witness.duals[s.name] / unit
                radius = gamma(16) * np.abs(y) + 2 * box.radii.get(s.name, 0.0) / unit
                if (inside := s.function.retracted(y, radius, 2.0**count)) is not None:
                    moved[s.name] = unit * inside
            if not moved:
                break
            plan = plan if moved.keys().isdisjoint(witness.basic) else self._by_projection
            witness = self._summing_to_zero({**witness.duals, **moved}, sizes, plan)
        return witness

    def _inner(self, duals: Point, sizes: Sizes, gauge: float, plan: Plan) -> Iterator[Point]:
        """Shrink the duals, and let the penalties make up the sum; or else the loss."""
        other = self._by_projection
        for factor, its_plan in (1e-3, plan), (0.5, other), (0.99, other):
            shrunk = {
                s.name: duals[s.name] * (1.0 if s.function.is_linear else factor / gauge)
                for s in self.form.summands
            }
            yield self._summing_to_zero(shrunk, sizes, its_plan).duals

    @cached_property
    def _by_projection(self) -> Plan:
        free = FreeDirections(self.form, BasicDuals(self.form, {}).free)
        allocation = Allocation(self.form, [], [])
        return allocation, projection_for(self.form, free, allocation)


def _refuse_if_proved(form: Form, x: Point, duals: Point) -> str:
    """Or else it returns a suspicion."""
    alone = constraints_of(form)
    ray = Repair(alone).duals(x, duals)
    proof = proof_of_conflict(alone, ray)
    duals = ray.duals if proof else duals
    largest = {s.term: np.abs(duals[s.name]).max() for s in alone.summands}
    names = ", ".join(t for t, size in largest.items() if size > 1e-6 * max(largest.values()))
    if not proof:
        return f"the constraints {names} seem to conflict, but no ray proves it"
    message = f"the constraints {names} conflict: no point meets them all"
    if aliased := list(map(str, proof.aliased)):
        message += f", if {preview(aliased)} depend on the others, as they do to rounding"
    error = Conflict(message)
    error.ray = ray
    raise error


def _each_inside(plain: Form, duals: Point) -> Point:
    """Beside a tiny multiplier a dual may be mostly noise, which must not shrink all the others."""
    inside = dict(duals)
    for s in (
        s for s in plain.summands if s.roundings and s.name in duals and plain.has_conjugates
    ):
        if not s.function.is_linear and np.isfinite(duals[s.name]).all():
            y = s.function.admissible(duals[s.name] / s.weight)
            inside[s.name] = s.weight * y / max(s.function.gauge(y), 1.0)
    return inside
