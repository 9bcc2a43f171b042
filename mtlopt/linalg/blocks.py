"""A sparse matrix that is block diagonal once its rows and columns are reordered, as by task."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, Matrix

# Below so many products in all, or in the average block, BLAS does not repay the copying.
_LEAST_PRODUCTS, _LEAST_IN_A_BLOCK = 2e7, 2e5


def components(sizes: Matrix) -> tuple[Array, Array]:
    """A label for each column, the same for two that share a row; and for each row.

    An empty row's is the number of columns.
    """
    counts, labels = np.diff(sizes.indptr), np.arange(sizes.shape[1])
    first = np.append(sizes.indices, 0)[sizes.indptr[:-1]]
    if counts.max() > 1:
        links = np.ones(sizes.nnz, bool), (np.repeat(first, counts), sizes.indices)
        labels = connected_components(sp.csr_array(links, (len(labels),) * 2), directed=False)[1]
    return labels, np.where(counts > 0, labels[first], len(labels))


def gram(M: Matrix) -> Matrix:
    """M'M, for an array or a CSR matrix. Large dense blocks go to BLAS."""
    if not sp.issparse(M) or (products := np.sum(np.diff(M.indptr) ** 2.0)) < _LEAST_PRODUCTS:
        return M.T @ M
    of_column, of_row = components(M)
    labels, heights = np.unique(of_row[of_row < M.shape[1]], return_counts=True)
    widths = np.bincount(of_column)[labels]
    if heights @ widths > 4 * M.nnz or products < _LEAST_IN_A_BLOCK * len(labels):
        return M.T @ M
    columns = np.flatnonzero(np.isin(of_column, labels))
    columns = columns[np.argsort(of_column[columns], kind="stable")]
    local = np.zeros(M.shape[1], np.intp)
    local[columns] = np.arange(len(columns)) - np.repeat(np.cumsum(widths) - widths, widths)
    grams, rows = [], np.split(np.argsort(of_row, kind="stable"), np.cumsum(heights))
    for own, width in zip(rows, widths, strict=False):  # the last rows are empty
        part = M[own]
        block = sp.csr_array((part.data, local[part.indices], part.indptr), (len(own), width))
        grams.append((full := block.toarray()).T @ full)
    whole = sp.block_diag(grams, format="coo")
    return sp.csr_array((whole.data, (columns[whole.row], columns[whole.col])), (M.shape[1],) * 2)
