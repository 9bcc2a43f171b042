"""Newton's equations on a tree, where the tasks' whole Gram matrices would cost too much.

    (I + L'S L M) D + L'S 1 d = g,    1'S (L M D + 1 d) = sum(x)

L is a Nystrom basis, and S the loss's Hessian: diagonal, or that of `blocks.py`. The equations are
eliminated along the tree for a sample of each task's examples, and for L's leading columns. Where
the other columns' curvature is slight beside I, that is the direction (Pilanci and Wainwright's
Newton sketch, 2017). Otherwise it preconditions conjugate gradients.
"""

import math
from typing import cast

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.linalg.conjugate_gradients import Operator, conjugate_gradients
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.methods.blocks import BlockDual
from mtlopt.machines.methods.common import Dual
from mtlopt.machines.methods.tree_elimination import TreeFactor

#: A task's sample has at least about so many examples for each column.
EXAMPLES_PER_COLUMN = 40
_FIRST_COLUMNS, _MOST_COLUMNS = 128, 1_000
# The sample's flops may be so many times the values in a pass, which is a few passes' time.
_FLOPS_PER_VALUE = 400
# It is enlarged until it takes this many, since a step's error falls with its root.
_SAMPLE_FLOPS_PER_VALUE = 30
# Blocks bound the leading columns' curvature too, so that a rough step costs the gap less.
_SLIGHT_CURVATURE, _SLIGHT_ABOVE_BLOCKS = 0.05, 0.3
# A sketch that has not converged in so many steps is a poor one.
_MOST_SKETCHED_STEPS = 12
_MOST_CG_STEPS = 200


class SampledSystem:
    """A machine's `NewtonEquations`. `distances` are from the span of the first few pivots."""

    def __init__(self, dual: Dual, basis: NystromBasis, distances: Array, memory: float) -> None:
        machine, e, rank = dual.machine, basis.examples, len(basis.pivots)
        M = cast(TreeKernel, e.task_kernel)
        self.M, self.scores, self.adjoint = M, basis.scores, basis.adjoint
        self.condition = float(np.mean(dual.cost * machine.examples.rough_diagonal))
        self._basis, self._free_bias, self._steps = basis, machine.free_bias, 0
        self._blocks = dual if isinstance(dual, BlockDual) else None
        # An outlier alone decides some direction, so a sample must not miss it.
        self._importance = 1 + distances / (distances.mean() or 1.0)
        self._rng, nodes = np.random.default_rng(0), len(M.parent)
        flops = _FLOPS_PER_VALUE * len(e) * rank
        # The sample is a few examples a column for each node, or else all of them.
        by_sample = (flops / 3 / EXAMPLES_PER_COLUMN / nodes) ** (1 / 3)
        by_grams = max(by_sample, math.sqrt(flops / 3 / len(e)))
        affordable = min(by_grams, math.sqrt(memory / 24 / nodes), (flops / 4 / nodes) ** (1 / 3))
        self._most_columns = min(rank, _MOST_COLUMNS, max(int(affordable), 1))
        self._leading = basis.leading(min(_FIRST_COLUMNS, self._most_columns))

    def spread(self, bias: float) -> float:
        return bias

    def bias_sums(self, x: Array) -> float:
        return float(x.sum()) if self._free_bias else 0.0

    def beyond_noise(self, g: Array, x: Array) -> Array:
        return g

    def direction(
        self, h: Array, rho: float, g: Array, x_sum: float, accuracy: float
    ) -> tuple[Array, float]:
        h = rho * h if self._blocks is None else self._blocks.hold(rho * h)
        slight = _SLIGHT_CURVATURE if self._blocks is None else _SLIGHT_ABOVE_BLOCKS
        solve, curvature = self._eliminated(h)
        while curvature > slight and len(self._leading.pivots) < self._most_columns:
            count = min(2 * len(self._leading.pivots), self._most_columns)
            self._leading = self._basis.leading(count)
            solve, curvature = self._eliminated(h)

        # As in `newton_system.py`, a direction is carried as the pair [M D, D]. Its d comes last.
        def paired(residual: Array) -> Array:
            step = solve(residual)
            return np.stack([np.append(self.M @ step[:-1].reshape(g.shape), step[-1]), step])

        def apply(pair: Array) -> Array:
            scores = self.scores(pair[0, :-1].reshape(g.shape)) + pair[0, -1]
            image = self._hessian_product(h, scores)
            return np.append(pair[1, :-1] + self.adjoint(image).ravel(), self.bias_sums(image))

        self._steps, rhs = self._steps + 1, np.append(g, x_sum)
        if curvature <= slight and self._steps <= _MOST_SKETCHED_STEPS:
            step = solve(rhs)
        else:
            rest = accuracy, _MOST_CG_STEPS, paired, lambda residual, pair: residual @ pair[0]
            step = conjugate_gradients(apply, rhs, *rest)[1]
        return step[:-1].reshape(g.shape), float(step[-1])

    def _hessian_product(self, h: Array, scores: Array) -> Array:
        return h * scores if self._blocks is None else self._blocks.hessian_product(h, scores)

    def _eliminated(self, h: Array) -> tuple[Operator, float]:
        """What solves a sample's equations, and about the curvature of the columns left out."""
        leading, M, weight = self._leading, self.M, self._sample(h)
        count, grams = leading.size - 1, np.zeros((M.n_tasks, leading.size, leading.size))
        is_plain = True if self._blocks is None else self._blocks.add_grams(leading, grams, weight)
        leading.add_grams(grams, np.flatnonzero(weight * h * is_plain), weight * h)
        factor, columns = TreeFactor(M, grams), np.append(np.arange(count), -1)
        response, schur = np.zeros((M.n_tasks, leading.size)), math.inf
        if self._free_bias:
            ones = weight * self._hessian_product(h, np.ones(len(h)))
            response = factor.solve(border := leading.adjoint(ones))
            corner = float(ones.sum()) or 1 / float(M.diagonal.max())
            schur = max(corner - float(np.vdot(M @ response, border)), 1e4 * EPSILON * corner)
        image = M @ response

        def solve(rhs: Array) -> Array:
            D = rhs[:-1].reshape(M.n_tasks, -1).copy()
            d = (rhs[-1] - np.vdot(image, D[:, columns])) / schur
            D[:, columns] = factor.solve(D[:, columns]) - d * response
            return np.append(D, d)

        is_whole = count == len(self._basis.pivots)
        return solve, 0.0 if is_whole else float(factor.curvatures[3 * count // 4 : count].max())

    def _sample(self, h: Array) -> Array:
        """One over each example's chance of being drawn, or 0 if it was not."""
        e, shares = self._basis.examples, self._importance * h
        totals = np.maximum(e.task_sums(shares), np.finfo(float).tiny)
        size, rank = self._leading.size, len(self._basis.pivots)
        affordable = _SAMPLE_FLOPS_PER_VALUE * len(e) * rank / size / (2 * size + 100) / e.n_tasks
        count = max(EXAMPLES_PER_COLUMN * size, affordable)
        chance = np.minimum(shares / totals[e.task] * count, 1)
        draw = self._rng.random(len(h))
        if self._blocks is not None:
            self._blocks.whole_blocks(chance, draw)
        return np.divide(1, chance, out=np.zeros(len(h)), where=draw < chance)
