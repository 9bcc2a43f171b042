"""What NumPy's functions make of an expression: the same as of an array, or a refusal.

Left alone, NumPy would take an expression for one object, whose sum, mean and maximum are itself.
"""

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from mtlopt.language.likeness import is_alike
from mtlopt.language.shapes import is_known


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError(f"np.diff's n must be non-negative, not {n}")
    whole = slice(None)
    for _ in range(n):
        later, earlier = (
            (..., part, *[whole] * (-axis - 1)) if axis < 0 else (*[whole] * axis, part)
            for part in (slice(1, None), slice(None, -1))
        )
        a = a[later] - a[earlier]
    return a


def _dot(a: Any, b: Any) -> Any:
    """It goes to the expression first, since a DataFrame's own @ would not give way."""
    if isinstance(a, Real) or isinstance(b, Real):
        return a * b
    return b.__rmatmul__(a) if hasattr(b, "latex") else a @ b


def _diag(v: Any) -> Any:
    """Of a matrix its diagonal, and of a vector the diagonal matrix."""
    if not is_known(shape := v._shape(None)) or not shape:
        raise TypeError(f"np.diag and np.trace need the shape of {v}: give each Block its shape=")
    if len(shape) == 2:
        return v[np.diag_indices(min(shape))]
    # Of a matrix's own diagonal it is a mask, so that A - np.diag(np.diag(A)) is one too.
    squares = (each for each in v._operands if each._shape(None) == shape * 2)
    return np.eye(shape[0]) * next((A for A in squares if is_alike(v, _diag(A))), v)


def _trace(a: Any) -> Any:
    if len(a._shape(None) or ()) == 1:
        raise ValueError(f"np.trace takes a matrix, but {a} is a vector")
    return _diag(a).sum()


_MEANINGS: dict[Any, Callable[..., Any]] = {
    np.sum: lambda a, axis=None, *, keepdims=False: a.sum(axis, keepdims),
    np.mean: lambda a, axis=None, *, keepdims=False: a.mean(axis, keepdims),
    np.transpose: lambda a: a.T,
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.reshape(-1),
    np.diff: _diff,
    np.dot: _dot,
    np.diag: _diag,
    np.trace: _trace,
}


def applied(function: Any, arguments: Any, options: Any, expression: Any) -> Any:
    name, meaning = f"np.{function.__name__}", _MEANINGS.get(function)
    if meaning is None:
        raise TypeError(
            f"{name} does not take {expression}, which has no values yet. Expressions have +, -, "
            f"*, @, indexing, {', '.join(f'np.{known.__name__}' for known in _MEANINGS)}; norms "
            "are terms, such as l1; mtlopt has hstack and vstack; and for anything else see "
            "from_cvxpy"
        )
    try:
        inspect.signature(meaning).bind(*arguments, **options)
    except TypeError:
        raise TypeError(f"on {expression}, {name} takes {inspect.signature(meaning)}") from None
    return meaning(*arguments, **options)


def as_array(expression: Any, caller: str) -> Any:
    """A refusal, but for SciPy's sparse matrices: they give way only to an object of no axes."""
    if caller.startswith("scipy.sparse"):
        return np.empty((), object)
    advice = (
        f"pandas cannot pass @ on to it, so for a product write np.dot(frame, {expression})"
        if caller.startswith("pandas")
        else "add expressions with + or sum(), and read their values from a solution"
    )
    raise TypeError(f"{expression} has no values yet, so it is no array: {advice}")
