"""A private copy of a user's CVXPY model, which means exactly what the model says."""

from collections import Counter
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.lin_ops.lin_utils import get_id

from mtlopt.arrays import EPSILON, Array, Matrix, dense, preview
from mtlopt.linalg.cholesky import sparse_ldl

_QUADRATURES = ("quantum_rel_entr", "RelEntrConeQuad", "OpRelEntrConeQuad")
_APPROXIMATED = "CVXPY only approximates {}, so a proof would not be of this model"
_LONGEST_TEXT = 200
# The fitted formulas keep their coefficients in constants of at most this many entries.
_MOST_COEFFICIENTS = 49


def brief(thing: Any) -> str:
    text = " ".join(str(thing).split())
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def restated(model: Any) -> cp.Problem:
    """The model on new variables, with its parameters' present values and its exponents exact.

    Raises:
        ValueError: If it is not a continuous, real, convex minimisation.
    """
    if not isinstance(model, cp.Problem):
        raise ValueError(f"model must be a cvxpy.Problem, not a {type(model).__name__}")
    if not isinstance(model.objective, cp.Minimize):
        raise ValueError(
            "the model is a maximisation: pass cp.Problem(cp.Minimize(-model.objective.expr), "
            "model.constraints), whose objective and bound are the negatives of yours"
        )
    copier = _Copier()
    objective = cp.Minimize(copier.copy(model.objective.args[0], in_objective=True))
    copy = cp.Problem(objective, [copier.copy(constraint) for constraint in model.constraints])
    for formula, numbers in _fitted_formulas().items():
        if numbers <= copier.numbers:
            raise ValueError(_APPROXIMATED.format(formula))
    names = [variable.name() for variable in copy.variables()]
    if not names:
        raise ValueError("the model has no variables")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"values go by name, but several variables are named {preview(repeated)}")
    parts = {"the objective": objective} | dict(zip(labels(copy), copy.constraints, strict=True))
    for name, part in parts.items():
        if not part.is_dcp():
            raise ValueError(
                f"{name} is not convex by CVXPY's rules (DCP): {brief(part)}. Rewrite it with "
                "CVXPY's convex atoms; for a geometric program, use the logarithms as variables"
            )
    return copy


def labels(model: cp.Problem) -> list[str]:
    """Each constraint's own label, if no other has it, or else its place."""
    own = [getattr(constraint, "label", None) for constraint in model.constraints]
    counts = Counter(own)
    return [
        label if label and counts[label] == 1 else f"constraints[{place}]"
        for place, label in enumerate(own)
    ]


@cache
def _fitted_formulas() -> dict[str, set[float]]:
    """These leave no atom of their own in a model, so they are known by their coefficients."""
    found = {}
    for formula in (cp.loggamma, cp.log_normcdf):
        copier = _Copier()
        copier.copy(formula(cp.Variable()))
        found[formula.__name__] = {number for number in copier.numbers if 2 * number % 1}
    return found


