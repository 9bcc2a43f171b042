"""A bound on x'G x from a few pivots, at N (r + m) kernel values for r pivots and groups of m.

Let w_g = sum_{i in g} x_i phi(x_i) for a group g within a task, and let u_g be any combination of
the pivots. Sum both over each task's groups, into w and u. Then

    <w, M w> = 2 <w, M u> - <u, M u> + <w - u, M (w - u)>,

and the last term is at most e'|M| e, where e sums the distances |w_g - u_g| over each task. Each
distance comes from the group's own block of the kernel. A factorisation only suggests the u_g, so
nothing rests on its accuracy.
"""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import Rounded, added, gamma, total
from mtlopt.machines.algebra.examples import PAIRWISE_DEPTH
from mtlopt.machines.algebra.nystrom_basis import NystromBasis


def by_groups(basis: NystromBasis, dual: Array, weights: Array) -> tuple[Array, Rounded]:
    """In one pass: the scores of some weights on the pivots, and at least <w, M w>."""
    examples, M, rank = basis.examples, basis.examples.task_kernel, len(basis.pivots)
    scores, masses = np.empty(len(dual)), np.abs(dual) * np.sqrt(np.abs(examples.kernel_diagonal))

    def visit(batch: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
        tasks, stack = batch
        block = basis.raw_columns(stack.ravel()).reshape(*stack.shape, rank)
        scores[stack] = (block @ weights[tasks, :, None])[:, :, 0]
        own, share = basis.squared_lengths(stack, dual[stack])
        return tasks, (dual[stack][:, None] @ block)[:, 0], own, share * masses[stack].sum(1) ** 2

    parts = basis.each_stack(visit)
    task, sums, own, own_error = map(np.concatenate, zip(*parts, strict=True))
    mass = np.concatenate([masses[stack].sum(axis=1) for _, stack in basis.groups])
    combinations = sums @ basis.inverse.T @ basis.inverse
    sizes = np.abs(combinations) @ basis.lengths
    # A kernel value meets a sum over a group or over the pivots, and then a pairwise one.
    share = basis.kernel_rounding + gamma(max(basis.group_size, rank) + PAIRWISE_DEPTH)
    squares = own + np.sum(combinations * (combinations @ basis.gram - 2 * sums), axis=1)
    errors = own_error + share * sizes * (2 * mass + sizes)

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
