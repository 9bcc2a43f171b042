"""The arrays that users put in expressions. Each is copied, so changing it changes no problem."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix, as_floats, as_matrix


def checked_constant(value: Any, *, infinite: bool = False) -> Matrix:
    """Dense or sparse, of at most two axes. Only a bound may be `infinite`."""
    if sp.issparse(value) and value.ndim == 2 and 0 not in value.shape:
        return as_matrix(value, "a constant")
    if any(hasattr(type(value), mark) for mark in ("is_dcp", "_is_of_objective")):
        raise TypeError(f"an expression holds blocks and constants, not a {type(value).__name__}")
    is_endless = np.isinf(np.asarray(value)) if infinite and _is_float(value) else False
    array = as_floats(
        np.where(is_endless, 0.0, value) if np.any(is_endless) else value, "a constant"
    )
    if array.ndim > 2:
        raise ValueError(f"a constant has shape {array.shape}: it needs at most two axes")
    return np.where(is_endless, value, array) if np.any(is_endless) else array


def checked_factor(value: Any) -> Any:
    """Refuse the older matrix classes, for which `*` with an array is the matrix product."""
    if isinstance(value, sp.spmatrix | np.matrix):
        raise TypeError(
            f"* with a {type(value).__name__} is ambiguous: write @ for the matrix product, or "
            f"convert it by {'scipy.sparse.csr_array' if sp.issparse(value) else 'np.asarray'} "
            "to multiply entry by entry"
        )
    return value


def _is_float(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f"
