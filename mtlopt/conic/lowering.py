"""From a CVXPY model to its conic form, and from the form's vectors back to the model's names."""

import math
import warnings
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.feasibility.scaling import sized_form
from mtlopt.conic.methods.clarabel import sums_and_differences
from mtlopt.conic.proof.cones import Cone, Exponential, Nonnegative, Power, Semidefinite, Zero
from mtlopt.conic.reference import labels
from mtlopt.core.cvxpy_limits import ModelSize, require_interior_point
from mtlopt.core.evidence import Coordinate
from mtlopt.errors import InfeasibleError


class Lowered:
    """A restated model, which CVXPY may write to while it compiles.

    Attributes:
        form: Its conic form.
        columns: For each variable, where in x each of its entries is; -1 if it is always zero.
    """

    def __init__(self, model: cp.Problem) -> None:
        self.model, variables = model, model.variables()
        # These end the equalities. Their rows show where CVXPY put each entry, and are dropped.
        markers = [cp.vec(variable, order="C") == 0 for variable in variables if variable.size]
        marked = cp.Problem(model.objective, [*model.constraints, *markers])
        with warnings.catch_warnings():
            # An approximation has no error by now, and the rest is about CVXPY's own workings.
            warnings.filterwarnings("ignore", ".*(being approximated|from a sparse|SCIPY backend)")
            data, self._chain, self._inverse = marked.get_problem_data("CLARABEL", solver_opts={})
        A, b, dims = sp.csr_array(data["A"]), np.array(data["b"], dtype=float), data["dims"]
        A.eliminate_zeros()
        require_interior_point(ModelSize(A.nnz, tuple((order, 1) for order in dims.psd)))
        ends = np.cumsum([variable.size for variable in variables])
        equalities = dims.zero - ends[-1]
        places = abs(A[equalities : dims.zero]).sign() @ np.arange(1, A.shape[1] + 1) - 1
        self.columns = {
            variable.name(): part.astype(int).reshape(variable.shape)
            for variable, part in zip(variables, np.split(places, ends[:-1]), strict=True)
        }
        kept = np.r_[:equalities, dims.zero : len(b)]
        system = _finite(A[kept], b[kept], np.arange(equalities, equalities + dims.nonneg))
        cones, turn = _cones(dims, equalities, system)
        system = turn @ system
        system.eliminate_zeros()
        self._rows = turn @ sp.eye_array(len(b), format="csr")[kept]
        P, c, d = data.get("P"), np.array(data["c"]), float(self._inverse[-1]["offset"])
        if not all(
            np.isfinite(part).all() for part in (system.data, c, d, 0 if P is None else P.data)
        ):
            raise ValueError("the model's data contain NaN or an infinite value: drop or impute it")
        A, b = system[:, :-1], system[:, [-1]].toarray().ravel()
        P = None if P is None else (P + P.T) / 2
        is_costly = (c != 0) | (P is not None and P.diagonal() != 0)
        auxiliary = _auxiliaries(A, cones, is_costly, places[places >= 0].astype(int))
        is_nonnegative = model.objective.args[0].is_nonneg()
        self.form = sized_form(P, c, d, A, b, cones, auxiliary, is_nonnegative)

    def coordinates(self, columns: Array) -> tuple[Coordinate, ...]:
        """The entries of the model's variables that these are."""
        found = {j: Coordinate("auxiliary", (j,)) for j in sorted(columns)}
        for name, places in self.columns.items():
            for index in map(tuple, np.argwhere(np.isin(places, columns)).tolist()):
                found[places[index]] = Coordinate(name, index)
        return tuple(found.values())

    def values(self, x: Array) -> dict[str, Array]:
        padded = np.append(x, 0.0)
        return {name: np.array(padded[places]) for name, places in self.columns.items()}

    def duals(self, z: Array) -> dict[str, Array]:
        """Each constraint's `dual_value`. One of several parts, as a cone's, is joined flat."""
        x = np.zeros_like(self.form.c)
        result = SimpleNamespace(
            status="Solved", x=x, z=self._rows.T @ z, obj_val=0.0, solve_time=0.0, iterations=0
        )
        by_id, duals = self._chain.invert(result, self._inverse).dual_vars, {}
        for label, constraint in zip(labels(self.model), self.model.constraints, strict=True):
            if by_id.get(constraint.id) is not None:
                scratch = constraint.copy()  # which lays the dual out, and no other solve sees
                scratch.save_dual_value(by_id[constraint.id])
                dual = scratch.dual_value
                parts = isinstance(dual, list)
                duals[label] = np.concatenate(dual, axis=None) if parts else np.array(dual, float)
        return duals


