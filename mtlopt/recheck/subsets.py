"""Choosing k features, by CIP's regression or its criterion.

Z is X z-scored, C is the 0/1 label matrix, and S is a similarity of the classes with the root G.

    class space:   A = C'Z / n       B = G
    sample space:  A = Z / sqrt(n)   B = (C - its means) G / sqrt(n)

The regression is |AW - B|^2 / 2 + lam sum_j |w_j| + ridge |W|^2 / 2, with at most k rows w_j. For
any theta, a support J costs at least

    <theta, B> - |theta|^2 / 2 - sum over J of max(0, |a_j'theta| - lam)^2 / (2 ridge).

The criterion is |R|^2, for R = S - sum over J of a_j a_j'. It is at least 2 <theta, R> - |theta|^2.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb

from .archive import Spec, balls, count, indices, nonnegative
from .arithmetic import UNIT, ZERO, Balls, above, least, positive, root, squared, total, zeros
from .losses import zero_if
from .matrices import matrix, product, square_root
from .search import Part, parts
from .verdicts import assume, expect, require, within

MOST_SUPPORTS = 50_000_000
#: A leaf's witness is one of these three, or after them a theta.
NOTHING, LISTING, TOGETHER, FIRST_THETA = range(4)


def enclose(problem: Spec, point: Spec, witness: Spec) -> tuple[arb, arb]:
    (n, d), k, C = problem["X"].shape, count(problem["k"]), balls(problem["labels"])
    candidates = indices(problem["candidates"], d, distinct=True)
    listed = (part for part, i in parts(candidates, k, witness["tree"]) if i == LISTING)
    within(sum(math.comb(len(p.free), p.slots) for p in listed), MOST_SUPPORTS, "supports to list")
    support, S = indices(point["support"], d, distinct=True), _similarity(problem["similarity"], C)
    require(len(support) <= k, f"the point uses over {k} features")
    centred, kind = (C - C.sum(axis=0) / n) / root(arb(n)), (problem["objective"], problem["space"])
    A, rounding = _design(balls(problem["X"]), candidates, centred if kind[1] == "class" else None)
    model: Regression | Criterion
    if kind == ("criterion", "class"):
        is_full = len(support) == min(k, len(candidates)) and np.isin(support, candidates)
        require(is_full, f"the point does not choose {k} of the candidates")
        model, value = Criterion(A, S), total(squared(S - product(A[:, support], A[:, support].T)))
    else:
        expect(kind in (("regression", "class"), ("regression", "sample")), "its space is unknown")
        B = square_root(S) if kind[1] == "class" else product(centred, square_root(S))
        W, (lam, ridge) = balls(point["rows"]), nonnegative([problem["lam"], problem["ridge"]])
        # A witness that names no aliased feature needs only those that are dependent exactly.
        model = Regression(A, B, lam, ridge, rounding * (1 if witness["aliases"] else 2.0**-30))
        value = total(squared(product(A[:, support], W).reshape(B.shape) - B)) / 2
        value += lam * total(_lengths(W.T)) + ridge * total(W * W) / 2

    @lru_cache(64)
    def minorant(i: int) -> tuple[arb, Balls, Any, Any]:
        constant, savings, usable = model.minorant(balls(witness["thetas"][i - FIRST_THETA]))
        return constant, above(savings), np.argsort(np.argsort(-above(savings))), usable

    def bound(part: Part, i: int) -> arb:
        if i >= FIRST_THETA:
            constant, savings, rank, usable = minorant(i)
            best = [*part.inside, *part.free[np.argsort(rank[part.free])[: part.slots]]]
            return zero_if(usable[part.allowed]) + constant - total(savings[best])
        if i == TOGETHER and isinstance(model, Regression):  # a further feature never hurts
            part = Part(part.allowed, part.free[:0], 0)
        elif i != LISTING:
            return ZERO
        state = model.start(part.allowed)
        for _ in part.inside:
            state = model.taking(0, *state)
        return _cheapest(model, state, part.slots)

    bounds = [bound(*leaf) for leaf in parts(candidates, k, witness["tree"])]
    return least(bounds).max(ZERO), value


def _design(X: Balls, candidates: Any, labels: Balls | None) -> tuple[Balls, Balls]:
    """A; and the length of each column's rounding, which is 64 u times that of the raw column."""
    Z, is_omitted = X - X.sum(axis=0) / len(X), ~np.isin(np.arange(X.shape[1]), candidates)
    A = Z if labels is None else product(labels.T, Z)
    spreads, rounding = _lengths(Z), 64 * UNIT * _lengths(X)
    require(_lengths(A[:, is_omitted]) <= rounding[is_omitted], "its search leaves out a feature")
    for j in np.flatnonzero(is_omitted & (X[0] != X).any(axis=0)):
        assume(f"feature {j} is left out, as its column is zero to within rounding")
    return np.where(is_omitted, ZERO, A / spreads), rounding / spreads


