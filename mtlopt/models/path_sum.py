"""A model that adds up what a task's ancestors learnt."""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.machines.model import KernelModel, profiles_of
from mtlopt.models.base import Model
from mtlopt.summaries.overview import Overview


@dataclass(frozen=True, eq=False)
class PathSumModel(Model):
    """f(x, t) = the sum of the one-task `steps` that serve task t; `served` lists their tasks."""

    schema: Schema
    steps: tuple[Model, ...]
    served: tuple[Array, ...]
    classes: Array | None = None

    def scores(self, features: Matrix, task: Array | None) -> Array:
        n_rows = features.shape[0]
        scores = np.zeros((n_rows, len(self.schema.names)) if task is None else n_rows)
        only_task = np.zeros(n_rows, dtype=np.intp)
        for step, tasks in zip(self.steps, self.served, strict=True):
            if task is None:
                scores[:, tasks] += step.scores(features, only_task)[:, None]
            elif len(rows := np.flatnonzero(np.isin(task, tasks))):
                scores[rows] += step.scores(features[rows], only_task[rows])
        return scores

    def linear_form(self) -> tuple[Array, Array] | None:
        T = len(self.schema.names)
        weights, intercept = np.zeros((self.schema.n_features, T)), np.zeros(T)
        for step, tasks in zip(self.steps, self.served, strict=True):
            if (linear := step.linear_form()) is None:
                return None
            weights[:, tasks] += linear[0]
            intercept[tasks] += linear[1]
        return weights, intercept

    def own_overview(self) -> Overview:
        root = self.steps[0]
        profiles = profiles_of(self, root) if isinstance(root, KernelModel) else None
        kind = f"a sum of {len(self.steps)} machines down a tree"
        return Overview(kind, tasks=self.schema.names, profiles=profiles)
