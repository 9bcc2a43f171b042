"""The Gaussian with precision H = Z'M Z + Q, exactly or from products with Z alone.

Choosing the prior needs, for each part Q_g of Q, the effective degrees of freedom there:

    determined_g = tr(Q^-1 Q_g) - tr(H^-1 Q_g) = tr(Q_g H^-1 Z'M Z Q^-1)

`Exact` takes the first form from blocks of H^-1. `Sampled` takes the second from random probes
(Hutchinson, 1989), whose error is then in proportion to the root of `determined` itself.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.clock import in_time
from mtlopt.effects.elimination import BlockFactor, Order, elimination_order, summing
from mtlopt.effects.observations import Observations
from mtlopt.effects.prior import Hierarchy, Prior
from mtlopt.effects.probes import Probes
from mtlopt.linalg.conjugate_gradients import conjugate_gradients

# The exact form's limits: on the multiplications in one elimination, either in all or for each
# unknown; on the products of blocks, in all or for each node; and on the entries of those products.
_MOST_WORK, _MOST_WORK_EACH = 6e8, 1e4
_MOST_PRODUCTS, _MOST_PRODUCTS_EACH = 5e4, 25
_MOST_ENTRIES = 5e7
_PROBES, _DRAWS = 3, 200
_ROUGH, _FINE, _MOST_STEPS = 3e-2, 1e-3, 2000


class Posterior(Protocol):
    def solve(self, rhs: Array, accuracy: float) -> Array:
        """H^-1 rhs."""

    def determined(self) -> tuple[Array, Array]:
        """By feature: at the root, and in each group of edges."""

    def leverages(self) -> Array:
        """M_i z_i'H^-1 z_i for each sample."""

    def shared_covariances(self, combinations: Matrix) -> Array:
        """c'H^-1 in the root's block, for each row c."""

    def factors(self, nodes: Array) -> Array:
        """For each of these nodes, an F for which F F' is its block of H^-1."""


class Posteriors:
    """Makes a posterior from observations, a prior and curvatures: exactly, if that is cheap."""

    def __init__(self, observations: Observations, hierarchy: Hierarchy) -> None:
        self._observations, self._hierarchy = observations, hierarchy

    def __call__(self, seen: Observations, prior: Prior, curvatures: Array) -> Posterior:
        return in_time(self._kind)(seen, prior, curvatures)

    @cached_property
    def _kind(self) -> Callable[..., Posterior]:
        hierarchy, p, N = self._hierarchy, self._observations.width, self._hierarchy.n_nodes
        most = min(
            max(_MOST_WORK / p**3, _MOST_WORK_EACH * N / p**2),
            max(_MOST_PRODUCTS, _MOST_PRODUCTS_EACH * N),
            _MOST_ENTRIES / p**2,
        )
        if most >= 4 * N and (order := elimination_order(hierarchy.edges, most)):
            return partial(Exact, order)
        return partial(Sampled, Probes(self._observations, hierarchy), {})


class Exact:
    def __init__(self, order: Order, seen: Observations, prior: Prior, curvatures: Array) -> None:
        h, blocks = prior.hierarchy, np.zeros((order.n_slots, seen.width, seen.width))
        blocks[: h.n_tasks] = in_time(seen.grams(curvatures))
        diagonals = np.einsum("sjj->sj", blocks)
        diagonals[: h.n_nodes] += prior.diagonal
        for slots in (order.forth, order.back):
            np.subtract.at(diagonals, slots, h.edges.weight[:, None] * prior.edges)
        self._order, self._prior, self._factor = order, prior, BlockFactor(order, blocks)
        self._observations, self._curvatures = seen, curvatures

    def solve(self, rhs: Array, accuracy: float) -> Array:
        return self._factor.solve(rhs)

    def determined(self) -> tuple[Array, Array]:
        prior, h = self._prior, self._prior.hierarchy
        left = prior.groups * h.by_group(self.step_variances())
        return 1 - prior.root * self._inverse[h.root].diagonal(), prior.freedom[:, None] - left

    def step_covariances(self) -> Array:
        """Of each edge's step in each feature with its step in the last."""
        h, S, order = self._prior.hierarchy, self._inverse[:, -1], self._order
        across = S[h.edges.first] + S[h.edges.second] - S[order.forth] - S[order.back]
        return h.edges.weight[:, None] * across

    def step_variances(self) -> Array:
        h, S = self._prior.hierarchy, np.einsum("sjj->sj", self._inverse)
        across = S[h.edges.first] + S[h.edges.second] - 2 * S[self._order.forth]
        return h.edges.weight[:, None] * across

    def leverages(self) -> Array:
        seen = self._observations
        return self._curvatures * seen.quadratic_forms(self._inverse[: seen.n_tasks])

    def shared_covariances(self, combinations: Matrix) -> Array:
        return dense(combinations) @ self._inverse[self._prior.hierarchy.root]

    def factors(self, nodes: Array) -> Array:
        blocks = self._inverse[nodes]
        sizes = np.sqrt(np.abs(np.einsum("tjj->tj", blocks)))[:, :, None]
        correlations = blocks / sizes / sizes.mT
        try:
            return sizes * np.linalg.cholesky(correlations)
        except np.linalg.LinAlgError:  # rounding has left a block indefinite
            values, vectors = np.linalg.eigh(correlations)
            return sizes * vectors * np.sqrt(values.clip(0))[:, None]

    @cached_property
    def _inverse(self) -> Array:
        return self._factor.inverse()


