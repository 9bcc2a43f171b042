"""The named formulations, for whatever picks one by its name."""

import inspect
from collections.abc import Callable

from mtlopt import formulations
from mtlopt.problem import Problem


def catalogue() -> dict[str, Callable[..., Problem]]:
    """Every public function that poses a problem, by name."""
    return {
        name: function
        for name, function in inspect.getmembers(formulations, inspect.isfunction)
        if inspect.signature(function).return_annotation is Problem
    }
