"""A path with no warm starts and no shared factorisations: mtlopt on each point by itself."""

from solvers.contenders import TOL, Contender, Score
from solvers.contenders.ours import worst
from solvers.instances import WeightPath


def solve(path: WeightPath, tol: float) -> Score:
    return worst([path.base.scaled(path.base.data(), factor).solve(tol) for factor in path.factors])


SOLVES = Contender("cold solves", solve, lambda i: isinstance(i, WeightPath), [TOL], compiles=True)
