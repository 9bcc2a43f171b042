"""Projected Newton steps on the scales of a norm's variational form, under a squared loss.

As 2 c |w| is the least |w|^2 / theta + c^2 theta over theta >= 0 (Argyriou, Evgeniou and Pontil,
2008), the problem is a ridge regression under the best scales theta. Its least cost is smooth and
convex in them. With g_j the length of the residual's correlation with direction j, the gradient is
c^2 - g^2. Where the Hessian is 2 H,

    d = argmin d'H d / 2 - b'd   with theta + d >= 0,     b = g^2 (g / c - 1)
    theta += t d,   for the first t of 1, 1/2, ... that lowers the cost

That b is Newton's for the secular equation 1 / g = 1 / c, which is nearly linear in theta. Where it
does not descend, b is half the negative gradient. Each user gives its own H and its own regression.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import Protocol, Self, TypeVar

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Progress
from mtlopt.optimize.line_search import backtrack
from mtlopt.optimize.quadratic_programs import Hessian, bounded_minimum

_SECONDS_BETWEEN_PROPOSALS = 1.0
_NO_ENTRIES = np.zeros(0)


class Iterate(Protocol):
    """Some scales, and the ridge regression under them."""

    @property
    def gap(self) -> float:
        """The relative duality gap that the check will find."""

    def stepped(self) -> Self | None:
        """The next one; None if no step descends, or none can be afforded."""


T = TypeVar("T")
At = TypeVar("At", bound=Iterate)


def newton_step(
    H: Hessian,
    theta: Array,
    g: Array,
    c: Array | float,
    trial: Callable[[Array], tuple[T, float]],
    unbounded: Array = _NO_ENTRIES,
) -> T | None:
    """The first trial that lowers the cost, if any does.

    `trial` takes a step to its point and the change in the cost. `unbounded` is half the negative
    gradient in any further unknowns, which have no floor, and come first in H and in a step.
    """
    descent = np.append(unbounded, (g**2 - c**2) / 2)
    floor = np.append(np.full(len(unbounded), -np.inf), -theta)

    def along(d: Array) -> tuple[T, float] | None:
        return backtrack(lambda t: trial(t * d), lambda found: found[1] < 0, 10)

    for b in (np.append(unbounded, g**2 * (g / c - 1)), descent):
        if (d := bounded_minimum(H, b, floor)) @ descent > 0 and (found := along(d)):
            return found[0]
    return None


def worth_checking(
    at: At, progress: Progress, steps: int, last_gap: float = math.inf
) -> Iterator[At]:
    """Take the steps, and yield the iterates that would close the gap or that the clock calls for.

    The last is yielded too, if its gap is at most `last_gap`.
    """
    due = time.perf_counter() + _SECONDS_BETWEEN_PROPOSALS
    for _ in range(steps):
        is_due = progress.is_traced or time.perf_counter() > min(due, progress.deadline)
        if is_due or at.gap <= progress.tol:
            yield at
            due = time.perf_counter() + _SECONDS_BETWEEN_PROPOSALS
        if (moved := at.stepped()) is None:
            break
        at = moved
    if at.gap <= last_gap:
        yield at


def duality_gap(squares: float, norms: float, explained: float, dual_norm: float) -> float:
    """Relative, for the cost squares + 2 norms, with the residual scaled into the dual's domain.

    `explained` is <G, W>, for the residual's correlations G, and `dual_norm` is G's.
    """
    scale = 1 / max(dual_norm, 1.0)
    gap = (1 - scale) ** 2 * squares + 2 * (norms - scale * explained)
    return gap / (squares + 2 * norms) if gap else 0.0
