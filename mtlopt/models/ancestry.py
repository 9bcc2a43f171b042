"""From fitted tasks to the models above them: the shared part, and a tree's inner nodes."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.linalg.couplings import DenseKernel, TreeKernel
from mtlopt.linalg.graphs import SymmetricFactor
from mtlopt.machines.model import KernelModel, SplitKernelModel
from mtlopt.models.base import Ancestors
from mtlopt.models.linear_model import LinearModel


def bare_schema(n_nodes: int, n_features: int) -> Schema:
    """Of a model that is handed features and positions, and never raw samples or labels."""
    return Schema(tuple(range(n_nodes)), n_features)


def node_names(nodes: Iterable[Any]) -> tuple[Any, ...]:
    """Only integers and text can name a task, so other nodes go unnamed."""
    return tuple(
        int(node) if isinstance(node, numbers.Integral) else node if isinstance(node, str) else None
        for node in nodes
    )


def inner_values(parent: Array, weight: Array, values: Array, *, tied: bool) -> Array:
    """The inner nodes' columns z that minimise `sum_u weight_u |z_u - z_parent(u)|^2`.

    The tasks are the first nodes, and have the columns `values`. If `tied`, the root's parent is 0.
    """
    size, T = len(parent), values.shape[-1]
    weight = np.where(tied | (parent >= 0), weight, 0.0)
    if size == T + 1 and (parent[:T] == T).all():  # a star, which needs no sparse solve
        return (values @ weight[:T] / weight.sum())[..., None]
    if size == T:
        return values[..., :0]
    children = np.flatnonzero(parent >= 0)
    links = sp.csr_array((np.ones(len(children)), (children, parent[children])), (size, size))
    differences = sp.eye_array(size) - links
    energy = sp.csr_array(differences.T @ sp.diags_array(weight) @ differences)
    return SymmetricFactor(energy[T:, T:]).solve(-(energy[T:, :T] @ values.T)).T


def average_of(model: LinearModel | KernelModel, shares: Array) -> Ancestors:
    """The mean of the tasks' functions, in those shares."""
    intercept = model.intercept @ shares[:, None]
    if isinstance(model, LinearModel):
        schema = bare_schema(1, len(model.weights))
        mean = LinearModel(schema, model.weights @ shares[:, None], intercept)
        return Ancestors(mean, is_average=True)
    coefficients = model.coefficients @ (model.task_kernel @ shares[:, None])
    schema, alone = bare_schema(1, model.schema.n_features), DenseKernel(1, np.ones((1, 1)))
    expansion = KernelModel(schema, model.kernel, model.anchors, coefficients, alone, intercept)
    return Ancestors(expansion, is_average=True)


def tree_above(
    model: LinearModel | KernelModel, tree: TreeKernel, inner: Iterable[Any], *, free_bias: bool
) -> Ancestors:
    """A kernel machine's function at each node of its tree, whose root is the shared function."""
    size, root = len(tree.parent), int(tree.parent.argmin())
    names, intercept = _nodes(model, tree, inner, free_bias)
    if isinstance(model, LinearModel):
        first = min(root, tree.n_tasks)  # the tasks need no copy, unless one is the root
        schema, W = bare_schema(size - first, len(model.weights)), _at_nodes(tree, model.weights)
        nodes = LinearModel(schema, W[:, first:].copy(), intercept[first:])
        return Ancestors(nodes, names[first:], root - first)
    # An inner node is a task with no examples of its own.
    own = sp.csr_array(model.coefficients)
    coefficients = sp.csr_array((own.data, own.indices, own.indptr), (own.shape[0], size))
    schema, whole = bare_schema(size, model.schema.n_features), replace(tree, n_tasks=size)
    expansion = KernelModel(schema, model.kernel, model.anchors, coefficients, whole, intercept)
    return Ancestors(expansion, names, root)


def split_above(
    model: SplitKernelModel,
    tree: TreeKernel,
    inner: Iterable[Any],
    hub: Array,
    coefficients: Matrix,
    *,
    free_bias: bool,
) -> Ancestors:
    """The same for a split model, given the hub and the coefficients of every node."""
    root, (names, intercept) = int(tree.parent.argmin()), _nodes(model, tree, inner, free_bias)
    first = min(root, tree.n_tasks)
    schema, own = bare_schema(len(hub) - first, model.schema.n_features), coefficients[:, first:]
    nodes = SplitKernelModel(
        schema, model.upper, hub[first:], model.anchors, own, intercept[first:]
    )
    return Ancestors(nodes, names[first:], root - first)


def _nodes(
    model: Any, tree: TreeKernel, inner: Iterable[Any], free_bias: bool
) -> tuple[tuple[Any, ...], Array]:
    """Each node's name and bias. A free bias is one number, and a penalised one a coefficient."""
    names = (None,) * tree.n_tasks + node_names(inner)
    if free_bias:
        return names, np.full(len(tree.parent), model.intercept[0])
    return names, _at_nodes(tree, model.intercept)


def _at_nodes(tree: TreeKernel, values: Array) -> Array:
    above = inner_values(tree.parent, 1 / tree.variance, values, tied=True)
    return np.concatenate([values, above], axis=-1)
