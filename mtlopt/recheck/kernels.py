"""Kernel machines and enclosing balls.

A machine is min Omega(w) + loss(f + b + offset), with f_i = <w, phi_i> and
<phi_i, phi_j> = G_ij = M[t_i, t_j] (k_ij + constant). By Fenchel's inequality, any x that sums to
zero where the bias b is free proves

    -x'Gx / 2 - loss*(-x) - <x, offset>.

One that learns its margin is min Omega(w) - rho + rho^2 loss(f / rho), for the squared hinge with
weights c. There x proves -(x'Gx + sum x^2 / (2 c)) / (2 |x|_1^2), if each x_i has its label's sign.

On a tree, a model may be the sum of two: one in the kernel of some *exact* nodes' variances, and
one in that of the rest. They are steps at different nodes, so Omega is at most the sum of theirs.

A ball is min R^2 + C sum_i max(0, d_i - R^2), with d_i = |phi_i - centre|^2 + delta_i^2. Take
weights 0 <= a <= C with the sum s, and their mean as the centre: it is at least min(s, 1) a'd / s.
"""

import math
from typing import Any

import numpy as np
from flint import arb, ctx

from .archive import Spec, balls, count, floats, indices, nonnegative, number, summed, tree
from .arithmetic import BITS, MOST_ENTRIES, ONE, ZERO, Balls, positive, sums_by, total, zeros
from .losses import entrywise
from .maps import Design, Sparse
from .matrices import matrix, product, require_semidefinite, solved
from .verdicts import expect, require, within

MOST_DEGREE, MOST_TASKS, MOST_KERNEL_VALUES = 100, 1_000, 250_000_000


def enclose_machine(problem: Spec, point: Spec, witness: Spec) -> tuple[arb, arb]:
    kernel, X, bias = _kernel(problem["kernel"]), problem["X"], problem["bias"]
    M = _task_kernel(problem["task_kernel"])
    T, task = len(M), indices(problem["task"], len(M)).ravel()
    sample = indices(problem["sample"], _shape(X)[0]).reshape(len(task))
    loss, offset = entrywise(problem["loss"], task.shape), balls(problem["offset"], task.shape)
    expect(bias in ("penalized", "free", "none"), "its machine has an unknown bias")
    x = summed(witness["dual"], len(task))
    if bias == "free":
        j = int(indices(witness["balances"], len(x)))
        x[j] = -total(np.delete(x, j))

    def primal(name: str, factors: Balls = ONE) -> tuple[Balls, arb]:
        """W = M U, with a row for each task, from W or U; and the sum of U W / factors."""
        given = balls(point[name]).reshape(T, -1)
        if point["times_task_kernel"]:
            return (W := product(M, given)), total(given * W / factors)
        return given, total(given * solved(M, given, "its task kernel") / factors)

    if kernel["kind"] == "linear":
        design, (W, energy) = _design(X, sample, task, T), primal("weights")
        scores, sums = (
            design.forward(W.T.reshape(design.shape[1])),
            design.adjoint(x).reshape(-1, T),
        )
        curvature = total(sums * product(sums, M))
    else:
        used = np.flatnonzero(~(x == 0))
        rows, index = np.unique(sample[used], return_inverse=True)
        sums = sums_by(index * T + task[used], x[used], len(rows) * T).reshape(-1, T)
        curvature = total(sums * _expansion(kernel, X[rows], X[rows], product(sums, M)))
        if "monomials" in point:
            features, factors = _monomials(kernel, X, point["monomials"])
            W, energy = primal("weights", factors)
            values = product(features, W.T)
        else:
            anchors = indices(point["anchors"], len(X), distinct=True)
            U = balls(point["coefficients"]).reshape(len(anchors), T)
            upper, lower = _split(problem["task_kernel"], M, point)
            values = _expansion(kernel, X, X[anchors], product(U, upper))
            energy = total(U * values[anchors])
        scores = values[sample, task]
        if "exact_nodes" in point and "monomials" not in point:
            z = balls(point["block_coefficients"]).reshape(len(task))
            own = _block_scores(kernel, X[sample], task, z, lower)
            scores, energy = scores + own, energy + total(z * own)
    if bias == "penalized":
        (b, more), sums = primal("bias"), sums_by(task, x, T)[None]
        scores, energy = scores + b.reshape(T)[task], energy + more
        curvature += total(sums * product(sums, M))
    scores = scores + (number(point["bias"]) if bias == "free" else ZERO)
    if not problem["learns_margin"]:
        bound = -curvature / 2 - loss.conjugate(-x) - total(x * offset)
        return bound, energy / 2 + loss.value(scores + offset)
    rho, spec = number(point["rho"]), problem["loss"]
    expect(spec["kind"] == "squared_hinge" and offset == 0, "its loss cannot learn a margin")
    require(rho > 0, "the point's margin is not positive")
    require(balls(spec["parameter"]) * x >= 0, "a dual has the wrong sign for its label")
    ridge, mass = total(x * x / (2 * balls(spec["weights"]))), total(abs(x))
    value = energy / 2 - rho + rho * rho * loss.value(scores / rho)
    return -(curvature + ridge) / (2 * mass * mass), value