class Sampled:
    """Solves are by conjugate gradients. `answers` keeps each probe's last, to start the next."""

    def __init__(
        self,
        probes: Probes,
        answers: dict[Any, Array],
        observations: Observations,
        prior: Prior,
        curvatures: Array,
    ) -> None:
        self._observations, self._prior, self._curvatures = observations, prior, curvatures
        self._probes, self._answers = probes, answers
        # The preconditioner keeps the tree, and the diagonal of the rest: leaves go first.
        h = prior.hierarchy
        self._pivots, self._sweep = prior.diagonal.copy(), []
        self._pivots[: h.n_tasks] += observations.gram_diagonals(curvatures)
        for level in reversed(h.levels):
            children, parents = h.edges.first[level], h.edges.second[level]
            precision = h.edges.weight[level, None] * prior.edges[level]
            share, (above, adder) = precision / self._pivots[children], summing(parents)
            self._pivots[above] -= adder @ (share * precision)
            self._sweep.append((children, parents, share, above, adder))

    def solve(self, rhs: Array, accuracy: float = _ROUGH) -> Array:
        return conjugate_gradients(self._product, rhs, accuracy, _MOST_STEPS, self._precondition)

    def determined(self) -> tuple[Array, Array]:
        prior, h = self._prior, self._prior.hierarchy
        at_root, at_edges = np.zeros(prior.root.shape), np.zeros(prior.edges.shape)
        for k in range(_PROBES):
            # The same probes each time, so that the search for the prior has a fixed point.
            root, edges = map(np.sign, self._probes.of_prior(np.random.default_rng(k)))
            x = self._solve_again(("prior", k), self._gram_product(prior.draw(root, edges)))
            at_root += root * np.sqrt(prior.root) * x[h.root]
            at_edges += edges * np.sqrt(prior.edges) * (h.incidence @ x)
        return at_root / _PROBES, h.by_group(at_edges) / _PROBES

    def leverages(self) -> Array:
        seen, total = self._observations, np.zeros(self._observations.y.shape)
        for k in range(_PROBES):
            probe = np.sign(self._probes.of_rows(np.random.default_rng(k)))
            probe *= np.sqrt(self._curvatures)
            rhs = np.zeros(self._pivots.shape)
            rhs[: seen.n_tasks] = seen.adjoint(probe)
            total += probe * seen.predictions(self._solve_again(("rows", k), rhs)[: seen.n_tasks])
        return total / _PROBES

    def shared_covariances(self, combinations: Matrix) -> Array:
        root, rhs = self._prior.hierarchy.root, np.zeros(self._pivots.shape)
        covariances = np.empty(combinations.shape)
        for k, row in enumerate(dense(combinations)):
            rhs[root] = row
            covariances[k] = self.solve(rhs, _FINE)[root]
        return covariances

    def factors(self, nodes: Array) -> Array:
        """Draws from N(0, H^-1): each from the prior, less its estimate from noisy predictions."""
        prior, seen, rng = self._prior, self._observations, np.random.default_rng(0)
        draws = np.empty((len(nodes), seen.width, _DRAWS), np.float32)
        for k in range(_DRAWS):
            w = prior.draw(*self._probes.of_prior(rng))
            rhs = self._gram_product(w)
            rhs[: seen.n_tasks] += seen.adjoint(
                np.sqrt(self._curvatures) * self._probes.of_rows(rng)
            )
            # The residual's size, at the start, is the prior's spread over the posterior's.
            accuracy = _FINE * min(1.0, np.sqrt(w.size / np.vdot(w, rhs).clip(1)))
            draws[:, :, k] = (w - self.solve(rhs, accuracy))[nodes] / np.sqrt(_DRAWS)
        return draws

    def _solve_again(self, probe: Any, rhs: Array) -> Array:
        if (last := self._answers.get(probe)) is None:
            self._answers[probe] = self.solve(rhs, _ROUGH**2)
        else:
            self._answers[probe] = last + self.solve(rhs - self._product(last))
        return self._answers[probe]

    def _gram_product(self, w: Array) -> Array:
        """Z'M Z w."""
        seen, product = self._observations, np.zeros(w.shape)
        T = seen.n_tasks
        product[:T] = seen.adjoint(self._curvatures * seen.predictions(w[:T]))
        return product

    def _product(self, w: Array) -> Array:
        return self._gram_product(w) + self._prior @ w

    def _precondition(self, residual: Array) -> Array:
        x = residual.copy()
        for children, _, share, above, adder in self._sweep:
            x[above] += adder @ (share * x[children])
        x /= self._pivots
        for children, parents, share, _, _ in reversed(self._sweep):
            x[children] += share * x[parents]
        return x
