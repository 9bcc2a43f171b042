"""The Newton system of `task_system` for a small problem, solved by a QR factorisation."""

import math
from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.sums.algebra.orthogonalized import OrthogonalizedEquations, is_affordable
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.task_system import TaskSystem


def is_small(form: Form) -> bool:
    rows = sum(math.prod(summand.argument.shape) for summand in form.summands)
    return is_affordable(rows, sum(map(math.prod, form.shapes.values())))


class DenseSystem(TaskSystem):
    resolution = 1e-17

    def factorize(
        self,
        diagonals: Mapping[Summand, Array],
        dense: Mapping[Summand, Array],
        low_rank: list[Matrix],
    ) -> None:
        A = np.vstack([self.matrix(summand).toarray() for summand in diagonals])
        weights = [dense.get(s, sp.diags_array(own.ravel())) for s, own in diagonals.items()]
        U = sp.hstack(low_rank).toarray() if low_rank else None
        self._equations = OrthogonalizedEquations(A, sp.block_diag(weights, format="csr"), U)

    def solve(self, rhs: Array) -> Array:
        return self._equations.solve(rhs)
