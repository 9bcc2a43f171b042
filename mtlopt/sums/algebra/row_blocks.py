"""A'D A for a sparse A whose rows come in groups, each dense on a few columns.

So are the rows of a dense X that reach several tasks, as in X W[:, 1:] >= X W[:, :-1]. Each group
is then one product for BLAS, which a sparse product would take a hundred times as long over.
"""

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import in_time


class RowBlocks:
    """Rows with the same label make a group. Any labels give the right product."""

    def __init__(self, A: Matrix, labels: Array) -> None:
        order, self._size = np.argsort(labels, kind="stable"), A.shape[1]
        self._blocks = []
        for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            own = in_time(A[rows])
            # To index the columns would take a pass over all of them, for each group.
            columns, places = np.unique(own.indices, return_inverse=True)
            block = sp.csr_array((own.data, places, own.indptr), (len(rows), len(columns)))
            self._blocks.append((rows, columns, block.toarray()))
        each = [self._size * c[:, None].astype(np.int64) + c for _, c, _ in self._blocks]
        keys, self._entry = np.unique(np.concatenate(each, axis=None), return_inverse=True)
        self._places = np.divmod(keys, self._size)

    def gram(self, diagonal: Array) -> Matrix:
        """As COO, with no entry repeated. The diagonal is not negative."""
        roots = np.sqrt(np.maximum(diagonal, 0.0))
        parts = [(Q := block * roots[rows, None]).T @ Q for rows, _, block in self._blocks]
        entries = np.bincount(self._entry, np.concatenate(parts, axis=None))
        return sp.coo_array((entries, self._places), (self._size, self._size))
