"""The partition and the search, on a cost that is a plain sum over the support."""

import math
from itertools import combinations

import numpy as np
import pytest

from mtlopt.core.method import Progress
from mtlopt.core.partition import Node, Partition
from mtlopt.linalg.rounding import Rounded
from mtlopt.optimize.branch_and_bound import Search, each_support, incumbents

COSTS = np.array([5.0, 3, 8, 1, 9, 2, 7])
OPTIMUM = 6


def partition_of(k=3):
    def bound(node, share):
        """A free feature is charged only a share of its cost."""
        return Rounded(
            COSTS[node.inside].sum() + share[0] * sum(sorted(COSTS[node.free])[: node.slots])
        )

    return Partition(Node(np.arange(0), np.arange(7), k), bound)


class Solver:
    def __init__(self, handle):
        self.handle, self.cutoff, self.work, self.proposal = handle, math.inf, 0, None

    def bound(self, part, scores):
        self.work += 1
        if not part.node.slots:
            self.offer(part.node.inside)
        yield
        return self.handle.tighten(part.key, [0.5]), np.zeros(7)

    def offer(self, support):
        if COSTS[support].sum() < self.cutoff:
            self.cutoff, self.proposal = COSTS[support].sum(), sorted(support)


def searched(handle, budget=math.inf):
    solver = Solver(handle)
    return list(
        incumbents(
            Search(handle.whole(), handle.split, solver).steps(), solver, Progress(1e-6), budget
        )
    )[-1]


def test_a_search_proves_the_optimum_unless_its_budget_runs_out():
    full, short = partition_of(), partition_of()
    assert searched(full.handle()) == [1, 3, 5]
    assert full.weakest.bound.lower == OPTIMUM
    assert searched(short.handle(), budget=1) == [0, 1, 2]
    assert short.weakest.bound.lower == OPTIMUM / 2


def test_a_dropped_child_leaves_the_gap_open():
    partition = partition_of()
    handle = partition.handle()
    lossy = handle._replace(split=lambda key, feature: handle.split(key, feature)[:1])
    assert searched(lossy) == [0, 1, 2]
    assert partition.weakest.bound.lower <= OPTIMUM


@pytest.mark.parametrize("k", range(8))
def test_the_parts_hold_every_support_once(k):
    partition = partition_of(k)
    met = [tuple(sorted(part.node.inside)) for part in each_support(partition.handle())]
    assert met == list(combinations(range(7), k))
    assert len(partition.leaves) == len(met)


def test_nothing_that_a_method_holds_is_the_partitions():
    partition, witness = partition_of(), [1.0]
    handle = partition.handle()
    part = handle.tighten(handle.whole().key, witness)
    part.node.free[:], witness[0] = 4, 9.0
    assert handle.tighten(part.key, [math.nan]).bound == OPTIMUM
    assert partition.weakest.witness == [1.0]
    assert partition.weakest.node.free.tolist() == list(range(7))
    with pytest.raises(ValueError, match="not free"):
        handle.split(part.key, 7)
    handle.split(part.key, 3)
    with pytest.raises(KeyError):
        handle.tighten(part.key, witness)