def _auxiliaries(A: Matrix, cones: list[Cone], is_costly: Array, own: Array) -> Array:
    """CVXPY's added variables that have a cost, or that rows and cones link to one that has."""
    is_added, first = np.ones(A.shape[1], bool), np.arange(A.shape[0])
    is_added[own] = False
    for cone in cones:
        first[cone.rows] = cone.rows[:, :1]
    entries, size = A.tocoo(), sum(A.shape)
    kept = is_added[entries.col]
    links = entries.col[kept], A.shape[1] + first[entries.row[kept]]
    graph = sp.csr_array((np.ones(kept.sum()), links), (size, size))
    parts = connected_components(graph, directed=False)[1][: A.shape[1]]
    return is_added & np.isin(parts, parts[is_costly])


def _finite(A: Matrix, b: Array, inequalities: Array) -> Matrix:
    """[A, b], with 0 <= 1 for each inequality that an infinite side makes idle."""
    if (b[inequalities] == -math.inf).any():
        raise InfeasibleError("the model is infeasible: an inequality asks for an infinite value")
    idle = np.zeros(len(b), bool)
    idle[inequalities] = b[inequalities] == math.inf
    return sp.hstack(
        [sp.diags_array(1.0 - idle) @ A, np.where(idle, 1.0, b)[:, None]], format="csr"
    )


def _cones(dims: Any, equalities: int, system: Matrix) -> tuple[list[Cone], Matrix]:
    """The cones in CVXPY's order, and the exact map of the rows that undoes its rotations.

    CVXPY writes pq >= |w|^2 as p + q >= |(p - q, 2w)|, which loses the smaller of p and q to
    rounding. Where the rows of p and q share no column, their sum and difference are exact.
    """
    sizes = [dims.soc, [n * (n + 1) // 2 for n in dims.psd], [3] * dims.exp]
    weights = [[a, 1 - a] for a in dims.p3d] + [list(a) for a in dims.pnd]
    sizes.append([len(each) + 1 for each in weights])
    linear = equalities + dims.nonneg
    ends = linear + np.cumsum([0, *map(sum, sizes)])
    cones = [
        Zero(np.arange(equalities)[:, None]),
        Nonnegative(np.arange(equalities, linear)[:, None]),
    ]
    pairs, halves = [np.zeros((0, 2), int)], np.ones(ends[-1])
    for kind, start, its in zip(
        ("soc", "psd", "exp", "pow"), ends, map(np.array, sizes), strict=False
    ):
        for size in np.unique(its):
            which = np.flatnonzero(its == size)
            rows = (start + np.cumsum(its) - its)[which, None] + np.arange(size)
            if kind == "pow":
                cones.append(Power(rows, np.array([weights[i] for i in which], dtype=float)))
            elif kind != "soc":
                cones.append((Semidefinite if kind == "psd" else Exponential)(rows))
            elif size == 1:
                cones.append(Nonnegative(rows))
            else:
                unlike = abs(abs(system[rows[:, 0]]) - abs(system[rows[:, 1]])).sum(axis=1)
                is_rotated = (unlike == 0) & (size > 2)
                plain, rotated = rows[~is_rotated], rows[is_rotated]
                cones.append(Power(plain, np.ones((len(plain), 1))))
                cones.append(Power(rotated, np.full((len(rotated), 2), 0.5)))
                pairs.append(rotated[:, :2])
                halves[rotated] = 0.5
    return cones, sp.diags_array(halves) @ sums_and_differences(ends[-1], *np.vstack(pairs).T)
