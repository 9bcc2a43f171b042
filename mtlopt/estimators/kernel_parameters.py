"""Kernels and task structures from plain parameters, with defaults that suit the data."""

from dataclasses import replace
from typing import Any

from mtlopt.arrays import Array, Matrix, one_of
from mtlopt.formulations.defaults import default_star, total_variance
from mtlopt.language.structures import Graph, Star, Tree
from mtlopt.linalg.kernels import RBF, Linear, Polynomial, Precomputed


def kernel_for(
    X: Matrix,
    sample_weight: Array,
    kernel: Any,
    gamma: float | None,
    degree: int,
    scale: float = 1.0,
) -> Any:
    """A kernel by name. The default gamma is `scale` over the sum of the columns' variances."""
    if isinstance(kernel, Precomputed):
        raise ValueError("a precomputed kernel has no feature columns: use the formulation itself")
    if not isinstance(kernel, str):
        return kernel
    if one_of(kernel, "kernel", ("rbf", "linear", "poly")) == "linear":
        return Linear()
    if gamma is None:
        gamma = scale / total_variance(X, sample_weight)
    return RBF(gamma) if kernel == "rbf" else Polynomial(degree, gamma)


def structure_for(structure: Any, lam: float | None, n_tasks: int) -> Any:
    """A structure at strength `lam`; by default a star."""
    if structure is None:
        structure = default_star(n_tasks)
    elif hasattr(structure, "is_directed"):
        structure = Tree(structure) if structure.is_directed() else Graph(structure)
    if lam is None:
        return structure
    if not isinstance(structure, Star | Tree | Graph):
        raise ValueError("lam applies to a star, a tree or a graph, but structure is a matrix")
    return replace(structure, lam=lam)


def linear_structure(structure: Any) -> Any:
    """A structure as the linear models take it: by default a star, of strength 1."""
    return structure_for(structure, None, 1)


def tasks_in(structure: Any) -> list[Any]:
    """The tasks that a structure declares: a graph's nodes, or a tree's leaves."""
    structure = linear_structure(structure)
    if isinstance(structure, Tree):
        return [node for node, children in structure.tree.out_degree if not children]
    return list(structure.graph) if isinstance(structure, Graph) else []