def _lengths(A: Balls) -> Balls:
    return root(squared(A).sum(axis=0))


def _similarity(given: Any, C: Balls) -> Balls:
    """By default exp(-D / (2 mean D)), for the squared distances D between C's columns."""
    c, overlap = C.shape[1], product(C.T, C)
    if given is not None:
        return ((S := balls(given, (c, c))) + S.T) / 2
    D = overlap.diagonal()[:, None] + overlap.diagonal() - 2 * overlap
    return np.exp(D if (D == 0).all() else -D * (c * (c - 1)) / (2 * total(D)))


def _cheapest(model: "Regression | Criterion", state: tuple, slots: int) -> arb:
    """At most the cost of each way to take so many more features.

    A state holds the cost so far, the features that remain, and whatever prices them.
    """
    if slots <= 1:
        return least(model.last(*state)) if slots else state[0]
    choices = range(len(state[1]) - slots + 1)
    return least([_cheapest(model, model.taking(i, *state), slots - 1) for i in choices])


class Regression:
    """A listing drops `lam`, and is then Cholesky's method on A'A + ridge I.

    Its state has the factor's columns L, and a row for each feature: the Schur complement's
    diagonal, the rounding of that feature and of those taken out of it, and the right-hand side.
    """

    def __init__(self, A: Balls, B: Balls, lam: arb, ridge: arb, rounding: Balls) -> None:
        self.B, self.lam, self.ridge, self.At = B, lam, ridge, matrix(A.T)
        self.gram = lru_cache(512)(lambda j: product(self.At, A[:, [j]]).ravel())
        rows = np.column_stack([squared(A).sum(axis=0) + ridge, rounding, product(self.At, B)])
        cost = total(B * B) / 2
        self.start: Any = lambda features: (cost, features, rows[features], [])

    def minorant(self, theta: Balls) -> tuple[arb, Balls, Any]:
        """A support of usable features costs at least a constant, less their savings."""
        theta = theta.reshape(self.B.shape)
        excess = positive(_lengths(product(self.At, theta).T) - self.lam)
        savings = squared(excess) / (2 * self.ridge) if self.ridge > 0 else zeros(len(excess))
        return total(theta * (self.B - theta / 2)), savings, (excess == 0) | (self.ridge > 0)

    def taking(self, i: int, cost: arb, features: Any, rows: Balls, L: list) -> tuple:
        rest, scale = slice(i + 1, None), self._scales(features[[i]], rows[[i]]).item()
        new = self.gram(int(features[i]))[features[rest]] - sum(c[rest] * c[i] for c in L)
        new, own = new * scale, rows[i] * scale
        change = np.column_stack([new * new, -abs(new) * own[1], np.outer(new, own[2:])])
        L = [*(c[rest] for c in L), new]
        return cost - total(squared(own[2:])) / 2, features[rest], rows[rest] - change, L

    def last(self, cost: arb, features: Any, rows: Balls, L: list) -> Balls:
        return cost - squared(rows[:, 2:]).sum(axis=1) * squared(self._scales(features, rows)) / 2

    def _scales(self, features: Any, rows: Balls) -> Balls:
        """With no ridge, a column that is within its rounding of the span so far adds nothing."""
        is_dependent = self.ridge == 0 and rows[:, 0] <= squared(rows[:, 1])
        for j in features[is_dependent].ravel():
            assume(f"feature {j} lies in the span of some others, as it does to within rounding")
        return np.where(is_dependent, ZERO, 1 / root(rows[:, 0]))


class Criterion:
    """|S|^2, plus |a_j|^4 - 2 a_j'S a_j for each feature, plus 2 (a_i'a_j)^2 for each pair."""

    def __init__(self, A: Balls, S: Balls) -> None:
        self.A, self.S, At = A, S, matrix(A.T)
        self.pairs = lru_cache(512)(lambda j: 2 * squared(product(At, A[:, [j]]).ravel()))
        prices = squared(squared(A).sum(axis=0)) - 2 * (A * product(S, A)).sum(axis=0)
        self.start = lambda features: (total(S * S), features, prices[features])

    def minorant(self, theta: Balls) -> tuple[arb, Balls, Any]:
        savings = 2 * (self.A * product(theta := theta.reshape(self.S.shape), self.A)).sum(axis=0)
        return total(theta * (2 * self.S - theta)), savings, np.ones(len(savings), bool)

    def taking(self, i: int, cost: arb, features: Any, prices: Balls) -> tuple:
        rest = features[i + 1 :]
        return cost + prices[i], rest, prices[i + 1 :] + self.pairs(int(features[i]))[rest]

    def last(self, cost: arb, features: Any, prices: Balls) -> Balls:
        return cost + prices
