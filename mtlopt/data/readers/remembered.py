"""Reading a model's later files as its training file was read."""

from collections.abc import Callable
from typing import Any, TypeVar

from mtlopt.data.schema import Schema

Result = TypeVar("Result")

#: These say what a file's contents mean, which no file can show. The rest say where they lie.
_MEANINGS = ("zero_based", "decimal", "thousands", "features")


def as_in_training(
    schema: Schema, options: dict[str, Any], read: Callable[[dict[str, Any]], Result]
) -> Result:
    """What `read` gives under the first options that fit the file. Those given always hold.

    A title to skip or a sheet to pick is tried only for a file that cannot be read without it:
    skipping lines of a plain file would lose rows.
    """
    remembered = dict(schema.reading)
    meanings = {name: x for name, x in remembered.items() if name in _MEANINGS}
    if remembered.get("header") is False:  # such a file's first row might pass for names
        meanings["header"] = False
    tried: list[dict[str, Any]] = []
    errors: list[str] = []
    for attempt in (each | options for each in (meanings, remembered, {})):
        if attempt not in tried:
            tried.append(attempt)
            try:
                return read(attempt)
            except ValueError as error:
                errors.append(str(error))
    if (as_trained := errors[tried.index(remembered | options)]) == errors[0]:
        raise ValueError(as_trained)
    raise ValueError(f"{errors[0]}. Nor is it laid out as the training file was: {as_trained}")
