"""A sum of terms: min sum_i w_i f_i(A_i x + c_i).

By Fenchel's inequality, w f(z) >= <y, z> - w f*(y / w). So if sum_i A_i' y_i = 0, every x costs

    at least  sum_i <c_i, y_i> - w_i f_i*(y_i / w_i).

Under a limit of k non-zero rows, each part of the search has such a bound, for the convex problem
that may use all the part's rows. A ridge on the limited block is zero in the rows that a support
omits, so Fenchel's inequality is needed only in the others, and spares those rows' conjugates.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from .archive import Shape, Spec, balls, count, indices, nonnegative, number, summed
from .arithmetic import UNIT, Balls, above, least, total, zeros
from .duals import exact_duals
from .losses import Function, ratios
from .maps import Affine, times
from .penalties import box, function_of
from .search import Part, parts
from .verdicts import assume, expect, require


class Term(NamedTuple):
    weight: arb
    function: Function
    argument: Affine
    shape: Shape


def enclose(problem: Spec, point: Spec, witness: Spec) -> tuple[arb, arb]:
    terms, size = terms_of(problem)
    given = zip(problem["variables"], point["values"], strict=True)
    x = np.concatenate([balls(value).reshape(math.prod(shape)) for (_, shape), value in given])
    x = np.append(x, zeros(size - len(x)))
    if problem["row_budget"] is None:
        bound, duals = bound_of(terms, witness["duals"][0], size)
    else:
        limit, k = terms.pop(), count(problem["row_budget"]["k"])
        require(point["rows"].size <= k, f"the point uses over {k} rows")
        each = [bound_of([*terms, _on(limit, w["rows"])], w, size) for w in witness["duals"]]
        costs, leaves = [_ridge_costs(problem, terms, duals) for _, duals in each], []
        for part, which in parts(np.arange(limit.shape[0]), k, witness["tree"]):
            is_allowed = np.isin(part.allowed, witness["duals"][which]["rows"])
            require(is_allowed, "its search leaves some supports uncovered")
            leaves.append((least(each[which][0] + _spared(costs[which], part)), each[which][1]))
        (bound, duals), terms = min(leaves, key=lambda b: b[0]), [*terms, _on(limit, point["rows"])]
    return bound, total([value_of(term, x, y) for term, y in zip(terms, duals, strict=True)])


def terms_of(problem: Spec) -> tuple[list[Term], int]:
    """With any budget's argument as the last; and the length of x."""
    places, size, budget = {}, 0, problem["row_budget"]
    for name, shape in problem["variables"]:
        places[name] = range(size, size := size + math.prod(map(count, shape)))
    free = {"weight": 1, "function": {"kind": "linear", "slope": 0}}
    specs = problem["terms"] if budget is None else [*problem["terms"], budget | free]
    terms = [_term(spec, places) for spec in specs]
    for term in (term for term in terms if term.function.groups is not None):
        # The function ignores a level added to a group, so each level is one more variable.
        groups = term.function.groups.ravel()
        n, levels = len(groups), range(size, size := size + int(groups.max()) + 1)
        ones = {"shape": (n, len(levels)), "rows": np.arange(n), "values": np.ones(n)}
        term.argument.products += times(ones | {"columns": groups}, levels).products
    return terms, size


def _term(spec: Spec, places: dict[str, range]) -> Term:
    shape, weight = tuple(map(count, spec["shape"])), number(spec["weight"])
    argument = Affine(spec["argument"], places)
    argument.is_rotated = spec["function"]["kind"] == "approximate"
    expect(weight > 0, "it holds a term whose weight is not positive")
    expect(len(shape) <= 2 and math.prod(shape) == argument.size, "a term has the wrong shape")
    return Term(weight, function_of(spec["function"], shape), argument, shape)


def _on(limit: Term, rows: Any) -> Term:
    """The constraint that every other row is zero."""
    is_held = np.ones((limit.shape[0], 1), int)
    is_held[indices(rows, len(is_held))] = 0
    ends = {"below": is_held, "above": is_held, "lower": 0, "upper": 0}
    return limit._replace(function=box(ends, limit.shape))


def _ridge_costs(problem: Spec, terms: list[Term], duals: list[Balls]) -> Balls:
    """At most each row's share of w f*(y / w), for the first ridge on the budget's own block."""
    budget = problem["row_budget"]
    name, shape = _lone(budget["argument"]), tuple(map(count, budget["shape"]))
    for spec, term, y in zip(problem["terms"], terms, duals, strict=False):
        is_alike = name is not None and (_lone(spec["argument"]), term.shape) == (name, shape)
        if spec["function"]["kind"] == "square" and is_alike and len(shape) == 2:
            weights = nonnegative(spec["function"]["weights"], shape) * (4 * term.weight)
            return -above(-(y.reshape(shape) * ratios(y.reshape(shape), weights)).sum(axis=1))
    return zeros(shape[0])


def _lone(argument: Spec) -> str | None:
    """The name of the variable, if the argument is nothing else."""
    (name, factor), *others = argument["variables"] or [(None, 0)]
    return None if factor != 1 or others or argument["products"] or argument["constants"] else name


def _spared(costs: Balls, part: Part) -> arb:
    """The least that the rows outside one of its supports cost together."""
    omitted = sorted(costs[part.free])[: len(part.free) - part.slots]
    return total(np.delete(costs, part.allowed)) + sum(omitted)


def bound_of(terms: list[Term], witness: Spec, size: int) -> tuple[arb, list[Balls]]:
    arguments, origin = [term.argument for term in terms], zeros(size)
    given = [summed(y, A.size) for A, y in zip(arguments, witness["values"], strict=True)]
    duals = exact_duals(arguments, given, origin, witness)
    gains = [
        total(A(origin) * y) - w * f.conjugate(y.reshape(shape) / w)
        for (w, f, A, shape), y in zip(terms, duals, strict=True)
    ]
    return least(total(gains)), duals


def value_of(term: Term, x: Balls, y: Balls) -> arb:
    (w, f, A, _), z = term, term.argument(x).reshape(term.shape)
    return charge(A, x, f.violation(z).ravel(), y) if f.violation else w * f.value(z)


def charge(argument: Affine, x: Balls, violation: Balls, multipliers: Balls) -> arb:
    """An entry of a linear constraint may miss by the rounding of its own terms, and then pays."""
    for i in np.flatnonzero(~(violation == 0)).tolist():
        rounding = (sum(1 for _ in argument.sizes(i, x)) + 2) * UNIT
        allowed = 4 * rounding / (1 - rounding) * sum(argument.sizes(i, x))
        require(violation[i] <= allowed, f"the point misses a constraint by {violation[i].str(3)}")
        assume("a linear constraint holds, as it does to within the rounding of its own terms")
    return total(abs(multipliers) * violation)
