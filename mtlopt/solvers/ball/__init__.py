"""Methods for enclosing balls."""

from mtlopt.problems.ball import BallProgram
from mtlopt.solvers.ball.active_set import cvm, working_set
from mtlopt.solvers.ball.reference import reference
from mtlopt.solvers.run import Choice, Method

METHODS: dict[str, Method] = {"working_set": working_set, "cvm": cvm, "reference": reference}


def choose(program: BallProgram) -> Choice:
    return Choice("working_set", "a ball rests on its few farthest points")
