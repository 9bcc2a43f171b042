"""A problem's regularisation weights, and which values of them the user asks to try."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from mtlopt.arrays import positive_number
from mtlopt.core.problem import Problem, recipe_of
from mtlopt.tuning.search import Weights
from mtlopt.tuning.trials import Point, is_number


def weights_of(problem: Problem) -> Point:
    """A named formulation's weights by argument, with those that it chose itself filled in."""
    if (recipe := recipe_of(problem)) is None:
        return {}
    if recipe.family == "machine":
        C, structure = recipe.arguments["C"], recipe.arguments["structure"]
        return {"C": C} | ({"lam": structure.lam} if hasattr(structure, "lam") else {})
    return {name: term.weight for name, term in recipe.weights.items()}


def searchable(weights: Point, n_tasks: int) -> Weights:
    """Those that a search can scale, less a coupling that has nothing to couple."""
    return {name: float(w) for name, w in weights.items() if w and (name != "lam" or n_tasks > 1)}


def grids_and_starts(weights: Any) -> tuple[dict[str, list[Any]], Weights]:
    """The user's lists, and the numbers from which to search."""
    if not isinstance(weights, Mapping) or not weights:
        raise ValueError(
            'weights must map names to lists or numbers, as in {"a": [1, 10], "b": 5.0}, not '
            f"{weights!r:.60}"
        )
    grids, starts = {}, {}
    for name, given in weights.items():
        if is_number(given):
            starts[name] = positive_number(given, f"the start of the search for {name}")
        elif isinstance(given, Iterable) and not isinstance(given, str) and (values := list(given)):
            grids[name] = [x.item() if is_number(x) and hasattr(x, "item") else x for x in values]
        else:
            raise ValueError(
                f"weights[{name!r}] must be a list to try, or a number to search from, not "
                f"{given!r:.60}"
            )
    return grids, starts


def paths_through(grids: Mapping[str, list[Any]]) -> list[list[Point]]:
    """Every combination, as paths along the longest list."""
    if not grids:
        return [[{}]]
    longest = max(grids, key=lambda name: len(grids[name]))
    others = {name: values for name, values in grids.items() if name != longest}
    return [
        [dict(zip(others, fixed, strict=True)) | {longest: value} for value in grids[longest]]
        for fixed in product(*others.values())
    ]
