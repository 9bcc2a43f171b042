"""Reading anyone's answer into named arrays of the right shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtlopt.arrays import Array, dense, preview
from mtlopt.core.solution import Solution

Shapes = Mapping[str, tuple[int, ...]]


def named(candidate: Any, order: Sequence[str], bare: str) -> Mapping[str, Any]:
    """A candidate's arrays by name. A tuple lists them in `order`, and a lone array is `bare`."""
    if isinstance(candidate, Solution):
        return candidate.values
    if isinstance(candidate, Mapping):
        return candidate
    if not isinstance(candidate, tuple) or all(map(np.isscalar, candidate)):
        return {bare: candidate}
    if len(candidate) > len(order):
        raise ValueError(f"candidate holds {len(candidate)} arrays, but {preview(order)} suffice")
    return dict(zip(order, candidate, strict=False))


def picked(given: Mapping[str, Any], *choices: Shapes) -> dict[str, Array]:
    """The arrays of the first choice that is there in full. Other names are ignored."""
    for shapes in choices:
        if all(name in given for name in shapes):
            return {name: shaped(given[name], name, shape) for name, shape in shapes.items()}
    wanted = ", or ".join(
        " and ".join(f"{name} of shape {shape}" for name, shape in shapes.items())
        for shapes in choices
    )
    raise ValueError(f"candidate must hold {wanted}, but it holds {preview(given) or 'nothing'}")


def numbers(value: Any, name: str) -> Array:
    """A float64 copy that may hold NaN, which is a wrong answer and not a wrong call."""
    try:
        array = dense(value)
        if value is None or array.dtype.kind not in "biufO":
            kind = "text" if array.dtype.kind in "SU" else f"values of type {array.dtype}"
            raise TypeError("it is None" if value is None else f"it holds {kind}")
        return np.array(array, dtype=float)  # JSON's null becomes NaN
    except (TypeError, ValueError) as error:
        raise ValueError(f"candidate's {name} must be an array of real numbers: {error}") from None


def shaped(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Axes of length 1 may come and go: MATLAB has no vectors or scalars, only matrices."""
    array = numbers(value, name)
    if array.squeeze().shape == tuple(n for n in shape if n != 1):
        return array.reshape(shape)
    hint = ": transpose it" if array.shape[::-1] == shape else ""
    raise ValueError(f"candidate's {name} must have shape {shape}, but has {array.shape}{hint}")


def require_list(earlier: Any, candidate: Any) -> None:
    """One answer's blocks must not pass for several answers."""
    is_blocks = isinstance(earlier, tuple) and isinstance(candidate, tuple)
    if not isinstance(earlier, list | tuple) or (
        is_blocks and any(isinstance(each, np.ndarray) for each in earlier)
    ):
        raise ValueError("earlier must be a list of answers: for one, write earlier=[answer]")
