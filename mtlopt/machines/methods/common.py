"""What all of a machine's methods share: the memory limit, the dual and the start."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from mtlopt.arrays import (
    Array,
    as_floats,
    boolean,
    nonnegative_number,
    positive_integer,
    positive_number,
)
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.repair import Repair
from mtlopt.optimize.dual_qp import DualQP
from mtlopt.threads import one_blas_pool, one_blas_thread

_LEAST_MEMORY = 1 << 16

#: Beside larger entries of G times the curvatures, rounding swallows the identity.
MOST_BESIDE_ONE = 1e12


@dataclass(frozen=True)
class MachineSettings:
    """`memory_limit` is the most bytes to spend on caches and factors.

    Every number of a subclass must be positive, unless its default is 0 or None and it is too.
    """

    memory_limit: float = 2.0**30

    def __post_init__(self) -> None:
        checks = {int: positive_integer, bool: boolean}
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                usual = nonnegative_number if field.default == 0 else positive_number
                checks.get(type(field.default), usual)(value, field.name)
        if self.memory_limit < _LEAST_MEMORY:
            raise ValueError(
                f"memory_limit is in bytes and must be at least {_LEAST_MEMORY:,}, "
                f"not {self.memory_limit}"
            )


S = TypeVar("S", bound=MachineSettings)


def machine_method(
    name: str,
    iterate: Callable[[Machine, Progress, S], Steps[Proposal]],
    settings: type[S],
    obstacle: Callable[[Machine], str | None] = lambda machine: None,
) -> Method[Machine, Proposal]:
    """It spends the user's threads on the kernel's tiles, and keeps idle ones from spinning."""

    def on_own_threads(machine: Machine, progress: Progress, given: S) -> Steps[Proposal]:
        with one_blas_thread() if machine.examples.threads > 1 else one_blas_pool():
            return (yield from iterate(machine, progress, given))

    return Method(name, on_own_threads, obstacle, settings)


class Dual(DualQP):
    """A machine's dual. With a free bias, x also sums to zero."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.loss, machine.centered)
        self.machine = machine

    @property
    def rho(self) -> float:
        """The penalty parameter of that constraint, whose multiplier is the bias; else 0."""
        if not self.machine.free_bias:
            return 0.0
        return self.balancing_rho(self.machine.examples.rough_diagonal)


def implied_scores(machine: Machine, x: Array) -> Array:
    """G x."""
    if not machine.examples.is_linear:
        return machine.examples.product(x)
    return machine.features.scores(machine.examples.task_kernel @ machine.features.adjoint(x))


def starting_dual(machine: Machine, progress: Progress) -> Array:
    """The x that an earlier method left or proposed; or the user's, if it fits; or zero."""
    if (left := progress.workspace.pop("dual", None)) is not None:
        return left
    if "dual" in progress.products:
        return progress.products["dual"].copy()
    if np.shape(progress.start.get("alpha", 0.0)) != machine.shape:
        return np.zeros(len(machine.examples))
    alpha = as_floats(progress.start["alpha"], "start's alpha").ravel()[machine.slot]
    x = Repair(machine).feasible(machine.signs * alpha)
    if not machine.learns_margin:
        return x
    # At the optimum, rho = alpha'H alpha and x = y alpha / rho.
    x, rho = x / np.abs(x).sum(), as_floats(progress.start.get("rho", 0.0), "start's rho")
    return x / (rho if rho > 0 else x @ (implied_scores(machine, x) + Dual(machine).ridge * x))
