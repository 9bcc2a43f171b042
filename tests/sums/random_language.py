"""Seeded random sums from the whole language, each with a twin in bare CVXPY.

Each helper returns a pair: ours, and the twin's.
"""

from functools import partial
from operator import ge

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import xlogy

import mtlopt as mo
from tests.sums.random_problems import CLASSIFICATION, PENALTIES, REGRESSION, Twins, random_penalty

LOSSES = (*REGRESSION, *CLASSIFICATION, "quantile_loss", "epsilon_loss", "poisson_loss", "cox_loss")
#: The seeds that draw these losses alone.
DEVIANCES, OF_DEVIANCES = ("tweedie_loss", "negative_binomial_loss"), range(70_000, 80_000)
BY_ROW = ("multinomial_loss", "residual_norm")
FURTHER = ("exclusive", "owl", "k_support", "spectral", "squared", "quad_form", "inner")
ON_TASKS = ("graph", "tree", "mean")


def random_sum(seed):
    rng, twins = np.random.default_rng([seed, 1]), Twins()
    d, T = int(rng.integers(2, 8)), int(rng.integers(2, 6))
    has_loss = rng.random() < 0.94
    blocks, whole = _model(rng, d, T, has_loss)
    if has_loss:
        predicted = _add_losses(twins, rng, *whole, DEVIANCES if seed in OF_DEVIANCES else LOSSES)
    else:
        X, Y = rng.standard_normal((12, d)), rng.standard_normal((12, T))
        predicted = [X @ W for W in whole]
        _add(twins, 1.0, mo.ridge(predicted[0] - Y), cp.sum_squares(predicted[1] - Y))
    for pair in blocks + [whole] * rng.integers(3):
        pair = _mapped(rng, *pair) if rng.random() < 0.5 else pair
        may_couple = has_loss and pair[1].shape[1] == T
        kinds = [k for k in (*PENALTIES, *FURTHER) if may_couple or not k.startswith(ON_TASKS)]
        make = _further if (kind := rng.choice(kinds)) in FURTHER else random_penalty
        _add(twins, 10 ** rng.uniform(-1, 0.7), *make(kind, rng, *pair, twins.constraints))
    for _ in range(rng.choice(3, p=[0.55, 0.3, 0.15])):
        compare, pair = _comparison(rng, d, T), whole
        if rng.random() < 0.2:
            compare, pair = partial(ge, rng.uniform(0.5, 3)), predicted
        twins.comparisons.append(compare(pair[0]))
        twins.constraints.append(compare(pair[1]))
    return twins


def _add(twins, weight, term, cost):
    twins.terms.append(float(weight) * term)
    twins.costs.append(weight * cost)


def _model(rng, d, T, has_loss):
    """The blocks, and the d x T weights that they make."""

    def block(name, shape=(d, T), **how):
        how = how if has_loss else {"shape": shape}
        return mo.Block(name, **how), cp.Variable(shape)

    V, E, w0 = block("V"), block("E"), block("w0", (d, 1), shared=True)
    Z = mo.Block("Z", shape=(2, T)), cp.Variable((2, T))
    A, W0 = rng.standard_normal((d, 2)), rng.standard_normal((d, T))
    match rng.integers(8):
        case 0:
            return [V, E], (V[0] - E[0], V[1] - E[1])
        case 1:
            return [w0, V], (w0[0] + V[0], w0[1] @ np.ones((1, T)) + V[1])
        case 2:
            return [Z, V], (A @ Z[0] + V[0], A @ Z[1] + V[1])
        case 3:
            return [V], (2 * V[0] + W0, 2 * V[1] + W0)
    return [V], V


def _mapped(rng, block, W):
    m, n = W.shape
    A, B = rng.standard_normal((rng.integers(1, m + 3), m)), rng.standard_normal((n, n + 1))
    M, S = rng.uniform(0.2, 2, (m, n)), sp.csr_array(np.diff(np.eye(m), axis=0))
    rows = rng.permutation(m)[: rng.integers(1, m + 1)]
    maps = [
        lambda W: A @ W,
        lambda W: S @ W,
        lambda W: W @ B,
        lambda W: A @ W @ B,
        lambda W: W.T,
        lambda W: W[rows],
        lambda W: W - M,
        lambda W: W[1:] - W[:-1],
        lambda W: W.sum(axis=0, keepdims=True),
    ]
    if (choice := rng.integers(len(maps) + 2)) < len(maps):
        return maps[choice](block), maps[choice](W)
    if choice == len(maps):
        return M * block, cp.multiply(M, W)
    return block.reshape(n, m), W.reshape((n, m), order="C")


