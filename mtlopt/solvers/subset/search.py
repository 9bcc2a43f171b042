"""The default: forward selection, swaps, then branch and bound on a deterministic budget."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from mtlopt.arrays import Array, nonnegative_number
from mtlopt.problems.subset.program import Selection, SubsetProgram
from mtlopt.problems.subset.tree import SearchTree
from mtlopt.solvers.run import Run
from mtlopt.solvers.subset.forward import forward_selection
from mtlopt.solvers.subset.relaxations import relax, step_work
from mtlopt.solvers.subset.swaps import improve

_BUDGET_UNIT = 1e9
_DEFAULT_BUDGET = 30
_SWAPS_A_PROPOSAL = 50
_WORK_A_PROPOSAL = 2e8
_MOST_LISTING_WORK = 1e12
_MOST_STEPS = 40
# Enumerating a node beats branching on it when it costs no more than this many relaxation steps.
_STEPS_WORTH_ENUMERATING = 40


def search(program: SubsetProgram, run: Run, budget: float | None = None) -> Iterator[Selection]:
    """Find a local optimum, then try to prove it or better it.

    Args:
        program: The problem.
        run: The solve.
        budget: The work allowed for the proof, in billions of estimated operations. By default
            it is 30, and a search that shows no prospect of closing the gap ends early. A given
            budget is spent in full: 0 skips the proof, and `math.inf` runs to the end.
    """
    if budget is not None and budget != math.inf:
        budget = nonnegative_number(budget, "budget")
    support = _first_support(program, run)
    yield Selection(support)
    for count, better in enumerate(improve(program, support), start=1):
        support = better
        if count % _SWAPS_A_PROPOSAL == 0 or run.seconds_left <= 0:
            yield Selection(support)
    yield Selection(support)
    if budget != 0:
        yield from _branch_and_bound(program, support, run, budget)


def _first_support(program: SubsetProgram, run: Run) -> Array:
    support = forward_selection(program)
    earlier = np.intersect1d(run.start.get("support", ()), program.candidates).astype(np.intp)
    if len(earlier) and program.admits(earlier):
        return min(np.sort(support), earlier, key=lambda chosen: program.fit(chosen).objective)
    return support


def _branch_and_bound(
    program: SubsetProgram, support: Array, run: Run, budget: float | None
) -> Iterator[Selection]:
    most_work = (_DEFAULT_BUDGET if budget is None else budget) * _BUDGET_UNIT
    program = program.compressed(most_work / 10)
    tree = SearchTree(program, np.sort(support), run.tol)
    listing = program.screening_work(program.root)
    if listing <= min(most_work / 2, _MOST_LISTING_WORK):
        steps = _branch_or_list(tree, listing / 4)
    elif budget is None:
        if 10 * step_work(program, program.root) > most_work:
            return
        steps = _branch(tree, _Prospects(tree, most_work).worth_going_on)
    else:
        steps = _branch(tree, lambda: True)
    reported = 0.0
    for _ in steps:
        if tree.work >= most_work:
            if budget is not None:
                run.give_up(f"budget={budget:g}")
            break
        if tree.work >= reported + _WORK_A_PROPOSAL or run.seconds_left <= 0:
            reported = tree.work
            yield tree.proposal
    yield tree.proposal


def _branch(tree: SearchTree, worth_going_on: Callable[[], bool]) -> Iterator[None]:
    while tree.advance() and worth_going_on():
        yield from _process_node(tree)


def _branch_or_list(tree: SearchTree, allowance: float) -> Iterator[None]:
    """Branching is often far quicker than enumerating, but only enumerating is sure to finish."""
    yield from _branch(tree, lambda: tree.work < allowance)
    if tree.advance():
        tree.merge()
        yield from tree.exhaust()


def _process_node(tree: SearchTree) -> Iterator[None]:
    """Close the current node or split it, pausing after each piece of work."""
    program, scores = tree.program, tree.hint
    work = step_work(program, tree.node)
    if tree.node.size > 1 and program.screening_work(tree.node) > 3 * work:
        steps = itertools.islice(relax(program, tree.node, scores), _MOST_STEPS)
        for count, relaxed in enumerate(steps, start=1):
            tree.tighten(relaxed.residual)
            tree.work += work
            scores = relaxed.scores
            yield
            if tree.node_bound >= tree.cutoff:
                return
            if count >= 2 and _must_branch(tree, relaxed.value):
                break
    inside, free, slots = node = tree.node
    if node.size == 1 or program.screening_work(node) <= _STEPS_WORTH_ENUMERATING * work:
        yield from tree.exhaust()
        return
    favourites = free if scores is None else free[np.argsort(-scores[free], kind="stable")]
    tree.offer(np.concatenate([inside, favourites[:slots]]))
    tree.split(favourites[0], scores)


def _must_branch(tree: SearchTree, relaxed_value: float) -> bool:
    """Whether the relaxation cannot close the node, and more steps would gain little on that."""
    shortfall = tree.cutoff - relaxed_value
    return shortfall > min(relaxed_value - tree.node_bound, 0.05 * tree.cutoff)


class _Prospects:
    """Judges, from counts of work alone, whether a search can finish within its budget."""

    # Beyond so many supports, only a root relaxation that is nearly tight leads to a proof.
    _VAST = 1e15
    _NEARLY_TIGHT = 0.01

    def __init__(self, tree: SearchTree, most_work: float) -> None:
        self._tree, self._most_work = tree, most_work
        self._nodes = 0
        self._next_review = most_work / 32
        self._last_gap = math.inf

    def worth_going_on(self) -> bool:
        tree = self._tree
        self._nodes += 1
        gap = tree.cutoff - tree.bound
        if self._nodes == 2 and gap > self._NEARLY_TIGHT * tree.cutoff:
            return sum(node.size for node in tree.open_nodes()) < self._VAST
        if tree.work < self._next_review:
            return True
        # The gap falls by roughly the same amount with each doubling of the work.
        fall, self._last_gap, self._next_review = self._last_gap - gap, gap, 2 * tree.work
        return gap <= 2 * fall * math.log2(self._most_work / tree.work)
