"""Functions that are finite only at symmetric, positive semidefinite matrices.

Such a matrix meets only the symmetric part of a dual, so the conjugates ignore the rest.
"""

import numpy as np
from flint import arb

from .archive import Shape, Spec
from .arithmetic import ZERO, Balls, above, root
from .losses import Function, zero_if
from .matrices import is_semidefinite, matrix
from .verdicts import assume, expect, require


def psd(spec: Spec, shape: Shape) -> Function:
    """The constraint. Its conjugate is 0 at a negative semidefinite dual."""
    _expect_square(shape)

    def value(z: Balls) -> arb:
        require(is_semidefinite(_symmetric(z)), "the point is not positive semidefinite")
        return ZERO

    return Function(value, lambda y: zero_if(is_semidefinite(-(y + y.T))))


def neg_log_det(spec: Spec, shape: Shape) -> Function:
    """Its conjugate is -log det(-y), less the order."""
    _expect_square(shape)
    return Function(
        lambda z: -_log_det(_symmetric(z), "the point is not positive definite"),
        lambda y: (
            -_log_det(-(y + y.T) / 2, "a dual lies outside the domain of its conjugate") - len(y)
        ),
    )


def _expect_square(shape: Shape) -> None:
    expect(len(shape) == 2 and shape[0] == shape[1], "a semidefinite matrix is not square")


def _symmetric(z: Balls) -> Balls:
    """Entries that are equal may still be inexact, where 192 bits do not hold them."""
    skew = (z - z.T)[np.triu_indices(len(z), 1)]
    require([each.contains(0) for each in skew], "a semidefinite matrix is not symmetric")
    if not (skew == 0).all():
        assume("a matrix is symmetric, as it is to the checker's precision")
    return (z + z.T) / 2


def _log_det(S: Balls, failure: str) -> arb:
    require(bool((S.diagonal() > 0).all()) and is_semidefinite(S), failure)
    units = above(root(S.diagonal()))
    require((determinant := matrix(S / units / units[:, None]).det()) > 0, failure)
    return determinant.log() + 2 * sum(unit.log() for unit in units)
