"""Solvers for choosing k features. Each keyword's default is correct."""

from itertools import combinations

import numpy as np


def ridge_fit(A, B, ridge, support):
    """The cost of a support, and its W."""
    W, columns = np.zeros((A.shape[1], B.shape[1])), A[:, support]
    W[support] = np.linalg.solve(columns.T @ columns + ridge * np.eye(len(support)), columns.T @ B)
    return np.sum((A @ W - B) ** 2) + ridge * np.sum(W**2), W


def enumerated(A, B, k, ridge, *, ridge_factor=1.0, extra=0):
    supports = combinations(range(A.shape[1]), k + extra)
    fits = (ridge_fit(A, B, ridge_factor * ridge, list(support)) for support in supports)
    return {"W": min(fits, key=lambda fit: fit[0])[1]}


def ranked(A, B, k, ridge):
    """The k features that are best alone, however alike they are."""
    return np.argsort([ridge_fit(A, B, ridge, [j])[0] for j in range(A.shape[1])])[:k]


def criterion(A, similarity, k, *, first_index=0):
    def cost(support):
        return np.sum((similarity - A[:, support] @ A[:, support].T) ** 2)

    varying = np.flatnonzero(A.any(axis=0))
    return np.array(min(combinations(varying, k), key=cost)) + first_index