class _Copier:
    def __init__(self) -> None:
        self.numbers: set[float] = set()  # of the small constants
        self._copies: dict[tuple[int, bool], Any] = {}

    def copy(self, node: Any, in_objective: bool = False) -> Any:
        """`in_objective` is whether only affine atoms stand between the node and the objective."""
        if isinstance(node, list | tuple):
            return type(node)(self.copy(item) for item in node)
        if not hasattr(node, "args"):
            return node.copy() if isinstance(node, np.ndarray) else node
        key = id(node), in_objective and bool(node.args)
        if key not in self._copies:  # the node is kept too, so that its id is not reused
            copy = self._atom(node, in_objective) if node.args else self._leaf(node)
            self._copies[key] = node, copy
        return self._copies[key][1]

    def _leaf(self, leaf: Any) -> Any:
        if leaf.is_complex():
            raise ValueError(f"{brief(leaf)} is complex: write its real and imaginary parts apart")
        if not isinstance(leaf, cp.Variable):
            value = leaf.value_sparse if getattr(leaf, "sparse_idx", None) else leaf.value
            if value is None:
                raise ValueError(f"parameter {leaf.name()!r} has no value: set its .value first")
            copy: Any = value.astype(float) if sp.issparse(value) else np.array(value, dtype=float)
            if np.isnan(copy.tocoo().data if sp.issparse(copy) else copy).any():
                raise ValueError("the model's data contain NaN: drop or impute it")
            if leaf.size <= _MOST_COEFFICIENTS:
                self.numbers.update(dense(copy).ravel().tolist())
            return cp.Constant(copy)
        if leaf.attributes["boolean"] or leaf.attributes["integer"]:
            raise ValueError(
                f"variable {leaf.name()!r} is integer, and only continuous models have a proof: "
                "relax it to an interval, whose bound holds for the integer model too"
            )
        attributes = dict(leaf.attributes)
        if attributes.get("bounds") is not None:
            ends = self.copy(list(attributes["bounds"]))
            attributes["bounds"] = [getattr(end, "value", end) for end in ends]
        return cp.Variable(leaf.shape, name=leaf.name(), **attributes)

    def _atom(self, node: Any, in_objective: bool) -> Any:
        kind = type(node).__name__
        if kind in _QUADRATURES:
            raise ValueError(_APPROXIMATED.format(kind))
        if getattr(node, "quad_approx", ()):
            raise ValueError(f"{_APPROXIMATED.format(f'{kind} with quad_approx')}: leave that out")
        if kind in ("FiniteSet", "PartialProblem", "SuppFuncAtom"):
            raise ValueError(
                f"{kind} is not supported: write it with continuous variables and constraints"
            )
        if kind == "perspective":
            return cp.perspective(*self.copy([node.f, node.args[0], node.f_recession]))
        args = [self.copy(arg, in_objective and isinstance(node, AffAtom)) for arg in node.args]
        if kind == "QuadForm":
            return _quadratic(args[0], args[1].value, in_objective)
        data = node.get_data() or []
        if kind == "PowCone3DApprox":
            node = cp.PowCone3D(*node.args, node.alpha).set_label(node.label)
        if kind == "PowerApprox" and isinstance(data[0], cp.Expression):
            copy = cp.power(args[0], float(self.copy(data[0]).value), data[1])
        elif any(isinstance(item, cp.Expression) for item in data):
            copy = type(node)(*args, *self.copy(data))
        else:
            copy = node.copy(args)
        if isinstance(node, cp.Constraint):
            copy.constr_id = get_id()
            if label := getattr(node, "label", None):
                copy.label = label
        # CVXPY rounds an exponent to a fraction, by default. Power cones take it as it is.
        if kind.endswith("Approx") and getattr(copy, "approx_error", 0.0) > EPSILON:
            exact = type(copy).__mro__[1]
            return exact(*args, *copy.get_data())
        return copy


def _quadratic(x: Any, P: Any, in_objective: bool) -> Any:
    """x'Px. CVXPY takes `psd_wrap` on trust, and drops small pivots from a factor of P."""
    diagonal = P.diagonal()
    if diagonal.max() <= 0 and diagonal.any():
        return -_quadratic(x, -P, in_objective)
    root = np.sqrt(np.where(diagonal != 0, np.abs(diagonal), np.abs(diagonal).max() or 1.0))
    P = (P + P.T) / 2
    unit = sp.diags_array(1 / root) @ P @ sp.diags_array(1 / root)
    # Rounding each entry, or a factorisation, moves an eigenvalue by this much.
    noise = (len(root) + 2) * EPSILON * abs(unit).sum(axis=1).max()
    if in_objective and sp.issparse(P) and _is_definite(unit + noise * sp.eye_array(len(root))):
        return cp.quad_form(x, P, assume_PSD=True)
    values, vectors = np.linalg.eigh(dense(unit))
    if values[0] < -noise:
        raise ValueError(
            f"a quad_form is not convex: its matrix, scaled to a unit diagonal, has the eigenvalue "
            f"{values[0]:.3g}. Write it as sum_squares of a factor"
        )
    if in_objective:
        return cp.quad_form(x, P, assume_PSD=True)
    kept = values > min(noise, len(root) * EPSILON)
    factor: Array = (vectors * np.sqrt(kept * np.abs(values)))[:, kept | ~kept.any()].T * root
    return cp.sum_squares(factor @ cp.vec(x, order="F"))


def _is_definite(matrix: Matrix) -> bool:
    try:
        factors = sparse_ldl(matrix)
    except RuntimeError:
        return False
    return bool((factors.U.diagonal() > 0).all() and (factors.perm_r == factors.perm_c).all())
