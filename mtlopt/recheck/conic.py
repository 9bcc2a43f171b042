"""A conic problem: min x'Px / 2 + c'x + d, subject to s = b - Ax in K.

If z is in the dual cone and Pa + A'z + c = 0, then z's >= 0 and (x - a)'P(x - a) >= 0 show that
every feasible x costs at least d - a'Pa / 2 - b'z.
"""

import math

import numpy as np
from flint import arb

from .archive import Spec, balls, indices, nonnegative, number, summed
from .arithmetic import ONE, ZERO, Balls, positive, root, total, zeros
from .duals import exact_duals
from .maps import Sparse, times
from .matrices import is_semidefinite, require_semidefinite
from .sums import charge
from .verdicts import expect, require


def enclose(problem: Spec, point: Spec, witness: Spec) -> tuple[arb, arb]:
    c, b, d = balls(problem["c"]).ravel(), balls(problem["b"]).ravel(), number(problem["d"])
    n, m, cones = len(c), len(b), problem["cones"]
    expect([problem["P"]["shape"], problem["A"]["shape"]] == [[n, n], [m, n]], "its sizes differ")
    rows = np.concatenate([np.zeros(0, int), *(cone["rows"].ravel() for cone in cones)])
    expect(len(indices(rows, m, distinct=True)) == m, "its cones do not cover its rows")
    _require_convex(Sparse(problem["P"]))
    P, A, x = times(problem["P"], range(n)), times(problem["A"], range(n)), summed(point["x"], n)
    A.constant = -b
    a, z = exact_duals([P, A], [summed(witness["anchor"], n), summed(witness["z"], m)], c, witness)
    # In an exact fit, some entries of curved cones count as zero if they are so to rounding.
    s, violation, zeroed = -A(x), zeros(m), indices(point["zeroed"], m)
    violation[zeroed], s[zeroed] = abs(s[zeroed]), ZERO
    for cone in cones:
        if (kind := cone["kind"]) in ("zero", "nonnegative"):
            rows = cone["rows"]
            violation[rows] += abs(s[rows]) if kind == "zero" else positive(-s[rows])
            require(kind == "zero" or z[rows] >= 0, "the dual of an inequality is negative")
            continue
        expect(kind in ("power", "exponential", "semidefinite"), "it holds an unknown cone")
        for i, rows in enumerate(cone["rows"]):
            require(_is_inside(cone, i, s[rows], False), f"the point lies outside its {kind} cone")
            require(_is_inside(cone, i, z[rows], True), f"a dual lies outside its {kind} cone")
    value = total(x * (P(x) / 2 + c)) + d + charge(A, x, violation, z)
    return d - total(a * P(a)) / 2 - total(b * z), value


def _require_convex(P: Sparse) -> None:
    """A row with nothing off the diagonal needs no dense matrix."""
    coupled = np.unique(np.array([P.rows, P.columns])[:, P.rows != P.columns])
    is_coupled, block = np.isin(P.rows, coupled), zeros(len(coupled), len(coupled))
    require(P.values[~is_coupled] >= 0, "P is indefinite")
    places = tuple(np.searchsorted(coupled, index[is_coupled]) for index in (P.rows, P.columns))
    np.add.at(block, places, P.values[is_coupled])
    require_semidefinite(block, "P")


def _is_inside(cone: Spec, i: int, v: Balls, dual: bool) -> bool:
    if cone["kind"] == "exponential":
        # The closure of x <= y log(z / y), y > 0. Its dual has (u - v, -u, w) in that.
        x, y, z = (v[0] - v[1], -v[0], *v[2:]) if dual else v
        return (y == 0 and x <= 0 and z >= 0) or (y > 0 and z > 0 and x <= y * (z / y).log())
    if cone["kind"] == "semidefinite":
        # The lower triangle by rows, times sqrt(2) off the diagonal. It is its own dual.
        order = math.isqrt(2 * len(v))
        S, (rows, columns) = zeros(order, order), np.tril_indices(order)
        S[rows, columns] = S[columns, rows] = v / np.where(rows == columns, ONE, arb(2).sqrt())
        return is_semidefinite(S)
    # (h, w) with prod h_i^a_i >= |w| and h >= 0, for the shares a. Its dual has h_i / a_i.
    weights = nonnegative(cone["weights"][i]).ravel()
    shares, (heads, tail) = weights / total(weights), np.split(v, [len(weights)])
    heads = heads.reshape(len(shares)) / (shares if dual else 1)
    if len(heads) <= 2 and (shares == shares[0]).all():  # no root is needed, so this can be exact
        return bool((heads >= 0).all() and heads[0] * heads[-1] >= total(tail * tail))
    mean = math.prod(heads**shares) if (heads > 0).all() else ZERO
    return bool((heads >= 0).all() and mean >= root(total(tail * tail)))
