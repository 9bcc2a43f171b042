"""The conic form: minimise x'Px / 2 + c'x + d subject to b - Ax in K."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.proof.cones import Cone
from mtlopt.linalg.rounding import power_of_two
from mtlopt.linalg.singular_values import semidefinite_shift


@dataclass(frozen=True, eq=False)
class ConicForm:
    """The matrices are CSR, and each row is in one of the `cones`.

    Attributes:
        P: Symmetric, and positive semidefinite to within rounding.
        auxiliary: Which variables only serve to state the objective, as t does in t >= |w|.
        nonnegative: Whether the objective is known never to be below zero.
    """

    P: Matrix
    c: Array
    d: float
    A: Matrix
    b: Array
    cones: tuple[Cone, ...]
    auxiliary: Array
    nonnegative: bool

    @cached_property
    def shift(self) -> Array:
        """A diagonal, of the size of rounding, with which P is proved to be semidefinite."""
        shift, diagonal = np.zeros(len(self.c)), self.P.diagonal()
        if (coupled := np.flatnonzero(np.diff(self.P.indptr) > (diagonal > 0))).size:
            scale = power_of_two(np.sqrt(np.abs(diagonal[coupled])))
            unit = sp.diags_array(1 / scale) @ self.P[coupled][:, coupled] / scale
            shift[coupled] = semidefinite_shift(sp.csr_array(unit)) * scale**2
        return shift

    def inside(self, v: Array, radii: Array, dual: bool = False) -> Array:
        """For each row, whether its cone is proved to hold the whole box v +- radii."""
        inside = np.zeros(len(v), bool)
        for cone in self.cones:
            inside[cone.rows] = cone.holds(v[cone.rows], radii[cone.rows], dual)[:, None]
        return inside

    def rows_of(self, kind: str) -> Array:
        mask = np.zeros(len(self.b), bool)
        for cone in self.cones:
            mask[cone.rows] = cone.kind == kind
        return mask

    def stationarity(self) -> Matrix:
        """M, where the dual's equation is M (a, z) + c = 0."""
        return sp.hstack([self.P, self.A.T], format="csr")

    def recession(self) -> Matrix:
        """M, where M (x, s) = 0 with s in K makes x a feasible direction of no curvature."""
        return sp.block_array([[self.A, sp.eye_array(len(self.b))], [self.P, None]], format="csr")
