"""A tree of tasks, split into small subtrees whose kernel is kept exact, and the nodes above them.

A tree's M is a sum over its nodes u: the variance of u, for each pair of tasks under it. So

    G = upper + B,

where B sums over the *exact* nodes. It has a block for each exact subtree, and nothing between
them. `upper` is the G of the other nodes' tree, in which a task stands at its *hub*: the lowest of
those nodes that is at or above it. On a star, the blocks are the tasks and the root is their hub.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.linalg.rounding import gamma
from mtlopt.linalg.tiles import TILE_ENTRIES, Panels
from mtlopt.machines.algebra.examples import Examples
from mtlopt.threads import spans

#: Small blocks are cut from the diagonal of a tile with so many rows.
TILE_ROWS = 192


class Stack(NamedTuple):
    """Blocks of about one size, a row of examples each. A short one repeats its last as padding."""

    rows: Array
    is_real: Array


class Split:
    """`is_exact` marks nodes: never the root, and with any node all that is under it.

    Attributes:
        hub: Each node's, as a task of `upper`.
        upper: The same examples, with every node that is not exact as a task.
    """

    def __init__(self, examples: Examples, is_exact: Array) -> None:
        M = cast(TreeKernel, examples.task_kernel)
        self.examples, self.is_exact, self.tree = examples, is_exact, M
        place = np.cumsum(~is_exact) - 1
        self.hub, self._top = place.copy(), np.full(len(place), -1)
        for level in M.levels:
            nodes = level[is_exact[level]]
            above = M.parent[nodes]
            self.hub[nodes] = self.hub[above]
            self._top[nodes] = np.where(is_exact[above], self._top[above], nodes)
        parent = np.where(M.parent < 0, -1, place[M.parent])[~is_exact]
        tree = TreeKernel(len(parent), parent, M.variance[~is_exact])
        self.upper = replace(examples, task=self.hub[examples.task], task_kernel=tree, shared=False)

    @staticmethod
    def is_valid(examples: Examples, is_exact: Array) -> bool:
        M = examples.task_kernel
        if not isinstance(M, TreeKernel) or is_exact.shape != M.parent.shape:
            return False
        return bool(np.where(M.parent < 0, ~is_exact, is_exact >= is_exact[M.parent]).all())

    @cached_property
    def coupling(self) -> Matrix:
        """The exact nodes' part of M, with a row for each node and a column for each task."""
        parent, size = self.tree.parent, len(self.hub)
        below = above = np.flatnonzero(self.is_exact)
        pairs = [(below, above)]
        while (goes_on := self.is_exact[parent[above]]).any():
            below, above = below[goes_on], parent[above[goes_on]]
            pairs.append((below, above))
        below, above = np.concatenate(pairs, axis=1)
        marks = sp.csr_array((np.ones(len(below)), (below, above)), shape=(size, size))
        return sp.csr_array(
            marks @ sp.diags_array(self.tree.variance) @ marks[: self.tree.n_tasks].T
        )

    @cached_property
    def stacks(self) -> list[Stack]:
        """Each example of an exact task, once. Within a stack, the blocks are in order of hub."""
        top = self._top[self.examples.task]
        rows = np.argsort(top, kind="stable")[np.count_nonzero(top < 0) :]
        tops, starts, counts = np.unique(top[rows], return_index=True, return_counts=True)
        by_hub, sizes, stacks = np.argsort(self.hub[tops]), np.ceil(3 * np.log2(counts)), []
        for size in np.unique(sizes):
            blocks = by_hub[sizes[by_hub] == size]
            place = np.arange(counts[blocks].max())
            for span in spans(len(blocks), 2 * TILE_ENTRIES // len(place) ** 2):
                start, count = starts[blocks[span], None], counts[blocks[span], None]
                stacks.append(Stack(rows[start + np.minimum(place, count - 1)], place < count))
        return stacks

    def blocks(self, stack: Stack) -> tuple[Array, float]:
        """B's blocks, zero where padded; and their error, as a share of `coupling` sqrt(k k)."""
        e, (count, size) = self.examples, stack.rows.shape
        blocks, rounding = np.empty((count, size, size)), 0.0
        for span in spans(count, TILE_ROWS // size):
            check_time()
            rows = stack.rows[span].ravel()
            inputs, anchors = e.inputs(rows), e.anchors(rows)
            ((_, tile),) = Panels(e.kernel, anchors, len(rows), 8 * TILE_ROWS * len(e))(inputs)
            blocks[span] = diagonal_blocks(tile, size)
            rounding = max(rounding, e.kernel.rounding(inputs, anchors))
        task, is_real = e.task[stack.rows], stack.is_real
        if (task == task[:, :1]).all():
            task = task[:, :1]
        left, right = np.broadcast_arrays(task[:, :, None], task[:, None, :])
        blocks += e.constant
        blocks *= self.coupling[left.ravel(), right.ravel()].reshape(left.shape)
        blocks *= is_real[:, :, None] & is_real[:, None, :]
        return blocks, rounding + gamma(len(self.tree.levels) + 2)


def diagonal_blocks(tile: Array, size: int) -> Array:
    count = len(tile) // size
    return np.einsum("aiaj->aij", tile.reshape(count, size, count, size))


def times(blocks: Array, vectors: Array) -> Array:
    """Each block, times its row of `vectors`."""
    return np.einsum("aij,aj->ai", blocks, vectors)
