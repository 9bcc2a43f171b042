"""abess on CIP's sample-space regression. Only its support is kept: the scorer refits it."""

import numpy as np
from abess import MultiTaskRegression
from scipy.spatial.distance import pdist, squareform

from mtlopt.arrays import Array
from solvers.contenders import Answer, Contender
from solvers.instances import Selection


def solve(instance: Selection, tol: None) -> Answer:
    Z = (instance.X - instance.X.mean(axis=0)) / instance.X.std(axis=0)
    # Its loss is ours, and its ridge term has no 1/2.
    model = MultiTaskRegression(support_size=[instance.k], alpha=[instance.ridge / 2])
    model.fit(Z, targets(instance.labels))
    return {"support": np.flatnonzero(model.coef_.any(axis=1))}


def targets(labels: Array) -> Array:
    """The centred label matrix, times the square root of the default class similarity."""
    C = (labels[:, None] == np.unique(labels)).astype(float)
    distances = pdist(C.T, "sqeuclidean")
    values, vectors = np.linalg.eigh(np.exp(-squareform(distances) / (2 * distances.mean())))
    return (C - C.mean(axis=0)) @ (vectors * np.sqrt(values.clip(0))) @ vectors.T


ABESS = Contender("abess", solve, lambda instance: isinstance(instance, Selection), [None])
