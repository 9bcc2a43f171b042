"""What a block's rows and columns are, and what terms declare as they are lowered to the form."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtlopt.arrays import Array, as_pandas, preview
from mtlopt.data.tasks import Tasks
from mtlopt.functions.function import Shape
from mtlopt.linalg.affine import Affine
from mtlopt.sums.form import Centring

Labels = tuple[tuple[str, ...] | None, ...]


class Layout(NamedTuple):
    """`features` is None where the data named none. `views` has the blocks on other features."""

    n_features: int
    tasks: tuple[Any, ...]
    features: tuple[str, ...] | None = None
    views: tuple[tuple[str, "Layout"], ...] = ()

    def of(self, block: str) -> "Layout":
        return dict(self.views).get(block, self)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_features, len(self.tasks)

    def require_order(self, labels: Labels, name: str) -> None:
        """Arrays count by position, so refuse one whose rows or columns are labelled otherwise."""
        axes = ("features", self.features), ("tasks", tuple(map(str, self.tasks)))
        for given, (axis, own) in zip(labels, axes, strict=False):
            if given and own and given != own:
                raise ValueError(
                    f"the labels of {name} are {preview(given)}, but the {axis} are "
                    f"{preview(own)}: put them in that order, or pass a plain array"
                )


def layout_of_data(data: Tasks) -> Layout:
    return Layout(
        data.n_features, data.names, data.feature_names if data.schema.input_names else None
    )


def labels_of(value: Any) -> Labels:
    """The labels along each axis of a table or series; None along one that only counts from 0."""
    return tuple(
        None if list(axis) == list(range(len(axis))) else tuple(map(str, axis))
        for axis in getattr(as_pandas(value), "axes", ())
    )


@dataclass
class Lowering:
    """The variables of the form being built. `intercepts` names each loss's, by the loss's name."""

    layout: Layout
    intercepts: dict[str, str] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)
    symmetric: set[str] = field(default_factory=set)
    targets: dict[str, Array] = field(default_factory=dict)
    centrings: list[Centring] = field(default_factory=list)

    def variable(self, name: str, shape: Shape) -> Affine:
        if self.shapes.setdefault(name, shape) != shape:
            raise ValueError(f"block {name!r} has two shapes, {self.shapes[name]} and {shape}")
        return Affine.variable(name, shape)

    def hidden_variable(self, name: str, shape: Shape) -> Affine:
        self.hidden.add(name)
        return self.variable(name, shape)
