"""The arrays that users put in expressions. Each is copied, so changing it changes no problem."""

from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_floats, as_matrix, dense


def checked_constant(value: Any, *, infinite: bool = False) -> Matrix:
    """Dense or sparse, of at most two axes. Only a bound may be `infinite`."""
    if sp.issparse(value) and value.ndim == 2 and 0 not in value.shape:
        return as_matrix(value, "a constant")
    if any(hasattr(type(value), mark) for mark in ("is_dcp", "_is_of_objective")):
        raise TypeError(f"an expression holds blocks and constants, not a {type(value).__name__}")
    array = checked_bound(value, "a constant") if infinite else as_floats(value, "a constant")
    if array.ndim > 2:
        raise ValueError(f"a constant has shape {array.shape}: it needs at most two axes")
    return array


def checked_bound(value: Any, name: str) -> Array:
    """Dense, and with infinite entries allowed."""
    given = dense(value)
    if given.dtype == object and all(isinstance(entry, Real) for entry in given.flat):
        given = given.astype(float)
    if given.dtype.kind != "f":
        return as_floats(value, name)
    is_endless = np.isinf(given)
    return np.where(is_endless, given, as_floats(np.where(is_endless, 0.0, given), name))


def checked_factor(value: Any) -> Any:
    """Refuse the older matrix classes, for which `*` with an array is the matrix product."""
    if isinstance(value, sp.spmatrix | np.matrix):
        raise TypeError(
            f"* with a {type(value).__name__} is ambiguous: write @ for the matrix product, or "
            f"convert it by {'scipy.sparse.csr_array' if sp.issparse(value) else 'np.asarray'} "
            "to multiply entry by entry"
        )
    return value
