"""A kernel expansion for each task."""

from dataclasses import dataclass, field

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.data.schema import Schema
from mtlopt.linalg.couplings import TaskKernel
from mtlopt.linalg.kernels import Kernel, Linear, Precomputed
from mtlopt.linalg.tiles import expansion, threads_for
from mtlopt.models.base import Model
from mtlopt.summaries.overview import Bars, Overview

_MOST_PROBES = 1000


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


def profiles_of(model: Model, machine: KernelModel) -> Array | None:
    """Each task's scores on some of a machine's stored rows, less their mean."""
    if isinstance(machine.kernel, Precomputed) or not (count := machine.anchors.shape[0]):
        return None
    scores = model.scores(machine.anchors[:: -(-count // _MOST_PROBES)], None)
    return scores - scores.mean(axis=0)
