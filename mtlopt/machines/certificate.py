"""A kernel machine, its model and its dual point, as a certificate file holds them."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.certificates.archive import Document, refuse_past
from mtlopt.certificates.functions import parents_first, stated
from mtlopt.certificates.kernels import stated_kernel, stated_samples
from mtlopt.core.evidence import Evidence
from mtlopt.linalg.couplings import GraphKernel, TaskKernel, TreeKernel
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.split import Split
from mtlopt.machines.check import Witness
from mtlopt.machines.form import Machine
from mtlopt.recheck.kernels import MOST_KERNEL_VALUES, MOST_TASKS
from mtlopt.recheck.matrices import MOST_ORDER


def machine_document(machine: Machine, evidence: Evidence) -> Document:
    e, M = machine.examples, machine.examples.task_kernel
    kernel, sample, X = stated_kernel(e.kernel), e.point, e.X
    refuse_past(e.n_tasks, MOST_TASKS, "tasks")
    if sp.issparse(X) and e.is_linear:
        sample, X = np.arange(len(e)), X[sample]
    loss = stated(machine.loss, (len(e),), "the machine's loss")
    problem = {
        "X": stated_samples(X, e.kernel),
        "sample": sample,
        "task": e.task,
        "kernel": kernel,
        "task_kernel": {"n_tasks": e.n_tasks} | _task_kernel(M),
        "bias": "free" if machine.free_bias else "penalized" if e.constant else "none",
        "loss": loss,
        "offset": machine.offset,
        "learns_margin": machine.learns_margin,
    }
    point, witness = _model(machine, evidence.point), _dual(evidence.witness)
    if not e.is_linear:
        used = len(np.unique(sample[evidence.witness.dual != 0]))
        most = max(X.shape[0] * len(point.get("anchors", ())), used**2)
        refuse_past(most, MOST_KERNEL_VALUES, "kernel values in one product")
    return {"family": "machine", "problem": problem, "point": point, "witness": witness}


def _model(machine: Machine, point: Mapping[str, Array]) -> Document:
    e, M = machine.examples, machine.examples.task_kernel
    # A singular M gives a finite penalty only in its range, which rounded coefficients have left.
    is_singular = not isinstance(M, TreeKernel | GraphKernel) and (
        np.linalg.matrix_rank(M.matrix, hermitian=True) < e.n_tasks
    )

    def by_task(W: Array) -> Array:
        return np.linalg.lstsq(M.matrix, W)[0] if is_singular else W

    model: Document = {"times_task_kernel": bool(is_singular)}
    model["bias"] = point["b"][0] if machine.free_bias else by_task(point["b"])
    if machine.learns_margin:
        model["rho"] = float(point["rho"])
    if "W" in point:
        return model | {"weights": by_task(point["W"].T)}
    if "monomials" in point:
        return model | {
            "monomials": point["monomials"],
            "weights": by_task(point["coefficients"].T),
        }
    if "exact_nodes" in point:
        return model | _split_model(e, point)
    if "pivots" in point:
        return model | {"anchors": point["pivots"], "coefficients": point["coefficients"]}
    anchors, coefficients = e.merged(point["coefficients"])
    return model | {"anchors": anchors, "coefficients": dense(coefficients)}


def _split_model(e: Examples, point: Mapping[str, Array]) -> Document:
    """A hub's coefficients stand at the task of one of its examples. One with none has none."""
    split = Split(e, point["exact_nodes"])
    hubs, first = np.unique(split.upper.task, return_index=True)
    U = np.zeros((len(point["pivots"]), e.n_tasks))
    U[:, e.task[first]] = point["coefficients"][:, hubs]
    exact = np.flatnonzero(split.is_exact[np.concatenate(split.tree.levels)])
    own = {"exact_nodes": exact, "block_coefficients": point["block_coefficients"]}
    return {"anchors": point["pivots"], "coefficients": U} | own


def _dual(witness: Witness) -> Document:
    """The ends of the check's domains are rounded products, so x shrinks into the exact ones."""
    parts = [part for part in (witness.dual, witness.low) if part.any()]
    return {"dual": parts + [-(2.0**-50) * part for part in parts], "balances": witness.balancing}


def _task_kernel(M: TaskKernel) -> Document:
    if isinstance(M, TreeKernel):
        order = np.concatenate(M.levels)
        tree = parents_first(M.parent, order, M.n_tasks)
        return {"kind": "tree", "variances": M.variance[order]} | tree
    if isinstance(M, GraphKernel):
        edges = sp.triu(M.precision, 1).tocoo()
        return {"kind": "graph", "edges": np.array([edges.row, edges.col]), "weights": -edges.data}
    if np.triu(M.matrix, 1).any():
        refuse_past(M.n_tasks, MOST_ORDER, "tasks in a matrix")
    return {"kind": "matrix", "entries": M.matrix}
