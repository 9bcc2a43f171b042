"""Entries picked or moved, as NumPy does it: `how` is "T", "reshape" or "index"."""

import math
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.language.printing import latex_text


def checked_index(key: Any) -> Any:
    """An empty list picks nothing, as in NumPy, though as an array it would hold floats."""
    if not np.ndim(key):
        return key
    array = np.array(key)
    return array if array.size or array.dtype == bool else array.astype(np.intp)


def rearranged(array: Any, how: str, argument: Any) -> Any:
    return array.T if how == "T" else array[argument] if how == "index" else array.reshape(argument)


def source_positions(shape: tuple[int, ...], how: str, argument: Any) -> Array:
    """Where each entry of the result is in a ravelled operand of this shape."""
    return np.asarray(rearranged(np.arange(math.prod(shape)).reshape(shape), how, argument))


def rearranged_text(operand: str, how: str, argument: Any, latex: bool) -> str:
    if how == "T":
        return rf"{{{operand}}}^\top" if latex else f"{operand}.T"
    rest = f"[{', '.join(map(_key_text, argument))}]" if how == "index" else f".reshape{argument}"
    return operand + (latex_text(rest) if latex else rest)


def _key_text(key: Any) -> str:
    if isinstance(key, slice):
        ends = key.start, key.stop, *([] if key.step is None else [key.step])
        return ":".join("" if end is None else str(end) for end in ends)
    if np.ndim(key):
        return str(key.tolist()) if key.size <= 6 else f"[{key.size} indices]"
    return "..." if key is Ellipsis else str(key)
