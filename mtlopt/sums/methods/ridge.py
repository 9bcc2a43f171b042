"""The step of a ridge regression for every task at once. With M the sample weights and C diagonal,

    move(r, D) = argmin |X S - r|^2_M + |S - D|^2_C
               = (X'M X + C)^-1 (X'M r + C D)                       among the features
               = D + C^-1 X' (X C^-1 X' + M^-1)^-1 (r - X D)        among the samples

The two are equal by Woodbury's identity (1950). The smaller matrix is inverted at each new C. Where
neither fits, conjugate gradients solve the first. Among the samples, r - X S is M^-1 times the
inverse's product, so X S costs nothing more.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix, dense
from mtlopt.clock import check_time
from mtlopt.linalg.cholesky import inverses
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.linalg.designs import Design, Key, StackedDesign
from mtlopt.threads import spans

#: An r of None is zero.
Move = Callable[[Array | None, Array], "Moved"]

_LARGEST_ORDER = 4000
_MOST_ENTRIES = 100_000_000
# More would hold up a time limit, or Ctrl-C.
_FLOPS_AT_ONCE = 10**10
# A weighted copy of so many entries stays in the processor's cache.
_CACHED = 1 << 16
# Among the samples, a column this many times longer than most would drown the others.
_LONG_COLUMN = 1e4

# Problems on the same data share these for as long as the data lives. No proof rests on them.
_kept: WeakKeyDictionary[Key, dict[str, tuple[tuple[Array, ...], Any]]] = WeakKeyDictionary()


class Moved(NamedTuple):
    """S; and X S, where the step gives that at no cost."""

    S: Array
    image: Array | None = None


def ridge_move(design: Design, weights: Array, c: Array) -> Move:
    """For a weight for each sample or prediction, and a c for each feature or one for all."""
    c = np.broadcast_to(c, (design.source[0], 1))
    is_by_task = weights.ndim == 2 and weights.shape[1] > 1
    return (_among_features if is_by_task else _cheapest(design))(design, weights, c)


def is_factorizable(design: Design) -> bool:
    return _cheapest(design) is not _matrix_free


def _cheapest(design: Design) -> Callable[[Design, Array, Array], Move]:
    counts = np.bincount(np.zeros(design.target[0], int) if design.task is None else design.task)
    d, lengths = design.source[0], design.lengths.max(axis=1)
    by_features, by_samples = len(counts) * d**2, float(np.sum(counts.astype(float) ** 2))
    features_fit = d <= _LARGEST_ORDER and by_features <= _MOST_ENTRIES
    # A step among the samples also costs two products with X.
    if by_features <= by_samples + design.X.size:
        return _among_features if features_fit else _matrix_free
    if features_fit and lengths.max() > _LONG_COLUMN * np.median(
        lengths[lengths > 0] if lengths.any() else 0
    ):
        return _among_features
    return (
        _among_samples
        if counts.max() <= _LARGEST_ORDER and by_samples <= _MOST_ENTRIES
        else _matrix_free
    )


def _among_features(design: Design, weights: Array, c: Array) -> Move:
    grams = remembered(design, "grams", (weights,), lambda: gram_matrices(design, weights))
    inverse = remembered(design, "inverse", (weights, c), lambda: inverses(grams, c.T))

    def move(r: Array | None, D: Array) -> Moved:
        rhs = c * D if r is None else c * D + design.adjoint(weights * r)
        if len(inverse) == 1:
            return Moved(inverse[0] @ rhs)
        return Moved((inverse @ rhs.T[:, :, None])[:, :, 0].T)

    return move


def _among_samples(design: Design, weights: Array, c: Array) -> Move:
    # The products depend on the shape of C, and not on its size.
    size, shape = c.max(), c / c.max()
    if isinstance(design, StackedDesign):
        groups = [(batch.rows, batch.real) for batch in design.batches]
    else:
        groups = [(np.arange(len(weights))[None], np.ones((1, len(weights)), bool))]

    def products() -> list[Array]:
        X = design.X if (shape == 1).all() else design.X * shape.T**-0.5
        X = sp.csr_array(X) if sp.issparse(X) else X
        whole = (np.array([_gram(X[i].T, np.ones(1)) for i in rows]) for rows, _ in groups)
        return [
            K * real[:, None] * real[..., None] for K, (_, real) in zip(whole, groups, strict=True)
        ]

    def inverted() -> list[Array]:
        kernels = remembered(design, "products", (shape,), products)
        pairs = zip(kernels, groups, strict=True)
        return [inverses(K, size / weights.ravel()[rows]) for K, (rows, _) in pairs]

    inverse = remembered(design, "row inverse", (weights, c), inverted)

    def move(r: Array | None, D: Array) -> Moved:
        left = -design.forward(D) if r is None else r - design.forward(D)
        if design.task is None:
            u = inverse[0][0] @ left
        else:
            u = np.empty(len(left))
            for K, (rows, real) in zip(inverse, groups, strict=True):
                u[rows[real]] = (K @ left[rows, None])[real, 0]
        return Moved(D + design.adjoint(u) / shape, None if r is None else r - size / weights * u)

    return move


def _matrix_free(design: Design, weights: Array, c: Array) -> Move:
    diagonal = design.column_squares(weights) + c

    def move(r: Array | None, D: Array) -> Moved:
        left = -design.forward(D) if r is None else r - design.forward(D)
        more = conjugate_gradients(
            lambda S: design.adjoint(weights * design.forward(S)) + c * S,
            design.adjoint(weights * left),
            1e3 * EPSILON,
            1000,
            lambda G: G / diagonal,
            lambda A, B: np.einsum("jt,jt->t", A, B),
        )
        return Moved(D + more)

    return move


def gram_matrices(design: Design, weights: Array) -> Array:
    """Each task's X'M X; just one for a shared design with one column of weights."""
    if not isinstance(design, StackedDesign):
        return np.array([_gram(design.X, own) for own in weights.T])
    grams = np.zeros((design.source[1], *design.source[:1] * 2))
    for batch in design.batches:
        if batch.slab is not None:
            for run in spans(len(batch.tasks), _CACHED // batch.slab[0].size):
                grams[batch.tasks[run]] = _gram(batch.slab[run], weights[batch.rows[run]])
            continue
        for t, rows, real in zip(batch.tasks, batch.rows, batch.real, strict=True):
            grams[t] = _gram(design.X[rows[real]], weights[rows[real]])
    return grams


def _gram(X: Matrix, weights: Array) -> Array:
    check_time()
    is_even = (weights == 1).all()
    if sp.issparse(X):
        return dense(X.T @ (X if is_even else sp.diags_array(weights) @ X))
    step = max(_FLOPS_AT_ONCE * X.shape[-2] // (X.size * X.shape[-1]), 1)
    if step < X.shape[-2]:
        weights = np.broadcast_to(weights, X.shape[:-1])
        runs = (slice(start, start + step) for start in range(0, X.shape[-2], step))
        return sum(_gram(X[..., run, :], weights[..., run]) for run in runs)  # type: ignore[return-value]
    X = X if is_even else np.sqrt(weights)[..., None] * X
    return X.mT @ X


def forget(design: Design) -> None:
    _kept.pop(design.key, None)


def remembered(design: Design, name: str, given: tuple[Array, ...], make: Callable[[], Any]) -> Any:
    """What `make` gave when last asked by this name, if the given arrays are still the same."""
    kept = _kept.setdefault(design.key, {})
    if (entry := kept.get(name)) is None or not all(map(np.array_equal, given, entry[0])):
        entry = kept[name] = tuple(array.copy() for array in given), make()
    return entry[1]
