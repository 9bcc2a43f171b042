"""Seeded random sums with lp and Schatten norms, powers, softplus, stacks and symmetric blocks."""

import cvxpy as cp
import numpy as np

import mtlopt as mo
from tests.sums.random_language import _add, _add_losses, _comparison, _mapped, _model
from tests.sums.random_problems import Twins, random_penalty


def random_sum(seed):
    rng, twins = np.random.default_rng([seed, 3]), Twins()
    (_symmetric if seed % 2 else _regression)(twins, rng, int(rng.integers(2, 7)))
    return twins


def _regression(twins, rng, d):
    T = int(rng.integers(2, 5))
    blocks, whole = _model(rng, d, T, True)
    _add_losses(twins, rng, *whole)
    for pair in blocks + [whole] * rng.integers(2):
        pair = _mapped(rng, *pair) if rng.random() < 0.3 else pair
        pair = _stacked(rng, *pair) if rng.random() < 0.3 else pair
        _add(twins, 10 ** rng.uniform(-1, 0.5), *_penalty(rng, *pair, twins.constraints))
    if rng.random() < 0.25:
        _require(twins, _comparison(rng, d, T), whole)


def _require(twins, compare, pair):
    twins.comparisons.append(compare(pair[0]))
    twins.constraints.append(compare(pair[1]))


def _stacked(rng, block, W):
    if rng.random() < 0.5:
        column = rng.standard_normal((W.shape[0], 1))
        return mo.hstack([block, column]), cp.hstack([W, column])
    return mo.vstack([2 * block[0], block]), cp.vstack([2 * W[:1], W])


def _penalty(rng, block, W, constraints):
    kind, (m, n) = rng.choice(["rows", "rows", "schatten", "softplus", "norm"]), W.shape
    if kind == "softplus":
        return mo.softplus(block) + mo.l1(block), cp.sum(cp.logistic(W) + cp.abs(W))
    if kind == "rows":
        p, a = rng.choice([1, 1.25, 1.5, 3, 8, np.inf]), rng.uniform(0.3, 2, m)
        term, cost = mo.row_sparse(block, a, p=p), sum(a[j] * cp.pnorm(W[j], p) for j in range(m))
    elif kind == "norm":
        norm = rng.choice(["l1", "row_max", "column_sparse", "nuclear"])
        term, cost = random_penalty(norm, rng, block, W, constraints)
    else:
        S, t = cp.Variable((n, n), PSD=True), cp.Variable(nonneg=True)
        if rng.random() < 0.5:
            term = mo.schatten(block, 4 / 3)
            constraints.append(cp.matrix_frac(W.T, S) <= t)
        else:
            term = mo.schatten(block, 4)
            constraints.append(cp.bmat([[t * np.eye(m), W], [W.T, S]]) >> 0)
        cost = (t + cp.norm(S, "fro")) / 2
    q = rng.choice([1, 1, 1.25, 1.5, 3])
    return term**q, cost if q == 1 else cp.power(cp.pos(cost), q)


def _symmetric(twins, rng, d):
    def block(name):
        return mo.Block(name, shape=(d, d), symmetric=True), cp.Variable((d, d), symmetric=True)

    def likelihood(ours, theirs):
        X = rng.standard_normal((rng.integers(2, 20), size := theirs.shape[0]))
        S = (X := (X + X[:, :1]) * rng.uniform(0.5, 2, size)).T @ X / len(X)
        _add(
            twins,
            1,
            mo.inner(S, ours) + mo.neg_log_det(ours),
            cp.trace(S @ theirs) - cp.log_det(theirs),
        )

    def semidefinite(ours, theirs):
        twins.comparisons.append(mo.psd(ours))
        twins.constraints.append(theirs >> 0)

    A, B, off, identity = block("A"), block("B"), ~np.eye(d, dtype=bool), np.eye(d)
    match kind := rng.integers(6):
        case 0:
            likelihood(*A)
        case 1:
            likelihood(*A), likelihood(*B)
            _add(twins, 0.2, *_penalty(rng, A[0] - B[0], A[1] - B[1], twins.constraints))
        case 2:
            likelihood(A[0] - B[0], A[1] - B[1]), semidefinite(*B)
            _add(twins, 0.3, mo.inner(identity, B[0]), cp.trace(B[1]))
        case 3:
            M = rng.standard_normal((d, d)) / 3 + identity
            likelihood(*(M @ each @ M.T + identity / 4 for each in A))
        case _:
            _add_losses(twins, rng, *A)
    if kind < 4 and rng.random() < 0.6:
        _add(twins, 10 ** rng.uniform(-1.3, 0), mo.l1(A[0][off]), cp.norm1(A[1][off]))
    else:
        _add(twins, 10 ** rng.uniform(-1.3, 0), *_penalty(rng, *A, twins.constraints))
    match rng.integers(8):
        case 0 | 1:
            semidefinite(*A)
        case 2:
            semidefinite(*(identity - each for each in A))
        case 3:
            _require(twins, lambda Z: Z[off] <= 0, A)
        case 4:
            _require(twins, lambda Z: Z[0, -1] == 0, A), semidefinite(*A)
