"""Dead blocks: those that a model's regularisation weights have made all zero."""

import math

import numpy as np

from mtlopt.core.problem import Problem, fixed_blocks, program_of
from mtlopt.core.solution import Solution


def dead_blocks(problem: Problem, solution: Solution) -> tuple[str, ...]:
    """Less those that `without` fixed.

    Some methods only come near zero. So a block is dead too if the objective is no higher with it
    at zero, which needs no threshold in any block's units.
    """
    statement = getattr(program_of(problem), "statement", None)
    names = [name for name in getattr(statement, "blocks", ()) if name not in fixed_blocks(problem)]
    objective = problem.value(solution) if names else math.nan

    def is_dead(name: str) -> bool:
        zeroed = {**solution.values, name: np.zeros_like(solution[name])}
        return not solution[name].any() or problem.value(zeroed) <= objective < math.inf

    return tuple(filter(is_dead, names))


def zero_blocks(solution: Solution | tuple[Solution, ...]) -> tuple[str, ...]:
    """Those that are exactly zero, in an estimator's solution or in those of all its classes."""
    first, *others = solution if isinstance(solution, tuple) else (solution,)
    names = (name for name in first.values if first.terms and name not in ("intercept", "support"))
    return tuple(name for name in names if not any(x[name].any() for x in (first, *others)))
