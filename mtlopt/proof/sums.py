"""The check of a sum of terms.

By Fenchel's inequality, w f(A x + c) >= <y, A x + c> - w f*(y / w) for any y. Summing, every x
costs

    at least  sum_i (<c_i, y_i> - w_i f_i*(y_i / w_i))  +  <r, x>,   where r = sum_i A_i' y_i.

So that sum is a bound if r = 0. In floating point r is never quite zero. It is accepted where it is
no more than rounding, and even then it is paid for, at each variable's size in the witness or by
the data, whichever is larger. So the bound holds for minimisers of that size.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Shape
from mtlopt.linalg.affine import Point, summed, times
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import Rounded, added, gamma, scaled, total
from mtlopt.proof.evidence import Evidence
from mtlopt.proof.form import Form, Summand
from mtlopt.proof.partition import Node, Partition

# What an honest witness can be off by, in errors of one evaluation: it was measured, corrected and
# scaled in floating point, and is measured again here.
_HONEST = 4
# A point's size loosens the test of a constraint, so it counts up to this multiple of the data's.
# A violation then stays below 3e-11 of the data's size for each operation.
_MOST_INFLATION = 2.0**16


@dataclass(frozen=True, eq=False)
class Witness:
    """A claim, by names. Nothing in it is trusted.

    Attributes:
        point: Every variable, as the user would have it.
        duals: A y for every summand.
        anchors: For a summand with a domain, a point of it within rounding of the argument.
    """

    point: Point
    duals: Point = field(default_factory=dict)
    anchors: Point = field(default_factory=dict)


def check(form: Form, witness: Witness) -> Evidence:
    try:
        return _checked(form, witness)
    except (np.linalg.LinAlgError, OverflowError):  # what LAPACK and fsum make of an overflow
        return Evidence()


def _checked(form: Form, witness: Witness) -> Evidence:
    arguments = {summand.name: summand.argument.shape for summand in form.summands}
    point = _copied(witness.point, form.shapes)
    duals, anchors = _copied(witness.duals, arguments), _copied(witness.anchors, arguments)
    is_whole = point.keys() == form.shapes.keys()
    with np.errstate(all="ignore"):  # garbage may overflow, and then proves nothing
        x, sizes = form.centred(point) if is_whole else ({}, {})
        largest = {name: np.maximum(np.abs(x.get(name, 0.0)), u) for name, u in form.sizes.items()}
        dual = (
            _dual(form, duals, largest) if duals.keys() == arguments.keys() else Rounded(-math.inf)
        )
        if not dual.lower > (0.0 if form.nonnegative else -math.inf):
            zeros = {name: np.zeros(shape) for name, shape in arguments.items()}
            dual, proof = (Rounded(0.0), zeros) if form.nonnegative else (Rounded(-math.inf), {})
        else:
            proof = duals
        if not is_whole:
            return Evidence(dual=dual, duals=proof)
        values = {
            s: _value(form, s, x, sizes, anchors.get(s.name), duals.get(s.name))
            for s in form.summands
        }
        if not math.isfinite((primal := added(*values.values())).upper):
            return Evidence(dual=dual, duals=proof)
        exact = form.nonnegative and dual.lower == 0
        exact = exact and all(_is_rounding(form, s, v) for s, v in values.items())
    terms: dict[str, float] = defaultdict(float)
    for summand, value in values.items():
        terms[summand.term] += value.value
    worst = max(values, key=lambda summand: values[summand].error)
    cancellation = getattr(worst.function, "reason", "") or (
        f"what makes up {worst.term} is far larger than its value: centre the target and the "
        "columns or use intercept=True, drop nearly dependent columns, or ask for a larger tol"
    )
    return Evidence(primal, dual, point, proof, exact, cancellation, terms=dict(terms))


def partition_of(form: Form) -> Partition:
    """Of a row budget's supports. A part's bound is that of the convex problem on all its rows."""
    assert form.budget is not None
    rows = np.arange(form.budget.argument.shape[0])
    return Partition(
        Node(rows[:0], rows, form.budget.function.k),  # type: ignore[attr-defined]
        lambda node, witness: check(form.restricted(node.allowed), witness).dual,
    )


def check_search(form: Form, witness: Witness, partition: Partition) -> Evidence:
    evidence, weakest = check(form, witness), partition.weakest
    if not evidence.bound < weakest.bound.lower < math.inf:
        return evidence
    duals = {name: np.array(y) for name, y in weakest.witness.duals.items()}
    return replace(evidence, dual=weakest.bound, duals=duals)


def _copied(given: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """The arrays that are there, finite and of the right shape."""
    arrays = {name: np.array(given[name], dtype=float) for name in shapes if name in given}
    return {n: a for n, a in arrays.items() if a.shape == shapes[n] and np.isfinite(a).all()}


def _value(
    form: Form,
    summand: Summand,
    x: Point,
    sizes: Mapping[str, Sized],
    anchor: Array | None,
    dual: Array | None,
) -> Rounded:
    z, function = summand.argument(x), summand.function
    size, operations = summand.argument.size(sizes)
    # One more operation, since a function looks for its steepest slope at z +- slip, rounded.
    slip = np.broadcast_to(gamma(operations + 1) * size, z.shape) if operations else None
    if not function.confined:
        return scaled(summand.weight, function.rounded_value(z, slip))
    anchor = z if anchor is None else anchor
    usual = {name: Sized(u) for name, u in form.sizes.items()}
    least, operations = summand.argument.size(usual)
    # A projection takes about an operation for each row and column.
    allowed = _HONEST * gamma(operations + sum(z.shape))
    allowed *= np.clip(size, least, _MOST_INFLATION * least) + np.abs(anchor)
    if not np.all((violation := np.abs(z - anchor) + (0.0 if slip is None else slip)) <= allowed):
        return Rounded(math.inf)
    # To first order, a violation gains its multiplier's worth.
    gain = 0.0 if dual is None else float(np.vdot(np.abs(dual), violation))
    return added(scaled(summand.weight, function.rounded_value(anchor)), Rounded(0.0, gain))


def _dual(form: Form, duals: Point, largest: Point) -> Rounded:
    pieces: list[Rounded] = []
    residuals: dict[str, Any] = dict.fromkeys(form.shapes, 0.0)
    terms: dict[str, list[Sized]] = {name: [] for name in form.shapes}
    of_data: dict[str, list[Sized]] = {name: [] for name in form.shapes}
    costs = [summand for summand in form.summands if not summand.function.confined]
    losses = [s for s in costs if any(outer.per_task for outer, _ in s.argument.routes)] or costs
    domain_operations, nonnegative = 0, form.nonnegative
    for summand in form.summands:
        y, function, argument = duals[summand.name], summand.function, summand.argument
        pieces.append(scaled(-summand.weight, function.rounded_conjugate(y / summand.weight)))
        # A dual that rounding let into its domain is inside once divided by 1 + gamma of these.
        shrinking = 8 + y.size * (function.separable != "entry")
        domain_operations = max(domain_operations, shrinking)
        # The conjugate saw y over w and its own weights, rounded, so it is that y which counts.
        # Where the duals cannot all be divided together, as below, each is divided alone.
        operations = 2 + function.dual_operations + (0 if nonnegative else shrinking)
        sizes = argument.backward_sizes(Sized(np.abs(y), operations))
        for (node, share), (_, sized) in zip(argument.backward(y), sizes, strict=True):
            for name, factor in node.mix:
                residuals[name] = residuals[name] + factor * share
                terms[name].append(times(factor, sized))
                of_data[name] += terms[name][-1:] if summand in losses else []
            if node.offset is not None:
                slip = gamma(sized.operations) * np.sum(np.abs(node.offset) * sized.size)
                pieces += [total(node.offset * share, 2), Rounded(0.0, float(slip))]
    errors = {name: _error(each) for name, each in terms.items()}
    # Where nothing is left to cancel, as in a task with one row and an intercept, an entry may
    # still be off by as much as others are on average, at the data's sizes. Only the losses count
    # there: other duals can cancel at great size for free, and would excuse every other entry.
    usual = {name: _error(each) for name, each in of_data.items()}
    average = np.mean([np.mean(usual[name] * u) for name, u in form.sizes.items()])
    # The losses' duals may all be zero, so it may also move the bound by the bound's own rounding.
    average += gamma(domain_operations) * abs(added(*pieces).value)
    for name, residual in residuals.items():
        if not np.all(np.abs(residual) <= _HONEST * (errors[name] + average / form.sizes[name])):
            return Rounded(-math.inf)
        pieces.append(
            Rounded(0.0, float(np.sum((np.abs(residual) + errors[name]) * largest[name])))
        )
    value, error = added(*pieces)
    if not math.isfinite(value):  # an overflow proves nothing
        return Rounded(-math.inf)
    # The bound is concave in the duals, and at zero a non-negative sum's is at least 0. So dividing
    # them all by 1 + gamma costs at most gamma of it.
    return Rounded(value, error + gamma(domain_operations) * abs(value))


def _error(terms: list[Sized]) -> Array:
    size, operations = summed(terms)
    return gamma(operations) * size


def _is_rounding(form: Form, summand: Summand, value: Rounded) -> bool:
    """Whether a value is no more than rounding makes of zero, at the data's own sizes."""
    if value.value == 0 and summand.function.indicator:
        return True
    size, operations = summand.argument.size({n: Sized(u, 1) for n, u in form.sizes.items()})
    slip = np.broadcast_to(_HONEST * gamma(operations) * size, summand.argument.shape)
    return value.upper <= summand.weight * summand.function.near_zero(slip)