def enclose_ball(problem: Spec, point: Spec, witness: Spec) -> tuple[arb, arb]:
    ctx.prec = 3 * BITS  # so that a point's distance from itself is exactly 0, in any units
    X, kernel, n = problem["X"], _kernel(problem["kernel"]), _shape(problem["X"])[0]
    heights, is_linear = _squared_lengths(X), kernel["kind"] == "linear"
    if is_linear:
        design = _design(X, np.arange(n), np.zeros(n, int), 1)
    else:
        heights = _of_products(kernel, heights, heights, heights)
    heights = heights + np.square(balls(problem["delta"], (n,)))

    def distances(centre: Spec, divisor: arb) -> Balls:
        """d, about a centre or a weighted sum of the points."""
        if "center" in centre and is_linear:
            c = balls(centre["center"]).reshape(design.shape[1])
            return heights - 2 * design.forward(c) + total(c * c)
        support = indices(centre["support"], n, distinct=True)
        a = balls(centre["weights"]).reshape(len(support)) / divisor
        if is_linear:
            products = design.forward(design.adjoint(sums_by(support, a, n)))
        else:
            products = _expansion(kernel, X, X[support], a[:, None]).ravel()
        return heights - 2 * products + total(a * products[support])

    square, a = np.square(number(point["radius"])), nonnegative(witness["weights"]).ravel()
    own = distances({key: witness[key] for key in ("support", "weights")}, total(a))
    mean = total(a * own[witness["support"]]) / total(a)
    bound, excess = total(a).min(ONE) * mean, positive(distances(point, ONE) - square)
    bound = bound if bound > 0 else ZERO
    if problem["C"] is None:
        require(excess == 0, "some point lies outside the ball")
        return bound, square
    require(a <= (C := number(problem["C"])), "a weight exceeds C")
    return bound, square + C * total(excess)


def _kernel(spec: Spec) -> Spec:
    expect(spec["kind"] in ("linear", "rbf", "polynomial"), "it holds an unknown kernel")
    if spec["kind"] == "polynomial":
        within(count(spec["degree"]), MOST_DEGREE, "for a polynomial's degree")
        ctx.prec = 3 * BITS  # on raw columns, its values cancel by fifty digits and more
    return spec | {key: nonnegative(spec.get(key, 0), ()).item() for key in ("gamma", "coef0")}


def _shape(X: Any) -> tuple[int, int]:
    return tuple(X["shape"]) if isinstance(X, dict) else X.shape


def _squared_lengths(X: Any) -> Balls:
    if not isinstance(X, dict):
        return np.square(balls(X)).sum(axis=1)
    entries = Sparse(X)
    indices(entries.rows * X["shape"][1] + entries.columns, math.prod(X["shape"]), distinct=True)
    return sums_by(entries.rows, np.square(entries.values), X["shape"][0])


def _design(X: Any, sample: Any, task: Any, T: int) -> Design | Sparse:
    """From d x T coefficients to the examples' scores. A sparse X has a row for each example."""
    if not isinstance(X, dict):
        within(len(sample) * X.shape[1], MOST_ENTRIES, "entries in its examples")
        return Design({"X": X[sample], "task": task, "n_tasks": T})
    expect(sample == np.arange(len(sample)), "its sparse X has no row of its own for some example")
    columns = indices(X["columns"], X["shape"][1]) * T + task[X["rows"]]
    return Sparse(X | {"columns": columns, "shape": (len(task), X["shape"][1] * T)})