def _comparison(rng, d, T):
    A, limits = rng.standard_normal((2, d)), rng.uniform(-0.2, 1, (2, T))
    comparisons = [
        lambda W: W >= 0,
        lambda W: W.sum(axis=0) == 1,
        lambda W: W.sum() <= limits[0, 0],
        lambda W: limits >= A @ W,
        lambda W: A[:1] @ W == limits[:1],
        lambda W: W[:, 1:] >= W[:, :-1],
        lambda W: W[0, 0] == W[-1, -1],
    ]
    return comparisons[rng.integers(len(comparisons))]


def _further(kind, rng, block, W, constraints):
    m, n = W.shape
    if kind == "exclusive":
        return mo.exclusive(block), sum(cp.square(cp.norm1(row)) for row in _rows(W))
    if kind == "owl":
        drops, lengths = rng.uniform(0, 0.6, m), cp.norm(W, 2, axis=1)
        cost = sum(drop * cp.sum_largest(lengths, j + 1) for j, drop in enumerate(drops[:-1]))
        return mo.owl(block, np.cumsum(drops[::-1])[::-1]), cost + drops[-1] * cp.sum(lengths)
    if kind == "k_support":
        k, M = int(rng.integers(1, n + 1)), cp.Variable((n, n), PSD=True)
        if 1 in (m, n):
            shares, entries = cp.Variable(m * n), cp.vec(W, order="C")
            constraints += [shares <= 1, cp.sum(shares) <= k]
            cost = sum(cp.quad_over_lin(entries[j], shares[j]) for j in range(m * n))
            return mo.k_support(block, k) ** 2, cost
        constraints += [np.eye(n) - M >> 0, cp.trace(M) <= k]
        return mo.k_support(block, k) ** 2, cp.matrix_frac(W.T, M)
    if kind == "spectral":
        return mo.spectral(block), cp.sigma_max(W)
    if kind == "squared":
        norm = rng.choice(["l1", "row_sparse", "row_max", "column_sparse", "nuclear"])
        term, cost = random_penalty(norm, rng, block, W, constraints)
        return term**2, cp.square(cost)
    if kind == "quad_form":
        L = rng.standard_normal((n, rng.integers(1, n + 1)))
        return mo.quad_form(block, L @ L.T), cp.sum_squares(W @ L)
    C = rng.standard_normal((m, n))
    return mo.inner(C, block) + mo.ridge(block), cp.sum(cp.multiply(C, W)) + cp.sum_squares(W)


def _rows(W):
    return [W[j] for j in range(W.shape[0])]


def _add_losses(twins, rng, block, W, losses=LOSSES):
    """One loss, or two that divide the tasks between them. Returns the predictions."""
    (d, T), by_row = W.shape, rng.random() < 0.15
    shared = by_row or rng.random() < 0.3
    sizes = np.full(T, rng.integers(8, 25)) if shared else rng.integers(4, 25, T)
    task = np.repeat(np.arange(T), sizes)
    X = rng.standard_normal((sizes[0] if shared else len(task), d)) * rng.uniform(0.3, 3, d)
    X = X * (rng.random(X.shape) < 0.6) if (sparse := rng.random() < 0.2) else X
    weights = rng.uniform(0.2, 2, len(X)) if rng.random() < 0.3 else np.ones(len(X))
    rows, w = (np.tile(X, (T, 1)), np.tile(weights, T)) if shared else (X, weights)
    truth = rng.standard_normal((d, 1)) + 0.5 * rng.standard_normal((d, T))
    scores = np.sum(rows * truth.T[task], axis=1) + 2 * rng.standard_normal(len(task))
    shares = [range(T)] if by_row or rng.random() < 0.8 else [range(1), range(1, T)]
    kinds = [rng.choice(BY_ROW if by_row else losses) for _ in shares]
    y = np.zeros(len(task))
    for kind, tasks in zip(kinds, shares, strict=True):
        y[np.isin(task, tasks)] = _targets(kind, rng, scores[np.isin(task, tasks)], T)

    def like_y(flat):
        return flat.reshape(T, -1).T if shared else flat

    design = sp.csr_array(X) if sparse else X
    data = mo.Tasks(design, like_y(y), None if shared else task, sample_weight=weights)
    products = cp.sum(cp.multiply(rows, W.T[task]), axis=1)
    for kind, tasks in zip(kinds, shares, strict=True):
        intercept, b = _intercept(twins, rng, T, f"b{tasks[0]}")
        offset = rng.normal(0, 0.5, len(y)) * (rng.random() < 0.2)
        options = {"intercept": intercept, "offset": like_y(offset) if offset.any() else None}
        options |= {"tasks": list(tasks)} if len(shares) > 1 else {}
        f, own = products + b[task] + offset, [np.flatnonzero(task == t) for t in tasks]
        if by_row:
            costs = [_of_rows(kind, f.reshape((T, -1), order="C").T, like_y(y), weights)]
            totals = [weights.sum()]
            options |= {"over": "rows"} if kind == "residual_norm" else {}
        else:
            event, tau = rng.random(len(y)) < 0.7, rng.uniform(0.1, 0.9)
            event[[i[0] for i in own]] = True
            costs = [_of_task(kind, f[i], y[i], w[i], event[i], tau) for i in own]
            totals = [w[i].sum() for i in own]
            options |= {
                "huber_loss": {"delta": tau},
                "epsilon_loss": {"epsilon": tau},
                "quantile_loss": {"tau": tau},
                "tweedie_loss": {"power": 1 + tau},
                "negative_binomial_loss": {"dispersion": tau},
                "cox_loss": {"event": like_y(event)},
            }.get(kind, {})
        reduce = str(rng.choice(["sum", "mean", "task_mean"], p=[0.7, 0.15, 0.15]))
        divisors = {"sum": np.ones(len(costs)), "mean": np.full(len(costs), sum(totals))}
        cost = sum(c / n for c, n in zip(costs, divisors.get(reduce, totals), strict=True))
        term = getattr(mo, kind)(data, block, reduce=reduce, **options)
        _add(twins, 1 if reduce == "sum" else 20, term, cost)
    return mo.predictions(data, block), products


