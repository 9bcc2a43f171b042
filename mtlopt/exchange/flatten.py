"""A problem as flat, plain arrays that any language reads, and back."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mtlopt.arrays import dense, one_of
from mtlopt.core.problem import Problem, program_of, recipe_of
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks, class_signs
from mtlopt.exchange.declared_sums import DECLARED, flat_sum, rebuilt_sum
from mtlopt.exchange.packing import (
    MOST_EXTRA_ENTRIES,
    Flat,
    packed,
    packed_data,
    plain,
    targets_of,
    unpacked,
    unpacked_data,
)
from mtlopt.formulations.losses import loss_kind, loss_parameters, parameters_of
from mtlopt.formulations.registry import arguments_of, catalogue
from mtlopt.subsets.labels import LabelledFeatures


def named_formulation(name: str) -> Callable[..., Problem]:
    known = catalogue()
    return known[one_of(name, "formulation", list(known))]


def flatten(problem: Problem) -> dict[str, Any]:
    """What defines a problem, and some matrices that follow from it."""
    program, recipe = program_of(problem), recipe_of(problem)
    if program.family == "stages":
        raise ValueError(f"cannot export {program.formula()}: it is not convex")
    if program.family == "partitioned":
        raise ValueError("cannot export this problem: its rows stay in Dask's partitions")
    # Building random effects again would choose the weights again, so their terms are written out.
    if recipe is None or recipe.formulation in ("", "random_effects"):
        return flat_sum(problem)
    if not isinstance(loss := recipe.arguments.get("loss", ""), str):
        if recipe.family == "sum":
            return flat_sum(problem)
        raise ValueError(
            f"cannot export {loss_kind(loss).__name__}: an instance holds a built-in loss's name"
        )
    arguments = dict(recipe.arguments)
    flat: dict[str, Any] = {"formulation": recipe.formulation}
    arguments |= {name: term.weight for name, term in recipe.weights.items()}
    if recipe.family == "selection":
        flat |= _selection(arguments.pop("labels"), arguments.pop("similarity"), arguments)
    elif recipe.family == "sum":
        term = program.statement.losses[0]
        if term.data is not arguments["data"]:
            flat["Phi"] = term.data.X
        if "loss" in arguments:
            arguments |= {name: getattr(term, name) for name in parameters_of(type(term))}
    data = arguments.pop("data", None)
    if data is not None:
        flat |= _data(data, program)
    for name, value in arguments.items():
        flat |= packed(name, value, () if data is None else data.names)
    return flat


def rebuild(flat: Flat) -> Problem:
    """The inverse of `flatten`. Vectors and numbers may have become matrices, as in MATLAB."""
    if (name := plain(flat["formulation"])) == DECLARED:
        return rebuilt_sum(flat)
    build = named_formulation(name)
    optional = loss_parameters() if "loss" in flat else {}
    names = [name for name in arguments_of(build) if name in flat or name not in optional]
    data = [unpacked_data(flat)] if "data" in names else []
    n_tasks = data[0].n_tasks if data else 0
    return build(*data, **{name: unpacked(name, flat, n_tasks) for name in names[len(data) :]})


def _data(data: Tasks, program: Any) -> dict[str, Any]:
    if program.family == "sum":
        return packed_data(data, targets_of(data, program.statement.losses))
    return packed_data(data, targets_of(data) if program.classes is None else class_signs(data)[0])


def _selection(labels: Any, similarity: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    data, given = LabelledFeatures(arguments["X"], labels, similarity), dense(labels)
    is_vector = given.size == len(given)
    flat = {"labels": distinct(given.ravel(), "labels")[1] if is_vector else given.astype(float)}
    flat["similarity"] = data.similarity
    if "space" not in arguments:
        return flat | {"A": data.profiles.matrix}
    A, B = data.matrices(arguments["space"])
    is_small = np.prod(A.shape) <= MOST_EXTRA_ENTRIES
    return flat | {"A": dense(A.rows()), "B": B.matrix} if is_small else flat
