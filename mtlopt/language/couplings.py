"""Penalties that tie tasks together, along a graph or a tree.

Each `value` and `cvxpy` reads the user's networkx graph itself, and shares nothing with the
lowering.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, nonnegative_number
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.function import Function
from mtlopt.functions.groups import NestedNorms
from mtlopt.functions.norms import ColumnNorms
from mtlopt.functions.residuals import Absolute, Square
from mtlopt.language.affine_maps import lowered
from mtlopt.language.expressions import Expression
from mtlopt.language.graphs import checked_graph, checked_tree, task_edges, task_tree
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.penalty import Penalty
from mtlopt.language.terms import Definition, varied
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.graphs import RootedTree
from mtlopt.linalg.maps import RightProduct
from mtlopt.linalg.rounding import Rounded

Lowered = list[tuple[Function, Affine]]


class Coupling(Penalty):
    """W's columns are the problem's tasks; outside one, the graph's nodes or tree's leaves."""

    _tasks: tuple[Any, ...] | None = None

    @property
    def _column(self) -> dict[Any, int]:
        return {task: t for t, task in enumerate(self._tasks or self._layout().tasks)}

    def _argument(self, lowering: Lowering) -> Affine:
        argument, T = lowered(self._matrix(lowering), lowering), len(lowering.layout.tasks)
        if argument.shape[1] != T:
            raise ValueError(
                f"{self.name} needs a column for each of the {T} tasks, but {self.block} has "
                f"shape {argument.shape}"
            )
        return argument

    def _among(self, lowering: Lowering) -> Self:
        return varied(self, _tasks=lowering.layout.tasks)

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        return Penalty._defined_value(self._among(lowering), values, lowering)

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        return Penalty._definition(self._among(lowering), variables, lowering, plain)


class OnGraph(Coupling):
    def __init__(self, block: Expression, graph: Any, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.graph = checked_graph(graph)

    def _layout(self) -> Layout:
        return Layout(3, tuple(self.graph))

    def _differences(self, W: Any) -> tuple[Any, Array]:
        """w_s - w_t as a column for each edge, and the edges' weights."""
        column = self._column
        edges = [
            (column[s], column[t], a) for s, t, a in self.graph.edges(data="weight", default=1)
        ]
        s, t, a = zip(*edges or [(0, 0, 0.0)], strict=True)
        return W[:, list(s)] - W[:, list(t)], np.array(a, dtype=float)

    def _on_edges(self, kind: Any, lowering: Lowering) -> Lowered:
        edges, argument = task_edges(self.graph, lowering.layout.tasks), self._argument(lowering)
        if not len(edges.weight):
            return []
        incidence = edges.incidence(np.ones(len(edges.weight)))
        product = RightProduct(incidence, argument.shape[0], differences=True)
        return [(kind(weights=edges.weight[None]), argument.through(product))]


class graph_smooth(OnGraph):
    """The sum over a networkx graph's edges of `a |w_s - w_t|^2`, with a the edge's `weight`."""

    symbol = r"\sum_{s \sim t} a_{st} \|(%)_s - (%)_t\|^2"
    degree = 2

    def value(self, W: Array) -> float:
        differences, a = self._differences(W)
        return float(np.sum(differences**2 @ a))

    def cvxpy(self, W: Any) -> Any:
        differences, a = self._differences(W)
        return cp.sum_squares(cp.multiply(differences, np.sqrt(a)[None]))

    def _lowered(self, lowering: Lowering) -> Lowered:
        return self._on_edges(Square, lowering)


class graph_fused(OnGraph):
    """The sum over a networkx graph's edges of `a |w_s - w_t|`, with a the edge's `weight`.

    `norm=1` fuses tasks feature by feature; `norm=2` fuses whole tasks.
    """

    degree = 1
    _is_norm = True

    def __init__(
        self, block: Expression, graph: Any, norm: int = 1, *, name: str | None = None
    ) -> None:
        super().__init__(block, graph, name=name)
        if norm not in (1, 2):
            raise ValueError(f"norm must be 1 or 2, not {norm!r}")
        self.norm = norm
        self.symbol = rf"\sum_{{s \sim t}} a_{{st}} \|(%)_s - (%)_t\|_{norm}"

    def value(self, W: Array) -> float:
        differences, a = self._differences(W)
        return float(np.linalg.norm(differences, self.norm, axis=0) @ a)

    def cvxpy(self, W: Any) -> Any:
        differences, a = self._differences(W)
        return cp.norm(differences, self.norm, axis=0) @ a

    def _lowered(self, lowering: Lowering) -> Lowered:
        return self._on_edges(Absolute if self.norm == 1 else ColumnNorms, lowering)


class mean_regularized(Coupling):
    """The sum over tasks of `|w_t - mean w|^2`."""

    symbol = r"\sum_t \|(%)_t - \overline{%}\|^2"
    degree = 2

    def value(self, W: Array) -> float:
        return float(np.sum((W - W.mean(axis=1, keepdims=True)) ** 2))

    def cvxpy(self, W: Any) -> Any:
        return cp.sum_squares(W - cp.mean(W, axis=1, keepdims=True) @ np.ones((1, W.shape[1])))

    def _scalable_cvxpy(self, W: Any) -> Any:
        # The mean is the best centre, and a free one does not couple every pair of tasks.
        return cp.sum_squares(W - cp.Variable((W.shape[0], 1)) @ np.ones((1, W.shape[1])))

    def _lowered(self, lowering: Lowering) -> Lowered:
        argument = lowered(self._matrix(lowering), lowering)
        return _on_tree_edges(
            self.name, argument, RootedTree.star(argument.shape[1]), 0.0, lowering
        )


