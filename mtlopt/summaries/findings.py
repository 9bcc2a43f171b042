"""Structure in fitted coefficients: rank, support, clusters of tasks, and tasks that stand apart.

These describe a point that a solver returned. None of them is proved.
"""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import stdtrit

from mtlopt.arrays import Array
from mtlopt.linalg import spectral

#: Not every method returns exact zeros, so this share of the largest effect counts as none.
NEGLIGIBLE = 1e-4
MOST_CLUSTERED_TASKS = 1000
_MOST_SPECTRAL_WORK = 1e11
_MOST_CLUSTERS = 10
_LEAST_SILHOUETTE = 0.5
# Beating all of 99 draws from one Gaussian is a test at the level 0.01; of 19, at 0.05.
_DRAWS_OF_FEW, _DRAWS_OF_MANY, _FEW_TASKS = 99, 19, 200
_LEAST_TASKS_TO_STAND_OUT = 5
_FAR_IN_MEDIANS, _FAR_IN_DEVIATIONS = 3.0, 5.0
# Where the groups are very tight, a stray must also be far on the scale of all the tasks.
_FAR_IN_SPREADS = 0.25
_FALSE_ALARMS = 0.02


def singular_values(matrix: Array) -> Array | None:
    """None if they would take too long."""
    if min(matrix.shape) * matrix.size > _MOST_SPECTRAL_WORK:
        return None
    return spectral.svd(matrix, vectors=False)


def rank(matrix: Array, floor: float) -> int | None:
    """How many singular values exceed what a matrix of entries below `floor` would have."""
    values = singular_values(matrix)
    return None if values is None else int((values > floor * np.sqrt(sum(matrix.shape))).sum())


def cosines(profiles: Array) -> Array:
    """Between columns. A column that is all zero is like none but itself."""
    lengths = np.linalg.norm(profiles, axis=0)
    is_seen = lengths > NEGLIGIBLE * lengths.max()
    units = np.divide(profiles, lengths, out=np.zeros(profiles.shape), where=is_seen)
    similarity = np.clip(units.T @ units, -1, 1)
    np.fill_diagonal(similarity, 1.0)
    return similarity


def clusters(profiles: Array) -> list[Array]:
    """Groups of two or more columns, the largest first; none unless there are clearly several.

    Average linkage is cut where the mean silhouette is highest. A long, thin cloud splits well
    too, so the cut must also beat those of Gaussian draws that have the columns' covariance.
    """
    T = profiles.shape[1]
    if not 4 <= T <= MOST_CLUSTERED_TASKS or not len(profiles):
        return []
    centred = profiles - profiles.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(centred.T @ centred)
    floor = NEGLIGIBLE * np.linalg.norm(profiles, axis=0).max()
    lengths = np.sqrt(values[values > T * floor**2])
    if not len(lengths):
        return []
    best, labels = _best_cut(vectors[:, -len(lengths) :] * lengths)
    groups = [np.flatnonzero(labels == label) for label in dict.fromkeys(labels)]
    groups = sorted((group for group in groups if len(group) > 1), key=len, reverse=True)
    if best < _LEAST_SILHOUETTE or len(groups) < 2:
        return []
    rng, draws = np.random.default_rng(0), _DRAWS_OF_FEW if T <= _FEW_TASKS else _DRAWS_OF_MANY
    by_chance = (_best_cut(rng.normal(size=(T, len(lengths))) * lengths)[0] for _ in range(draws))
    return groups if all(score < best for score in by_chance) else []


def _best_cut(points: Array) -> tuple[float, Array]:
    condensed = pdist(points)
    tree, distances = linkage(condensed, "average"), squareform(condensed)
    counts = range(2, min(_MOST_CLUSTERS, len(points) // 2) + 1)
    cuts = [fcluster(tree, count, "maxclust") - 1 for count in counts]
    return max(((silhouette(distances, cut), cut) for cut in cuts), key=lambda pair: pair[0])


def silhouette(distances: Array, labels: Array) -> float:
    """The mean of (b - a) / max(a, b), which is 0 for a point on its own.

    a is a point's mean distance to the rest of its group, and b that to the nearest other group.
    """
    members, every = np.eye(labels.max() + 1)[labels], np.arange(len(labels))
    sizes, totals = members.sum(axis=0), distances @ members
    if len(sizes) < 2:
        return 0.0
    a = totals[every, labels] / np.maximum(sizes[labels] - 1, 1)
    b = np.where(members, np.inf, totals / sizes).min(axis=1)
    return float(np.mean((sizes[labels] > 1) * (b - a) / np.maximum(a, b)))


def outliers(profiles: Array, groups: list[Array]) -> Array:
    """The columns, farthest first, that lie unusually far from the nearest group's median."""
    if profiles.shape[1] < _LEAST_TASKS_TO_STAND_OUT or not len(profiles):
        return np.empty(0, np.intp)
    members = [profiles[:, group] for group in groups] or [profiles]
    distance = cdist(profiles.T, [np.median(each, axis=1) for each in members]).min(axis=1)
    typical = np.median(distance)
    deviation = 1.4826 * np.median(np.abs(distance - typical))  # a Gaussian's standard deviation
    spread = np.median(cdist(profiles.T, [np.median(profiles, axis=1)]))
    limit = max(
        _FAR_IN_SPREADS * spread,
        _FAR_IN_MEDIANS * typical,
        typical + _FAR_IN_DEVIATIONS * deviation,
        np.sqrt(NEGLIGIBLE) * np.linalg.norm(profiles, axis=0).max(),
    )
    order = np.argsort(-distance, kind="stable")
    return order[distance[order] > limit]


def far_values(values: Array, variances: Array) -> Array:
    """The columns, farthest first, with a value that is far from the rest of its row.

    Its distance from their median is measured in their spread, with its own error or the typical
    one added, since shrinking hides as much. The limit allows for how many values are looked at.
    """
    T = values.shape[1]
    if T < _LEAST_TASKS_TO_STAND_OUT or not len(values):
        return np.empty(0, np.intp)
    distances = np.abs(values - np.median(values, axis=1, keepdims=True))
    spreads = (1.4826 * np.median(distances, axis=1, keepdims=True)) ** 2
    spreads = spreads + np.maximum(variances, np.median(variances, axis=1, keepdims=True))
    floor = NEGLIGIBLE * np.abs(values).max() or 1.0
    farthest = (distances / np.maximum(np.sqrt(spreads), NEGLIGIBLE * floor)).max(axis=0)
    order = np.argsort(-farthest, kind="stable")
    return order[farthest[order] > -stdtrit(T / 2, _FALSE_ALARMS / (2 * values.size))]
