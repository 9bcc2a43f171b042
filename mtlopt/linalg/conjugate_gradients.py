"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), for H x = b.

step = <r, P r> / <H p, p>;   x += step p;   r -= step H p
p = P r + <r, P r> / (its last value) p
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import check_time

Operator = Callable[[Array], Array]


def conjugate_gradients(
    apply: Operator,
    rhs: Array,
    accuracy: float,
    most_steps: int,
    precondition: Operator = np.copy,
    inner: Callable[[Array, Array], Any] = np.vdot,
) -> Array:
    """Solve for a positive semidefinite H, until the residual has shrunk by `accuracy`.

    Args:
        apply: The product with H.
        rhs: The vector b.
        accuracy: Relative, in the preconditioner's norm.
        most_steps: The most products.
        precondition: The product with P, as a new array.
        inner: Of a residual and a direction. One that keeps an axis solves many systems at once.
    """
    residual, direction = rhs.copy(), precondition(rhs)
    solution, size = np.zeros_like(direction), inner(residual, direction)
    enough = accuracy**2 * size
    for _ in range(most_steps):
        # For one system these are scalars, where `any` and `where` cost as much as a small product.
        if not np.count_nonzero(active := size > enough):
            break
        check_time()
        image = apply(direction)
        curvature = inner(image, direction)
        active = active & (curvature > 0)
        step = size * active / (curvature * active + ~active)
        solution += step * direction
        residual -= step * image
        steepest = precondition(residual)
        previous, size = size, inner(residual, steepest) * active
        direction = steepest + size / (previous + ~active) * direction
    return solution
