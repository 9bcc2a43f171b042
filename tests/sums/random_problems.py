"""Seeded random sums of terms, each with a twin in bare CVXPY that shares no code with ours."""

from dataclasses import dataclass, field

import cvxpy as cp
import networkx as nx
import numpy as np
import scipy.sparse as sp

import mtlopt as mo

REGRESSION = ("squared_loss", "huber_loss", "residual_norm")
CLASSIFICATION = ("logistic_loss", "hinge_loss", "squared_hinge_loss")
PENALTIES = (
    *("ridge", "l1", "row_sparse", "column_sparse", "row_max", "nuclear", "group_sparse"),
    *("mean_regularized", "clustered", "shared_subspace", "graph_smooth", "graph_fused"),
    *("tree_sparse", "tree_smooth", "nonnegative", "box", "nuclear_ball"),
)


@dataclass
class Twins:
    terms: list = field(default_factory=list)
    costs: list = field(default_factory=list)
    constraints: list = field(default_factory=list)
    comparisons: list = field(default_factory=list)

    def problem(self):
        return mo.Problem(sum(self.terms), self.comparisons)

    def bare(self):
        return cp.Problem(cp.Minimize(cp.sum(self.costs)), self.constraints)


def random_sum(seed):
    rng = np.random.default_rng(seed)
    d, T = int(rng.integers(1, 8)), int(rng.integers(1, 6))
    names = ["V", "E"][: rng.integers(1, 3)]
    pairs = [(mo.Block(name), cp.Variable((d, T))) for name in names]
    whole = pairs[0] if len(pairs) == 1 else (pairs[0][0] + pairs[1][0], pairs[0][1] + pairs[1][1])
    twins = Twins()
    for _ in range(1 + (rng.random() < 0.1)):
        add_loss(twins, rng, *whole)
    targets = pairs + [[*pairs, whole][i] for i in rng.integers(0, len(pairs) + 1, rng.integers(3))]
    for block, variable in targets:
        weight = float(10 ** rng.uniform(-1, 0.7)) * (rng.random() > 0.05)
        term, cost = random_penalty(rng.choice(PENALTIES), rng, block, variable, twins.constraints)
        twins.terms.append(weight * term)
        twins.costs.append(weight * cost)
    return twins


def add_loss(twins, rng, block, W):
    """Also returns the loss, and the twin's cost of each task that has samples."""
    d, T = W.shape
    kind = rng.choice(REGRESSION + CLASSIFICATION)
    shared = rng.random() < 0.3
    sizes = np.full(T, rng.integers(4, 25)) if shared else rng.integers(2, 25, T)
    task = np.repeat(np.arange(T), sizes)
    X = rng.standard_normal((sizes[0] if shared else len(task), d)) * rng.uniform(0.3, 3, d)
    sparse = rng.random() < 0.2
    X = X * (rng.random(X.shape) < 0.6) if sparse else X + rng.normal(0, 0.5, d)
    weights = rng.uniform(0.2, 2, len(X)) if rng.random() < 0.3 else np.ones(len(X))
    rows, w = (np.tile(X, (T, 1)), np.tile(weights, T)) if shared else (X, weights)
    truth = rng.standard_normal((d, 1)) + 0.5 * rng.standard_normal((d, T))
    y = np.einsum("ij,ji->i", rows, truth[:, task]) + 2 * rng.standard_normal(len(task))
    if kind in CLASSIFICATION:
        y = np.where(y > 0, 1.0, -1.0)
        y[:2] = 1, -1
    X = sp.csr_array(X) if sparse else X
    if shared:
        hidden = (rng.random(len(y)) < 0.2) * (rng.random() < 0.4) * (np.arange(len(y)) > 1) > 0
        data = mo.Tasks(X, np.where(hidden, np.nan, y).reshape(T, -1).T, sample_weight=weights)
        w = w * ~hidden
    else:
        data = mo.Tasks(X, y, task=task, sample_weight=weights)
    intercept = rng.random() < 0.4
    f = cp.sum(cp.multiply(rows, W.T[task]), axis=1) + (cp.Variable(T)[task] if intercept else 0)
    r, margin = y - f, cp.multiply(y, f)
    by_task = [np.flatnonzero(task == t) for t in range(T)]
    twins.terms.append(getattr(mo, kind)(data, block, intercept=intercept))
    each = {
        "squared_loss": cp.square(r),
        "huber_loss": cp.huber(r, 1.0),
        "logistic_loss": cp.logistic(-margin),
        "hinge_loss": cp.pos(1 - margin),
        "squared_hinge_loss": cp.square(cp.pos(1 - margin)),
    }.get(kind)
    costs = [
        cp.norm(cp.multiply(np.sqrt(w[i]), r[i])) if each is None else w[i] @ each[i]
        for i in by_task
        if w[i].any()
    ]
    twins.costs.append(sum(costs) if each is None else w @ each)
    return twins.terms[-1], costs