def _intercept(twins, rng, T, name):
    b = cp.Variable(T)
    match rng.integers(7):
        case 0 | 1:
            return True, b
        case 2:
            return "shared", cp.Variable() * np.ones(T)
        case 3:
            _add(twins, 1, mo.l1(block := mo.Block(name, shape=T)), cp.norm1(b))
            return block, b
    return False, np.zeros(T)


def _targets(kind, rng, scores, T):
    rates = np.exp(scores / np.std(scores))
    if kind in CLASSIFICATION:
        return np.concatenate([[1, -1], np.where(scores[2:] > 0, 1, -1)])
    if kind == "multinomial_loss":
        return np.eye(T)[:, scores.reshape(T, -1).argmax(axis=0)].ravel()
    if kind == "cox_loss":
        return np.ceil(5 * rng.exponential(1 / rates))
    return rng.poisson(rates) if kind in ("poisson_loss", *DEVIANCES) else scores


def _of_rows(kind, F, Y, weights):
    if kind == "residual_norm":
        return weights @ cp.norm(F - Y, 2, axis=1)
    return weights @ (cp.log_sum_exp(F, axis=1) - cp.sum(cp.multiply(Y, F), axis=1))


def _of_task(kind, f, y, w, event, parameter):
    r, margin = y - f, cp.multiply(y, f)
    if kind == "residual_norm":
        return cp.norm(cp.multiply(np.sqrt(w), r))
    if kind == "cox_loss":
        risks = {t: cp.log_sum_exp((f + np.log(w))[y >= t]) for t in set(y[event])}
        return sum(w[event & (y == t)].sum() * risk for t, risk in risks.items()) - w * event @ f
    a, b, n = parameter, 1 - parameter, np.abs(y) + 1 / parameter
    each = {
        "squared_loss": cp.square(r),
        "huber_loss": cp.huber(r, parameter),
        "epsilon_loss": cp.pos(cp.abs(r) - parameter),
        "quantile_loss": cp.maximum(parameter * r, (parameter - 1) * r),
        "poisson_loss": cp.exp(f) - margin + xlogy(y, np.abs(y)) - y,
        "tweedie_loss": cp.multiply(y, cp.exp(-a * f)) / a
        + cp.exp(b * f) / b
        - abs(y) ** b / a / b,
        "negative_binomial_loss": cp.multiply(n, cp.logistic(f + np.log(a)) - np.log(a * n))
        + (xlogy(y, np.abs(y)) - margin),
        "logistic_loss": cp.logistic(-margin),
        "hinge_loss": cp.pos(1 - margin),
        "squared_hinge_loss": cp.square(cp.pos(1 - margin)),
    }
    return w @ each[kind]
