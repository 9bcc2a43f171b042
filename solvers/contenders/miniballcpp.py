"""Gaertner's exact C++ code, through miniballcpp."""

import numpy as np
from miniball import Miniball

from solvers.contenders import Answer, Contender
from solvers.instances import Ball


def solve(instance: Ball, tol: None) -> Answer:
    return {"center": np.array(Miniball(instance.points).center())}


MINIBALL = Contender("miniballcpp", solve, lambda instance: isinstance(instance, Ball), [None])
