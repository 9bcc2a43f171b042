"""A machine's scores, its penalty and the squared norm x'G x, each with its rounding.

A kernel value errs by a share of sqrt(k_ii k_jj). So the error of any sum of them is that share of
the same sum in those roots, in |M| and in the coefficients' absolute values.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.couplings import TaskKernel
from mtlopt.linalg.rounding import UNIT, Rounded, added, gamma, scaled, total
from mtlopt.machines.algebra.compensated import Pair
from mtlopt.machines.algebra.examples import PAIRWISE_DEPTH, Examples
from mtlopt.machines.algebra.explicit import Explicit
from mtlopt.machines.algebra.features import Features
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.algebra.split import TILE_ROWS, Split, Stack, times
from mtlopt.machines.form import Blocks
from mtlopt.machines.proof.groups import by_groups
from mtlopt.threads import mapped

# The model is scaled before it is returned, and its bias is added to.
_RETURNING = gamma(3)


class Products(NamedTuple):
    """What a model and a dual point come to.

    Attributes:
        model: The arrays that define the model, and scale with it.
        fixed: Those that do not.
        scores: Its scores, each within `radius`.
        squared_norm: At least x'G x.
        rescaled: The products of a multiple of the model, whose rounding they then measure.
    """

    model: Mapping[str, Array]
    fixed: Mapping[str, Array]
    scores: Array
    radius: Array
    penalty: Rounded
    squared_norm: Rounded
    rescaled: Callable[[float], "Products"] | None = None


def implied(examples: Examples, dual: Array) -> Products:
    """The model sum_i x_i phi_i, whose scores are G x."""
    M, scores, roots = examples.task_kernel, examples.product(dual), _roots(examples)
    sizes = roots * M.absolute(examples.task_sums(roots * np.abs(dual)))[examples.task]
    radius = (examples.product_rounding(dual) + _RETURNING) * sizes
    squared_norm = added(total(dual * scores), Rounded(0.0, float(np.abs(dual) @ radius)))
    model = {"coefficients": dual, "b": examples.constant * (M @ examples.task_sums(dual))}
    bias = _bias_penalty(examples, M.absolute(examples.task_sums(np.abs(dual))))
    return Products(model, {}, scores, radius, added(scaled(0.5, squared_norm), bias), squared_norm)


def on_columns(features: Features, dual: Array, U: Array | None) -> Products:
    """The weights M U on the columns of X, where x'G x = <g, M g> for the tasks' sums g = X'x."""
    examples, M = features.examples, features.examples.task_kernel
    if U is None:
        U = features.adjoint(dual)
        sums, scores = U.copy(), features.scores(W := M @ U)
    else:
        scores, sums = features.products(W := M @ U, dual)
    errors = (features.score_rounding + _RETURNING) * np.abs(W) + _displacement(M, U)
    radius, sum_sizes = features.sizes(errors, dual)
    model = {"W": W[:, :-1].T, "b": examples.constant * W[:, -1]}
    squared_norm = _form(M, sums, features.sum_rounding * sum_sizes)
    return Products(model, {}, scores, radius, _penalty(M, U, W), squared_norm)


def on_explicit(
    explicit: Explicit, others: Features | None, x: Pair, U: Array | None, model: Array | None
) -> Products:
    """The same for some explicit features, in their precision. Any `others` are plain.

    `model` holds the coefficients that stand for M U, which has too few digits where they cancel.
    """
    examples, M, at = explicit.examples, explicit.examples.task_kernel, explicit.positions
    sums, sum_error = np.zeros((2, M.n_tasks, explicit.size))
    if others is not None:
        sums = others.products(None, x.high)[1]
        sum_error = (others.sum_rounding + 2 * UNIT) * others.sizes(sum_error, x.high)[1]
    sums[:, at], sum_error[:, at], _ = explicit.sums(x)
    scale, squared_norm = np.ones(explicit.size), _form(M, sums, sum_error)
    scale[at], chosen = explicit.scale, sums if U is None else U
    given = scale * (M @ chosen) if model is None or not _has_inverse(M) else model
    fixed = {} if explicit.exponents is None else {"monomials": explicit.exponents.copy()}
    name = "coefficients" if fixed else "W"

    def times(factor: float, rounded_again: bool = False) -> Products:
        V, U = factor * given, factor * chosen
        scores, radius, sizes = explicit.scores(V[:, at])
        radius += rounded_again * UNIT * sizes
        errors = np.zeros(V.shape)
        if not _has_inverse(M):
            errors = scale * _displacement(M, U) + gamma(6) * np.abs(V)
            radius += explicit.scores(errors[:, at])[2]
        if others is not None:
            rest = V.copy()
            rest[:, at] = errors[:, at] = 0
            scores += others.scores(rest)
            errors += (others.score_rounding + _RETURNING) * np.abs(rest)
            radius += others.sizes(errors, x.high)[0] + UNIT * np.abs(scores)
        arrays = {name: V[:, :-1].T, "b": examples.constant * V[:, -1]}
        return Products(arrays, fixed, scores, radius, _penalty(M, U, V / scale), squared_norm)

    return times(1.0, rounded_again=True)._replace(rescaled=times)


