"""The check of a choice of features: of a point, and of the partition that bounds all others."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mtlopt.arrays import Array
from mtlopt.core.evidence import Coordinate, Evidence
from mtlopt.core.partition import Leaf, Node, Part, Partition, better, node_of
from mtlopt.linalg.rounding import UNIT, Rounded, added
from mtlopt.subsets.algebra.factors import length, triangular
from mtlopt.subsets.form import DEPENDENT_COLUMNS, Advice, Form, Handle, Minorant
from mtlopt.subsets.proof.screening import screen_criterion, screen_regression

_BATCH_ENTRIES = 1 << 18
_MOST_TAILS = 2048
# Larger entries overflow when they are squared and summed.
_LARGEST = 1e120


def check(form: Form, support: ArrayLike, rows: ArrayLike, theta: Array | None) -> Evidence:
    """The value of a point, and what theta proves of every support."""
    support, rows = np.array(support), np.array(rows, dtype=float)
    is_support = support.ndim == 1 and support.dtype.kind == "i" and (np.diff(support) > 0).all()
    if not (is_support and ((support >= 0) & (support < form.n_features)).all()):
        return Evidence()
    if not (form.admits(support) and _is_sound(rows, (len(support), form.dual_shape[1]))):
        return Evidence()
    primal, exact_fit = form.value(support, rows)
    proved = _minorant(form, form.root, theta)
    dual, theta, aliased = _least(proved, form.root), proved.theta, proved.aliased
    if not dual.lower >= 0:
        dual, theta, aliased = Rounded(0.0), np.zeros(form.dual_shape), ()
    point, cause = {"support": support, "rows": rows}, _cancellation(form, rows, dual, primal)
    evidence = Evidence(primal, dual, point, {"theta": theta}, exact_fit, cause)
    return replace(evidence, witness=[Leaf(form.root, dual, theta)], aliased=_named(form, aliased))


def node_bound(form: Form, node: Node, theta: Array) -> Rounded:
    return _least(_minorant(form, node, theta), node)


class Supports(Partition[Array]):
    """The partition of a form's supports, with reduced-cost fixing and enumeration.

    Attributes:
        form: What its dual points are for. It has the given one's optimum on each support, and
            fewer rows if a QR factorisation costs at most `most_work`.
    """

    def __init__(self, form: Form, most_work: float = 0.0) -> None:
        super().__init__(form.root, self._node_bound, Rounded(0.0))
        self._given = self.form = form
        m, width = form.design.shape[0], form.n_features + form.dual_shape[1]
        if form.kind == "regression" and m > 2 * width and 2 * m * width**2 <= most_work:
            design, targets = triangular(form.design, form.targets)
            self.form = replace(form, design=design, targets=targets)
        #: Stands for all the supports that have been pruned.
        self._pruned: Leaf[Array] = Leaf(form.root, Rounded(math.inf))
        #: For each feature that a part has aliased, the greatest bound that rests on that.
        self._aliases: dict[int, float] = {}

    @property
    def leaves(self) -> list[Leaf[Array]]:
        return [*super().leaves, self._pruned]

    def steering(self) -> Handle:
        whole, split, _ = self.handle()

        def restart() -> Part:
            root = whole()  # its bound covers the pruned supports too
            self._pruned = Leaf(self.form.root, Rounded(math.inf))
            return root

        return Handle(
            restart,
            split,
            lambda key, theta, cutoff: self._prune(key, theta, float(cutoff)),
            lambda key, advice: self._exhaust(key, advice),
        )

    def improved(self, own: Evidence) -> Evidence:
        """A point's evidence, with the partition's bound if that is no worse than its own."""
        form, ((inside, free, _), bound, _) = self._given, self.weakest
        if not own.point or bound.value < own.bound:
            return own
        if bound.lower > own.bound:
            duals = {**own.duals, "inside": inside.copy(), "free": free.copy()}
            # Every leaf proves the bound, so none rests on an attempt that proved less.
            aliased = (j for j, proved in self._aliases.items() if proved >= bound.lower)
            own = replace(own, duals=duals, witness=self.leaves, aliased=_named(form, aliased))
        bound = _sharpened(bound, own.bound)
        cause = _cancellation(form, own.point["rows"], bound, own.primal)
        return replace(own, dual=bound, cancellation=cause)

    def _minorant(self, node: Node, theta: Array) -> Minorant:
        proved = _minorant(self.form, node, theta)
        least = proved.least(node.slots).lower if proved.aliased else 0.0
        self._aliases |= {j: max(self._aliases.get(j, 0.0), least) for j in proved.aliased}
        return proved

    def _node_bound(self, node: Node, theta: Array) -> Rounded:
        return _least(self._minorant(node, theta), node)

    def _prune(self, key: int, theta: Array, cutoff: float) -> Part:
        theta, leaf = np.array(theta, dtype=float), self.leaf(key)
        inside, free, slots = node = leaf.node
        minorant = self._minorant(node, theta)
        least = _least(minorant, node)
        costs = minorant.reduced_costs(slots) if slots and least.lower < cutoff else np.zeros(0)
        if (fixed := costs > cutoff - least.lower).any():
            cost = float(costs[fixed].min())
            pruned = better(leaf, Leaf(node, added(least, Rounded(cost, UNIT * cost)), theta))
            self._pruned = min(self._pruned, pruned, key=lambda each: each.bound.lower)
            taken = fixed & (minorant.slopes < np.sort(minorant.slopes)[slots])
            node = node_of(np.append(inside, free[taken]), free[~fixed], slots - int(taken.sum()))
        return self.put(key, better(leaf, Leaf(node, least, theta)))

    def _exhaust(self, key: int, advice: Advice) -> Iterator[int]:
        def alone(support: Array) -> Rounded:
            theta = advice.dual_point(support.copy())
            return self._node_bound(Node(support, support[:0], 0), theta)

        form, node = self.form, self.leaf(key).node
        least = Rounded(math.inf) if node.slots else alone(node.inside)
        for heads, tails, wanted in _batches(node, form.k + form.dual_shape[1]):
            if form.kind == "criterion":
                bounds = np.fmax(screen_criterion(form, heads, tails), 0)
            else:
                bounds = screen_regression(form, heads, tails, wanted, advice)
            bounds = np.where(wanted, bounds, math.inf).ravel()
            doubtful = np.flatnonzero(bounds < float(advice.cutoff))
            for index in doubtful[np.argsort(bounds[doubtful])]:
                if bounds[index] >= float(advice.cutoff):
                    break
                head, tail = divmod(index, len(tails))
                own = _sharpened(alone(np.append(heads[head], tails[tail])), float(bounds[index]))
                least, bounds[index] = min(least, own, key=lambda bound: bound.lower), math.inf
                yield 0
            least = min(least, Rounded(float(bounds.min())), key=lambda bound: bound.lower)
            yield int(np.count_nonzero(wanted))
        node, known, _ = self.leaf(key)  # the method may have pruned it meanwhile
        self.put(key, Leaf(node, _sharpened(least, known.lower)))


def _named(form: Form, aliased: Iterable[int]) -> tuple[Coordinate, ...]:
    """By their indices."""
    return tuple(Coordinate("W", (j,)) for j in sorted({*form.noise.tolist(), *aliased}))


def _minorant(form: Form, node: Node, given: Array | None) -> Minorant:
    """The form's, or else 0, which always holds."""
    if _is_sound(theta := np.array(given, dtype=float), form.dual_shape):
        proved = form.minorant(node, theta)
        if math.isfinite(proved.constant.lower) and np.isfinite(proved.slopes).all():
            return proved
    return Minorant(Rounded(0.0), np.zeros(len(node.free)), np.zeros(form.dual_shape))


