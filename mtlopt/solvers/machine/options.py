"""The settings that every fast method reads the same way."""

import functools
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from mtlopt.arrays import Array, as_floats, positive_number
from mtlopt.problems.machine.program import Machine
from mtlopt.solvers.run import Method, Run
from mtlopt.threads import one_blas_thread

#: The default for the bytes that a method may spend on caches and factors.
MEMORY_LIMIT = 1 << 30
_LEAST_MEMORY = 1 << 16


def checked_memory(memory_limit: float) -> float:
    if positive_number(memory_limit, "memory_limit") < _LEAST_MEMORY:
        raise ValueError(
            f"memory_limit is in bytes and must be at least {_LEAST_MEMORY:,}, not {memory_limit}"
        )
    return float(memory_limit)


def starting_dual(program: Machine, run: Run) -> Array:
    """An earlier alpha that fits these data, in the solvers' scale; else zero."""
    if np.shape(run.start.get("alpha", 0.0)) != program.examples.shape:
        return np.zeros(len(program.examples))
    dual = program.feasible(program.read_alpha(run.start["alpha"]))
    if not program.squared:
        return dual
    rho = as_floats(run.start.get("rho", 0.0), "start's rho")
    # At the optimum, rho = alpha'H alpha and a = alpha / rho.
    return dual / (rho if rho > 0 else -2 * program.dual_value(run.start["alpha"]))


def balance_pull(program: Machine) -> float:
    """The weight of the quadratic pull toward y'a = 0, whose multiplier is the free bias."""
    e = program.examples
    return float(e.diagonal.mean() + 2 / e.cost.mean()) / 50 if program.free_bias else 0.0


def on_own_threads(method: Method) -> Method:
    """Spend the user's threads on tiles of the kernel, and keep BLAS's idle ones from spinning."""

    @functools.wraps(method)
    def wrapped(program: Machine, run: Run, **options: Any) -> Iterator[Any]:
        with one_blas_thread() if program.examples.threads > 1 else nullcontext():
            yield from method(program, run, **options)

    return wrapped