def on_pivots(basis: NystromBasis, dual: Array, U: Array, groups: Array) -> Products:
    """The model sum_p U[:, p] phi_p, on the pivots p."""
    examples, M = basis.examples, basis.examples.task_kernel
    W = M @ U
    scores, kernel_part = by_groups(basis, dual, W[:, :-1], groups)
    bias = examples.constant * W[:, -1]
    rounding = basis.kernel_rounding + basis.score_rounding + M.rounding + _RETURNING
    sizes = np.abs(U) @ np.append(basis.lengths, 1.0)
    radius = rounding * _roots(examples) * M.absolute(sizes)[examples.task]
    half = total(np.column_stack([U[:, :-1] @ basis.gram, U[:, -1]]) * W / 2)
    penalty = Rounded(half.value, half.error + rounding * M.absolute_form(sizes))
    penalty = added(penalty, _bias_penalty(examples, M.absolute(np.abs(U[:, -1]))))
    sums, masses = (examples.constant * examples.task_sums(x) for x in (dual, np.abs(dual)))
    squared_norm = added(kernel_part, _form(M, sums, gamma(PAIRWISE_DEPTH) * masses))
    model, fixed = (
        {"coefficients": U[:, :-1].T, "b": bias},
        {"pivots": examples.point[basis.pivots]},
    )
    return Products(model, fixed, scores + bias[examples.task], radius, penalty, squared_norm)


def with_blocks(upper: Products, U: Array, split: Split, dual: Array, blocks: Blocks) -> Products:
    """A model on the pivots of a split's upper tree, plus the scores B z of its exact nodes.

    The two parts are steps at different nodes, so their penalties add, and so do the two parts of
    x'G x. The tasks' functions are returned with some rounding E, in the exact nodes' part and in
    the bias. By the triangle inequality, that adds at most |E| in the norm of inv(M) to their own.
    """
    e, M, z = split.examples, split.examples.task_kernel, blocks.coefficients
    coupling, hub, roots = split.coupling[: e.n_tasks], split.hub[: e.n_tasks], _roots(e)
    own, image = np.zeros((2, len(e)))

    def multiply(stack: Stack) -> float:
        (B, rounding), rows = split.blocks(stack), stack.rows[stack.is_real]
        own[rows], image[rows] = (times(B, v[stack.rows])[stack.is_real] for v in (z, dual))
        return rounding + gamma(B.shape[1])

    share = max(mapped(multiply, split.stacks, e.threads, TILE_ROWS * len(e)), default=0.0)
    sizes, masses = (coupling @ e.task_sums(roots * np.abs(v)) for v in (z, dual))
    summing = gamma(int(np.diff(coupling.indptr).max()) + PAIRWISE_DEPTH) + share + _RETURNING
    above = upper.model["b"][hub]
    computed = above + e.constant * (coupling @ e.task_sums(z))
    bias = computed if blocks.bias is None else blocks.bias
    # How far each task's returned function may be from the one whose products these are.
    hubs = split.upper.task_kernel
    above_error = e.constant * (hubs.rounding + _RETURNING) * hubs.absolute(np.abs(U[:, -1]))[hub]
    moved = summing * sizes + (1 + UNIT) * np.abs(bias - computed) + gamma(4) * np.abs(computed)
    scores = upper.scores + own
    radius = upper.radius + roots * (share * sizes + moved)[e.task] + UNIT * np.abs(scores)

    def form(v: Array, product: Array, sizes: Array) -> Rounded:
        size = float(e.task_sums(roots * np.abs(v)) @ sizes)
        return added(total(v * product), Rounded(0.0, share * size))

    penalty = added(upper.penalty, scaled(0.5, form(z, own, sizes)))
    extra = M.inverse_norm * total((moved + above_error) ** 2, 4).upper / 2
    penalty = added(penalty, Rounded(0.0, extra + 2 * math.sqrt(extra * abs(penalty.upper))))
    model = {**upper.model, "b": bias, "hub_bias": U[:, -1], "block_coefficients": z}
    fixed = {**upper.fixed, "exact_nodes": split.is_exact}
    squared_norm = added(upper.squared_norm, form(dual, image, masses))
    return Products(model, fixed, scores, radius, penalty, squared_norm)


def _roots(examples: Examples) -> Array:
    return np.sqrt(np.abs(examples.kernel_diagonal) + examples.constant)


def _form(M: TaskKernel, sums: Array, sum_error: Array) -> Rounded:
    """<g, M g>, for a g that is within `sum_error` of `sums`."""
    image = M @ sums
    value, error = total(sums * image)
    error += 2 * M.rounding * M.absolute_form(np.abs(sums) + sum_error)
    return Rounded(
        value, error + 2 * float(np.vdot(sum_error, np.abs(image))) + M.absolute_form(sum_error)
    )


def _has_inverse(M: TaskKernel) -> bool:
    return math.isfinite(M.inverse_norm)


def _bias_penalty(examples: Examples, sizes: Array) -> Rounded:
    """<E, inv(M) E> / 2, for the rounding E of a penalised bias M u with |M| |u| <= `sizes`."""
    M = examples.task_kernel
    if not examples.constant or not _has_inverse(M):
        return Rounded(0.0)
    missed = (M.rounding + gamma(PAIRWISE_DEPTH) + _RETURNING) * sizes
    return Rounded(0.0, M.inverse_norm * total(missed**2, 4).upper / 2)


def _displacement(M: TaskKernel, U: Array) -> Array | float:
    """Rounded weights may be off a singular M's range, so the model judged is then exactly M U."""
    return 0.0 if _has_inverse(M) else M.rounding * M.absolute(np.abs(U))


def _penalty(M: TaskKernel, U: Array, W: Array) -> Rounded:
    """<W, inv(M) W> / 2 = <U, W> - <U, M U> / 2 + <E, inv(M) E> / 2, where E = W - M U.

    The weights meant are within four roundings of W.
    """
    image, sizes = M @ U, M.absolute(np.abs(U))
    missed = M.rounding * sizes + gamma(6) * np.abs(W)
    value, error = total(U * (W - image / 2), 2)
    error += float(np.vdot(np.abs(U), missed if _has_inverse(M) else 2 * missed))
    if _has_inverse(M):
        error += M.inverse_norm * total((np.abs(W - image) + missed) ** 2, 4).upper / 2
    return Rounded(value, error)
