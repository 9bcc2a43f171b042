"""Methods for choosing k features."""

from mtlopt.problems.subset.program import SubsetProgram
from mtlopt.solvers.run import Choice, Method
from mtlopt.solvers.subset.padm import padm
from mtlopt.solvers.subset.reference import reference
from mtlopt.solvers.subset.search import search

METHODS: dict[str, Method] = {"search": search, "padm": padm, "reference": reference}


def choose(program: SubsetProgram) -> Choice:
    return Choice("search", "forward selection, swaps, then branch and bound within a budget")
