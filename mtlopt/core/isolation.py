"""Keeping the check's data out of reach of the code that it judges."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

Thing = TypeVar("Thing")

# Larger arrays cost more to copy than to solve with, so they are lent, read-only.
_MOST_COPIED_ENTRIES = 1 << 14
_IMMUTABLE = frozenset({type(None), bool, str, int, float})


def detached(thing: Thing) -> Thing:
    """A copy through which nothing of the original can be changed.

    Containers, sparse matrices and objects of our own classes are copied all the way down.
    Anything else, such as a function or a finished factorisation, is shared.
    """
    return _copied(thing, {})


def _copied(thing: Any, seen: dict[int, Any]) -> Any:
    if (key := id(thing)) not in seen:
        seen[key] = _copier(type(thing))(thing, seen)  # type: ignore[arg-type]
    return seen[key]


@lru_cache(maxsize=256)
def _copier(kind: type) -> Callable[[Any, dict[int, Any]], Any]:
    is_ours = any(base.__module__.startswith("mtlopt.") for base in kind.__mro__)
    if issubclass(kind, np.ndarray):
        return _array
    if issubclass(kind, tuple | list):
        make = getattr(kind, "_make", kind)
        return lambda items, seen: make([_copied(item, seen) for item in items])
    if issubclass(kind, dict):
        return _values_copied
    has_attributes = kind.__dictoffset__ and not issubclass(kind, str | int | float)
    if has_attributes and (is_ours or issubclass(kind, sp.sparray | sp.spmatrix)):
        return _instance
    return lambda thing, seen: thing


def _array(array: np.ndarray, seen: dict[int, Any]) -> np.ndarray:
    copy = array.copy(order="K") if array.size <= _MOST_COPIED_ENTRIES else _lent(array)
    copy.setflags(write=False)
    return copy


def _instance(thing: Any, seen: dict[int, Any]) -> Any:
    copy = seen[id(thing)] = object.__new__(type(thing))
    vars(copy).update(_values_copied(vars(thing), seen))
    return copy


def _values_copied(items: dict[Any, Any], seen: dict[int, Any]) -> dict[Any, Any]:
    return {k: v if type(v) in _IMMUTABLE else _copied(v, seen) for k, v in items.items()}


def _lent(array: np.ndarray) -> np.ndarray:
    """A plain view could be made writeable again, or written to through its `base`."""
    return np.lib.stride_tricks.as_strided(array, writeable=False)
