"""Random numbers that follow the data, and not the order in which they were given.

Samples, tasks and features are each ranked by a number that no unit, origin, order or name changes,
and take their draws by rank. So the sampled form is as equivariant as the exact one, but for ties.
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.effects.observations import Observations
from mtlopt.effects.prior import Hierarchy

# Numbers that agree to this many digits are tied, so that rounding does not rank them.
_DIGITS = 9


class Probes:
    def __init__(self, seen: Observations, hierarchy: Hierarchy) -> None:
        h, y = hierarchy, seen.y - seen.mean(seen.y)
        # Any curved function of y would do. It tells apart targets that are standardised.
        curved = np.exp(np.tanh(y / (np.sqrt(seen.mean(y**2)) or 1.0)))
        squares = seen.gram_diagonals(seen.counts * curved)
        sizes = np.sqrt(squares).sum(axis=0)
        of_nodes = np.zeros(h.n_nodes)
        of_nodes[: h.n_tasks] = np.sqrt(squares) @ sizes
        rows = curved + seen.predictions(np.sqrt(squares) * sizes / seen.count) ** 2
        for level in reversed(h.levels):
            np.add.at(of_nodes, h.edges.second[level], of_nodes[h.edges.first[level]])
        first, second = of_nodes[h.edges.first], of_nodes[h.edges.second]
        self._signs = np.where(first <= second, 1.0, -1.0)[:, None]  # a link has no direction
        self._edges = _ranks(np.minimum(first, second) + np.pi * np.maximum(first, second))
        self._features, self._rows = _ranks(sizes), _ranks(rows)

    def of_prior(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Standard normals: for the root's features, and for each edge's."""
        draws = rng.normal(size=(1 + len(self._edges), len(self._features)))[:, self._features]
        return draws[0], self._signs * draws[1:][self._edges]

    def of_rows(self, rng: np.random.Generator) -> Array:
        return rng.normal(size=self._rows.size)[self._rows]


def _ranks(values: Array) -> Array:
    rounded = np.round(values / (np.abs(values).max() or 1.0), _DIGITS)
    return np.argsort(np.argsort(rounded, axis=None, kind="stable")).reshape(values.shape)