def _is_sound(array: Array, shape: tuple[int, ...]) -> bool:
    return array.shape == shape and bool(np.abs(array).max(initial=0) < _LARGEST)


def _least(minorant: Minorant, node: Node) -> Rounded:
    """A split may lose a node's rounding error, so only a single support's is reported as such."""
    least = minorant.least(node.slots)
    return Rounded(least.lower) if node.slots else least


def _sharpened(bound: Rounded, floor: float) -> Rounded:
    """The better of two bounds. What the floor leaves of the first one's rounding is still that."""
    if bound.lower >= floor:
        return bound
    if not bound.value > floor:
        return Rounded(floor)
    error = bound.value - floor  # If this was rounded down, the next float up undoes it.
    return Rounded(bound.value, error + math.ulp(error) * (bound.value - error > floor))


def _batches(node: Node, width: int) -> Iterator[tuple[Array, Array, Array]]:
    """Every support once, as a head and a later feature: heads, tails, and which pairs count."""
    inside, free, slots = node
    if slots == 1:
        for tails in np.array_split(free, 1 + len(free) // _MOST_TAILS):
            yield inside[None], tails, np.ones((1, len(tails)), dtype=bool)
    if slots <= 1:
        return
    # Positions in `free`, with their last in front and ascending, so a batch shares its tails.
    choices = itertools.chain.from_iterable(
        map((last,).__add__, itertools.combinations(range(last), slots - 2))
        for last in range(len(free) - 1)
    )
    numbers, first_tail = itertools.chain.from_iterable(choices), 0
    while True:
        count = 1 + _BATCH_ENTRIES // ((len(free) - first_tail + width) * width)
        positions = np.fromiter(itertools.islice(numbers, count * (slots - 1)), np.intp)
        if not len(positions := positions.reshape(-1, slots - 1)):
            return
        heads = np.hstack([np.tile(inside, (len(positions), 1)), free[positions]])
        first_tail = positions[0, 0] + 1
        yield heads, free[first_tail:], positions[:, :1] < np.arange(first_tail, len(free))


def _cancellation(form: Form, rows: Array, dual: Rounded, primal: Rounded) -> str:
    """Words only. Each test asks whether one source of error dwarfs the others."""
    if form.kind == "criterion":
        return ""
    if dual.error > 100 * primal.error or length(rows) > 1e3 * form.target_size:
        return DEPENDENT_COLUMNS
    if form.targets.error > 1e3 * form.design.error * form.target_size:
        return "the similarity is almost singular: add a little to its diagonal"
    return ""
