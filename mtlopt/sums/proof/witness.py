"""What is claimed of a sum of terms, and the check's own copy of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.functions.function import Shape
from mtlopt.linalg.affine import Point
from mtlopt.sums.form import Form
from mtlopt.sums.proof.aliasing import Aliasing


@dataclass(frozen=True, eq=False)
class Witness:
    """A claim, by names. Nothing in it is trusted.

    Attributes:
        point: Every variable, as the user would have it.
        duals: A y for every summand.
        anchors: For a summand with a domain, a point of it within rounding of the argument.
        basic: For some summands, a mask of the entries of y that are solved for.
        widths: For others, each entry's share of the correction in the free directions.
        preconditioner: A sparse square matrix that makes those directions well conditioned.
        aliasing: Those of them that depend on the others.
        multipliers: One for each branch. The duals are then those of the Lagrangian.
    """

    point: Point
    duals: Point = field(default_factory=dict)
    anchors: Point = field(default_factory=dict)
    basic: Point = field(default_factory=dict)
    widths: Point = field(default_factory=dict)
    preconditioner: Matrix | None = None
    aliasing: Aliasing | None = None
    multipliers: Array = field(default_factory=lambda: np.zeros(0))


def own_copy(form: Form, given: Witness) -> Witness:
    """The parts that are there, finite and of the right shape."""
    shapes = {summand.name: summand.argument.shape for summand in form.summands}
    masks = {name: np.array(mask, bool) for name, mask in given.basic.items() if name in shapes}
    return Witness(
        _arrays(given.point, form.shapes),
        _arrays(given.duals, shapes),
        _arrays(given.anchors, shapes),
        {name: mask for name, mask in masks.items() if _broadcasts(mask.shape, shapes[name])},
        {name: np.abs(each) for name, each in _arrays(given.widths, shapes).items()},
        _matrix(given.preconditioner),
        _aliasing(given.aliasing),
    )


def _arrays(given: Mapping[str, Any], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    arrays = {name: np.array(given[name], dtype=float) for name in shapes if name in given}
    return {n: a for n, a in arrays.items() if a.shape == shapes[n] and np.isfinite(a).all()}


def _broadcasts(small: Shape, large: Shape) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def _matrix(given: Any) -> Matrix | None:
    if given is None:
        return None
    matrix = sp.csr_array(given, dtype=float, copy=True)
    matrix.sum_duplicates()
    return matrix if np.isfinite(matrix.data).all() else None


def _aliasing(given: Aliasing | None) -> Aliasing | None:
    if given is None or (vectors := _matrix(given.vectors)) is None:
        return None
    fixed = np.array(given.fixed, np.intp)
    fits = fixed.shape == vectors.shape[1:] and np.all((fixed >= 0) & (fixed < vectors.shape[0]))
    return Aliasing(fixed, vectors) if fits and len(fixed) else None
