"""The certificate of a conic model: the form, the point, and the dual with its basis."""

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.certificates.archive import Document, refuse_past, sparse
from mtlopt.certificates.basis import Basis, low_digits, null_vector
from mtlopt.conic.check import ROUNDING, Bound, defining_rows
from mtlopt.conic.form import ConicForm
from mtlopt.conic.proof.linear_systems import products, residual
from mtlopt.core.evidence import Evidence
from mtlopt.recheck.maps import times
from mtlopt.recheck.matrices import MOST_ORDER


def conic_document(form: ConicForm, evidence: Evidence) -> Document:
    orders = [getattr(cone, "order", 0) for cone in form.cones]
    coupled = len(np.unique(sp.triu(form.P, 1).nonzero()))
    refuse_past(max([coupled, *orders]), MOST_ORDER, "rows in a semidefinite matrix")
    cones = [{"kind": cone.kind} | vars(cone) for cone in form.cones]
    problem = {"P": sparse(form.P), "c": form.c, "d": form.d, "A": sparse(form.A), "b": form.b}
    x, witness = evidence.products["x"], _witness(form, evidence.witness)
    point, objective = _point(form, x, evidence.exact_fit), evidence.objective
    if (
        evidence.exact_fit
    ):  # which the first check calls 0, and the second charges for its violations
        rows, (s, error) = point["zeroed"], residual(-form.A, x, form.b)
        objective += 4 * float(np.abs(witness["z"][0][rows]) @ (np.abs(s) + error)[rows])
    return {
        "claim": {"bound": evidence.bound, "objective": objective},
        "family": "conic",
        "problem": problem | {"cones": cones},
        "point": point,
        "witness": witness,
    }


def _point(form: ConicForm, x: Array, is_exact_fit: bool) -> Document:
    s, low = residual(-form.A, x, form.b)[0], np.zeros(len(x))
    if is_exact_fit:
        is_rounding = np.abs(s) <= ROUNDING * (np.abs(form.b) + abs(form.A) @ np.abs(x))
        return {"x": [x], "zeroed": np.flatnonzero(is_rounding)}
    for rows, columns in defining_rows(form, x):
        low[columns] = (s[rows] - form.A[rows] @ low) / form.A[rows, columns]
    return {"x": [x, low], "zeroed": np.zeros(0, int)}


def _witness(form: ConicForm, bound: Bound | None) -> Document:
    basis = Basis()
    if bound is None:
        return {"anchor": [], "z": [_dual_of_zero(form)], "null_vectors": []} | basis.stated()
    widths, (fixed, vectors), combined = bound.preconditioner
    n, M = len(form.c), sp.csr_array(form.stationarity().T)
    B, kept = M, np.setdiff1d(np.arange(n), fixed)
    if len(combined.equations):
        order = np.arange(n)
        order[combined.equations] = n + np.arange(len(combined.equations))
        B = sp.hstack([M, products(M, combined.vectors)[0]], format="csr")[:, order]
    basis.complete(M[:, kept], B[:, kept], widths, kept)
    null = [null_vector(f"x[{j}]", j, vectors[:, [k]].toarray()) for k, j in enumerate(fixed)]
    stated = {"null_vectors": null} | basis.stated()
    maps = [times(sparse(matrix), range(n)) for matrix in (form.P, form.A)]
    anchor, z = low_digits(maps, [[bound.anchor], [bound.z]], form.c, stated, B[:, kept], widths)
    return {"anchor": [bound.anchor, *anchor], "z": [bound.z, *z]} | stated


def _dual_of_zero(form: ConicForm) -> Array:
    """The bound 0 came from the signs of the objective's atoms. This dual says the same.

    It has weight only where a cone says that an entry is not negative, or is zero. Rows of data
    must cancel in pairs, as in t >= r and t >= -r, since no other cancellation is exact in floats.
    """
    from scipy.optimize import linprog

    lower, upper = np.zeros((2, len(form.b)))
    lower[form.rows_of("zero")] = -np.inf
    for cone in form.cones:
        heads = {"zero": 1, "nonnegative": 1, "power": np.shape(getattr(cone, "weights", [0]))[-1]}
        upper[cone.rows[:, : heads.get(cone.kind, 0)]] = np.inf
    if not form.c.any():
        return np.zeros(len(form.b))
    data = sp.hstack([form.A[:, ~form.auxiliary], form.b[:, None]], format="csr")
    rows = np.flatnonzero(((data != 0).sum(axis=1) > 1) | (form.b != 0))
    keys = data[rows] @ np.random.default_rng(0).normal(size=data.shape[1])
    pair = np.unique(np.abs(keys), return_inverse=True)[1]
    A = sp.vstack([form.A.T, sp.csr_array((np.sign(keys), (pair, rows)), (len(rows), len(lower)))])
    rhs = np.append(-form.c, np.zeros(len(rows)))
    found = linprog(0 * lower, A_eq=A, b_eq=rhs, bounds=np.c_[lower, upper])
    if not found.success:
        raise ValueError("the bound 0 rests on CVXPY's rules of signs, and has no witness to save")
    return found.x
