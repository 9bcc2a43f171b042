"""Norms, other penalties and constraints; and the function that any part of a file states."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flint import arb

from .archive import Shape, Spec, balls, count, indices, nonnegative, number, tree
from .arithmetic import ONE, ZERO, Balls, above, largest, positive, root, squared, sums_by, total
from .losses import ENTRYWISE, FAMILIES, Function, cox, entrywise, ratios, softmax, zero_if
from .matrices import singular_values
from .semidefinite import neg_log_det, psd
from .verdicts import assume, expect, require


class Norm(NamedTuple):
    """Its conjugate is 0 where its dual norm is at most 1."""

    value: Callable[[Balls], arb]
    dual: Callable[[Balls], arb]


def _l1(spec: Spec, shape: Shape) -> Norm:
    a = nonnegative(spec["weights"], shape)
    return Norm(lambda z: total(a * abs(z)), lambda y: largest(ratios(abs(y), a)))


def _group_l2(spec: Spec, shape: Shape) -> Norm:
    """The sum over groups of a sqrt(sum of w z^2)."""
    a, w = nonnegative(spec["factors"]).ravel(), nonnegative(spec["weights"], shape)
    group = np.broadcast_to(indices(spec["groups"], len(a)), shape)
    return Norm(
        lambda z: total(a * root(sums_by(group, w * z * z, len(a)))),
        lambda y: largest(ratios(root(sums_by(group, y * ratios(y, w), len(a))), a)),
    )


def _row_max(spec: Spec, shape: Shape) -> Norm:
    a = nonnegative(spec["weights"], (shape[0], 1)).ravel()
    return Norm(
        lambda z: total(a * above(abs(z)).max(axis=1)),
        lambda y: largest(ratios(abs(y).sum(axis=1), a)),
    )


def _exponents(given: float) -> tuple[arb, arb]:
    """p and q, with 1 / p + 1 / q = 1."""
    expect((p := number(given)) > 1, "it holds an exponent that does not exceed 1")
    return p, p / (p - 1)


def _raised(x: Balls, p: arb) -> Balls:
    """At least |x|^p."""
    return np.frompyfunc(lambda end: end**p if end > 0 else ZERO, 1, 1)(above(abs(x)))


def _lp(z: Balls, p: arb) -> Balls:
    """At least each row's norm."""
    return _raised(_raised(z, p).sum(axis=1), 1 / p)


def _row_lp(spec: Spec, shape: Shape) -> Norm:
    a, (p, q) = nonnegative(spec["weights"], (shape[0], 1)).ravel(), _exponents(spec["p"])
    return Norm(lambda z: total(a * _lp(z, p)), lambda y: largest(ratios(_lp(y, q), a)))


def _schatten(spec: Spec, shape: Shape) -> Norm:
    p, q = _exponents(spec["p"])
    return Norm(
        lambda z: _lp(singular_values(z)[None], p)[0], lambda y: _lp(singular_values(y)[None], q)[0]
    )


def _downward(z: Balls) -> Balls:
    return np.sort(above(abs(z)).ravel())[::-1]


def _owl(spec: Spec, shape: Shape) -> Norm:
    a = nonnegative(spec["factors"], shape[:1])
    expect(a[:-1] >= a[1:], "the factors of an ordered norm increase, so its problem is not convex")

    def rows(z: Balls) -> Balls:
        return _downward(root((z * z).sum(axis=1)))

    return Norm(lambda z: total(a * rows(z)), lambda y: largest(rows(y).cumsum() / a.cumsum()))


def _tree_l2(spec: Spec, shape: Shape) -> Norm:
    """The sum over rows and nodes of a_u |z[row, columns under u]|.

    Its dual ball is what its prox sends to zero, and that shrinks each node's group in turn,
    children first (Jenatton, Mairal, Obozinski and Bach, 2011).
    """
    parent, node = tree(spec, len(a := nonnegative(spec["factors"]).ravel()))

    def norms(z: Balls, step: arb) -> Balls:
        squares = sums_by(node.reshape(shape[1]), (z * z).T, len(a))
        for u in range(len(a) - 1, 0, -1):
            squares[parent[u]] += squared(positive(root(squares[u]) - step * a[u]))
        return root(squares)

    def dual(y: Balls) -> arb:
        most = 2 * largest(norms(y, ZERO)[0] / min(a[a > 0]))
        return _last_true(lambda t: (norms(y, t)[0] <= t * a[0]).all(), most, most * 2.0**-200)

    return Norm(lambda z: total(a[:, None] * norms(z, ZERO)), dual)


def _last_true(holds: Callable[[arb], bool], start: arb, end: arb) -> arb:
    """By bisection in the logarithm, a point near `end` that passes a test which `start` passes."""
    zero_if(holds(start))
    for _ in range(72):
        middle = (start * end).sqrt().mid()
        start, end = (middle, end) if holds(middle) else (start, middle)
    return start


def _shared_out(sigma: Balls, k: int, floor: arb) -> arb:
    """The least sum of sigma^2 / (floor + m), over 0 <= m <= 1 with sum m <= k."""
    if len(sigma := sigma[sigma != 0]) <= k:
        return total(sigma * sigma) / (floor + 1)

    def shares(t: arb) -> Balls:
        return np.clip(above(t * sigma - floor), ZERO, ONE)

    ends = (floor + ONE / len(sigma)) / sigma[0] / 2, (floor + 1) / sigma[-1]
    best = _last_true(lambda t: total(shares(t)) <= k, *ends)
    return total(sigma * sigma / (floor + shares(best)))


