"""M' diag(weights) M x = r by block elimination: each task's own columns, and then the border.

F A F' = I,    Z = F U,    (sum_t C - Z'Z) w = r_border - sum_t Z'F r_t,    x_t = F'(F r_t - Z w)
"""

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.linalg.cholesky import REGULARIZATION, inverse_factors
from mtlopt.linalg.least_squares import FactoredGram
from mtlopt.sums.proof.task_columns import TaskColumns

# The entries of all the tasks' factors.
_MOST_STORED = 100_000_000
# A dependence is magnified by 1 / REGULARIZATION, and this finds all but its tiniest parts.
_MAGNIFIED = 1e7


def fits_in_memory(columns: TaskColumns) -> bool:
    """Whether every task can have factors of its own."""
    return columns.slots.size * columns.n_own <= _MOST_STORED


class TaskEquations:
    """Columns that are zero under the weights, or are not `kept`, get zeros.

    Attributes:
        lengths: About those of the columns, under the weights; 0 for the ones that get zeros.
        least_eigenvalue: An estimate, for the others at about unit length.
    """

    def __init__(self, columns: TaskColumns, weights: Array, kept: Array | bool = True) -> None:
        self._columns, k, D = columns, columns.n_own, np.sqrt(weights)
        self._factors: list[tuple[slice, Array, Array]] = []
        kept = np.broadcast_to(kept, columns.count)
        outer, trace = columns.outer_rows(D) * kept[columns.border], 1.0
        schur, squares = outer.T @ outer, np.zeros(columns.count + 1)
        squares[columns.border] = schur.diagonal()
        for tasks, G, sizes, is_idle in columns.blocks(D, kept):
            np.einsum("tii->ti", G)[:, :k] += REGULARIZATION
            F = inverse_factors(G[:, :k, :k]) if k else G[:, :0, :0]
            trace = max(trace, np.einsum("tij,tij->t", F, F).max())
            Z = F @ G[:, :k, k:] * sizes[:, None, k:]
            F *= (~is_idle / sizes[:, :k])[:, None]
            squares[columns.slots[tasks, :k]] = ~is_idle * sizes[:, :k] ** 2
            self._factors.append((tasks, F, Z))
            if len(columns.border):
                C = G[:, k:, k:] * sizes[:, k:, None] * sizes[:, None, k:]
                schur = schur + columns.on_border(C - Z.mT @ Z, tasks)
                squares += self._summed(np.einsum("tii->ti", C), tasks)
        self.least_eigenvalue, self.lengths = 1 / trace, np.sqrt(squares[:-1])
        if len(columns.border):
            self._border = FactoredGram(sp.csr_array(schur), squares[columns.border])
            self.least_eigenvalue = min(1 / trace, self._border.least_eigenvalue)

    def solve(self, r: Array) -> Array:
        slots, k, border = self._columns.slots, self._columns.n_own, self._columns.border
        r, x = np.append(r, 0.0), np.zeros(len(r) + 1)
        halves = [_each(F, r[slots[tasks, :k]]) for tasks, F, _ in self._factors]
        if len(border):
            for (tasks, _, Z), half in zip(self._factors, halves, strict=True):
                r -= self._summed(_each(Z.mT, half), tasks)
            x[border] = self._border.solve(r[border])
        for (tasks, F, Z), half in zip(self._factors, halves, strict=True):
            x[slots[tasks, :k]] = _each(F.mT, half - _each(Z, x[slots[tasks, k:]]))
            x[-1] = 0.0
        return x[:-1]

    def weak_columns(self) -> Array:
        """A mask of those in a near dependence, which inverse iteration magnifies."""
        trials = np.random.default_rng(0).standard_normal((2, len(self.lengths))) * self.lengths
        return np.max([np.abs(self.solve(r)) for r in trials], axis=0) * self.lengths > _MAGNIFIED

    def _summed(self, shares: Array, tasks: slice) -> Array:
        """By column, from each task's slots on the border."""
        columns = self._columns
        places = columns.slots[tasks, columns.n_own :].ravel()
        return np.bincount(places, shares.ravel(), columns.count + 1)


def _each(matrices: Array, vectors: Array) -> Array:
    """Each task's matrix times its vector. One matrix may stand for all."""
    return (
        vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[..., None])[..., 0]
    )
