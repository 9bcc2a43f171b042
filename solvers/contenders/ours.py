"""mtlopt with its defaults, from the raw arrays to the certificate."""

from collections.abc import Sequence
from functools import partial

import mtlopt as mo
from solvers.contenders import TOL, Contender, Score
from solvers.instances import Instance, WeightPath


def solve(instance: Instance, tol: float) -> Score:
    if isinstance(instance, WeightPath):
        make_problem = partial(instance.base.scaled, instance.base.data())
        return worst(mo.path(make_problem, instance.factors, tol=tol))
    return worst([instance.problem().solve(tol)])


def worst(solutions: Sequence[mo.Solution]) -> Score:
    """The last objective, with the largest gap."""
    last = solutions[-1]
    return Score(last.objective, max(s.gap for s in solutions), f"{last.method}: {last.reason}")


AUTO = Contender("mtlopt", solve, lambda instance: True, [TOL], compiles=True)
