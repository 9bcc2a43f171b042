"""The user's function from data and weights to a problem, and which weights it leaves free."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from mtlopt.core.problem import Problem, recipe_of
from mtlopt.data.antecedents import USUAL_FUZZIFIER
from mtlopt.data.tasks import Tasks
from mtlopt.language.structures import Star
from mtlopt.tuning.trials import Point
from mtlopt.tuning.weights import searchable, weights_of


@dataclass(frozen=True)
class Builder:
    """The user's function with its fixed arguments. The attributes are as `tune` takes them."""

    make_problem: Callable[..., Problem]
    arguments: Point = field(default_factory=dict)
    by_row: dict[str, Any] = field(default_factory=dict)
    prepare: Callable[[Tasks], Tasks] | None = None

    def prepared(self, data: Tasks) -> Tasks:
        return data if self.prepare is None else self.prepare(data)

    def problem(self, data: Tasks, point: Point, rows: Any = slice(None)) -> Problem:
        by_row = {name: getattr(x, "iloc", x)[rows] for name, x in self.by_row.items()}
        arguments = self.arguments | by_row | point
        if "lam" in arguments and self._takes_lam_in_structure:
            structure = (self._given | arguments).get("structure", Star())
            if not hasattr(structure, "lam"):
                raise ValueError("lam applies to a star, a tree or a graph, not to this structure")
            arguments["structure"] = replace(structure, lam=arguments.pop("lam"))
        if not isinstance(problem := self.make_problem(data, **arguments), Problem):
            raise ValueError(f"make_problem must return a Problem, not a {type(problem).__name__}")
        return problem

    def untuned(self, data: Tasks, advice: str) -> Problem:
        """With the weights that it gives itself. `advice` says how to name them if it has none."""
        try:
            return self.problem(data, {})
        except TypeError as error:
            raise TypeError(f"{error}. If those are weights to tune, {advice}") from error

    def free_weights(self, untuned: Problem, n_tasks: int) -> Point:
        """Those of a named formulation that the function takes and was not given, for `tune`."""
        free = {name: w for name, w in weights_of(untuned).items() if self._is_free(name)}
        starts: Point = searchable(free, n_tasks)
        # Given weights, `tsk` takes the paper's fuzzifier, so the untuned model's is passed on.
        chosen = recipe.arguments.get("fuzzifier") if (recipe := recipe_of(untuned)) else None
        if starts and chosen not in (None, USUAL_FUZZIFIER) and self._is_free("fuzzifier"):
            return starts | {"fuzzifier": [chosen]}
        return starts

    def _is_free(self, name: str) -> bool:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        is_taken = name in self._parameters or (name == "lam" and self._takes_lam_in_structure)
        return (is_taken or takes_any) and self._given.get(name) is None

    @property
    def _given(self) -> Point:
        bound = self.make_problem.keywords if isinstance(self.make_problem, partial) else {}
        return bound | self.arguments

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return dict(inspect.signature(self.make_problem).parameters)

    @property
    def _takes_lam_in_structure(self) -> bool:
        return "structure" in self._parameters and "lam" not in self._parameters
