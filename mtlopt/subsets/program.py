"""Choosing k features: the regression and the criterion of CIP."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mtlopt.arrays import Array
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method, by_name
from mtlopt.core.program import Program, Session, only
from mtlopt.core.table import Entry, Table
from mtlopt.data.schema import Schema
from mtlopt.subsets.check import Supports, check
from mtlopt.subsets.form import Form, Handle, RawFeatures
from mtlopt.subsets.labels import checked_support
from mtlopt.subsets.model import SelectionModel, selection_of
from mtlopt.subsets.repair import refit

if TYPE_CHECKING:
    import cvxpy as cp


class Selection(Program[Form, Array]):
    """A method proposes supports, as indices."""

    family = "subset"

    def __init__(self, form: Form, schema: Schema, raw: RawFeatures | None = None) -> None:
        self.form, self.schema, self.raw = form, schema, raw

    def session(self, tol: float) -> Session[Form, Array]:
        supports: Supports | None = None
        judged, own = None, Evidence()

        def begin(most_work: float) -> tuple[Form, Handle]:
            nonlocal supports
            supports = Supports(self.form, most_work)
            return detached(supports.form), supports.steering()

        def judge(proposal: Array) -> Evidence:
            nonlocal judged, own
            support = checked_support(proposal, self.form.n_features)
            if judged != support.tolist():  # A search proposes one support many times over.
                judged, own = support.tolist(), self.refitted(support)
            return own if supports is None else supports.improved(own)

        return Session(replace(detached(self.form), begin=begin), judge)

    def refitted(self, support: Array) -> Evidence:
        """What the best point on some distinct features proves."""
        if not self.form.admits(support):
            return Evidence()
        _, support, rows, residual = refit(detached(self.form), support)
        return check(self.form, support, rows, residual)

    def refitted_objective(self, support: ArrayLike) -> float:
        """The least objective on anyone's support (indices or a mask); inf if it is infeasible."""
        return self.refitted(checked_support(support, self.form.n_features)).objective

    def judge_answer(self, values: Mapping[str, ArrayLike]) -> Evidence:
        return self.refitted(checked_support(only(values, "support"), self.form.n_features))

    def methods(self) -> Mapping[str, Method[Form, Array]]:
        from mtlopt.subsets.methods.padm import PADM
        from mtlopt.subsets.methods.search import SEARCH
        from mtlopt.subsets.reference import REFERENCE

        return by_name(SEARCH, PADM, REFERENCE)

    def auto(self) -> Method[Form, Array]:
        reason = "forward selection, swaps, then branch and bound within a budget"
        return Table((Entry(self.methods()["search"], lambda form: reason),)).method(self.form)

    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        support, rows = point["support"].copy(), point["rows"]
        if self.form.kind == "criterion":
            return {"support": support}
        W = np.zeros((self.form.n_features, rows.shape[1]))
        W[support] = rows
        return {"W": W, "support": support}

    def certified(self) -> tuple[object, ...]:
        return self.form, self.raw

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
