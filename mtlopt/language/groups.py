"""The group lasso over groups of features."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.function import Function
from mtlopt.functions.groups import GroupNorms
from mtlopt.language.affine_maps import lowered
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.penalty import Penalty, checked_weights
from mtlopt.linalg.affine import Affine


class group_sparse(Penalty):
    """The sum over groups of `|W[group, :]|_F`. Groups may overlap, and need not cover.

    Args:
        block: What is penalised.
        groups: Lists of zero-based feature indices.
        weights: A multiplier for each group.
        name: The term's name.
    """

    symbol = r"\sum_g \|(%)_g\|_F"
    degree = 1
    _is_norm = True

    def __init__(
        self,
        block: Expression,
        groups: Iterable[Iterable[int]],
        weights: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(block, name=name)
        self.groups = [_checked_group(group) for group in groups]
        given = np.ones(len(self.groups)) if weights is None else weights
        self.weights = checked_weights(given, f"{self.name}'s weights")
        if self.weights.shape != (len(self.groups),):
            raise ValueError(
                f"{self.name}'s weights must be {len(self.groups)} numbers, one a group"
            )

    def value(self, W: Array) -> float:
        return float(self.weights @ [np.linalg.norm(W[group]) for group in self.groups])

    def cvxpy(self, W: Any) -> Any:
        groups = zip(self.groups, self.weights, strict=True)
        return sum((a * cp.norm(W[group], "fro") for group, a in groups if a), cp.Constant(0.0))

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        """One function for each layer of groups that do not overlap."""
        argument, uncovered = lowered(self._matrix(lowering), lowering), len(self.groups)
        d = argument.shape[0]
        layers: list[Array] = []
        for index, group in enumerate(self.groups):
            if group[-1] >= d:
                raise ValueError(f"groups holds the index {group[-1]}, but there are {d} features")
            if self.weights[index] > 0:
                layer = next((each for each in layers if (each[group] == uncovered).all()), None)
                if layer is None:
                    layers.append(layer := np.full((d, 1), uncovered))
                layer[group] = index
        return [(GroupNorms(layer, np.append(self.weights, 0.0)), argument) for layer in layers]

    def _layout(self) -> Layout:
        return Layout(max((int(g[-1]) for g in self.groups), default=0) + 1, (0, 1, 2))


def _checked_group(group: Iterable[int]) -> Array:
    indices = np.unique(list(group)) if isinstance(group, Iterable) else np.empty(0)
    if not len(indices) or indices.dtype.kind not in "iu" or indices[0] < 0:
        raise ValueError(f"groups must be non-empty lists of feature indices, but holds {group!r}")
    return indices
