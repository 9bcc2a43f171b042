"""Whether two things were built alike, down to the numbers in them."""

from typing import Any

import numpy as np
import scipy.sparse as sp


def is_alike(first: Any, second: Any) -> bool:
    """Of expressions, encodings or fitted steps: objects whose attributes say all about them."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if sp.issparse(first):
        return first.shape == second.shape and not (first != second).nnz
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, tuple | list):
        return len(first) == len(second) and all(map(is_alike, first, second))
    if own := getattr(first, "__dict__", None):
        other = vars(second)
        return own.keys() == other.keys() and all(is_alike(own[key], other[key]) for key in own)
    return bool(first == second)