def _k_support(spec: Spec, shape: Shape) -> Norm:
    """Of a matrix's singular values, or of a single row's or column's entries."""
    k, sizes = count(spec["k"]), _downward if 1 in shape else singular_values
    return Norm(
        lambda z: root(_shared_out(sizes(z), k, ZERO)), lambda y: root(total(squared(sizes(y)[:k])))
    )


def _clustering(spec: Spec, shape: Shape) -> Function:
    k, eta = count(spec["k"]), nonnegative(spec["eta"], ()).item()

    def conjugate(y: Balls) -> arb:
        squares = squared(singular_values(y))
        return (eta * total(squares) + total(squares[:k])) / (4 * eta * (1 + eta))

    return Function(lambda z: eta * (1 + eta) * _shared_out(singular_values(z), k, eta), conjugate)


def _squared_norm(spec: Spec, shape: Shape) -> Function:
    norm = _NORMS[spec["norm"]["kind"]](spec["norm"], shape)
    return Function(lambda z: squared(norm.value(z)), lambda y: squared(norm.dual(y)) / 4)


def _norm_power(spec: Spec, shape: Shape) -> Function:
    norm, (p, q) = _NORMS[spec["norm"]["kind"]](spec["norm"], shape), _exponents(spec["power"])
    return Function(
        lambda z: _raised(norm.value(z), p), lambda y: (p - 1) * _raised(norm.dual(y) / p, q)
    )


def _exclusive(spec: Spec, shape: Shape) -> Function:
    return Function(
        lambda z: total(squared(abs(z).sum(axis=1))),
        lambda y: total(squared(above(abs(y)).max(axis=1))) / 4,
    )


def _approximate(spec: Spec, shape: Shape) -> Function:
    """Anything between (1 - below) f + constant - error and (1 + above) f + constant + error."""
    f, constant = function_of(spec["function"], shape), number(spec["constant"])
    below, above, error = nonnegative([spec["below"], spec["above"], spec["error"]])
    expect(not f.violation and f.groups is None, "an approximation is impossible")
    assume("a factored quadratic is within its stated error of the one that it stands for")

    def conjugate(y: Balls) -> arb:
        most = (1 - below) * f.conjugate(y / (1 - below)) - constant + error if below < 1 else None
        if spec.get("nonnegative") is True and (y == 0).all() and (most is None or not most <= 0):
            assume("a loss on summed statistics is not negative")
            return ZERO
        require(most is not None, "a factored quadratic is too far off to give a bound")
        return most

    return Function(lambda z: (1 + above) * f.value(z) + constant + error, conjugate)


def _linear(spec: Spec, shape: Shape) -> Function:
    slope = balls(spec["slope"], shape)
    return Function(lambda z: total(slope * z), lambda y: zero_if(y == slope))


def box(spec: Spec, shape: Shape) -> Function:
    has_lower, has_upper = (np.broadcast_to(spec[key], shape) == 1 for key in ("below", "above"))
    lower, upper = balls(spec["lower"], shape), balls(spec["upper"], shape)

    def conjugate(y: Balls) -> arb:
        zero_if(has_lower | (y >= 0), has_upper | (y <= 0))
        return total(positive(y) * upper - positive(-y) * lower)

    def violation(z: Balls) -> Balls:
        short, excess = positive(lower - z), positive(z - upper)
        return np.where(has_lower, short, ZERO) + np.where(has_upper, excess, ZERO)

    return Function(lambda z: ZERO, conjugate, violation=violation)


def _nuclear_ball(spec: Spec, shape: Shape) -> Function:
    def value(z: Balls) -> arb:
        require(_NUCLEAR.value(z) <= number(spec["radius"]), "the point lies outside the ball")
        return ZERO

    return Function(value, lambda y: number(spec["radius"]) * _NUCLEAR.dual(y))


_NUCLEAR = Norm(lambda z: total(singular_values(z)), lambda y: singular_values(y)[0])
_NORMS: dict[str, Callable[[Spec, Shape], Norm]] = {
    "l1": _l1,
    "group_l2": _group_l2,
    "row_max": _row_max,
    "row_lp": _row_lp,
    "schatten": _schatten,
    "owl": _owl,
    "tree_l2": _tree_l2,
    "k_support": _k_support,
    "nuclear": lambda spec, shape: _NUCLEAR,
    "spectral": lambda spec, shape: Norm(_NUCLEAR.dual, _NUCLEAR.value),
}
_OTHERS = dict.fromkeys([*ENTRYWISE, *FAMILIES], entrywise) | {
    "softmax": softmax,
    "cox": cox,
    "clustering": _clustering,
    "squared_norm": _squared_norm,
    "norm_power": _norm_power,
    "exclusive": _exclusive,
    "approximate": _approximate,
    "linear": _linear,
    "box": box,
    "psd": psd,
    "neg_log_det": neg_log_det,
    "nuclear_ball": _nuclear_ball,
}


def function_of(spec: Spec, shape: Shape) -> Function:
    if (kind := spec["kind"]) in _NORMS:
        norm = _NORMS[kind](spec, shape)
        return Function(norm.value, lambda y: zero_if(norm.dual(y) <= 1))
    expect(kind in _OTHERS, f"it holds a function of the unknown kind {kind!r}")
    return _OTHERS[kind](spec, shape)
