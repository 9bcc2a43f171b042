"""A machine's scores, its penalty and the curvature x'G x, each with its rounding.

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
from mtlopt.machines.proof.groups import Grouped, by_groups

# The model is scaled before it is returned, and its bias is added to.
_RETURNING = gamma(3)


class Products(NamedTuple):
    """What a model and a dual point come to.

    Attributes:
        model: The arrays that define the model, and scale with it.
        basis: Those that do not.
        scores: Its scores, each within `slip`.
        curvature: At least x'G x.
        grouped: How a low rank proved that.
        rescaled: The products of a multiple of the model, whose rounding they then measure.
    """

    model: Mapping[str, Array]
    basis: Mapping[str, Array]
    scores: Array
    slip: Array
    penalty: Rounded
    curvature: Rounded
    grouped: Grouped | None = None
    rescaled: Callable[[float], "Products"] | None = None


def implied(examples: Examples, dual: Array) -> Products:
    """The model sum_i x_i phi_i, whose scores are G x."""
    M, scores, roots = examples.task_kernel, examples.product(dual), _roots(examples)
    sizes = roots * M.absolute(examples.task_sums(roots * np.abs(dual)))[examples.task]
    slip = (examples.product_rounding(dual) + _RETURNING) * sizes
    curvature = added(total(dual * scores), Rounded(0.0, float(np.abs(dual) @ slip)))
    model = {"coefficients": dual, "b": examples.constant * (M @ examples.task_sums(dual))}
    bias = _bias_penalty(examples, M.absolute(examples.task_sums(np.abs(dual))))
    return Products(model, {}, scores, slip, added(scaled(0.5, curvature), bias), curvature)


def on_columns(features: Features, dual: Array, U: Array | None) -> Products:
    """The weights M U on the columns of X, where x'G x = <g, M g> for the tasks' sums g = X'x."""
    examples, M = features.examples, features.examples.task_kernel
    if U is None:
        U = features.gather(dual)
        sums, scores = U.copy(), features.scores(W := M @ U)
    else:
        scores, sums = features.products(W := M @ U, dual)
    errors = (features.score_rounding + _RETURNING) * np.abs(W) + _displacement(M, U)
    slip, sum_sizes = features.sizes(errors, dual)
    model = {"W": W[:, :-1].T, "b": examples.constant * W[:, -1]}
    curvature = _form(M, sums, features.sum_rounding * sum_sizes)
    return Products(model, {}, scores, slip, _penalty(M, U, W), curvature)


def on_explicit(
    explicit: Explicit, others: Features | None, x: Pair, U: Array | None, model: Array | None
) -> Products:
    """The same for some explicit features, in their precision. Any `others` are plain.

    `model` holds the coefficients that stand for M U, which has too few digits where they cancel.
    """
    examples, M, at = explicit.examples, explicit.examples.task_kernel, explicit.positions
    sums, doubt = np.zeros((2, M.n_tasks, explicit.size))
    if others is not None:
        sums = others.products(None, x.high)[1]
        doubt = (others.sum_rounding + 2 * UNIT) * others.sizes(doubt, x.high)[1]
    sums[:, at], doubt[:, at], _ = explicit.sums(x)
    scale, curvature = np.ones(explicit.size), _form(M, sums, doubt)
    scale[at], forces = explicit.scale, sums if U is None else U
    given = scale * (M @ forces) if model is None or not _has_inverse(M) else model
    basis = {} if explicit.exponents is None else {"monomials": explicit.exponents.copy()}
    name = "coefficients" if basis else "W"

    def times(factor: float, rounded_again: bool = False) -> Products:
        V, U = factor * given, factor * forces
        scores, slip, sizes = explicit.scores(V[:, at])
        slip += rounded_again * UNIT * sizes
        errors = np.zeros(V.shape)
        if not _has_inverse(M):
            errors = scale * _displacement(M, U) + gamma(6) * np.abs(V)
            slip += explicit.scores(errors[:, at])[2]
        if others is not None:
            rest = V.copy()
            rest[:, at] = errors[:, at] = 0
            scores += others.scores(rest)
            errors += (others.score_rounding + _RETURNING) * np.abs(rest)
            slip += others.sizes(errors, x.high)[0] + UNIT * np.abs(scores)
        arrays = {name: V[:, :-1].T, "b": examples.constant * V[:, -1]}
        return Products(arrays, basis, scores, slip, _penalty(M, U, V / scale), curvature)

    return times(1.0, rounded_again=True)._replace(rescaled=times)


def in_span(span: NystromBasis, dual: Array, U: Array) -> Products:
    """The model sum_p U[:, p] phi_p, on the pivots p."""
    examples, M = span.examples, span.examples.task_kernel
    W = M @ U
    grouped, bias = by_groups(span, dual, W[:, :-1]), examples.constant * W[:, -1]
    rounding = span.kernel_rounding + span.score_rounding + M.rounding + _RETURNING
    sizes = np.abs(U) @ np.append(span.lengths, 1.0)
    slip = rounding * _roots(examples) * M.absolute(sizes)[examples.task]
    half = total(np.column_stack([U[:, :-1] @ span.gram, U[:, -1]]) * W / 2)
    penalty = Rounded(half.value, half.error + rounding * M.absolute_form(sizes))
    penalty = added(penalty, _bias_penalty(examples, M.absolute(np.abs(U[:, -1]))))
    sums, masses = (examples.constant * examples.task_sums(x) for x in (dual, np.abs(dual)))
    curvature = added(grouped.curvature, _form(M, sums, gamma(PAIRWISE_DEPTH) * masses))
    model, basis = {"coefficients": U[:, :-1].T, "b": bias}, {"pivots": examples.point[span.pivots]}
    scores = grouped.scores + bias[examples.task]
    return Products(model, basis, scores, slip, penalty, curvature, grouped)


def _roots(examples: Examples) -> Array:
    return np.sqrt(np.abs(examples.kernel_diagonal) + examples.constant)


def _form(M: TaskKernel, sums: Array, doubt: Array) -> Rounded:
    """<g, M g>, for a g that is within `doubt` of `sums`."""
    image = M @ sums
    value, error = total(sums * image)
    error += 2 * M.rounding * M.absolute_form(np.abs(sums) + doubt)
    return Rounded(value, error + 2 * float(np.vdot(doubt, np.abs(image))) + M.absolute_form(doubt))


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
