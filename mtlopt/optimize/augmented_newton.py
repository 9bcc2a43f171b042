"""The method of multipliers, with semismooth Newton steps (Li, Sun and Toh, 2018).

For min sum_i f_i(A_i x), the augmented Lagrangian rounds each kink into a Moreau envelope:

    L(x) = sum_i min_v f_i(v) + <y_i, A_i x - v> + rho |A_i x - v|^2 / 2

    x += t d, for Newton's direction d and the t that minimises L, until x is nearly stationary
    y_i += rho (A_i x - v_i);   rho *= 4

Nearly separable classes under a hinge loss make long, almost flat valleys. A fixed-point iteration
crawls along them, while an exact line search crosses them at once.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from mtlopt.optimize.line_search import Slope, exact_length

_RHO_GROWTH = 4.0
_MOST_STEPS_IN_A_ROUND = 40


class Line(NamedTuple):
    """A direction from the current point. `move` goes some length along it."""

    slope: Slope
    move: Callable[[float], None]


class Lagrangian(Protocol):
    """Holds x, the multipliers y, and the penalty parameter, in a unit of its own."""

    rho: float

    def stationarity(self) -> tuple[float, float]:
        """A measure of L's gradient, and how small it should be before y moves."""

    def newton_line(self) -> Line: ...

    def max_rho(self) -> float:
        """The rho beyond which the next multipliers' digits would drown."""

    def recenter(self, rho: float) -> None:
        """Move y, and then take this rho."""


def augmented_newton(lagrangian: Lagrangian) -> Iterator[bool]:
    """Pause at the start and after every step, without end, and say if y is about to move."""
    steps, stuck = 0, False
    while True:
        gradient, enough = lagrangian.stationarity()
        ends_round = gradient <= enough or stuck or steps >= _MOST_STEPS_IN_A_ROUND
        yield ends_round
        if ends_round:
            lagrangian.recenter(min(_RHO_GROWTH * lagrangian.rho, lagrangian.max_rho()))
            steps = 0
        line = lagrangian.newton_line()
        length = exact_length(line.slope)
        steps, stuck = steps + 1, length == 0
        if not stuck:
            line.move(length)
