"""What `loss=` takes: a name, as "huber" for `mtlopt.huber_loss`; a subclass of `Loss`; or a loss.

There is no other list of the names. A loss lends its formula, its parameters and its `reduce`, and
whatever takes it supplies the data, the block and the intercept.
"""

import copy
import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any, cast

from mtlopt.arrays import one_of
from mtlopt.data.tasks import Tasks
from mtlopt.errors import option
from mtlopt.language.expressions import Expression
from mtlopt.language.loss import Loss, is_entrywise
from mtlopt.language.terms import built_in

LossChoice = str | type[Loss] | Loss


def named_losses() -> dict[str, type[Loss]]:
    kinds = ((name, kind) for name, kind in built_in().items() if issubclass(kind, Loss))
    return {name.removesuffix("_loss"): kind for name, kind in kinds if name.endswith("_loss")}


def loss_names(*, classifies: bool | None = None) -> list[str]:
    """Of those that take each prediction on its own: all, or those of one kind of target."""
    kinds = named_losses().items()
    return [n for n, kind in kinds if is_entrywise(kind) and classifies in (None, kind.classifies)]


def loss_kind(loss: LossChoice) -> type[Loss]:
    kind = type(loss) if isinstance(loss, Loss) else loss
    if isinstance(kind, type) and issubclass(kind, Loss):
        return kind
    known = named_losses()
    return known[one_of(loss, "loss", known)]


def has_log_link(loss: LossChoice | None) -> bool:
    return loss is not None and loss_kind(loss).link == "exp"


def by_name_if_any(loss: Any) -> Any:
    """A built-in class's name; anything else as it is."""
    return next((name for name, kind in named_losses().items() if kind is loss), loss)


def entrywise_loss(loss: LossChoice) -> LossChoice:
    """For a caller that takes each prediction on its own."""
    if isinstance(loss, str):
        return one_of(loss, "loss", loss_names())
    if not is_entrywise(kind := loss_kind(loss)):
        raise ValueError(f"loss must take each prediction on its own, and {kind.__name__} does not")
    return loss


def estimator_loss(loss: LossChoice, *, classifies: bool) -> LossChoice:
    """A user's, or a built-in one's name, by which an estimator sets its defaults."""
    if isinstance(loss, str) or (kind := loss_kind(loss)) in built_in().values():
        return one_of(loss, "loss", loss_names(classifies=classifies))
    if kind.classifies != classifies:
        raise ValueError(
            f"a {'classifier' if classifies else 'regressor'} needs a loss with "
            f"classifies = {classifies}, which {kind.__name__} does not have"
        )
    return entrywise_loss(loss)


def parameters_of(kind: type[Loss]) -> list[str]:
    """Its own, such as Huber's `delta`, beside those that every loss takes."""
    return [name for name in _parameters(cast(type, kind)) if name not in _parameters(Loss)]


@cache
def _parameters(kind: type) -> tuple[str, ...]:
    each = inspect.signature(kind).parameters.values()
    return tuple(p.name for p in each if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))


def loss_parameters() -> dict[str, str]:
    """Each parameter of any built-in loss, and a loss that has it."""
    return {own: name for name, kind in named_losses().items() for own in parameters_of(kind)}


def parameters_in(estimator: object) -> dict[str, Any]:
    """Those of the built-in losses that an estimator has."""
    return {own: getattr(estimator, own) for own in loss_parameters() if hasattr(estimator, own)}


def named_loss(
    loss: LossChoice,
    data: Tasks,
    block: Expression,
    intercept: Any,
    parameters: Mapping[str, Any] = {},
) -> Loss:
    """A parameter that is None keeps its default. One for another loss is an error."""
    kind = loss_kind(loss)
    for parameter in parameters.keys() - parameters_of(kind):
        if (owner := loss_parameters().get(parameter)) is None:
            raise TypeError(f"got an unexpected keyword argument {parameter!r}")
        if parameters[parameter] is not None:
            name = loss if isinstance(loss, str) else kind.__name__
            raise ValueError(
                f"{parameter} is for {option('loss', owner)}, but the loss is {name!r}"
            )
    given = {key: value for key, value in parameters.items() if value is not None}
    if not isinstance(loss, Loss):
        return kind(data, block, intercept=intercept, **given)
    if given:
        raise ValueError(f"{loss.name} already has its {min(given)}: pass its class to set another")
    if loss.weight != 1 or loss.offset is not None or loss.tasks is not None:
        raise ValueError(f"loss= takes no weight, offset or tasks: put {loss!r} in a Problem")
    if kind in built_in().values():  # their parameters are checked against the data
        given = {name: getattr(loss, name) for name in parameters_of(kind)}
        return kind(data, block, intercept=intercept, reduce=loss.reduce, **given)
    Loss.__init__(moved := copy.copy(loss), data, block, intercept=intercept, reduce=loss.reduce)
    return moved
