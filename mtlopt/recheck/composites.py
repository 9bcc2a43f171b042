"""A sum of terms with maxima, bounds and constants. Each branch g_k is a sum of its own.

For multipliers l_k >= 0 that sum to 1 over each maximum, sum_k l_k g_k is at most the sum of the
maxima wherever each bound's g_k <= 0. With that in their place, the objective is a plain sum.

With `slacks`, g_k = h_k + z_k for an affine z_k and an h_k >= 0. The sum gains a level u for each
maximum, and the constraints z_k - u <= 0. Their exact duals are then the true multipliers, and each
h_k may have any weight l_k up to its own.
"""

import math
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from flint import arb

from .archive import Spec, balls, indices, nonnegative
from .arithmetic import ONE, ZERO, largest, least, total, zeros
from .sums import bound_of, terms_of, value_of
from .verdicts import expect, require


def enclose(problem: Spec, point: Spec, witness: Spec) -> tuple[arb, arb]:
    """The objective's own terms and constants go last among the branches."""
    expect(problem["row_budget"] is None, "a sum with branches has a row budget")
    count, maxima = len(problem["branches"]), _maxima(problem)
    multipliers = np.append(nonnegative(witness["multipliers"], (count,)), ONE)
    sums = [total(balls(each["constants"])) for each in (*problem["branches"], problem)]

    plain = lagrangian(problem, witness)
    terms, size = terms_of(plain)
    factors = multipliers[_places(plain, count)]
    terms = [t._replace(weight=t.weight * factor) for t, factor in zip(terms, factors, strict=True)]
    bound, duals = bound_of(terms, witness["duals"][0], size) if terms else (ZERO, [])
    if witness["slacks"]:
        require(multipliers[:-1] <= duals[-1 - bool(maxima)], "a weight exceeds its multiplier")
        bound += sums[count]
    else:
        for own in maxima.values():
            require(total(multipliers[own]) == 1, "the multipliers of a maximum do not sum to 1")
        bound += total(multipliers * np.array(sums, object))

    terms, size = terms_of(problem)
    given = zip(problem["variables"], point["values"], strict=True)
    x = np.concatenate([balls(value).reshape(math.prod(shape)) for (_, shape), value in given])
    x = np.append(x, zeros(size - len(x)))
    by_term = dict(zip(map(id, plain["terms"]), duals, strict=True))
    for spec, term, k in zip(problem["terms"], terms, _places(problem, count), strict=True):
        expect(k == count or not term.function.violation, "a branch holds a constraint")
        if witness["slacks"] and k < count and spec["function"]["kind"] != "linear":
            lowest = -term.function.conjugate(zeros(*term.shape))
            require(lowest >= 0, "a term beside a slack variable may be negative")
        sums[k] += value_of(term, x, by_term.get(id(spec)))
    for total_k, branch in zip(sums, problem["branches"], strict=False):
        require(branch["maximum"] is not None or total_k <= 0, "the point does not meet a bound")
    greatest = (largest(np.array([sums[k] for k in own], object)) for own in maxima.values())
    return least(bound), sum(greatest, sums[count])


def lagrangian(problem: Spec, witness: Spec) -> Spec:
    """The plain sum whose duals the witness has, but for the multipliers in its weights."""
    count, maxima = len(problem["branches"]), _maxima(problem)
    is_used, terms, products = np.append(witness["multipliers"] != 0, True), [], []
    for spec, k in zip(problem["terms"], _places(problem, count), strict=True):
        if witness["slacks"] and k < count and spec["function"]["kind"] == "linear":
            slope = np.broadcast_to(spec["function"]["slope"], spec["shape"]).ravel()
            row = _matrix((1, len(slope)), [0] * len(slope), range(len(slope)), slope)
            value = _affine(1, products=[(row, spec["argument"])])
            products.append((_matrix((count, 1), [k], [0], [spec["weight"]]), value))
        elif is_used[k]:
            terms.append(spec)
    if not witness["slacks"]:
        return problem | {"terms": terms}
    # No other variable has so long a name.
    name, n = "u" + "".join(each for each, _ in problem["variables"]), len(maxima)
    levels = _affine(n, variables=[(name, 1)])
    for j, own in enumerate(maxima.values()):
        products.append((_matrix((count, n), own, [j] * len(own), [-1] * len(own)), levels))
    columns = zip_longest(*(b["constants"] for b in problem["branches"]), fillvalue=0.0)
    below = {"kind": "box", "lower": 0, "upper": 0, "below": 0, "above": 1}
    z = _affine(count, products=products, constants=list(map(np.array, columns)))
    terms += [_term(below, z), *[_term({"kind": "linear", "slope": 1}, levels)] * bool(n)]
    return problem | {"terms": terms, "variables": problem["variables"] + [(name, [n])] * bool(n)}


def _maxima(problem: Spec) -> dict[str, list[int]]:
    maxima: dict[str, list[int]] = {}
    for k, branch in enumerate(problem["branches"]):
        if branch["maximum"] is not None:
            maxima.setdefault(branch["maximum"], []).append(k)
    return maxima


def _places(problem: Spec, count: int) -> list[int]:
    given = (spec["branch"] for spec in problem["terms"])
    return [count if k is None else int(indices(k, count)) for k in given]


def _term(function: Spec, argument: Spec) -> Spec:
    shape = [argument["size"]]
    return {"weight": 1, "function": function, "argument": argument, "shape": shape, "branch": None}


def _affine(size: int, **parts: list) -> Spec:
    return {"size": size, "variables": [], "products": [], "constants": []} | parts


def _matrix(shape: tuple[int, int], *entries: Iterable) -> Spec:
    rows, columns, values = (np.array(list(each)) for each in entries)
    return {"shape": shape, "rows": rows, "columns": columns, "values": values}
