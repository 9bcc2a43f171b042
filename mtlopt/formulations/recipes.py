"""Lets a problem remember the call that made it, so that it can be exported or varied."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec

from mtlopt.problem import Problem, Recipe

P = ParamSpec("P")


def formulation(build: Callable[P, Problem]) -> Callable[P, Problem]:
    signature = inspect.signature(build)

    @functools.wraps(build)
    def named(*args: P.args, **kwargs: P.kwargs) -> Problem:
        problem = build(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        problem._recipe = Recipe(build.__name__, dict(call.arguments))
        return problem

    return named
