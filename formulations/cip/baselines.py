"""The paper's seven baselines. Each ranks z-scored features Z for a 0/1 label matrix C, best first.

Fisher score, Laplacian score and SPEC come from scikit-learn and scikit-feature. SPFS is in no
library. The ReliefF and mRMR of scikit-feature are unfit here: the first divides by the class
priors where it should multiply, and the second is far too slow for thousands of features.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy
from skfeature.function.similarity_based.lap_score import lap_score
from skfeature.function.similarity_based.SPEC import spec as spec_scores
from sklearn.feature_selection import f_classif
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.arrays import Array

NEIGHBOURS = 5


def fisher(Z: Array, C: Array, count: int) -> Array:
    """The F statistic is the Fisher score times a constant."""
    return np.argsort(-f_classif(Z, C.argmax(axis=1))[0])[:count]


def laplacian(Z: Array, C: Array, count: int) -> Array:
    """Unsupervised, on the nearest-neighbour graph. With labels it would be the Fisher score."""
    graph = kneighbors_graph(Z, NEIGHBOURS)
    return lap_score(Z, W=graph.maximum(graph.T), mode="index")[:count]


def spec(Z: Array, C: Array, count: int) -> Array:
    """SPEC's second score. Less is better, though the library's own ranking puts it last."""
    return np.argsort(spec_scores(Z, W=_sample_similarity(C), style=0, mode="raw"))[:count]


def spfs(Z: Array, C: Array, count: int) -> Array:
    """Forward selection of unit features f that lower |K - sum f f'|, K the rows' similarity."""
    unit = Z / np.sqrt(len(Z))
    gains = (unit * (_sample_similarity(C) @ unit)).sum(axis=0)
    order = []
    for _ in range(count):
        order.append(np.argmax(gains))
        gains -= (unit[:, order[-1]] @ unit) ** 2
        gains[order[-1]] = -np.inf
    return np.array(order)


def mrmr(Z: Array, C: Array, count: int) -> Array:
    """Mutual information with the class, less the mean with the chosen, on three levels."""
    levels = np.stack([Z < -0.5, np.abs(Z) <= 0.5, Z > 0.5]).astype(float)
    relevance, redundancy = _mutual_information(C, levels), np.zeros(Z.shape[1])
    order = []
    for size in range(count):
        order.append(np.argmax(relevance - redundancy / max(size, 1)))
        redundancy += _mutual_information(levels[:, :, order[-1]].T, levels)
        relevance[order[-1]] = -np.inf
    return np.array(order)


def relieff(Z: Array, C: Array, count: int) -> Array:
    """Distance to each row's nearest misses, weighted by class priors, less that to its hits."""
    scaled = Z / np.ptp(Z, axis=0)
    distances = cdist(scaled, scaled, "cityblock")
    np.fill_diagonal(distances, np.inf)
    own_priors, scores = C @ C.mean(axis=0), np.zeros(Z.shape[1])
    for in_class in C.T.astype(bool):
        members = np.flatnonzero(in_class)
        weights = np.where(in_class, -1, in_class.mean() / (1 - own_priors))
        nearest = np.argsort(distances[:, members], axis=1)[:, : min(NEIGHBOURS, len(members) - 1)]
        for neighbours in members[nearest].T:
            scores += weights @ np.abs(scaled - scaled[neighbours]) / nearest.shape[1]
    return np.argsort(-scores)[:count]


def msmtfl(Z: Array, C: Array, count: int, strength: float) -> Array:
    """Rows' sizes under capped-l1 learning, at a share `strength` of the weight that gives W = 0.

    The cap is half the largest weight of a one-feature fit. Zero rows follow, by their correlation
    with the residual.
    """
    Y = C - C.mean(axis=0)
    largest = np.abs(Z.T @ Y).max()
    cap = largest / len(Z) / 2
    W = F.msmtfl(mo.Tasks(Z, Y), 2 * strength * largest, cap, stages=3, tol=1e-3)["W"]
    pull = np.abs(Z.T @ (Y - Z @ W)).max(axis=1)
    return np.lexsort([-pull, -np.abs(W).sum(axis=1)])[:count]


def _sample_similarity(C: Array) -> Array:
    """The cosine of two rows' labels, normalised by degree: for classes, 1 / their size."""
    cosines = cosine_similarity(C)
    roots = np.sqrt(cosines.sum(axis=1))
    return cosines / roots / roots[:, None]


def _mutual_information(one_hot: Array, levels: Array) -> Array:
    joint = one_hot.T @ levels / len(one_hot)
    independent = joint.sum(axis=0, keepdims=True) * joint.sum(axis=1, keepdims=True)
    return (xlogy(joint, joint) - xlogy(joint, independent)).sum(axis=(0, 1))
