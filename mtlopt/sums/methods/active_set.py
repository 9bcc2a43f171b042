"""A smooth loss under linear constraints within each task, by each task's own quadratic programs.

A squared loss is its own model. Any other takes damped Newton steps from a feasible point (Nocedal
and Wright, Numerical Optimization, chapter 18), each task until its own decrement is negligible:

    solve the program with the loss's slopes g, and curvatures c + damping
    go the longest of 1, 1/2, ... of the way there at which the slopes show a descent
    lower the damping after a whole step, and else raise it

A bound of one sign can certify only with its dual strictly inside (`feasibility/one_sided.py`). So
a second solve, from the first one's answer, tilts the objective by a few roundings of its gradient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import OutOfTimeError, check_time
from mtlopt.core.method import OUT_OF_TIME, Method, Progress, Steps
from mtlopt.sums.feasibility.one_sided import MANY_ENTRIES
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.ridge_fits import loss_first
from mtlopt.sums.methods.task_programs import TaskPrograms, obstacle
from mtlopt.sums.repair import Proposal

# Of constraints beside plain bounds. Other methods' points are slow to repair on so many.
_MANY_ROWS = 1500
# In multiples of the least that might do.
_TILTS = 4.0, 400.0
# Of a task's sum of |g z|. One more step then leaves only rounding.
_NEGLIGIBLE = 1e-9
# In shares of a task's slopes over its arguments, which is the curvature of a secant.
_FIRST_DAMPING, _DAMPINGS = 0.3, (1e-9, 1e3)
# The damping below which a stated curvature fades, and the share of z over which it is measured.
_FADING, _DIFFERENCE = 1e-2, 1e-7
_HALVINGS = 50
_TINY = 1e-300


@dataclass(frozen=True)
class ActiveSetSettings(PositiveSettings):
    """The options of "active_set".

    Attributes:
        rounds: The updates of a task's multipliers in each quadratic program.
        max_steps: A task's Newton steps, under a loss that is not squared.
    """

    rounds: int = 30
    max_steps: int = 100


def suits_active_sets(form: Form) -> bool:
    """Whether it applies, and the problem is large enough to be worth loading Numba."""
    if not (boxes := [s.argument for s in form.summands if s.function.bounds]):
        return False
    rows = sum(math.prod(argument.shape) for argument in boxes if argument.routes)
    is_large = rows >= _MANY_ROWS or loss_first(form)[0].argument.nonzeros >= 2 * MANY_ENTRIES
    return is_large and not obstacle(form)


class _Newton:
    """It starts at the feasible point that changes the predictions least."""

    def __init__(self, programs: TaskPrograms, settings: ActiveSetSettings) -> None:
        self._programs, self._settings, self._loss = programs, settings, programs.loss
        self._damping = np.full(len(programs.v), _FIRST_DAMPING)
        programs.model(np.ones(()), -programs.predictions(programs.v))
        programs.solve(0.0, settings.rounds)

    def solve(self, tilt: Array | float) -> None:
        is_open = np.ones(len(self._damping), bool)
        for _ in range(self._settings.max_steps):
            if not (is_open := self._step(tilt, is_open)).any():
                break

    def _curvature(self, z: Array, g: Array, sizes: Array) -> Array:
        """A loss may state a curvature where it is flat. That fades with the damping."""
        weight, f, design = self._loss.weight, self._loss.function, self._programs.design
        stated, h = weight * f.curvature(z), _DIFFERENCE * sizes + _TINY
        measured = (weight * f.gradient(z + h) - g) / h
        share = design.spread(np.minimum(self._damping / _FADING, 1.0))
        stated = np.where(measured < stated / 2, np.maximum(measured, share * stated), stated)
        secants = design.task_sums(np.abs(g)) / np.maximum(design.task_sums(sizes), _TINY)
        return stated + design.spread(self._damping * secants)

    def _step(self, tilt: Array | float, is_open: Array) -> Array:
        """It returns the tasks that need another."""
        programs, loss, design = self._programs, self._loss, self._programs.design
        start, linear = programs.v.copy(), programs.predictions(programs.v)
        z = linear + loss.offset
        g, sizes = loss.weight * loss.function.gradient(z), np.abs(z) + loss.function.natural_scale
        curvature = self._curvature(z, g, sizes)
        programs.model(curvature, g - curvature * linear)
        try:
            programs.solve(tilt, self._settings.rounds, np.flatnonzero(is_open))
        finally:  # an interrupted step has had no line search
            end, programs.v = programs.v, start
        change, scales = end - start, design.task_sums(np.abs(g) * sizes)
        noise = _NEGLIGIBLE * scales + EPSILON**1.5 * design.task_sums(curvature * linear**2)
        moves = programs.predictions(change)

        def slopes(lengths: Array) -> Array:
            check_time()
            there = loss.weight * loss.function.gradient(z + design.spread(lengths) * moves)
            v = start + lengths[:, None] * change
            return design.task_sums(there * moves) + programs.penalty_slopes(v, change, tilt)

        lengths = np.ones(len(start))
        with np.errstate(over="ignore", invalid="ignore"):  # a slope that overflows is too far
            decrements, last = -slopes(0 * lengths), slopes(lengths)
            for _ in range(_HALVINGS):
                # By convexity, their mean is at least the objective's change over the length.
                middle = slopes(lengths / 2)
                if not (is_too_far := ~(middle + last <= noise)).any():
                    break
                lengths[is_too_far], last[is_too_far] = lengths[is_too_far] / 2, middle[is_too_far]
        lengths[is_too_far] = 0.0
        programs.v = np.where(lengths[:, None] == 1, end, start + lengths[:, None] * change)
        lowered = np.minimum(self._damping / 10, decrements / np.maximum(scales, _TINY))
        damping = np.where(lengths == 1, lowered, 2 * self._damping / np.maximum(lengths, 0.01))
        self._damping[is_open] = np.clip(damping, *_DAMPINGS)[is_open]
        return is_open & (lengths > 0) & ((decrements > noise) | (lengths < 1))


def _iterate(form: Form, progress: Progress, settings: ActiveSetSettings) -> Steps[Proposal]:
    programs = TaskPrograms(form, centred(form, progress.start))
    solve: Callable[[Array | float], None]
    try:
        if (squares := programs.loss.function.squares) is None:
            solve = _Newton(programs, settings).solve
        else:
            weights = 2 * programs.loss.weight * squares
            programs.model(weights, weights * programs.loss.offset)
            solve = partial(programs.solve, rounds=settings.rounds)
        solve(0.0)
        if exact := programs.exact_fit(settings.rounds):
            yield exact
        tilt = programs.least_tilt()
        for factor in _TILTS:
            solve(factor * tilt)
            yield programs.proposal()
    except OutOfTimeError:
        yield programs.proposal()
        return OUT_OF_TIME
    return None


ACTIVE_SET = Method("active_set", _iterate, obstacle, ActiveSetSettings)
