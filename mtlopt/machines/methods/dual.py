"""A machine as its methods see it: the settings that they share, and the dual's quadratic."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array, as_floats, positive_number
from mtlopt.core.method import Progress, Steps
from mtlopt.machines.form import Machine
from mtlopt.machines.repair import Repair, dual_box
from mtlopt.threads import one_blas_pool, one_blas_thread

_LEAST_MEMORY = 1 << 16
# A model's curvatures are kept above this share of their mean, so that its ridge stays moderate.
_LEAST_CURVATURE = 1e-3


@dataclass(frozen=True)
class MachineSettings:
    """`memory_limit` is the most bytes to spend on caches and factors."""

    memory_limit: float = 1 << 30

    def __post_init__(self) -> None:
        if positive_number(self.memory_limit, "memory_limit") < _LEAST_MEMORY:
            raise ValueError(
                f"memory_limit is in bytes and must be at least {_LEAST_MEMORY:,}, "
                f"not {self.memory_limit}"
            )


class Dual:
    """min x'G x / 2 + ridge . x^2 / 2 - target . x + width |x|_1 over lower <= x <= upper.

    With a free bias, x also sums to zero. It is exact where the loss's conjugate has this shape;
    for any other smooth loss, it is the dual of its second-order model at some scores.

    Attributes:
        cost: How far each x can move: per unit of score if the loss is smooth, else in all.
        unit: The usual size of a score.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine, loss = machine, machine.loss
        self.lower, self.upper = dual_box(machine)
        self.is_exact, self.is_kinked = loss.conjugate_pieces is not None, not loss.smooth
        square, tilt, self.width = loss.conjugate_pieces or (1.0, 0.0, 0.0)
        self.ridge, self.target = square / loss.weights, tilt - machine.centered
        self.cost = self.upper - self.lower if self.is_kinked else 1 / self.ridge
        self.unit = loss.natural_scale or float(np.abs(self.target).mean()) or 1.0
        if not self.is_exact:
            self.model_at(np.zeros(len(self.cost)))

    def model_at(self, scores: Array) -> None:
        loss, z = self.machine.loss, scores + self.machine.centered
        curvature = loss.curvature(z)
        self.cost = np.maximum(curvature, _LEAST_CURVATURE * curvature.mean())
        self.ridge = 1 / self.cost
        self.target = scores - loss.gradient(z) * self.ridge

    @property
    def compliance(self) -> Array:
        """About how far each x moves for a unit of score."""
        return self.cost / self.unit if self.is_kinked else self.cost

    @property
    def pull(self) -> float:
        """The weight of the quadratic pull toward a zero sum, whose multiplier is the free bias."""
        if not self.machine.free_bias:
            return 0.0
        return float(self.machine.examples.rough_diagonal.mean() + 2 / self.compliance.mean()) / 50

    def value(self, x: Array, gradient: Array) -> float:
        """The negative of the objective: what x proves, if it is exact."""
        return float(self.target @ x - x @ gradient) / 2 - self.width * float(np.abs(x).sum())

    def gaps(self, x: Array, slope: Array) -> Array:
        """Each example's share of the duality gap: what its x could gain if the scores held."""
        pull = self.ridge * x - slope
        net = pull - np.clip(pull, -self.width, self.width)
        if self.is_kinked:
            best = np.where(net > 0, self.upper, np.where(net < 0, self.lower, 0))
        else:
            best = np.clip(net * self.cost, self.lower, self.upper)
        step = x - best
        return step * (slope - self.ridge * step / 2) + self.width * (np.abs(x) - np.abs(best))

    def urges(self, x: Array, slope: Array) -> Array:
        """How far each entry is from its condition; negative if it rests on a bound or at zero."""
        falling = slope + np.where(x > 0, self.width, -self.width)
        rising = slope + np.where(x >= 0, self.width, -self.width)
        return np.maximum(
            np.where(x > self.lower, falling, -np.inf), np.where(x < self.upper, -rising, -np.inf)
        )


def implied_scores(machine: Machine, dual: Array) -> Array:
    """G x."""
    if not machine.examples.is_linear:
        return machine.examples.product(dual)
    return machine.features.scores(machine.examples.task_kernel @ machine.features.gather(dual))


def starting_dual(machine: Machine, progress: Progress) -> Array:
    """x for an earlier alpha that fits these data; else zero."""
    if np.shape(progress.start.get("alpha", 0.0)) != machine.shape:
        return np.zeros(len(machine.examples))
    alpha = as_floats(progress.start["alpha"], "start's alpha").ravel()[machine.slot]
    dual = Repair(machine).feasible(machine.signs * alpha)
    if not machine.learns_margin:
        return dual
    # At the optimum, rho = alpha'H alpha and x = y alpha / rho.
    dual, rho = dual / np.abs(dual).sum(), as_floats(progress.start.get("rho", 0.0), "start's rho")
    if rho > 0:
        return dual / rho
    return dual / (dual @ (implied_scores(machine, dual) + Dual(machine).ridge * dual))


def on_own_threads(iterate: Callable[..., Steps]) -> Callable[..., Steps]:
    """Spend the user's threads on tiles of the kernel, and keep BLAS's idle ones from spinning."""

    @functools.wraps(iterate)
    def wrapped(machine: Machine, progress: Progress, settings: Any) -> Steps:
        with one_blas_thread() if machine.examples.threads > 1 else one_blas_pool():
            return (yield from iterate(machine, progress, settings))

    return wrapped
