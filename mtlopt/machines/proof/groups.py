"""A bound on x'G x from a few pivots, at N (r + m / 2) kernel values for r pivots and groups of m.

Let w_g = sum_{i in g} x_i phi(x_i) for a group g within a task, and let u_g be any combination of
the pivots. Sum both over each task's groups, into w and u. Then

    <w, M w> = 2 <w, M u> - <u, M u> + <w - u, M (w - u)>,

and the last term is at most e'|M| e, where e sums the distances |w_g - u_g| over each task. Each
distance comes from the group's own block of the kernel. A factorisation only suggests the u_g, and
the method only suggests the groups, so nothing rests on either.
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import Rounded, added, gamma, total
from mtlopt.linalg.tiles import TILE_COLUMNS, TILE_ENTRIES, Panels
from mtlopt.machines.algebra.examples import PAIRWISE_DEPTH, stacks_of
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.algebra.split import diagonal_blocks
from mtlopt.threads import mapped, spans

# A group is read in pieces of about as many examples as there are pivots, but within these.
_LEAST_PIECE, _MOST_PIECE = 200, TILE_COLUMNS


def by_groups(
    basis: NystromBasis, dual: Array, weights: Array, labels: Array
) -> tuple[Array, Rounded]:
    """The scores of some weights on the pivots, and at least <w, M w>.

    A group is the examples of a task that have one of the `labels`.
    """
    examples, M, rank = basis.examples, basis.examples.task_kernel, len(basis.pivots)
    keys, group = np.unique(labels * M.n_tasks + examples.task, return_inverse=True)
    task, piece = keys % M.n_tasks, min(max(rank, _LEAST_PIECE), _MOST_PIECE)
    scores, pieces = np.empty(len(dual)), stacks_of(group, np.arange(len(dual)), piece)

    def visit(batch: tuple[Array, Array]) -> Array:
        groups, stack = batch
        block = basis.raw_columns(stack.ravel()).reshape(*stack.shape, rank)
        scores[stack] = (block @ weights[task[groups], :, None])[:, :, 0]
        return (dual[stack][:, None] @ block)[:, 0]

    sums, additions = np.zeros((len(keys), rank)), np.zeros(len(keys))
    parts = mapped(visit, pieces, examples.threads, len(dual) * rank)
    for (groups, stack), part in zip(pieces, parts, strict=True):
        sums[groups] += part
        additions[groups] += dual[stack].any(axis=1)
    mass = np.bincount(group, np.abs(dual) * np.sqrt(np.abs(examples.kernel_diagonal)))
    own, own_share = _squared_lengths(basis, dual, group, piece)
    combinations = sums @ basis.inverse.T @ basis.inverse
    sizes = np.abs(combinations) @ basis.lengths
    # A kernel value meets a sum over a group or over the pivots, and then a pairwise one.
    share = basis.kernel_rounding + gamma(max(piece + additions.max(), rank) + PAIRWISE_DEPTH)
    squares = own + np.sum(combinations * (combinations @ basis.gram - 2 * sums), axis=1)
    # Larger groups would shrink the first of these errors, so only the second is put to rounding.
    squares, errors = squares + share * sizes * (2 * mass + sizes), own_share * mass**2

    def by_task(values: Array) -> Array:
        result = np.zeros((M.n_tasks, *values.shape[1:]))
        np.add.at(result, task, values)
        return result

    adding = gamma(int(np.bincount(task).max()) + 4)
    u, mass, sizes = by_task(combinations), by_task(mass), by_task(sizes)
    # The computed u differs from the sum of the u_g by its rounding, which adds to the distance.
    least, most = (by_task(np.sqrt(np.maximum(squares + e, 0))) for e in (-errors, errors))
    most = (1 + adding) * most + adding * sizes
    missed, certain = (1 + 2 * M.rounding) * M.absolute_form(most), M.absolute_form(least)
    seen = total((2 * by_task(sums) - u @ basis.gram) * (M @ u), 2)
    sizes = np.abs(u) @ basis.lengths
    error = (share + adding + M.rounding) * float((2 * mass + sizes) @ M.absolute(sizes))
    return scores, added(seen, Rounded(certain, missed - certain + error))


def _squared_lengths(
    basis: NystromBasis, x: Array, group: Array, piece: int
) -> tuple[Array, Array]:
    """x'K x for each group, and its error as a share of (sum_i |x_i| sqrt(K_ii))^2.

    Each piece meets itself, and twice over the pieces of its group that come before it.
    """
    e, used, count = basis.examples, np.flatnonzero(x), int(group.max()) + 1
    order, lengths = used[np.argsort(group[used], kind="stable")], np.bincount(group[used])
    starts, place = np.cumsum(lengths) - lengths, np.zeros(len(x), np.intp)
    place[order] = np.arange(len(order))
    values = int(lengths @ (lengths + piece)) // 2

    def visit(batch: tuple[Array, Array]) -> tuple[Array, float]:
        groups, stack = batch
        rows, earlier = stack.ravel(), order[starts[groups[0]] : place[stack[0, 0]]]
        anchors, own = e.anchors(rows), x[stack]
        panels = Panels(e.kernel, anchors, len(rows), max(values, basis.expected_values))
        ((_, tile),) = panels(e.inputs(rows))
        images = (diagonal_blocks(tile, stack.shape[1]) @ own[:, :, None])[:, :, 0]
        crossed = np.empty(len(earlier))
        for span in spans(len(earlier), 2 * TILE_ENTRIES // len(rows)):
            ((_, tile),) = panels(e.inputs(earlier[span]))
            crossed[span] = tile @ own[0]
        squares = np.sum(images * own, axis=1) + 2 * np.sum(crossed * x[earlier])
        return squares, e.kernel.rounding(e.X, anchors) + gamma(stack.shape[1] + PAIRWISE_DEPTH)

    pieces, (squares, shares, additions) = stacks_of(group, order, piece), np.zeros((3, count))
    parts = mapped(visit, pieces, e.threads, values)
    for (groups, _), (part, share) in zip(pieces, parts, strict=True):
        squares[groups] += part
        shares[groups] = np.maximum(shares[groups], share)
        additions[groups] += 1
    return squares, shares + gamma(additions)
