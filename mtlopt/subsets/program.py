"""Choosing k features: the regression and the criterion of CIP."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Choice, Method
from mtlopt.core.partition import Handle, Partition
from mtlopt.core.program import Program, Session, only
from mtlopt.data.schema import Schema
from mtlopt.language.classes import RawFeatures, checked_support
from mtlopt.subsets.check import (
    Aliases,
    Searchable,
    check,
    compressed,
    partition_of,
    with_partition,
)
from mtlopt.subsets.form import Form
from mtlopt.subsets.model import SelectionModel, selection_of
from mtlopt.subsets.repair import refit

if TYPE_CHECKING:
    import cvxpy as cp


class Selection(Program):
    """A method proposes supports, as indices."""

    family = "subset"
    form: Form

    def __init__(self, form: Form, schema: Schema, raw: RawFeatures | None = None) -> None:
        self.form, self.schema, self.raw = form, schema, raw

    def session(self, tol: float) -> Session:
        partition: Partition | None = None
        aliases: Aliases = {}
        judged, own = None, Evidence()

        def begin(most_work: float) -> tuple[Form, Handle]:
            nonlocal partition
            searched = compressed(self.form, most_work)
            partition = partition_of(searched, aliases)
            return detached(searched), partition.handle()

        def judge(proposal: Any) -> Evidence:
            nonlocal judged, own
            support = checked_support(proposal, self.form.n_features)
            if judged != support.tolist():  # A search proposes one support many times over.
                judged, own = support.tolist(), self.refitted(support)
            return own if partition is None else with_partition(self.form, own, partition, aliases)

        return Session(Searchable(detached(self.form), begin), judge)

    def refitted(self, support: Array) -> Evidence:
        """What the best point on some distinct features proves."""
        if not self.form.admits(support):
            return Evidence()
        _, support, rows, residual = refit(detached(self.form), support)
        return check(self.form, support, rows, residual)

    def refitted_objective(self, support: Any) -> float:
        """The least objective on anyone's support (indices or a mask); inf if it is infeasible."""
        return self.refitted(checked_support(support, self.form.n_features)).objective

    def judge_answer(self, values: Mapping[str, Any]) -> Evidence:
        return self.refitted(checked_support(only(values, "support"), self.form.n_features))

    def methods(self) -> Mapping[str, Method]:
        from mtlopt.subsets.methods.padm import PADM
        from mtlopt.subsets.methods.search import SEARCH
        from mtlopt.subsets.reference import REFERENCE

        return {"search": SEARCH, "padm": PADM, "reference": REFERENCE}

    def choose(self) -> Choice:
        return Choice("search", "forward selection, swaps, then branch and bound within a budget")

    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        support, rows = point["support"].copy(), point["rows"]
        if self.form.kind == "criterion":
            return {"support": support}
        W = np.zeros((self.form.n_features, rows.shape[1]))
        W[support] = rows
        return {"W": W, "support": support}

    def aliased(self, evidence: Evidence) -> tuple[str, ...]:
        names = self.schema.feature_names if evidence.aliased else ()
        return tuple(names[each.position[0]] for each in evidence.aliased)

    def model(self, values: Mapping[str, Array]) -> SelectionModel:
        return selection_of(self.schema, values, self.formula())

    def to_cvxpy(self) -> "cp.Problem":
        from mtlopt.subsets.reference import mixed_integer_model

        return mixed_integer_model(self.form)

    def formula(self) -> str:
        if self.form.kind == "criterion":
            return f"|S - sum_(j in J) a_j a_j'|^2 over sets J of {self.form.k} features"
        terms = self._terms("|A W - B|^2 / 2", "{:g} * row_sparse(W)", "{:g} * ridge(W)")
        return f"{terms} with at most {self.form.k} non-zero rows"

    def latex(self) -> str:
        if self.form.kind == "criterion":
            residual = r"\Big\|S - \sum_{j \in J} a_j a_j^\top\Big\|_F^2"
            return rf"{residual} \quad \text{{s.t. }} |J| = {self.form.k}"
        terms = self._terms(r"\tfrac12\|AW - B\|_F^2", r"{:g}\,\|W\|_{{2,1}}", r"{:g}\,\|W\|_F^2")
        return rf"{terms} \quad \text{{s.t. }} \|W\|_{{2,0}} \le {self.form.k}"

    def _terms(self, loss: str, rows: str, ridge: str) -> str:
        assert self.form.kind == "regression"
        penalties = [(rows, self.form.lam), (ridge, self.form.ridge / 2)]
        return " + ".join([loss, *(text.format(weight) for text, weight in penalties if weight)])
