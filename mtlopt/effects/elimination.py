"""Gaussian elimination of a positive definite matrix with a p x p block for each node and edge.

Eliminating node i, whose neighbours are N, with X = H_ii^-1 H_iN, leaves the Schur complement:

    H_NN -= H_Ni X

Going back gives S = H^-1 wherever H or its fill has a block (Takahashi, Fagan and Chen, 1973):

    S_iN = -X S_NN        S_ii = H_ii^-1 - S_iN X'

Nodes that are not neighbours go together, so that a star takes two rounds and a chain log T.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.graphs import Edges


class Batch(NamedTuple):
    """m nodes with k neighbours each, and the slots of their blocks."""

    nodes: Array
    neighbours: Array  #: m x k
    outward: Array  #: m x k: those of H_iN.
    inward: Array  #: m x k: those of H_Ni.
    among: Array  #: m x k x k: those of H_NN.


class Order(NamedTuple):
    """Where the blocks are kept. A node's own is at its position.

    Attributes:
        forth: The slot of each edge's block, from its first node to its second.
        back: The slot of that block's transpose.
    """

    batches: list[Batch]
    n_slots: int
    forth: Array
    back: Array


def elimination_order(edges: Edges, most_products: float) -> Order | None:
    """By least degree. None if it takes more than so many products of two blocks."""
    pairs = list(zip(edges.first.tolist(), edges.second.tolist(), strict=True))
    slots: list[dict[int, int]] = [{i: i} for i in range(edges.n_nodes)]
    count = edges.n_nodes

    def slot(i: int, j: int) -> int:
        nonlocal count
        if j not in slots[i]:
            slots[i][j], slots[j][i], count = count, count + 1, count + 2
        return slots[i][j]

    forth, back = np.array([(slot(i, j), slot(j, i)) for i, j in pairs]).T
    left, batches = list(range(edges.n_nodes)), []
    while left:
        check_time()
        least = min(len(slots[i]) for i in left)
        by_degree, blocked = defaultdict(list), set[int]()
        for i in left:
            if i in blocked or len(slots[i]) > least + max(1, least // 2):
                continue
            if (most_products := most_products - len(slots[i]) ** 2) < 0:
                return None
            own, slots[i] = slots[i], {}
            del own[i]
            blocked.update(own)
            inward = [slots[j].pop(i) for j in own]
            among = [[slot(j, k) for k in own] for j in own]
            by_degree[len(own)].append((i, list(own), list(own.values()), inward, among))
        for rows in by_degree.values():
            batches.append(Batch(*(np.array(part, np.intp) for part in zip(*rows, strict=True))))
        left = [i for i in left if slots[i]]
    return Order(batches, count, forth, back)


class BlockFactor:
    """It takes over `blocks`, which has H's block in each slot and zeros for the fill."""

    def __init__(self, order: Order, blocks: Array) -> None:
        self._order, self._blocks, self._factors = order, blocks, []
        for batch in order.batches:
            check_time()
            inverse, beside = np.linalg.inv(blocks[batch.nodes]), blocks[batch.outward]
            X = inverse[:, None] @ beside
            _subtract(blocks, batch.among, beside.mT[:, :, None] @ X[:, None])
            self._factors.append((batch, inverse, X))

    def solve(self, rhs: Array) -> Array:
        """H^-1 rhs, for a row at each node."""
        x = rhs.copy()
        for batch, _, X in self._factors:
            _subtract(x, batch.neighbours, (x[batch.nodes, None, None] @ X)[:, :, 0])
        for batch, inverse, X in reversed(self._factors):
            known = (X @ x[batch.neighbours, :, None]).sum(axis=1)
            x[batch.nodes] = (inverse @ x[batch.nodes, :, None] - known)[:, :, 0]
        return x

    def inverse(self) -> Array:
        """The block of H^-1 in each slot."""
        S = self._blocks
        for batch, inverse, X in reversed(self._factors):
            if batch.among.size:
                beside = -(X[:, :, None] @ S[batch.among]).sum(axis=1)
                S[batch.outward], S[batch.inward] = beside, beside.mT
                inverse = inverse - (beside @ X.mT).sum(axis=1)
            S[batch.nodes] = inverse
        return S


def summing(positions: Array) -> tuple[Array, Matrix]:
    """The distinct positions, and the matrix that adds up what belongs to each."""
    distinct, index = np.unique(positions.ravel(), return_inverse=True)
    return distinct, sp.csc_array((np.ones(len(index)), index, np.arange(len(index) + 1)))


def _subtract(target: Array, positions: Array, amounts: Array) -> None:
    """`target[positions] -= amounts`, where positions may repeat."""
    if positions.size:
        distinct, adder = summing(positions)
        sums = adder @ amounts.reshape(positions.size, -1)
        target[distinct] -= sums.reshape(-1, *target.shape[1:])
