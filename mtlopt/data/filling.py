"""Which features were filled in, so that a fold can fill them from its own training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.data.encoding import Column
from mtlopt.data.schema import Step


@dataclass(frozen=True, eq=False)
class Filled:
    """Encoded inputs of which some entries stand in for missing values.

    Attributes:
        inputs: The encoded rows, before any step.
        encoding: The raw columns that gave them.
        missing: For each raw column that lacks a value, by position, a mask of the rows that do.
        steps: The maps from the inputs to the features.
    """

    inputs: Matrix
    encoding: tuple[Column, ...]
    missing: dict[int, Array]
    steps: tuple[Step, ...] = ()

    def take(self, rows: Array) -> "Filled":
        missing = {k: mask[rows] for k, mask in self.missing.items()}
        return replace(self, inputs=self.inputs[rows], missing=missing)

    def features(self) -> Matrix:
        X = self.inputs
        for step in self.steps:
            X = step(X)
        return X

    def refilled(self, weights: Array) -> "Filled":
        """With each column's mean, or commonest category, under these weights of the rows.

        A column with no value in any row of positive weight is constant there, and keeps its fill.
        """
        encoding = list(self.encoding)
        ends = np.cumsum([len(column.feature_names) for column in encoding])
        blocks: list[Matrix] = []
        done = 0
        for k, missing in sorted(self.missing.items()):
            if not (known := weights * ~missing).any():
                continue
            start = ends[k] - len(encoding[k].feature_names)
            block = self.inputs[:, start : ends[k]]
            encoding[k], row = _fill(encoding[k], known @ block / known.sum())
            stand_ins = sp.csr_array(missing[:, None]) @ sp.csr_array(row[None])
            blocks += [
                self.inputs[:, done:start],
                sp.diags_array(1.0 - missing) @ block + stand_ins,
            ]
            done = ends[k]
        inputs = _side_by_side([*blocks, self.inputs[:, done:]])
        return replace(self, inputs=inputs, encoding=tuple(encoding))


def _fill(column: Column, means: Array) -> tuple[Column, Array]:
    """The column with its new fill, and that fill's features, from the features' means."""
    if column.categories is None:
        return replace(column, fill=float(means[0])), means
    commonest = int(means.argmax())
    return replace(column, fill=column.categories[commonest]), np.eye(1, len(means), commonest)[0]


def _side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    return sp.hstack(blocks, format="csr") if sp.issparse(blocks[0]) else np.hstack(blocks)
