"""A sparse matrix that is block diagonal once its rows and columns are reordered, as by task."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, Matrix

# Below so many products in all, or in the average block, BLAS does not repay the copying.
_LEAST_PRODUCTS, _LEAST_IN_RUNS, _LEAST_IN_A_BLOCK = 2e7, 2e6, 2e5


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
    if not sp.issparse(M) or (products := np.sum(np.diff(M.indptr) ** 2.0)) < _LEAST_IN_RUNS:
        return M.T @ M
    found = _by_components(M, products) if products >= _LEAST_PRODUCTS else None
    found = _by_runs(M, products) if found is None else found
    return M.T @ M if found is None else found


def _by_components(M: Matrix, products: float) -> Matrix | None:
    of_column, of_row = components(M)
    labels, heights = np.unique(of_row[of_row < M.shape[1]], return_counts=True)
    widths = np.bincount(of_column)[labels]
    if heights @ widths > 4 * M.nnz or products < _LEAST_IN_A_BLOCK * len(labels):
        return None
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


def _by_runs(M: Matrix, products: float) -> Matrix | None:
    """Rows with the very same columns make a dense block, even where the blocks overlap.

    None unless such blocks hold nearly all the products.
    """
    counts, codes = np.diff(M.indptr), np.random.default_rng(0).random(M.shape[1])
    keys = sp.csr_array((np.ones(M.nnz), M.indices, M.indptr), M.shape) @ codes
    _, first, label, heights = np.unique(keys, True, True, True)
    sizes = heights * counts[first] ** 2.0
    is_large = (sizes >= _LEAST_IN_A_BLOCK / 4) & (heights > 8)
    if sizes[is_large].sum() < 0.9 * products:
        return None
    rows = np.flatnonzero(is_large[label])  # equal keys only suggest equal columns
    if (counts[rows] != counts[first[label[rows]]]).any():
        return None
    rest = sp.coo_array((others := M[~is_large[label]]).T @ others)
    parts, order, ends = [(rest.data, *rest.coords)], np.argsort(label), np.cumsum(heights)
    for k in np.flatnonzero(is_large):
        places = M.indptr[order[ends[k] - heights[k] : ends[k]], None] + np.arange(
            width := counts[first[k]]
        )
        columns, block = M.indices[places[0]], M.data[places]
        if (M.indices[places] != columns).any():
            return None
        parts.append(
            ((block.T @ block).ravel(), np.repeat(columns, width), np.tile(columns, width))
        )
    values, *indices = map(np.concatenate, zip(*parts, strict=True))
    return sp.csr_array((values, indices), (M.shape[1],) * 2)
