"""Joins a machine to its repair, its check, its methods and the model that predicts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_floats, positive_number
from mtlopt.core.cvxpy_backends import ReferenceSettings
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method, by_name
from mtlopt.core.program import Program, Session, only
from mtlopt.data.moments import column_moments
from mtlopt.data.schema import Schema
from mtlopt.data.tasks import Tasks, require_room
from mtlopt.language.structures import Tree, task_kernel, task_root
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.linalg.kernels import as_kernel
from mtlopt.linalg.semidefinite import check_kernel
from mtlopt.linalg.tiles import threads_for
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.split import Split
from mtlopt.machines.check import Check, Scalars
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.auto import AUTO, METHODS
from mtlopt.machines.methods.kinks import OneKinkEach
from mtlopt.machines.model import KernelModel, PolynomialModel, SplitKernelModel
from mtlopt.machines.reference import in_user_units, reference
from mtlopt.machines.repair import Repair
from mtlopt.models.ancestry import average_of, bare_schema, split_above, tree_above
from mtlopt.models.base import Ancestors, Model
from mtlopt.models.fit_info import FitInfo
from mtlopt.models.linear_model import LinearModel
from mtlopt.models.linked import linked

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(eq=False)
class MachineProgram(Program[Machine, Proposal]):
    """A machine, with what the user knows it by.

    Attributes:
        structure: As the user gave it.
        classes: The two labels; None for a regression.
        written: The loss's part of the objective, in plain text and in LaTeX.
        link: From scores to predictions, by name, where they differ.
        loss_name: That of the loss's class, by which a model knows that its scores are log odds.
        tau: Each task's quantile, under that loss.
    """

    form: Machine
    schema: Schema
    structure: Any
    classes: Array | None
    written: tuple[str, str]
    link: str | None = None
    loss_name: str | None = None
    tau: Array | None = None

    family = "machine"

    def session(self, tol: float) -> Session[Machine, Proposal]:
        form, examples = self.form, self.form.examples
        examples.threads = threads_for(examples.kernel)
        # What is costly is computed now, so that the copies share it.
        _ = examples.rough_diagonal, form.conditioning if examples.is_linear else None
        check, repair = Check(form, tol), Repair(detached(form), tol)
        return Session(
            detached(form), lambda proposal: check(repair(proposal), repair.best_scalars)
        )

    def judge(self, proposal: Proposal) -> Evidence:
        return self.session(0.0).judge(proposal)

    def judge_answer(self, values: Mapping[str, Any]) -> Evidence:
        """Of the model that alpha implies. To rescale it would hide a wrong constant."""
        repair = Repair(detached(self.form))

        def unscaled(scores: Array, radius: Array, penalty: float) -> Scalars:
            if self.form.learns_margin:  # FrMTL's alpha has no scale
                return repair.best_scalars(scores, radius, penalty)
            return Scalars(1.0, self.form.level + repair.best_bias(scores))

        return Check(self.form)(repair(Proposal(self.read_alpha(only(values, "alpha")))), unscaled)

    def read_alpha(self, alpha: Any) -> Array:
        """Anyone's alpha, shaped like y, as the dual point x."""
        values = as_floats(alpha, "alpha")
        if values.shape != self.form.shape:
            raise ValueError(f"alpha has shape {values.shape}, but y has {self.form.shape}")
        return self.form.signs * values.ravel()[self.form.slot]

    def task_root(self) -> Matrix:
        return task_root(self.structure, self.schema.names)

    def methods(self) -> Mapping[str, Method[Machine, Proposal]]:
        by_definition = partial(reference, self.task_root)
        fast = map(OneKinkEach.around, METHODS.values())
        return by_name(Method("reference", by_definition, settings=ReferenceSettings), *fast)

    def auto(self) -> Method[Machine, Proposal]:
        return OneKinkEach.around(AUTO.method(self.form))

    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        values = {name: np.array(array) for name, array in point.items() if name != "dual"}
        if "coefficients" in values and not values.keys() & {"pivots", "monomials"}:
            values["coefficients"] = self.form.in_user_order(values["coefficients"])
        if "block_coefficients" in values:
            values["block_coefficients"] = self.form.in_user_order(values["block_coefficients"])
        alpha = values["alpha"] = self.form.alpha(point["dual"])
        return values | {"support": np.flatnonzero(alpha.reshape(len(alpha), -1).any(axis=1))}

    def model(self, values: Mapping[str, Array]) -> Model:
        if "exact_nodes" in values:
            return self._finished(*self._split_model(values))
        fitted = self._scorer(values)
        scorer: Model = fitted
        ancestors = self._ancestors(fitted)
        if (exponents := values.get("monomials")) is not None:
            scorer = PolynomialModel.of(fitted, self.schema, exponents)
            if ancestors is not None:
                schema = bare_schema(len(ancestors.model.schema.names), self.schema.n_features)
                above = PolynomialModel.of(ancestors.model, schema, exponents)
                ancestors = replace(ancestors, model=above)
        return self._finished(scorer, ancestors)

    def _finished(self, scorer: Model, ancestors: Ancestors | None) -> Model:
        scorer = replace(scorer, ancestors=ancestors, fit_info=self.fit_info())
        if self.link is None:
            return scorer
        return linked(scorer, (self.link,) * len(self.schema.names))

    def fit_info(self) -> FitInfo:
        e = self.form.examples
        idle = np.flatnonzero(np.bincount(e.task, minlength=e.n_tasks) == 0)
        losses = (self.loss_name,) if self.loss_name else ()
        fit_info = FitInfo(self.formula(), losses, idle=tuple(idle.tolist()), tau=self.tau)
        if not e.is_linear:
            return fit_info
        weights = np.bincount(e.point, self.form.loss.weights, e.X.shape[0])
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        means, spreads = column_moments(e.X if weights.all() else e.X[rows], weights[rows])
        return replace(fit_info, means=means, spreads=spreads)

    def _ancestors(self, scorer: LinearModel | KernelModel) -> Ancestors | None:
        e = self.form.examples
        if not isinstance(tree := e.task_kernel, TreeKernel):
            has_rows = np.bincount(e.task, minlength=e.n_tasks) > 0
            return None if e.n_tasks == 1 else average_of(scorer, has_rows / has_rows.sum())
        return tree_above(scorer, detached(tree), self._inner(), free_bias=self.form.free_bias)

    def _inner(self) -> list[Any]:
        """The tree's nodes that are not tasks."""
        tasks = set(self.schema.names)
        nodes = self.structure.tree if isinstance(self.structure, Tree) else [None]
        return [node for node in nodes if node not in tasks]

    def _split_model(self, values: Mapping[str, Array]) -> tuple[SplitKernelModel, Ancestors]:
        e, d = self.form.examples, self.schema.n_features
        split = Split(e, values["exact_nodes"])
        hubs, pivots = split.upper.task_kernel, e.kernel.anchors(e.X, values["pivots"])
        schema, zeros = bare_schema(hubs.n_tasks, d), np.zeros(hubs.n_tasks)
        upper = KernelModel(schema, e.kernel, pivots, values["coefficients"], hubs, zeros)
        points, merged = e.merged(values["block_coefficients"].ravel()[self.form.slot])
        at_nodes, anchors = sp.csc_array(merged @ split.coupling.T), e.kernel.anchors(e.X, points)
        T, hub = e.n_tasks, split.hub
        model = SplitKernelModel(
            self.schema, upper, hub[:T], anchors, at_nodes[:, :T], values["b"], self.classes
        )
        tree, free_bias = split.tree, self.form.free_bias
        return model, split_above(model, tree, self._inner(), hub, at_nodes, free_bias=free_bias)

    def _scorer(self, values: Mapping[str, Array]) -> LinearModel | KernelModel:
        e = self.form.examples
        if "W" in values or "monomials" in values:
            weights = values["W" if "W" in values else "coefficients"]
            return LinearModel(self.schema, weights, values["b"], self.classes)
        if "pivots" in values:
            points, coefficients = values["pivots"], values["coefficients"]
        else:
            points, coefficients = e.merged(values["coefficients"].ravel()[self.form.slot])
        anchors, M = e.kernel.anchors(e.X, points), detached(e.task_kernel)
        return KernelModel(
            self.schema, e.kernel, anchors, coefficients, M, values["b"], self.classes
        )

    def to_cvxpy(self) -> "cp.Problem":
        return in_user_units(self.task_root, self.form)

    def formula(self) -> str:
        return f"Omega(w) {self.written[0]}"

    def latex(self) -> str:
        return rf"\Omega(w) {self.written[1]}"


def examples_of(
    data: Tasks, C: float, kernel: Any, structure: Any, bias: str
) -> tuple[Examples, Array, Array]:
    """An example for each observed label of positive weight; its place in y; and its cost."""
    if not isinstance(data, Tasks):
        raise ValueError(f"data must be a Tasks, not a {type(data).__name__}")
    if data.survey is not None:
        raise ValueError(
            "a kernel machine needs the rows in memory, since a kernel joins every pair of them "
            "and its model keeps them: on Dask, use a linear formulation such as mean_regularized"
        )
    if data.summarized:
        raise ValueError("data holds summed statistics only, and a kernel machine needs the rows")
    require_room(data)
    C, kernel = positive_number(C, "C"), as_kernel(kernel)
    coupling = task_kernel(structure, data.names)
    check_kernel(kernel, data.X)
    slot = np.flatnonzero((data.observed.T * data.sample_weight).T)
    if not len(slot):
        raise ValueError("sample_weight is zero for every row that has a label")
    point, task = np.divmod(slot, data.n_tasks) if data.task is None else (slot, data.task[slot])
    constant = float(bias == "penalized")
    examples = Examples(data.X, kernel, coupling, constant, point, task, data.shared)
    return examples, slot, C * data.sample_weight[point]
