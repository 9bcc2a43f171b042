"""CIP: choosing the features that preserve the correlations between classes."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array, nonnegative_number, one_of, positive_integer
from mtlopt.core.evidence import Evidence
from mtlopt.core.problem import Problem, program_of
from mtlopt.data.schema import Schema
from mtlopt.data.tasks import Tasks
from mtlopt.errors import option
from mtlopt.formulations.registry import formulation
from mtlopt.language import penalties
from mtlopt.language.expressions import Block
from mtlopt.language.losses import squared_loss
from mtlopt.language.penalties import row_sparse
from mtlopt.subsets.form import Regression
from mtlopt.subsets.labels import LabelledFeatures, checked_support
from mtlopt.subsets.methods.forward import ranking
from mtlopt.subsets.model import SelectionModel, selection_of
from mtlopt.subsets.program import Selection
from mtlopt.subsets.proof.convex import Check
from mtlopt.sums.program import Sum


@formulation("selection")
def cip(
    X: Any,
    labels: Any,
    k: int | None = 20,
    lam: float = 0,
    ridge: float = 0.1,
    space: str = "class",
    similarity: Any = None,
) -> Problem:
    """Choose at most k features by regression on the square root of a class similarity.

    Minimises `|AW - B|^2 / 2 + lam sum_j |W[j]| + ridge |W|^2 / 2` over W with at most k non-zero
    rows. Solutions hold "W" and "support". The objective is reconstructed from Wang, Wei and
    Zhang (2017); the ridge, the sample space and the default similarity are our own.

    Args:
        X: The features: dense, sparse or a DataFrame. They are z-scored here.
        labels: A class for each sample, or a 0/1 matrix with a column for each label.
        k: The most features to choose. None leaves the convex l2,1 problem.
        lam: The weight of the rows' norms.
        ridge: The weight of the squared norm. 0 gives the paper's objective, and weak bounds.
        space: "class", the paper's, sees only class means. "sample" also sees how features
            covary within a class.
        similarity: A positive semidefinite matrix over the sorted classes (or the columns of
            `labels`), or a DataFrame indexed by them.
    """
    k = None if k is None else positive_integer(k, "k")
    lam, ridge = nonnegative_number(lam, "lam"), nonnegative_number(ridge, "ridge")
    space = one_of(space, "space", ("class", "sample"))
    data = LabelledFeatures(X, labels, similarity)
    if space == "class":
        _warn_if_binary(data)
    if k is None:
        form = data.regression(space, 1, lam, ridge)
        return Problem(_ConvexSelection(data.schema, replace(form, k=len(form.candidates))))
    form = data.regression(space, k, lam, ridge)
    return Problem(Selection(form, data.schema, data.raw._replace(space=space)))


@formulation("selection")
def cip_criterion(X: Any, labels: Any, k: int = 20, similarity: Any = None) -> Problem:
    """Choose the k features whose class profiles best rebuild a class similarity S.

    Minimises `|S - sum_j a_j a_j'|^2`, the first equation of Wang, Wei and Zhang (2017) as we
    reconstruct it. Solutions hold "support". The arguments are those of `cip`.
    """
    k = positive_integer(k, "k")
    data = LabelledFeatures(X, labels, similarity)
    _warn_if_binary(data)
    return Problem(Selection(data.criterion(k), data.schema, data.raw))


def cip_ranking(problem: Problem, support: Any) -> Array:
    """The indices of all features, best first: the support, then the rest.

    Each part is in forward-selection order, with `lam` ignored. After 300 of the rest, the others
    are ordered by their gain at that point. Constant features come last.

    Args:
        problem: From `cip` with a number k, or from `cip_criterion`.
        support: The chosen features, as indices or a mask.
    """
    program = program_of(problem)
    if program.family != "subset":
        raise ValueError("problem must come from cip with a number k, or from cip_criterion")
    return ranking(program.form, checked_support(support, program.form.n_features))


def class_redundancy(X: Any, labels: Any, support: Any) -> float:
    """The mean of `|a_i'a_j|` over pairs of chosen features; 0 for fewer than two.

    Args:
        X: The features.
        labels: A class for each sample, or a 0/1 matrix.
        support: The chosen features, as indices or a mask.
    """
    profiles = LabelledFeatures(X, labels).profiles.matrix
    chosen = profiles[:, checked_support(support, profiles.shape[1])]
    pairs = np.abs(chosen.T @ chosen)[np.triu_indices(chosen.shape[1], 1)]
    return float(pairs.mean()) if len(pairs) else 0.0


def residual_class_correlation(X: Any, labels: Any, support: Any, similarity: Any = None) -> float:
    """The class similarity that the chosen features leave: the value of `cip_criterion`.

    Args:
        X: The features.
        labels: A class for each sample, or a 0/1 matrix.
        support: The chosen features, as indices or a mask.
        similarity: As in `cip`.
    """
    form = LabelledFeatures(X, labels, similarity).criterion(1)
    return float(np.sum(form.residual(checked_support(support, form.n_features)) ** 2))


def _warn_if_binary(data: LabelledFeatures) -> None:
    if data.is_binary:
        warnings.warn(
            "with two classes, class space has rank 1 and can do no better than ranking features "
            f"by correlation: use cip with {option('space', 'sample')}",
            stacklevel=4,
        )


class _ConvexSelection(Sum):
    """W acts on A and not on raw inputs, so the model to keep is the selection alone."""

    def __init__(self, schema: Schema, form: Regression) -> None:
        W, A, B, lam, ridge = Block("W"), form.design, form.targets.matrix, form.lam, form.ridge
        # B is centred, so a free intercept centres a sparse A without making it dense.
        loss = squared_loss(Tasks(A.matrix, B), W, intercept=A.offset is not None)
        super().__init__([0.5 * loss, lam * row_sparse(W), ridge / 2 * penalties.ridge(W)])
        self._schema, self.check = schema, Check(self.form, form)

    def aliased(self, evidence: Evidence) -> tuple[str, ...]:
        indices = {each.position[0] for each in evidence.aliased}
        return tuple(self._schema.feature_names[j] for j in sorted(indices))

    def uncentred(self) -> None:
        return None

    def model(self, values: Mapping[str, Array]) -> SelectionModel:
        return selection_of(self._schema, values, self.formula())
