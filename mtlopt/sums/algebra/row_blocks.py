"""A'D A for a sparse A whose rows come in groups, each dense on a few columns.

So are the rows of a dense X that reach several tasks, as in X W[:, 1:] >= X W[:, :-1]. Each group
is then one product for BLAS, which a sparse product would take a hundred times as long over.
"""

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix


class RowBlocks:
    """Rows with the same label make a group. Any labels give the right product."""

    def __init__(self, A: Matrix, labels: Array) -> None:
        order, self._size = np.argsort(labels, kind="stable"), A.shape[1]
        self._blocks = []
        for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            own = A[rows]
            columns = np.flatnonzero(np.bincount(own.indices))
            self._blocks.append((rows, columns, own[:, columns].toarray()))
        used = [columns for _, columns, _ in self._blocks]
        self._places = (
            np.concatenate([np.repeat(columns, len(columns)) for columns in used]),
            np.concatenate([np.tile(columns, len(columns)) for columns in used]),
        )

    def gram(self, diagonal: Array) -> Matrix:
        """As COO, with no entry repeated."""
        parts = [(block.T * diagonal[rows]) @ block for rows, _, block in self._blocks]
        entries = np.concatenate(parts, axis=None), self._places
        return sp.csr_array(entries, (self._size, self._size)).tocoo()
