"""The model that a kernel machine's `Solution` holds, valued by the machine's own check."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.evidence import Evidence
from mtlopt.linalg.couplings import DenseKernel, TaskKernel
from mtlopt.machines.check import Check, Scalars
from mtlopt.machines.form import Blocks, Machine, Proposal
from mtlopt.verification.examiner import Answer

_SPLIT = "exact_nodes", "block_coefficients", "hub_bias"
#: The arrays that may define one.
MODEL = "W", "coefficients", "monomials", "pivots", "b", "rho", *_SPLIT


def judged_model(machine: Machine, values: Answer, dual: Array) -> Evidence:
    """As it stands. There is no point if the arrays are not a model of this machine's kind.

    `dual` is any feasible one.
    """
    b, e = values.get("b"), machine.examples
    if b is None or b.shape != (e.n_tasks,) or ("rho" in values) != machine.learns_margin:
        return Evidence()
    bias = float(b[0]) if machine.free_bias else 0.0
    if not e.constant and (b != bias).any():
        return Evidence()
    if (witness := _witness(machine, values, e.constant * b, dual)) is None:
        return Evidence()
    scalars = Scalars(1.0, bias, float(values.get("rho", 1.0)))
    return Check(machine)(witness, lambda *_: scalars)


def _witness(machine: Machine, values: Answer, penalized: Array, dual: Array) -> Proposal | None:
    e, M = machine.examples, machine.examples.task_kernel
    if (given := values.get("W" if e.is_linear else "coefficients")) is None:
        return None
    if not e.is_linear and not values.keys() & {"pivots", "monomials"}:
        return Proposal(given.ravel()[machine.slot]) if given.shape == machine.shape else None
    is_split = values.keys() >= {"pivots", *_SPLIT}
    if given.shape[1:] != (values["hub_bias"].shape if is_split else (e.n_tasks,)):
        return None
    if "pivots" in values:
        points, first = np.unique(e.point, return_index=True)
        if not np.isin(values["pivots"], points).all():
            return None
        pivots = first[np.searchsorted(points, values["pivots"])]
        if not is_split:
            return Proposal(dual, np.column_stack([given.T, _solved(M, penalized)]), pivots)
        is_exact, z, hub_bias = (values[name] for name in _SPLIT)
        if z.shape != machine.shape:
            return None
        blocks = Blocks(is_exact, z.ravel()[machine.slot], penalized)
        return Proposal(dual, np.column_stack([given.T, hub_bias]), pivots, blocks=blocks)
    V, explicit = np.column_stack([given.T, penalized]), machine.explicit
    if e.is_linear:
        return Proposal(dual, _solved(M, V), low=0 * dual, coefficients=V)
    if explicit is None or not np.array_equal(values["monomials"], np.array(explicit.exponents)):
        return None
    return Proposal(dual, _solved(M, V / explicit.scale), low=0 * dual, coefficients=V)


def _solved(M: TaskKernel, B: Array) -> Array:
    """About inv(M) B. The check charges for what it misses."""
    if isinstance(M, DenseKernel):
        return np.linalg.lstsq(M.matrix, B)[0]
    sizes = np.where(B.any(axis=0), np.abs(B).max(axis=0), 1.0)
    product = LinearOperator((B.size,) * 2, lambda u: (M @ u.reshape(B.shape)).ravel(), dtype=float)
    return sizes * cg(product, (B / sizes).ravel(), rtol=16 * EPSILON)[0].reshape(B.shape)
