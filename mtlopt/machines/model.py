"""What predicts: a kernel expansion for each task, or a polynomial."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.data.schema import Schema
from mtlopt.linalg.couplings import TaskKernel
from mtlopt.linalg.kernels import Kernel, Linear, Precomputed
from mtlopt.linalg.tiles import expansion, sparse_expansion, threads_for
from mtlopt.machines.algebra.monomials import monomial_values
from mtlopt.models.base import Model
from mtlopt.models.linear_model import LinearModel
from mtlopt.summaries.overview import Bars, Overview
from mtlopt.threads import spans

_MOST_PROBES, _MOST_PROFILE_ENTRIES = 1000, 2_000_000
_BLOCK_ENTRIES = 1 << 18


@dataclass(frozen=True, eq=False)
class KernelModel(Model):
    """f(x, t) = k(x, anchors) @ coefficients @ M[:, t] + intercept[t].

    The anchors are the support vectors, or the few pivots of a low-rank model.
    """

    schema: Schema
    kernel: Kernel
    anchors: Matrix
    coefficients: Matrix = field()  # hides the method of that name; `named_weights` remains
    task_kernel: TaskKernel
    intercept: Array
    classes: Array | None = None

    def scores(self, features: Matrix, task: Array | None) -> Array:
        kernel, threads = self.kernel, threads_for(self.kernel)
        scores = expansion(
            kernel, features, task, self.anchors, self.coefficients, self.task_kernel, threads
        )
        return scores + (self.intercept if task is None else self.intercept[task])

    def linear_form(self) -> tuple[Array, Array] | None:
        if not isinstance(self.kernel, Linear):
            return None
        return (self.task_kernel @ dense(self.coefficients.T @ self.anchors)).T, self.intercept

    def own_overview(self) -> Overview:
        facts, names = {"stored rows": f"{self.anchors.shape[0]:,}"}, self.schema.names
        kind, profiles = f"a kernel machine, with {self.kernel!r}", profiles_of(self, self)
        if profiles is not None and len(names) > 1:
            return Overview(kind, facts, names, profiles=profiles)
        sizes = np.asarray(abs(self.coefficients).sum(axis=1)).ravel()
        rows = tuple(f"stored row {i}" for i in range(len(sizes)))
        bars = Bars("size of its coefficients", rows, sizes) if rows else None
        return Overview(kind, facts, names, bars=bars)


@dataclass(frozen=True, eq=False)
class SplitKernelModel(Model):
    """f(x, t) = upper(x, hub[t]) + k(x, anchors) @ coefficients[:, t] + intercept[t].

    `upper` is a low-rank model of a tree's large nodes. The coefficients are sparse, since a task
    has them only on the rows of its own small subtree.
    """

    schema: Schema
    upper: KernelModel
    hub: Array
    anchors: Matrix
    coefficients: Matrix = field()
    intercept: Array
    classes: Array | None = None

    @property
    def kernel(self) -> Kernel:
        return self.upper.kernel

    def scores(self, features: Matrix, task: Array | None) -> Array:
        own = sparse_expansion(self.kernel, features, task, self.anchors, self.coefficients)
        if task is None:
            return own + self.upper.scores(features, None)[:, self.hub] + self.intercept
        return own + self.upper.scores(features, self.hub[task]) + self.intercept[task]

    def own_overview(self) -> Overview:
        facts = {"stored rows": f"{self.anchors.shape[0] + self.upper.anchors.shape[0]:,}"}
        kind, profiles = f"a kernel machine, with {self.kernel!r}", profiles_of(self, self.upper)
        return Overview(kind, facts, self.schema.names, profiles=profiles)


def profiles_of(model: Model, machine: KernelModel) -> Array | None:
    """Each task's scores on some of a machine's stored rows, less their mean."""
    if isinstance(machine.kernel, Precomputed) or not (count := machine.anchors.shape[0]):
        return None
    most = min(_MOST_PROBES, max(_MOST_PROFILE_ENTRIES // len(model.schema.names), 10))
    scores = model.scores(machine.anchors[:: -(-count // most)], None)
    return scores - scores.mean(axis=0)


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
