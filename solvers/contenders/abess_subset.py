"""abess, on CIP's sample-space regression or a plain one. Its support is kept, and refitted."""

import numpy as np
from abess import LinearRegression, MultiTaskRegression
from scipy.spatial.distance import pdist, squareform

from mtlopt.arrays import Array
from solvers.contenders import Answer, Contender
from solvers.instances import Selection
from solvers.large_instances import BestSubset


def solve(instance: Selection, alpha: float) -> Answer:
    return {"support": np.flatnonzero(coefficients(instance, alpha).any(axis=1))}


def coefficients(instance: Selection, alpha: float) -> Array:
    Z = (instance.X - instance.X.mean(axis=0)) / instance.X.std(axis=0)
    model = MultiTaskRegression(support_size=[instance.k], alpha=[alpha])
    return model.fit(Z, targets(instance.labels)).coef_


def targets(labels: Array) -> Array:
    """The centred label matrix, times the square root of the default class similarity."""
    C = (labels[:, None] == np.unique(labels)).astype(float)
    distances = pdist(C.T, "sqeuclidean")
    values, vectors = np.linalg.eigh(np.exp(-squareform(distances) / (2 * distances.mean())))
    return (C - C.mean(axis=0)) @ (vectors * np.sqrt(values.clip(0))) @ vectors.T


def best_subset(instance: BestSubset, _: None) -> Answer:
    model = LinearRegression(support_size=[instance.k]).fit(instance.X, instance.y[:, 0])
    support, W = np.flatnonzero(model.coef_), np.zeros((instance.X.shape[1], 1))
    A = instance.X[:, support]
    W[support] = np.linalg.solve(A.T @ A + instance.ridge * np.eye(len(support)), A.T @ instance.y)
    return {"W": W}


SPLICING = Contender("abess", best_subset, lambda i: isinstance(i, BestSubset), [None])
# Its alpha is n times our ridge, but it often finds better supports with a far smaller one.
_ALPHAS = 0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300
ABESS = Contender("abess", solve, lambda i: isinstance(i, Selection), _ALPHAS, heuristic=True)
