"""The named formulations register themselves here, for whatever picks one by its name."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec

from mtlopt import formulations
from mtlopt.core.problem import Problem, Recipe, recipe_of, with_recipe
from mtlopt.formulations.losses import by_name_if_any, loss_parameters
from mtlopt.language.loss import Loss
from mtlopt.memory import refusing_if_exhausted

P = ParamSpec("P")

_LOSS_PARAMETERS = "parameters"
# These say how to build a problem, and not which.
_OF_THE_WORK = ("time_limit", "progress")
_BUILDERS: dict[str, Callable[..., Problem]] = {}
_FAMILIES: dict[str, str] = {}


def formulation(family: str) -> Callable[[Callable[P, Problem]], Callable[P, Problem]]:
    """Register a function, and let each problem that it builds remember the call.

    `family` says what it takes: "sum" and "machine" take tasks, "ball" takes points, and
    "selection" takes features and labels.
    """

    def register(build: Callable[P, Problem]) -> Callable[P, Problem]:
        signature = inspect.signature(build)

        @functools.wraps(build)
        def named(*args: P.args, **kwargs: P.kwargs) -> Problem:
            with refusing_if_exhausted():
                problem, call = build(*args, **kwargs), signature.bind(*args, **kwargs)
            call.apply_defaults()
            arguments = {name: x for name, x in call.arguments.items() if name not in _OF_THE_WORK}
            weights = {}
            if "loss" in arguments:
                arguments["loss"] = by_name_if_any(arguments["loss"])
                _require_its_intercept(arguments["loss"], arguments.get("intercept", True))
            arguments |= arguments.pop(_LOSS_PARAMETERS, {})
            if inner := recipe_of(problem):
                # A recipe with no name holds what the function chose for itself.
                arguments |= {} if inner.formulation else inner.arguments
                weights = dict(inner.weights)
            return with_recipe(problem, Recipe(build.__name__, family, arguments, weights))

        _BUILDERS[build.__name__], _FAMILIES[build.__name__] = named, family
        return named

    return register


def _require_its_intercept(loss: object, intercept: object) -> None:
    if isinstance(loss, Loss) and loss.intercept is not False and intercept is False:
        raise ValueError(f"a formulation sets {loss.name}'s intercept: pass intercept= to it too")


def catalogue() -> dict[str, Callable[..., Problem]]:
    for name in dir(formulations):
        getattr(formulations, name)  # each registers as its module loads
    return dict(sorted(_BUILDERS.items()))


def arguments_of(build: Callable[..., Problem]) -> list[str]:
    """Their names, with every loss's parameters if it passes those on."""
    names = [name for name in inspect.signature(build).parameters if name not in _OF_THE_WORK]
    return [*names[:-1], *loss_parameters()] if names[-1] == _LOSS_PARAMETERS else names


def family_of(build: Callable[..., Problem]) -> str:
    return _FAMILIES[build.__name__]