def _monomials(kernel: Spec, X: Any, exponents: Any) -> tuple[Balls, Balls]:
    """Some monomials x^m, and their factors c in (gamma x.z + coef0)^degree = sum c x^m z^m."""
    gamma, coef0, degree, factors = kernel["gamma"], kernel["coef0"], kernel["degree"], []
    distinct = np.unique(indices(exponents, degree + 1), axis=0)
    expect(len(distinct) == len(exponents), "it repeats a monomial")
    for m in exponents.tolist():
        ways = math.factorial(degree) // math.prod(map(math.factorial, [*m, degree - sum(m)]))
        factors.append(ways * gamma ** sum(m) * coef0 ** (degree - sum(m)))
    features = zeros(len(X), len(exponents)) + 1
    for column, powers in zip(balls(X).T, exponents.T, strict=True):
        features[:, powers > 0] *= column[:, None] ** powers[powers > 0].astype(object)
    return features, np.array(factors)


def _expansion(kernel: Spec, X: Any, Z: Any, coefficients: Balls) -> Balls:
    """k(X, Z) times the coefficients, a block of rows at a time."""
    within(len(X) * len(Z), MOST_KERNEL_VALUES, "kernel values in one product")
    right, columns, zz = matrix(floats(Z).T), matrix(coefficients), _squared_lengths(Z)
    result = zeros(len(X), columns.ncols())
    for rows in np.array_split(np.arange(len(X)), 1 + len(X) * len(Z) // 250_000):
        xz, xx = product(floats(X[rows]), right), _squared_lengths(X[rows])[:, None]
        result[rows] = product(_of_products(kernel, xz, xx, zz), columns)
    return result


def _of_products(kernel: Spec, xz: Balls, xx: Balls, zz: Balls) -> Balls:
    if kernel["kind"] == "rbf":
        return np.exp((xz + xz - xx - zz) * kernel["gamma"])
    return math.prod([xz * kernel["gamma"] + kernel["coef0"]] * kernel["degree"])


def _split(spec: Spec, M: Balls, point: Spec) -> tuple[Balls, Balls]:
    """M as the sum of two trees' kernels: without the variances of the exact nodes, and with."""
    if "exact_nodes" not in point:
        return M, M
    expect(spec["kind"] == "tree", "it has exact nodes, and no tree")
    variances = floats(spec["variances"]).ravel()
    is_exact = np.isin(np.arange(len(variances)), indices(point["exact_nodes"], len(variances)))
    upper, lower = (spec | {"variances": variances * kept} for kept in (~is_exact, is_exact))
    return _task_kernel(upper), _task_kernel(lower)


def _block_scores(kernel: Spec, X: Any, task: Any, z: Balls, M: Balls) -> Balls:
    """G z, for a task kernel M that is mostly zero."""
    scores, meets = zeros(len(task)), ~(M == 0)
    counts = np.bincount(task, minlength=len(M))
    within(int(counts @ meets @ counts), MOST_KERNEL_VALUES, "kernel values in one product")
    for t in np.flatnonzero(counts * meets.diagonal()):
        weights = z[near := meets[t, task]] * M[t, task[near]]
        scores[task == t] = _expansion(kernel, X[task == t], X[near], weights[:, None]).ravel()
    return scores


def _task_kernel(spec: Spec) -> Balls:
    within(T := count(spec["n_tasks"]), MOST_TASKS, "tasks")
    if spec["kind"] == "matrix":
        require_semidefinite(M := balls(spec["entries"], (T, T)), "the task kernel")
        return M
    if spec["kind"] == "graph":  # the inverse of the identity plus a Laplacian
        (i, j), a, form = indices(spec["edges"], T), nonnegative(spec["weights"]), zeros(T, T)
        for places, sign in (((i, i), 1), ((j, j), 1), ((i, j), -1), ((j, i), -1)):
            np.add.at(form, places, sign * a)
        return solved(form + np.eye(T), np.eye(T), "the graph's matrix")
    expect(spec["kind"] == "tree", "it holds an unknown task kernel")
    # M[s, t] is the sum of the variances of the nodes above both.
    parent, node = tree(spec, len(variances := nonnegative(spec["variances"]).ravel()))
    under = sums_by(node.reshape(T), balls(np.eye(T)), len(variances))
    for u in range(len(variances) - 1, 0, -1):
        under[parent[u]] += under[u]
    return product(under.T * variances, under)
