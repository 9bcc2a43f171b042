"""The losses by name: `loss="huber"` is `mtlopt.huber_loss`. There is no other list of them."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, cast

from mtlopt.arrays import one_of
from mtlopt.data.tasks import Tasks
from mtlopt.language.expressions import Expression
from mtlopt.language.loss import Loss, is_entrywise
from mtlopt.language.terms import built_in


def named_losses() -> dict[str, type[Loss]]:
    kinds = ((name, kind) for name, kind in built_in().items() if issubclass(kind, Loss))
    return {name.removesuffix("_loss"): kind for name, kind in kinds if name.endswith("_loss")}


def loss_names(*, classifies: bool | None = None) -> list[str]:
    """Of those that take each prediction on its own: all, or those of one kind of target."""
    kinds = named_losses().items()
    return [n for n, kind in kinds if is_entrywise(kind) and classifies in (None, kind.classifies)]


def loss_kind(name: str) -> type[Loss]:
    known = named_losses()
    return known[one_of(name, "loss", known)]


def parameters_of(kind: type[Loss]) -> list[str]:
    """Its own, such as Huber's `delta`, beside those that every loss takes."""
    common = {*_parameters(cast(type, Loss)), "options"}
    return [name for name in _parameters(cast(type, kind)) if name not in common]


@cache
def _parameters(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def loss_parameters() -> dict[str, str]:
    """Each parameter of any loss, and a loss that has it."""
    return {own: name for name, kind in named_losses().items() for own in parameters_of(kind)}


def named_loss(
    name: str, data: Tasks, block: Expression, intercept: Any, parameters: Mapping[str, Any] = {}
) -> Loss:
    """A parameter that is None keeps its default. One for another loss is an error."""
    kind = loss_kind(name)
    for parameter in parameters.keys() - parameters_of(kind):
        if (owner := loss_parameters().get(parameter)) is None:
            raise TypeError(f"got an unexpected keyword argument {parameter!r}")
        if parameters[parameter] is not None:
            raise ValueError(f'{parameter} is for loss="{owner}", but the loss is "{name}"')
    given = {key: value for key, value in parameters.items() if value is not None}
    return kind(data, block, intercept=intercept, **given)