def random_graph(rng, T):
    graph = nx.Graph()
    graph.add_nodes_from(rng.permutation(T).tolist())
    for s, t in rng.integers(0, T, (rng.integers(0, 2 * T + 1), 2)).tolist():
        graph.add_edge(s, t, weight=rng.uniform(0.2, 2))
    return graph


def random_tree(rng, T):
    nodes = rng.permutation(T + int(rng.integers(0, 4))).tolist()
    tree = nx.DiGraph()
    tree.add_node(nodes[0])
    for i, node in enumerate(nodes[1:], start=1):
        tree.add_edge(
            nodes[rng.integers(i)], node, weight=rng.uniform(0.2, 2) * (rng.random() > 0.1)
        )
    return tree


def random_penalty(kind, rng, block, W, constraints):
    d, T = W.shape
    make = getattr(mo, kind)
    rowwise = {
        "ridge": cp.sum_squares,
        "l1": cp.norm1,
        "row_sparse": cp.norm,
        "row_max": cp.norm_inf,
    }
    if kind in rowwise:
        a = rng.uniform(0.3, 2, d) * (rng.random(d) > 0.3) if rng.random() < 0.4 else np.ones(d)
        return make(block, a), sum(a[j] * rowwise[kind](W[j]) for j in range(d))
    if kind == "column_sparse":
        return make(block), sum(cp.norm(W[:, t]) for t in range(T))
    if kind == "nuclear":
        return make(block), cp.normNuc(W)
    if kind == "group_sparse":
        groups = [rng.permutation(d)[: rng.integers(1, 4)] for _ in range(rng.integers(1, 5))]
        return make(block, groups), sum(cp.norm(W[g], "fro") for g in groups)
    if kind == "mean_regularized":
        return make(block), cp.sum_squares(W @ (np.eye(T) - 1 / T))
    if kind in ("clustered", "shared_subspace"):
        A = W.T if kind == "clustered" else W
        n, eta = A.shape[0], rng.uniform(0.05, 1)
        k, M = int(rng.integers(1, n + 1)), cp.Variable((n, n), PSD=True)
        constraints += [np.eye(n) - M >> 0, cp.trace(M) == k]
        return make(block, k, eta), eta * (1 + eta) * cp.matrix_frac(A, eta * np.eye(n) + M)
    if kind.startswith("graph"):
        graph, norm = random_graph(rng, T), int(rng.integers(1, 3))
        gaps = [(a, W[:, s] - W[:, t]) for s, t, a in graph.edges(data="weight")]
        if kind == "graph_smooth":
            return make(block, graph), sum(a * cp.sum_squares(gap) for a, gap in gaps)
        return make(block, graph, norm), sum(a * cp.norm(gap, norm) for a, gap in gaps)
    if kind.startswith("tree"):
        return _tree_penalty(kind, rng, block, W)
    if kind == "nonnegative":
        constraints.append(W >= 0)
        return make(block), 0
    if kind == "box":
        lower = rng.uniform(-1, 0.1, d)
        upper = np.where(rng.random(d) < 0.3, np.inf, rng.uniform(0.3, 1, d))
        constraints += [lower[:, None] * np.ones(T) <= W]
        constraints += [W[j] <= upper[j] for j in range(d) if upper[j] < np.inf]
        return make(block, lower, upper), 0
    radius = rng.uniform(0.7, 4)
    constraints.append(cp.normNuc(W) <= radius)
    return make(block, radius), 0


def _tree_penalty(kind, rng, block, W):
    d, T = W.shape
    tree = random_tree(rng, T)
    root = next(iter(tree))
    if kind == "tree_smooth":
        tie = rng.uniform(0.2, 2) * (rng.random() < 0.5)
        w = {u: W[:, u] if u < T else cp.Variable(d) for u in tree}
        cost = sum(a * cp.sum_squares(w[u] - w[p]) for p, u, a in tree.edges(data="weight"))
        return mo.tree_smooth(block, tree, tie), cost + tie * cp.sum_squares(w[root])
    weight = {root: 1.0} | {u: a for _, u, a in tree.edges(data="weight")}
    under = {u: [t for t in {u} | nx.descendants(tree, u) if t < T] for u in tree}
    cost = sum(weight[u] * cp.norm(W[j, under[u]]) for u in tree if under[u] for j in range(d))
    return mo.tree_sparse(block, tree), cost
