"""The methods for a sum of terms, and the choice among them."""

from mtlopt.problems.composite.program import Composite
from mtlopt.solvers.composite.alm import alm
from mtlopt.solvers.composite.convex import CONVEX_METHODS, choose_convex
from mtlopt.solvers.composite.row_budget import branch_and_bound, reference
from mtlopt.solvers.run import Choice, Method

METHODS: dict[str, Method] = {
    **CONVEX_METHODS,
    "branch_and_bound": branch_and_bound,
    "alm": alm,
    "reference": reference,
}


def choose(program: Composite) -> Choice:
    if (budget := program.structure.budget) is not None:
        return Choice("branch_and_bound", f"{budget.name} is not convex")
    return choose_convex(program)
