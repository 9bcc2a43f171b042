"""Lower bounds for many supports at once: each of some heads, joined to each of some tails.

They come from Gram matrices, which square the rounding error. That makes them loose on nearly
dependent columns, but never false; a support that they leave in doubt is bounded alone.
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import gamma
from mtlopt.subsets.form import Advice, Criterion, Regression


def screen_criterion(form: Criterion, heads: Array, tails: Array) -> Array:
    """|S|^2 + sum_j (|a_j|^4 - 2 a_j'S a_j) + the sum of (a_i'a_j)^2 over i != j."""
    A, costs, k = form.design.matrix, form.single_costs, form.k
    chosen = A.T[heads]
    overlaps = np.sum((chosen @ chosen.mT) ** 2, axis=(1, 2), where=~np.eye(k - 1, dtype=bool))
    size = form.magnitude  # the terms' sizes add up to at most its square
    error = size * (gamma((len(A) + k + 3) ** 2) * size + 2 * form.residual_error)
    head_costs = np.sum(form.similarity**2) - error + costs[heads].sum(axis=1) + overlaps
    return head_costs[:, None] + costs[tails] + 2 * np.sum((chosen @ A[:, tails]) ** 2, axis=1)


def screen_regression(
    form: Regression, heads: Array, tails: Array, wanted: Array, advice: Advice
) -> Array:
    """A wanted pair whose bound at lam = 0 is in doubt is bounded again, from a guess at its W.

    With K = A'A + ridge I and b = A'B on a support, the cost of W is
    (|B|^2 - 2 <b, W> + <W, KW>) / 2 + lam sum_j |w_j|.
    """
    used = np.flatnonzero(np.bincount(heads.ravel()))
    position, columns = np.searchsorted(used, heads), form.design.columns(used)
    gram = columns.T @ columns + form.ridge * np.eye(len(used))
    among = gram[position[:, :, None], position[:, None, :]]
    across, b = columns.T @ form.design.columns(tails), form.correlations.T
    own = form.design.squared_norms[tails] + form.ridge
    rows = np.hstack([np.zeros((len(used), form.k - 1)), across, b[used]])[position]
    rows[:, :, : form.k - 1] = among
    bounds = _ridge_bounds(form, rows, own, b[tails])
    if form.lam:
        head, tail = np.nonzero(wanted & (bounds < float(advice.cutoff)))
        K = np.empty((len(head), form.k, form.k))
        K[:, :-1, :-1], K[:, -1, -1] = among[head], own[tail]
        K[:, -1, :-1] = K[:, :-1, -1] = across[position[head], tail[:, None]]
        joined = b[np.column_stack([heads[head], tails[tail]])]
        W = np.array(advice.guess_rows(K.copy(), joined.copy()), float).reshape(joined.shape)
        bounds[head, tail] = np.fmax(bounds[head, tail], row_lasso_bounds(form, K, joined, W))
    return bounds


def row_lasso_bounds(form: Regression, K: Array, b: Array, W: Array) -> Array:
    """t <theta, B> - |t theta|^2 / 2 at W's residual theta, with t <= 1 scaled to feasibility."""
    eta, longest, squares = _gram_error(form)
    C = b - K @ W
    alignment = squares - np.einsum("nic,nic->n", b, W)
    squared = alignment - np.einsum("nic,nic->n", C, W)
    size = form.target_size + longest * np.sqrt(form.k * np.einsum("nic,nic->n", W, W))
    dual_norm = np.sqrt(np.einsum("nic,nic->in", C, C, order="C").max(axis=0))
    t = form.lam / np.maximum(dual_norm + eta * longest * size, form.lam)
    # Both `alignment` and `squared` are within eta size^2.
    return t * (alignment - t * squared / 2 - 1.5 * eta * size**2)


def _gram_error(form: Regression) -> tuple[float, float, float]:
    """eta, n and |B|^2. Errors are at most eta n^2 in K, eta n |B| in a row of b, eta |B|^2 in it.

    A product has the errors of its two factors, and its own rounding, which is most for a squared
    norm. That count also covers the sum for |B|^2, and the k c operations that a bound then takes.
    """
    (m, c), design = form.dual_shape, form.design
    longest = math.sqrt(design.longest**2 + form.ridge)
    factors = max(design.error / longest, form.targets.error / form.target_size)
    return 2 * factors + 5 * gamma(m + form.k * c + 24), longest, form.target_squares


@np.errstate(divide="ignore", invalid="ignore")
def _ridge_bounds(form: Regression, rows: Array, own: Array, tail_b: Array) -> Array:
    """(|B|^2 - <b, K^-1 b>) / 2, by Cholesky's method. `rows` holds each head's rows of [K b].

    The computed factor is exact for a matrix that is off by no more than `_gram_error` allows
    (Higham, Accuracy and Stability of Numerical Algorithms, theorem 10.3). So twice the cost of W
    is off by at most eta (|B| + n sum_j |w_j|)^2 <= eta (k + 1) (|B|^2 + n^2 |W|^2). With that
    taken off the diagonal first, the result is a bound wherever every pivot is positive. Any other
    pivot leaves NaN or -inf, which becomes 0.
    """
    eta, longest, squares = _gram_error(form)
    share, size, n_tails = eta * (form.k + 1), form.k - 1, len(own)
    for i in range(size):
        row = rows[:, i, i:]
        row[:, 0] -= share * longest**2
        if i:
            row -= (rows[:, None, :i, i] @ rows[:, :i, i:])[:, 0]
        row /= np.sqrt(row[:, :1])
    across, solved = rows[:, :, size : size + n_tails], rows[:, :, size + n_tails :]
    pivots = own - share * longest**2 - np.einsum("nit,nit->nt", across, across)
    left = solved.mT @ across
    left -= tail_b.T
    explained = np.einsum("nct,nct->nt", left, left) / np.maximum(pivots, 0, out=pivots)
    unexplained = squares - share * form.target_size**2 - np.einsum("nic,nic->n", solved, solved)
    return np.fmax(unexplained[:, None] - explained, 0, out=explained) / 2
