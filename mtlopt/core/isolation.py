"""Keeping the check's data out of reach of the code that it judges."""

from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

Thing = TypeVar("Thing")

# Larger arrays cost more to copy than to solve with, so they are lent, read-only.
_MOST_COPIED_ENTRIES = 1 << 14
_IMMUTABLE = type(None), str, int, float


def detached(thing: Thing) -> Thing:
    """A copy through which nothing of the original can be changed.

    Containers, sparse matrices and objects of our own classes are copied all the way down.
    Anything else, such as a function or a finished factorisation, is shared.
    """
    return _copied(thing, {})


def _copied(thing: Any, seen: dict[int, Any]) -> Any:
    if isinstance(thing, _IMMUTABLE):
        return thing
    if id(thing) in seen:
        return seen[id(thing)]
    copy: Any = thing
    kind: type = type(thing)
    if isinstance(thing, np.ndarray):
        copy = thing.copy(order="K") if thing.size <= _MOST_COPIED_ENTRIES else _lent(thing)
        copy.flags.writeable = False
    elif isinstance(thing, tuple | list):
        items = [_copied(item, seen) for item in thing]
        copy = getattr(kind, "_make", kind)(items)
    elif isinstance(thing, dict):
        copy = _values_copied(thing, seen)
    elif hasattr(thing, "__dict__") and _is_copied(kind):
        copy = seen[id(thing)] = object.__new__(kind)
        vars(copy).update(_values_copied(vars(thing), seen))
    seen[id(thing)] = copy
    return copy


def _values_copied(items: dict[Any, Any], seen: dict[int, Any]) -> dict[Any, Any]:
    return {k: v if isinstance(v, _IMMUTABLE) else _copied(v, seen) for k, v in items.items()}


def _lent(array: np.ndarray) -> np.ndarray:
    """A plain view could be made writeable again, or written to through its `base`."""
    return np.lib.stride_tricks.as_strided(array, writeable=False)


@lru_cache(maxsize=256)
def _is_copied(kind: type) -> bool:
    is_ours = any(base.__module__.startswith("mtlopt.") for base in kind.__mro__)
    return is_ours or issubclass(kind, sp.sparray | sp.spmatrix)
