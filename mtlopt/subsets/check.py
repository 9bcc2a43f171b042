"""The check of a choice of features: of a point, and of the partition that bounds all others."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.evidence import Coordinate, Evidence
from mtlopt.core.partition import Handle, Leaf, Node, Partition, sharpened
from mtlopt.linalg.rounding import UNIT, Rounded, added
from mtlopt.subsets.algebra.factors import length, triangular
from mtlopt.subsets.form import Form, Minorant
from mtlopt.subsets.proof.screening import Advice, screen_criterion, screen_regression

_BATCH_ENTRIES = 1 << 18
_MOST_TAILS = 2048
# Larger entries overflow when they are squared and summed.
_LARGEST = 1e120
_DEPENDENT_COLUMNS = "some columns of X are almost dependent: drop the near repeats, or raise ridge"

#: For each feature that a part has aliased, the greatest bound that rests on that.
Aliases = dict[int, float]


class Searchable(NamedTuple):
    """What a method is handed.

    Attributes:
        form: Its own copy.
        begin: Starts the partition, spending at most so much work to compress the form. It returns
            a copy of the form that the partition's dual points are for, and the handle.
    """

    form: Form
    begin: Callable[[float], tuple[Form, Handle]]


def check(form: Form, support: Any, rows: Any, theta: Any) -> Evidence:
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


def with_partition(form: Form, own: Evidence, partition: Partition, aliases: Aliases) -> Evidence:
    """A point's evidence, with the partition's bound if that is no worse than its own."""
    (inside, free, _), bound, _ = partition.weakest
    if not own.point or bound.value < own.bound:
        return own
    if bound.lower > own.bound:
        duals = {**own.duals, "inside": inside.copy(), "free": free.copy()}
        # Every leaf proves the bound, so none rests on an attempt that proved less.
        aliased = _named(form, (j for j, proved in aliases.items() if proved >= bound.lower))
        own = replace(own, duals=duals, witness=partition.leaves, aliased=aliased)
    bound = sharpened(bound, own.bound)
    cause = _cancellation(form, own.point["rows"], bound, own.primal)
    return replace(own, dual=bound, cancellation=cause)


def _named(form: Form, aliased: Iterable[int]) -> tuple[Coordinate, ...]:
    """By their indices."""
    return tuple(Coordinate("W", (j,)) for j in sorted({*form.noise.tolist(), *aliased}))


def compressed(form: Form, most_work: float) -> Form:
    """A form with the same optimum on each support and fewer rows, if one can be afforded."""
    m, width = form.design.shape[0], form.n_features + form.dual_shape[1]
    if form.kind == "criterion" or m <= 2 * width or 2 * m * width**2 > most_work:
        return form
    design, targets = triangular(form.design, form.targets)
    return replace(form, design=design, targets=targets)


def partition_of(form: Form, aliases: Aliases | None = None) -> Partition:
    """It keeps `aliases` up to date."""
    bound = partial(node_bound, form, aliases=aliases)
    narrow = partial(_narrow, form, aliases=aliases)
    exhaust = partial(_exhaust, form, aliases=aliases)
    return Partition(form.root, bound, Rounded(0.0), narrow, exhaust)


def node_bound(form: Form, node: Node, theta: Any, aliases: Aliases | None = None) -> Rounded:
    return _least(_minorant(form, node, theta, aliases), node)


def _minorant(form: Form, node: Node, theta: Any, aliases: Aliases | None = None) -> Minorant:
    theta = np.array(theta, dtype=float)
    if _is_sound(theta, form.dual_shape):
        proved = form.minorant(node, theta)
        if math.isfinite(proved.constant.lower) and np.isfinite(proved.prices).all():
            if aliases is not None and proved.aliased:
                least = proved.least(node.slots).lower
                aliases.update({j: max(aliases.get(j, 0.0), least) for j in proved.aliased})
            return proved
    return Minorant(Rounded(0.0), np.zeros(len(node.free)), np.zeros(form.dual_shape))


def _is_sound(array: Array, shape: tuple[int, ...]) -> bool:
    return array.shape == shape and bool(np.abs(array).max(initial=0) < _LARGEST)


def _least(minorant: Minorant, node: Node) -> Rounded:
    """A split may shed a node's rounding error, so only a single support's is reported as such."""
    least = minorant.least(node.slots)
    return Rounded(least.lower) if node.slots else least


def _narrow(
    form: Form, node: Node, theta: Any, cutoff: float, aliases: Aliases | None
) -> tuple[Rounded, Node, Rounded]:
    """The least bound takes the cheapest features. To leave one, or take another, adds a margin."""
    minorant, (inside, free, slots) = _minorant(form, node, theta, aliases), node
    least, prices = _least(minorant, node), minorant.prices
    if not slots or least.lower >= cutoff:
        return least, node, Rounded(math.inf)
    last_in, first_out = np.sort(prices)[slots - 1 : slots + 1]
    margins = np.maximum(prices - last_in, first_out - prices)
    decided = margins > cutoff - least.lower
    needed, margin = decided & (prices < first_out), float(margins[decided].min(initial=math.inf))
    rest = Node(np.concatenate([inside, free[needed]]), free[~decided], slots - int(needed.sum()))
    return least, rest, added(least, Rounded(margin, UNIT * margin))


def _exhaust(
    form: Form, node: Node, advice: Advice, aliases: Aliases | None
) -> Generator[int, None, Rounded]:
    def alone(support: Array) -> Rounded:
        theta = advice.dual_point(support.copy())
        return node_bound(form, Node(support, support[:0], 0), theta, aliases)

    least = Rounded(math.inf)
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
            own = alone(np.append(heads[head], tails[tail]))
            least = min(least, sharpened(own, float(bounds[index])), key=lambda bound: bound.lower)
            bounds[index] = math.inf
            yield 0
        least = min(least, Rounded(float(bounds.min())), key=lambda bound: bound.lower)
        yield int(np.count_nonzero(wanted))
    return least if node.slots else alone(node.inside)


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
        return _DEPENDENT_COLUMNS
    if form.targets.error > 1e3 * form.design.error * form.target_size:
        return "the similarity is almost singular: add a little to its diagonal"
    return ""
