"""Training down a task tree, each node after its parent."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array, one_of
from mtlopt.core.problem import Problem, program_of
from mtlopt.core.solution import Solution, Status
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.machines import rmtl
from mtlopt.functions.margins import Hinge
from mtlopt.language.graphs import task_tree
from mtlopt.language.structures import Tree
from mtlopt.linalg.couplings import DenseKernel, TreeKernel
from mtlopt.linalg.kernels import Linear
from mtlopt.machines.form import Machine
from mtlopt.machines.program import MachineProgram
from mtlopt.models.ancestry import bare_schema, node_names
from mtlopt.models.base import Ancestors, Model
from mtlopt.models.path_sum import PathSumModel
from mtlopt.summaries.overview import Overview
from mtlopt.summaries.readable import Readable

_LINEAR = Linear()


@dataclass(frozen=True, eq=False, repr=False)
class TopDownFit(Readable):
    """The result of a sequence of problems. It has no objective or bound as a whole.

    Attributes:
        solutions: For each node with rows under it, the certified fit of its difference from its
            parent. Its "alpha" has an entry for each of those rows' labels, in their order.
        model: What predicts: for each task, the sum of the fits on its path from the root.
    """

    solutions: Mapping[Any, Solution]
    model: Model

    @property
    def gap(self) -> float:
        """The largest gap of any node."""
        return max(solution.gap for solution in self.solutions.values())

    @property
    def status(self) -> Status:
        """The worst status of any node: "optimal" means that every one is proved."""
        statuses = {solution.status for solution in self.solutions.values()}
        return next(s for s in (Status.LIMIT, Status.UNPROVED, Status.OPTIMAL) if s in statuses)

    def predict(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """The user's own class labels, from raw inputs."""
        return self.model.predict(X, task, unknown)

    def decision_function(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Real-valued scores, from raw inputs."""
        return self.model.decision_function(X, task, unknown)

    def coefficients(self) -> Any:
        """A DataFrame of features x tasks, by name and in raw units."""
        return self.model.coefficients()

    def overview(self) -> Overview:
        overview = self.model.overview()
        status = f"{self.status}: largest gap {self.gap:.1e}"
        return replace(overview, facts={"status": status, **overview.facts})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `mtlopt.load` opens."""
        from mtlopt.models.storage import save

        save(self.model, path)

    def __repr__(self) -> str:
        return f"TopDownFit({self.status}, {len(self.solutions)} nodes, largest gap={self.gap:.1e})"


def top_down_tree(
    data: Tasks,
    structure: Tree,
    C: float = 1.0,
    kernel: Any = _LINEAR,
    bias: str = "penalized",
    **solve_options: Any,
) -> TopDownFit:
    """Train an SVM at each node of a tree, regularised toward its already trained parent.

    Node u minimises lam a_u |w_u - w_parent(u)|^2 / 2 + C sum_i max(0, 1 - y_i f_u(x_i)) over the
    rows of all tasks under it; the root has |w|^2 / 2 instead. This is a sequence of problems, so
    it is solved at once and returns no `Problem`. For the joint optimum, give `rmtl` the same tree.

    Args:
        data: Tasks with two classes.
        structure: A `Tree(tree, lam)`.
        C: The weight of the loss. Sample weights multiply it.
        kernel: As for `frmtl`.
        bias: "penalized" or "none".
        **solve_options: Passed to each node's `solve`, such as `tol` or `method`.
    """
    if not isinstance(structure, Tree):
        raise ValueError(f"structure must be a Tree(tree, lam), not a {type(structure).__name__}")
    joint = program_of(
        rmtl(data, C, kernel, structure, one_of(bias, "bias", ["penalized", "none"]))
    )
    examples, tree = joint.form.examples, joint.form.examples.task_kernel
    assert isinstance(tree, TreeKernel)
    names = task_tree(structure.tree, data.names).nodes
    tasks_under = tree.factors()[0].T.tocsr()
    nodes_under = replace(tree, n_tasks=len(names)).factors()[0].T.tocsr()
    rows_of = dict(examples.by_task())
    scores, solutions, steps, served, reached = np.zeros(len(examples)), {}, [], [], []
    for node in np.concatenate(tree.levels):
        tasks = tasks_under.indices[tasks_under.indptr[node] : tasks_under.indptr[node + 1]]
        if not (groups := [rows_of[task] for task in tasks if task in rows_of]):
            continue
        rows = np.sort(np.concatenate(groups))
        pooled = _pooled(joint, rows, scores[rows], names[node], float(tree.variance[node]))
        solution = solutions[names[node]] = Problem(pooled).solve(**solve_options)
        assert solution.model is not None
        # The children need only make up the margin that this node leaves short.
        scores[rows] += solution.model.scores(examples.inputs(rows), pooled.form.examples.task)
        steps.append(replace(solution.model, fit_info=None, certificate=None))
        served.append(tasks)
        reached.append(nodes_under.indices[nodes_under.indptr[node] : nodes_under.indptr[node + 1]])
    nodes = PathSumModel(bare_schema(len(names), data.n_features), tuple(steps), tuple(reached))
    inner = (None,) * data.n_tasks + node_names(names[data.n_tasks :])
    above = Ancestors(nodes, inner, int(tree.parent.argmin()))
    fit_info = replace(joint.fit_info(), formula=None)
    model = PathSumModel(
        data.schema, tuple(steps), tuple(served), joint.classes, ancestors=above, fit_info=fit_info
    )
    return TopDownFit(solutions, model)


def _pooled(
    joint: MachineProgram, rows: Array, offset: Array, name: Any, variance: float
) -> MachineProgram:
    """Some examples as one task, whose penalty is |w|^2 / (2 variance)."""
    form, n = joint.form, len(rows)
    M, signs = np.array([[variance]]), form.signs[rows]
    point, task = form.examples.point[rows], np.zeros(n, dtype=np.intp)
    examples = replace(
        form.examples, task_kernel=DenseKernel(1, M), point=point, task=task, shared=False
    )
    loss = Hinge(signs, weights=form.loss.weights[rows])
    pooled = Machine(examples, loss, offset, signs, np.arange(n), (n,))
    schema = replace(joint.schema, names=(str(name),), shared=False)
    return replace(joint, form=pooled, schema=schema, structure=M)
