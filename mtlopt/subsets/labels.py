"""From features and labels to the forms of CIP, with the rounding error of each matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import (
    Array,
    as_floats,
    as_matrix,
    as_pandas,
    column_names,
    dense,
    frozen,
    preview,
)
from mtlopt.data.moments import column_ranges
from mtlopt.data.schema import Schema, distinct
from mtlopt.linalg.rounding import gamma
from mtlopt.subsets.algebra.dependence import Source
from mtlopt.subsets.algebra.factors import Targets, length, psd_root
from mtlopt.subsets.algebra.standardized import Design, unit_columns
from mtlopt.subsets.form import Criterion, RawFeatures, Regression

_MOST_CLASSES = 2_000
# The solvers hold a few k x d matrices.
_MOST_ENTRIES = 100_000_000
# Relative to the similarity's size; loose enough for a matrix computed in float32.
_SIMILARITY_SLACK = 1e-6


class LabelledFeatures:
    """Standardised features, a 0/1 label matrix C, and a similarity S between the classes."""

    def __init__(self, X: Any, labels: Any, similarity: Any = None) -> None:
        matrix = as_matrix(X, "X")
        names, indicator = _label_matrix(as_pandas(labels), matrix.shape[0])
        self.schema = Schema(names, matrix.shape[1], column_names(X), shared=True)
        self.X, self.indicator = matrix, frozen(indicator)
        self.features = unit_columns(matrix)
        if not self.features.squared_norms.any():
            raise ValueError("X has no feature to choose: every column is constant")
        self.similarity = frozen(
            _default_similarity(indicator)
            if similarity is None
            else _checked_similarity(similarity, names)
        )
        self.raw = RawFeatures(matrix, indicator, None if similarity is None else self.similarity)
        # An entry is made symmetric, or is exp(-x), from two roundings of x and four of exp.
        self._similarity_error = gamma(6) * len(names) * float(np.abs(self.similarity).max())
        n = len(indicator)
        # The numerator is exact, so each entry has three roundings.
        self._centred_labels = (n * indicator - indicator.sum(axis=0)) / (n * np.sqrt(n))
        self._is_one_hot = bool((indicator.sum(axis=1) == 1).all())

    @cached_property
    def profiles(self) -> Design:
        """C'Z/n, whose column a_j is feature j's profile over the classes."""
        labels, resolution = self._centred_labels, self.features.resolution
        A = self.features.correlate(labels)
        # An unpenalised fit would take rounding errors for directions. One-hot profiles sum to 0.
        if self._is_one_hot:
            A -= A.mean(axis=0)
        is_faint = np.einsum("cj,cj->j", A, A) <= resolution**2
        faint = np.flatnonzero(is_faint & (self.features.squared_norms > 0))
        is_level = self._source("class").depend(faint, faint[:0])
        A[:, faint[is_level]] = 0
        # One that is not shown to be rounding must not pass for it by coming out as 0.
        A[0, faint[~is_level & ~A[:, faint].any(axis=0)]] = resolution
        error = length(labels) * self.features.product_error(sum(labels.shape) + 4) + resolution
        return Design(frozen(A), None, error, resolution)

    @property
    def is_binary(self) -> bool:
        """Whether the labels only split the rows in two."""
        labels = self._centred_labels
        return labels.shape[1] == 2 and np.linalg.matrix_rank(labels) == 1

    def matrices(self, space: str) -> tuple[Design, Targets]:
        """A and B."""
        root = psd_root(self.similarity, self._similarity_error)
        if space == "class":
            return self.profiles, root
        labels, size = self._centred_labels, length(self._centred_labels)
        error = size * (root.error + gamma(labels.shape[1] + 3) * length(root.matrix))
        B = frozen(labels @ root.matrix)
        return self.features, Targets(B, error, root.null_space, size * root.omitted)

    def regression(self, space: str, k: int, lam: float, ridge: float) -> Regression:
        A, B = self.matrices(space)
        return Regression(A, *self._choice(A, k, space), B, lam, ridge)

    def criterion(self, k: int) -> Criterion:
        choice = self._choice(self.features, k, "class")
        return Criterion(self.profiles, *choice, self.similarity, self._similarity_error)

    def _source(self, space: str) -> Source:
        return Source(self.X, self.indicator if space == "class" else None)

    def _choice(
        self, design: Design, k: int, space: str
    ) -> tuple[Array, int, Array, Source, Array]:
        """The fields that both forms have, after their design."""
        candidates, d = frozen(np.flatnonzero(design.squared_norms)), design.shape[1]
        if (k := min(k, len(candidates))) * d > _MOST_ENTRIES:
            raise ValueError(
                f"k={k:,} of {d:,} features is too many: their product may be at "
                f"most {_MOST_ENTRIES:,}; lower k, or filter the features first"
            )
        noise = np.flatnonzero(design.squared_norms == 0)
        if len(noise):
            noise = noise[np.not_equal(*column_ranges(self.X[:, noise]))]
        return candidates, k, self._single_costs(), self._source(space), frozen(noise)

    def _single_costs(self) -> Array:
        A = self.profiles.matrix
        return frozen((A * A).sum(axis=0) ** 2 - 2 * (A * (self.similarity @ A)).sum(axis=0))


def checked_support(support: Any, n_features: int) -> Array:
    """Sorted feature indices, from indices or a boolean mask."""
    given = np.asarray(support)
    if given.dtype == bool and given.shape == (n_features,):
        return np.flatnonzero(given)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(f"support must be integer indices, or a boolean mask of {n_features}")
    if len(outside := given[(given < 0) | (given >= n_features)]):
        raise ValueError(f"support holds {preview(outside)}, but X has {n_features} columns")
    indices, counts = np.unique(given, return_counts=True)
    if len(indices) < len(given):
        raise ValueError(f"support repeats {preview(indices[counts > 1])}")
    return indices.astype(np.intp)


def _label_matrix(labels: Any, n_rows: int) -> tuple[tuple[Any, ...], Array]:
    given = dense(labels)
    if given.ndim not in (1, 2) or 0 in given.shape[1:]:
        raise ValueError(f"labels must be a vector or a 0/1 matrix, but has shape {given.shape}")
    if len(given) != n_rows:
        raise ValueError(f"labels has {len(given)} rows, but X has {n_rows}")
    if given.size == n_rows:
        return _one_hot(given.ravel())
    _check_class_count(given.shape[1])
    indicator = as_floats(given, "labels")
    if len(bad := np.argwhere((indicator != 0) & (indicator != 1))):
        row, column = bad[0]
        raise ValueError(
            f"labels, as a matrix, must hold 0 and 1 only, but has {indicator[row, column]:g} at "
            f"row {row}, column {column}"
        )
    if (indicator == indicator[0]).all():
        raise ValueError("labels is the same in every row, so no feature can be informative")
    names = labels.columns.tolist() if hasattr(labels, "columns") else range(given.shape[1])
    return tuple(names), indicator


def _one_hot(labels: Array) -> tuple[tuple[Any, ...], Array]:
    names, index = distinct(labels, "labels")
    if fractions := [x for x in names if isinstance(x, float) and not x.is_integer()]:
        raise ValueError(f"labels must be classes, but holds the continuous value {fractions[0]}")
    if len(names) < 2:
        raise ValueError(f"labels holds one class, {preview(names)}: it needs at least two")
    _check_class_count(len(names))
    return names, np.equal.outer(index, np.arange(len(names))).astype(np.float64)


def _check_class_count(count: int) -> None:
    if count > _MOST_CLASSES:
        raise ValueError(f"labels has {count:,} classes, and the limit is {_MOST_CLASSES:,}")


def _default_similarity(indicator: Array) -> Array:
    overlap = indicator.T @ indicator
    sizes = overlap.diagonal()
    distances = sizes[:, None] + sizes - 2 * overlap
    mean = distances.sum() / (len(sizes) * (len(sizes) - 1))
    return np.exp(-distances / (2 * mean)) if mean else np.ones_like(distances)


def _checked_similarity(similarity: Any, names: tuple[Any, ...]) -> Array:
    if hasattr(similarity, "loc"):
        if not set(similarity.index) == set(similarity.columns) == set(names):
            raise ValueError(f"similarity's index and columns must be the classes {preview(names)}")
        similarity = similarity.loc[list(names), list(names)]
    S = as_floats(similarity, "similarity")
    if S.shape != (len(names), len(names)):
        raise ValueError(f"similarity has shape {S.shape}, but there are {len(names)} classes")
    if (asymmetry := np.abs(S - S.T).max()) > _SIMILARITY_SLACK * np.abs(S).max():
        raise ValueError(f"similarity is not symmetric: mirrored entries differ by {asymmetry:.3g}")
    S = (S + S.T) / 2
    least, most = np.linalg.eigvalsh(S)[[0, -1]]
    if least < -_SIMILARITY_SLACK * most:
        raise ValueError(f"similarity is not positive semidefinite: an eigenvalue is {least:.3g}")
    if most == 0:
        raise ValueError("similarity is all zero, so no feature can be informative")
    return S
