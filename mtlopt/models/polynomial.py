"""A polynomial for each task."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.data.schema import Schema
from mtlopt.machines.algebra.monomials import monomial_values
from mtlopt.models.base import Model
from mtlopt.models.linear_model import LinearModel
from mtlopt.summaries.overview import Overview
from mtlopt.threads import spans

_BLOCK_ENTRIES = 1 << 18


@dataclass(frozen=True, eq=False)
class PolynomialModel(Model):
    """f(x, t) = sum_m weights[m, t] prod_j x_j^exponents[m, j] + intercept[t].

    It is a polynomial kernel's model where an expansion in the kernel's values would cancel.
    """

    schema: Schema
    exponents: Array
    weights: Array
    intercept: Array
    classes: Array | None = None

    @classmethod
    def of(cls, linear: Model, schema: Schema, exponents: Array) -> Self:
        """From a linear model of the monomials."""
        assert isinstance(linear, LinearModel)
        return cls(schema, exponents, linear.weights, linear.intercept, linear.classes)

    def scores(self, features: Matrix, task: Array | None) -> Array:
        linear, n = LinearModel(self.schema, self.weights, self.intercept), features.shape[0]
        scores = np.empty((n, len(self.intercept)) if task is None else n)
        used = np.flatnonzero(self.exponents.any(axis=0))
        for rows in spans(n, max(_BLOCK_ENTRIES // max(len(self.exponents), 1), 1)):
            values = monomial_values(dense(features[rows][:, used]), self.exponents[:, used])
            scores[rows] = linear.scores(values, None if task is None else task[rows])
        return scores

    def own_overview(self) -> Overview:
        kind = f"a polynomial of degree {self.exponents.sum(axis=1).max(initial=0)}"
        return Overview(kind, {"monomials": f"{len(self.exponents):,}"}, self.schema.names)