class OnTree(Coupling):
    def __init__(self, block: Expression, tree: Any, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.tree = checked_tree(tree)

    def _layout(self) -> Layout:
        return Layout(3, tuple(node for node, children in self.tree.out_degree if not children))

    def _upward(self, root_weight: float) -> list[tuple[Any, float]]:
        """Each node with the weight of the edge into it, children before their parents."""
        import networkx as nx

        weight = {u: a for _, u, a in self.tree.edges(data="weight", default=1)}
        return [(u, weight.get(u, root_weight)) for u in nx.topological_sort(self.tree)][::-1]


class tree_smooth(OnTree):
    """`root |w_root|^2` plus the sum over a tree's edges of `a |w_child - w_parent|^2`.

    `tree` is a networkx DiGraph from parent to child. Nodes that are not tasks take the
    weights that make the sum least.
    """

    symbol = r"\sum_u a_u \|(%)_u - (%)_{\mathrm{parent}(u)}\|^2"
    degree = 2

    def __init__(
        self, block: Expression, tree: Any, root: float = 0.0, *, name: str | None = None
    ) -> None:
        super().__init__(block, tree, name=name)
        self.root = nonnegative_number(root, "root")

    def value(self, W: Array) -> float:
        # Eliminating a subtree leaves a precision and a mean for its parent: the Schur complement.
        column, total, messages = self._column, 0.0, dict[Any, Any]()
        for u, a in self._upward(self.root):
            children = [messages[child] for child in self.tree.successors(u)]
            precision = sum(k for k, _ in children)
            if u in column:
                messages[u] = a, W[:, column[u]]
            elif precision:  # the children's precisions add, and then the variances along the edge
                mean = sum(k * w for k, w in children) / precision
                messages[u] = a * precision / (a + precision), mean
            else:
                messages[u] = 0.0, np.zeros(len(W))
            total += sum(k * np.sum((w - messages[u][1]) ** 2) for k, w in children)
        return float(total + messages[u][0] * np.sum(messages[u][1] ** 2))

    def cvxpy(self, W: Any) -> Any:
        nodes, column = self._upward(self.root), self._column
        inner = [u for u, _ in nodes if u not in column]
        column |= {u: len(column) + k for k, u in enumerate(inner)}
        # The last column is the origin, to which the root is tied.
        free = [cp.Variable((W.shape[0], len(inner)))] if inner else []
        every = cp.hstack([W, *free, np.zeros((W.shape[0], 1))])
        above = [column.get(next(self.tree.predecessors(u), None), len(column)) for u, _ in nodes]
        differences = every[:, [column[u] for u, _ in nodes]] - every[:, above]
        return cp.sum_squares(cp.multiply(differences, np.sqrt([[a for _, a in nodes]])))

    def _lowered(self, lowering: Lowering) -> Lowered:
        tree = task_tree(self.tree, lowering.layout.tasks)
        return _on_tree_edges(self.name, self._argument(lowering), tree, self.root, lowering)


class tree_sparse(OnTree):
    """The tree-guided group lasso: over features j and nodes u, `a_u |W[j, tasks under u]|_2`.

    `tree` is a networkx DiGraph from parent to child. a_u is the `weight` of the edge into u:
    1 by default, and for the root.
    """

    symbol = r"\sum_{j,u} a_u \|(%)_{j,u}\|_2"
    degree = 1
    _is_norm = True

    def value(self, W: Array) -> float:
        return float(sum(a * np.linalg.norm(W[:, g], axis=1).sum() for g, a in self._groups()))

    def cvxpy(self, W: Any) -> Any:
        return cp.sum([a * cp.sum(cp.norm(W[:, g], 2, axis=1)) for g, a in self._groups()])

    def _groups(self) -> list[tuple[list[int], float]]:
        column, nodes = self._column, self._upward(1.0)
        under: dict[Any, list[int]] = {}
        for u, _ in nodes:
            below = (t for child in self.tree.successors(u) for t in under[child])
            under[u] = [*below, column[u]] if u in column else [*below]
        return [(under[u], a) for u, a in nodes if under[u] and a]

    def _lowered(self, lowering: Lowering) -> Lowered:
        tasks = lowering.layout.tasks
        return [(NestedNorms(task_tree(self.tree, tasks), len(tasks)), self._argument(lowering))]


def _on_tree_edges(
    name: str, W: Affine, tree: RootedTree, root: float, lowering: Lowering
) -> Lowered:
    """Squared differences along a tree's edges. Its nodes past the tasks are a hidden variable."""
    (d, T), edges = W.shape, tree.edges()
    incidence, weights = edges.incidence(np.ones(len(edges.weight))), edges.weight
    if root:
        to_origin = sp.csr_array(([1.0], ([tree.order[0]], [0])), (edges.n_nodes, 1))
        incidence, weights = (
            sp.hstack([incidence, to_origin], format="csr"),
            np.append(weights, root),
        )
    if not len(weights):
        return []
    argument = W.through(RightProduct(incidence[:T], d, differences=True))
    if edges.n_nodes > T:
        inner = lowering.hidden_variable(f"inner nodes of {name}", (d, edges.n_nodes - T))
        argument += inner.through(RightProduct(incidence[T:], d, differences=True))
    return [(Square(weights=weights[None]), argument)]
