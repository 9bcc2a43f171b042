"""Solvers for choosing k features. Each keyword's default is correct."""

from itertools import combinations

import numpy as np

from mtlopt.arrays import Array


def ridge_fit(A: Array, B: Array, ridge: float, support: list[int]) -> tuple[float, Array]:
    """The cost of a support, and its W."""
    W, columns = np.zeros((A.shape[1], B.shape[1])), A[:, support]
    W[support] = np.linalg.solve(columns.T @ columns + ridge * np.eye(len(support)), columns.T @ B)
    return np.sum((A @ W - B) ** 2) + ridge * np.sum(W**2), W


def enumerated(
    A: Array, B: Array, k: int, ridge: float, *, ridge_factor: float = 1.0, extra: int = 0
) -> dict[str, Array]:
    supports = combinations(range(A.shape[1]), k + extra)
    fits = (ridge_fit(A, B, ridge_factor * ridge, list(support)) for support in supports)
    return {"W": min(fits, key=lambda fit: fit[0])[1]}


def ranked(A: Array, B: Array, k: int, ridge: float) -> Array:
    """The k features that are best alone, however alike they are."""
    return np.argsort([ridge_fit(A, B, ridge, [j])[0] for j in range(A.shape[1])])[:k]


def criterion(A: Array, similarity: Array, k: int, *, first_index: int = 0) -> Array:
    def cost(support: tuple[int, ...]) -> float:
        return np.sum((similarity - A[:, support] @ A[:, support].T) ** 2)

    varying = np.flatnonzero(A.any(axis=0)).tolist()
    return np.array(min(combinations(varying, k), key=cost)) + first_index
