"""The CVXPY model that one would write first, under each of CVXPY's solvers."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

from mtlopt.arrays import Array
from mtlopt.data.antecedents import Antecedents
from solvers.contenders import Answer, Contender, powers_of_ten
from solvers.instances import Instance, LowRank, Machine, Named, OnGraph, Published, Supervised
from solvers.large_instances import NonCrossing


def low_rank(instance: LowRank) -> cp.Problem:
    X = instance.X
    if instance.rules is not None:
        X = Antecedents.fit(X, instance.rules)(X)
    V, E = (cp.Variable((X.shape[1], instance.n_tasks), name=name) for name in "VE")
    loss = sum(
        cp.sum_squares(X[r] @ (V[:, t] + E[:, t]) - instance.y[r]) for t, r in _rows(instance)
    )
    penalty = instance.alpha * cp.normNuc(V) + instance.beta * cp.sum(cp.norm(E, 2, axis=1))
    return cp.Problem(cp.Minimize(loss + penalty))


def on_graph(instance: OnGraph) -> cp.Problem:
    W = cp.Variable((instance.X.shape[1], instance.n_tasks), name="W")
    scores = cp.hstack([instance.X[rows] @ W[:, t] for t, rows in _rows(instance)])
    y = np.concatenate([instance.y[rows] for _, rows in _rows(instance)])
    heads, tails = np.transpose(instance.edges)
    differences = W[:, heads] - W[:, tails]
    if instance.logistic:
        loss = cp.sum(cp.logistic(cp.multiply(-y, scores)))
        sparsity, coupling = cp.sum(cp.norm(W, 2, axis=1)), cp.sum_squares(differences)
    else:
        loss = cp.sum_squares(scores - y)
        sparsity, coupling = cp.sum(cp.abs(W)), cp.sum(cp.abs(differences))
    objective = loss + instance.sparsity * sparsity + instance.coupling * coupling
    return cp.Problem(cp.Minimize(objective))


def published(instance: Published) -> cp.Problem:
    X, y = instance.X, instance.y
    W, w0 = (
        cp.Variable((X.shape[1], instance.n_tasks), name="W"),
        cp.Variable((X.shape[1], 1), name="w0"),
    )
    if instance.name == "gflasso":
        loss, coupling = cp.sum_squares(X @ W - y), cp.sum(cp.abs(W @ instance.differences))
    elif instance.name == "poisson":
        scores = cp.hstack([X[rows] @ W[:, t] for t, rows in _rows(instance)])
        loss, coupling = cp.sum(cp.exp(scores)) - y @ scores, cp.sum(cp.norm(W, 2, axis=1))
    else:
        loss = sum(cp.sum_squares(X[r] @ (w0[:, 0] + W[:, t]) - y[r]) for t, r in _rows(instance))
        coupling = cp.sum(cp.abs(w0))
    return cp.Problem(cp.Minimize(loss + instance.alpha * (cp.sum(cp.abs(W)) + coupling)))


def frmtl(instance: Machine) -> cp.Problem:
    X, y, task = instance.X, instance.y, instance.task
    H = np.exp(-instance.gamma * cdist(X, X, "sqeuclidean")) + 1
    H *= np.outer(y, y) * instance.task_kernel()[np.ix_(task, task)]
    H[np.diag_indices_from(H)] += 1 / instance.C
    alpha = cp.Variable(len(y), nonneg=True, name="alpha")
    return cp.Problem(cp.Minimize(cp.quad_form(alpha, cp.psd_wrap(H)) / 2), [cp.sum(alpha) == 1])


_MODELS: dict[type, Callable[[Any], cp.Problem]] = {
    LowRank: low_rank,
    OnGraph: on_graph,
    Published: published,
    Named: lambda instance: instance.problem().to_cvxpy(),
    NonCrossing: lambda instance: instance.problem().to_cvxpy(),
    Machine: frmtl,
}


def solve(solver: str, instance: Instance, tol: float) -> Answer:
    if solver == "CLARABEL":
        options = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], tol)
    else:
        options = {"eps_abs": tol, "eps_rel": tol}
        options["max_iters" if solver == "SCS" else "max_iter"] = 10**6
    model = _MODELS[type(instance)](instance)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        model.solve(solver=solver, **options)
    values = {name: variable.value for name, variable in model.var_dict.items()}
    if "alpha" in values:  # the solvers meet constraints only to their tolerance
        values["alpha"] = values["alpha"].clip(0) / values["alpha"].clip(0).sum()
    return values


def _rows(instance: Supervised) -> list[tuple[int, Array]]:
    return [(t, np.flatnonzero(instance.task == t)) for t in range(instance.n_tasks)]


def _is_qp(instance: Instance) -> bool:
    if isinstance(instance, Machine):
        return instance.gamma > 0 and not instance.hinge
    return isinstance(instance, OnGraph) and not instance.logistic


def _is_conic(instance: Instance) -> bool:
    return isinstance(instance, LowRank | OnGraph | Published | Named | NonCrossing) or _is_qp(
        instance
    )


SCS = Contender("CVXPY, SCS", partial(solve, "SCS"), _is_conic, powers_of_ten(-4, -10))
OSQP = Contender("CVXPY, OSQP", partial(solve, "OSQP"), _is_qp, powers_of_ten(-4, -10))
CLARABEL = Contender(
    "CVXPY, Clarabel", partial(solve, "CLARABEL"), _is_conic, powers_of_ten(-5, -10)
)
