"""Each built-in function, as a file states it."""

import math
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.certificates.archive import Document, refuse_past
from mtlopt.functions import groups, margins, norms, ordered, residuals, sets
from mtlopt.functions.clustering import Clustering
from mtlopt.functions.counts import NegativeBinomial, Poisson, Tweedie
from mtlopt.functions.cox import Cox
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.linear import Linear
from mtlopt.functions.lp_norms import RowLpNorms, Schatten
from mtlopt.functions.semidefinite import NegLogDet, Semidefinite
from mtlopt.functions.softmax import Softmax
from mtlopt.functions.squared import Exclusive, Power
from mtlopt.language.loss import Loss, counted_rows, counted_targets
from mtlopt.recheck.matrices import MOST_ORDER

# The kind, and the attribute that holds its parameter.
_ENTRYWISE: dict[type, tuple[str, str]] = {
    residuals.Huber: ("huber", "delta"),
    residuals.Quantile: ("quantile", "tau"),
    residuals.Insensitive: ("insensitive", "epsilon"),
    margins.Hinge: ("hinge", "signs"),
    margins.SquaredHinge: ("squared_hinge", "signs"),
    margins.Logistic: ("logistic", "signs"),
    margins.Softplus: ("logistic", "signs"),
    Poisson: ("poisson", "counts"),
}
# The kind, and the attributes that it keeps under their own names.
_PLAIN: dict[type, tuple[str, ...]] = {
    Tweedie: ("tweedie", "weights", "counts", "power"),
    NegativeBinomial: ("negative_binomial", "weights", "counts", "r"),
    residuals.Square: ("square", "weights"),
    residuals.Absolute: ("l1", "weights"),
    norms.RowMaxima: ("row_max", "weights"),
    RowLpNorms: ("row_lp", "weights", "p"),
    norms.Nuclear: ("nuclear",),
    Schatten: ("schatten", "p"),
    ordered.Spectral: ("spectral",),
    ordered.KSupport: ("k_support", "k"),
    ordered.OrderedRows: ("owl", "factors"),
    Exclusive: ("exclusive",),
    Clustering: ("clustering", "k", "eta"),
    Linear: ("linear", "slope"),
    sets.NuclearBall: ("nuclear_ball", "radius"),
    Semidefinite: ("psd",),
    NegLogDet: ("neg_log_det",),
    Softmax: ("softmax", "observed"),
}


def stated(f: Function, shape: Shape, name: str, loss: Loss | None = None) -> Document:
    """`name` is its term's, and `loss` is that term if it is a loss."""
    if f.spectral or isinstance(f, ordered.Spectral | Clustering):
        refuse_past(min(shape), MOST_ORDER, "singular values in one matrix")
    if type(f) in _ENTRYWISE:
        kind, parameter = _ENTRYWISE[type(f)]
        return {"kind": kind, "weights": f.metric, "parameter": getattr(f, parameter)}
    if type(f) in _PLAIN:
        kind, *fields = _PLAIN[type(f)]
        return {"kind": kind} | {field: getattr(f, field) for field in fields}
    if f.relative_error == math.inf:
        cause = f"no upper bound on {name} is proved, as {vars(f)['reason']}"
        raise ValueError(f"there is nothing to certify: {cause}")
    match f:
        case residuals.Refactored():
            plain = {"kind": "square", "weights": f.weights}
            return _approximate(plain, f, f.relative_error, f.constant)
        case norms.RowNorms():
            return _group_l2(np.arange(shape[0])[:, None], f.weights + np.zeros((shape[0], 1)))
        case norms.ColumnNorms():
            return _group_l2(np.arange(shape[1]), f.weights + np.zeros(shape[1]))
        case groups.GroupNorms():
            return _group_l2(f.group, f.factors)
        case groups.ResidualNorms():
            plain = _group_l2(f.group, np.ones(f.group.max() + 1), f.weights)
            return plain if type(f) is groups.ResidualNorms else _approximate(plain, f, 0.0, 0.0)
        case groups.NestedNorms():
            tree = parents_first(f.tree.parent, f.tree.order, f.n_tasks)
            return {"kind": "tree_l2", "factors": f.tree.weight[f.tree.order]} | tree
        case Power(degree=2):
            return {"kind": "squared_norm", "norm": stated(f.norm, shape, name)}
        case Power():
            return {"kind": "norm_power", "norm": stated(f.norm, shape, name), "power": f.degree}
        case sets.Box():
            lower, upper = (np.nan_to_num(end, posinf=0, neginf=0) for end in (f.lower, f.upper))
            ends = {"below": np.isfinite(f.lower), "above": np.isfinite(f.upper)}
            ends = {key: np.asarray(has) for key, has in ends.items()}
            return {"kind": "box", "lower": lower, "upper": upper} | ends
        case Cox() if loss is not None:
            rows = counted_rows(loss)
            risks = {"times": rows.taken(counted_targets(loss)[1]), "weights": rows.weights}
            return {"kind": "cox", "observed": f.observed, "groups": f.groups} | risks
    raise ValueError(
        f"{name} is your own term, and the second checker knows only the built-in ones: write the "
        "problem with those, or as a model for mtlopt.from_cvxpy"
    )


def parents_first(parent: Array, order: Array, n_tasks: int) -> Document:
    """A tree with its nodes numbered in that order. The root is its own parent."""
    place = np.argsort(order)
    return {"parents": np.append(0, place[parent[order[1:]]]), "nodes": place[:n_tasks]}


def _group_l2(labels: Array, factors: Array, weights: Any = 1.0) -> Document:
    return {"kind": "group_l2", "groups": labels, "factors": factors, "weights": weights}


def _approximate(function: Document, f: Any, below: float, constant: float) -> Document:
    errors = {
        "below": below,
        "above": f.relative_error,
        "error": f.absolute,
        "nonnegative": bool(f.nonnegative),
    }
    return {"kind": "approximate", "function": function, "constant": constant} | errors
