"""The losses. Each gives a ball that reaches its value from above, and one for its conjugate.

The conjugate f*(y) is the largest <y, z> - f(z). Where it is infinite, the witness is refused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from .archive import Shape, Spec, balls, floats, indices, nonnegative, number
from .arithmetic import ONE, ZERO, Balls, exact, positive, squared, total
from .verdicts import expect, require

#: x log(x / y), which is 0 at x = 0, and not finite unless x >= 0.
_entropy = np.frompyfunc(lambda x, y: ZERO if x == 0 else x * (x / y).log(), 2, 1)
Conjugates = tuple[Callable[..., Balls], Callable[..., Balls]]


class Function(NamedTuple):
    """A closed convex function of an array."""

    value: Callable[[Balls], arb]
    conjugate: Callable[[Balls], arb]
    #: If given, `conjugate` holds only for a y that sums to zero over each of these.
    groups: Any = None
    #: For linear constraints, how far each entry is outside them. `value` ignores that.
    violation: Callable[[Balls], Balls] | None = None


def zero_if(*conditions: Any) -> arb:
    require([np.all(c) for c in conditions], "a dual lies outside the domain of its conjugate")
    return ZERO


def ratios(y: Balls, weights: Balls) -> Balls:
    """y / weights, where a weight of zero allows only a y of zero."""
    is_free = np.broadcast_to(weights == 0, y.shape)
    zero_if(y[is_free] == 0)
    return y / np.where(is_free, ONE, weights)


# Each is phi(z) and phi*(u), with a parameter. A classifier's is the label s, which is -1 or 1.
_CLASSIFIERS = "hinge", "squared_hinge", "logistic"
ENTRYWISE: dict[str, Conjugates] = {
    "square": (lambda z, _: z * z, lambda u, _: u * u / 4),
    "huber": (
        lambda z, delta: z * z - squared(positive(abs(z) - delta)),
        lambda u, delta: u * u / 4 + zero_if(abs(u) <= 2 * delta),
    ),
    "quantile": (
        lambda z, tau: positive(z) - tau * z,
        lambda u, tau: zero_if(-tau <= u, u <= 1 - tau),
    ),
    "insensitive": (
        lambda z, epsilon: positive(abs(z) - epsilon),
        lambda u, epsilon: epsilon * abs(u) + zero_if(abs(u) <= 1),
    ),
    "hinge": (
        lambda z, s: positive(1 - s * z),
        lambda u, s: s * u + zero_if(s * u <= 0, s * u >= -1),
    ),
    "squared_hinge": (
        lambda z, s: squared(positive(1 - s * z)),
        lambda u, s: u * (s + u / 4) + zero_if(s * u <= 0),
    ),
    "logistic": (
        lambda z, s: np.log1p(np.exp(-s * z)),
        lambda u, s: (
            zero_if(s * u <= 0, s * u >= -1) + _entropy(-s * u, 1) + _entropy(1 + s * u, 1)
        ),
    ),
    "poisson": (
        lambda z, n: np.exp(z) - n * (z + 1) + _entropy(n, 1),
        lambda u, n: zero_if(n + u >= 0) + _entropy(n + u, 1) - _entropy(n, 1) - u,
    ),
}


def _negative_binomial(spec: Spec) -> Conjugates:
    expect((r := number(spec["r"])) > 0, "it holds an r that is not positive")

    def dual(u: Balls, n: Balls) -> Balls:
        inside = zero_if(n + u >= 0, r - u >= 0)
        return inside + _entropy(n + u, 1) - _entropy(n, 1) + _entropy(r - u, r)

    return lambda z, n: (n + r) * np.log((np.exp(z) + r) / (n + r)) - n * z + _entropy(n, 1), dual


def _tweedie(spec: Spec) -> Conjugates:
    """phi(z) = n exp(-a z) / a + exp(b z) / b - n^b / (a b), for a = power - 1 and b = 2 - power.

    Its curvature is at least m = n^b min(a, b). So at any z, phi*(u) is at most
    u z - phi(z) + (u - phi'(z))^2 / (2 m). At n = 0, phi*(u) = (u log u - u) / b.
    """
    a, b = number(spec["power"]) - 1, 2 - number(spec["power"])
    expect(a > 0 and b > 0, "it holds a power that is not between 1 and 2")
    raised = np.frompyfunc(lambda n: ZERO if n == 0 else n**b, 1, 1)

    def phi(z: Balls, n: Balls) -> Balls:
        return n * np.exp(z * -a) / a + np.exp(z * b) / b - raised(n) / (a * b)

    def dual(u: Balls, n: Balls) -> Balls:
        each, is_zero = u.copy(), n == 0
        each[is_zero] = zero_if(u[is_zero] >= 0) + (_entropy(u[is_zero], 1) - u[is_zero]) / b
        u, n = u[~is_zero], n[~is_zero]
        z = np.log(n) + exact(_bisected((u / raised(n)).astype(float), float(a), float(b)))
        miss = u + n * np.exp(z * -a) - np.exp(z * b)
        each[~is_zero] = u * z - phi(z, n) + squared(miss) / (raised(n) * 2 * a.min(b))
        return each

    return phi, dual


def _bisected(v: Any, a: float, b: float) -> Any:
    """A guess at the t with exp(b t) - exp(-a t) = v, on which nothing rests."""
    require(np.isfinite(v), "some value cannot be enclosed")
    low, high = -np.log1p(abs(v)) / a, np.log1p(abs(v)) / b
    for _ in range(120):
        is_below = np.expm1(b * (t := (low + high) / 2)) - np.expm1(-a * t) < v
        low, high = np.where(is_below, t, low), np.where(is_below, high, t)
    return t


#: Those with a further parameter, beside each entry's count.
FAMILIES = {"negative_binomial": _negative_binomial, "tweedie": _tweedie}


def entrywise(spec: Spec, shape: Shape) -> Function:
    """The sum of w_i phi(z_i)."""
    if spec["kind"] in FAMILIES:
        (phi, dual), given = FAMILIES[spec["kind"]](spec), floats(spec["counts"])
    else:
        (phi, dual), given = ENTRYWISE[spec["kind"]], floats(spec.get("parameter", 0))
    is_valid = abs(given) == 1 if spec["kind"] in _CLASSIFIERS else given >= 0
    expect(is_valid, "it holds a negative parameter, or a label that is neither -1 nor 1")
    w, p = nonnegative(spec["weights"], shape), balls(given, shape)
    used = w > 0
    return Function(
        lambda z: total(w * phi(z, p)), lambda y: total(w[used] * dual(ratios(y, w)[used], p[used]))
    )


def softmax(spec: Spec, shape: Shape) -> Function:
    """The sum of observed_ik (logsumexp(z_i) - z_ik)."""
    observed = nonnegative(spec["observed"], shape)
    mass = observed.sum(axis=1, keepdims=True)
    return Function(
        lambda z: total(observed * (np.log(np.exp(z).sum(axis=1, keepdims=True)) - z)),
        lambda y: zero_if(observed + y >= 0) + total(_entropy(observed + y, mass)),
        np.repeat(np.arange(shape[0]), shape[1]),
    )


def cox(spec: Spec, shape: Shape) -> Function:
    """The sum of observed_i (log(sum of w_k exp(z_k) over i's group with time_k >= time_i) - z_i).

    Take a group's distinct times of events, last first. Each adds some rows to those at risk. With
    C the sum of y over those at risk before, m = observed + y on the new rows, and R = C + sum m,
    the conjugate gains C log(C / R) + sum m log(m / (w R)), for C, m >= 0.
    """
    observed, w = (nonnegative(spec[key], shape).ravel() for key in ("observed", "weights"))
    groups = np.broadcast_to(indices(spec["groups"], observed.size), shape).ravel()
    times, is_event = np.broadcast_to(floats(spec["times"]), shape).ravel(), observed != 0
    order, idle, steps = np.lexsort((-times, groups)), [], []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        ends = np.searchsorted(-times[rows], np.unique(-times[rows[is_event[rows]]]), "right")
        *added, never_at_risk = np.split(rows, ends)
        steps += [(new, i == 0) for i, new in enumerate(added)]
        idle += never_at_risk.tolist()

    def value(z: Balls) -> arb:
        risks, cost, at_risk = w * np.exp(z.ravel()), -total(observed * z.ravel()), ZERO
        for rows, is_first in steps:
            at_risk = (ZERO if is_first else at_risk) + total(risks[rows])
            cost += total(observed[rows]) * at_risk.log()
        return cost

    def conjugate(y: Balls) -> arb:
        y, m, cost, C = y.ravel(), observed + y.ravel(), zero_if(y.ravel()[idle] == 0), ZERO
        for rows, is_first in steps:
            R = (C := ZERO if is_first else C) + total(m[rows])
            cost += zero_if(C >= 0, m[rows] >= 0) + _entropy(C, R)
            cost += total(_entropy(m[rows], w[rows] * R))
            C += total(y[rows])
        return cost

    return Function(value, conjugate, groups)
