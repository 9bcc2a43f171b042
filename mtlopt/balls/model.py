"""Enclosing balls as novelty detectors: a score is positive inside, and the label there is +1."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.balls.algebra.clouds import center_products, row_blocks, shift_full_columns
from mtlopt.data.schema import Schema
from mtlopt.linalg.kernels import Kernel, squared_norms
from mtlopt.models.base import Model
from mtlopt.summaries.overview import Bars, Overview


def _outside_and_inside() -> Array:
    return np.array([-1, 1])


def _threshold(value: float) -> dict[str, str]:
    return {"threshold": f"{value:.7g}"} if value else {}


@dataclass(frozen=True, eq=False)
class EuclideanBallModel(Model):
    """f(x) = squared_radius - |x - center|^2 - threshold."""

    schema: Schema
    center: Array
    squared_radius: float
    classes: Array | None = field(default_factory=_outside_and_inside)
    threshold: float = 0.0

    def scores(self, features: Matrix, task: Array | None) -> Array:
        if sp.issparse(features):
            shifted, origin = shift_full_columns(features)
            center = self.center - origin
            distances = squared_norms(shifted) - 2 * (shifted @ center) + center @ center
        else:
            blocks = row_blocks(len(features), len(self.center))
            distances = np.concatenate([squared_norms(features[b] - self.center) for b in blocks])
        return self.squared_radius - distances - self.threshold

    def own_overview(self) -> Overview:
        facts = {"radius": f"{self.squared_radius**0.5:.7g}", "dimensions": f"{len(self.center):,}"}
        bars = Bars("centre", self.schema.feature_names, self.center)
        return Overview("a ball", facts | _threshold(self.threshold), bars=bars)


@dataclass(frozen=True, eq=False)
class KernelBallModel(Model):
    """f(x) = squared_radius - |phi(x) - c|^2 - threshold; c = sum_i weights[i] phi(anchors[i])."""

    schema: Schema
    kernel: Kernel
    anchors: Matrix
    weights: Array
    squared_center_norm: float
    squared_radius: float
    classes: Array | None = field(default_factory=_outside_and_inside)
    threshold: float = 0.0

    def scores(self, features: Matrix, task: Array | None) -> Array:
        products = center_products(self.kernel, features, self.anchors, self.weights)
        distances = self.kernel.diagonal(features) - 2 * products + self.squared_center_norm
        return self.squared_radius - distances - self.threshold

    def own_overview(self) -> Overview:
        rows = tuple(f"stored row {i}" for i in range(len(self.weights)))
        facts = {"radius": f"{self.squared_radius**0.5:.7g}", "stored rows": f"{len(rows):,}"}
        bars = Bars("share of the centre", rows, self.weights)
        return Overview(
            f"a ball, with {self.kernel!r}", facts | _threshold(self.threshold), bars=bars
        )
