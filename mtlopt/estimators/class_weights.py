"""Weighing classes, and keeping a solution for each of several."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from mtlopt.arrays import Array, nonnegative_number, preview
from mtlopt.core.solution import Solution
from mtlopt.data.sample_weights import weight_unit
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks, altered, checked_weights
from mtlopt.models.multiclass import MulticlassModel
from mtlopt.models.storage import save


class ClassSolutions(tuple[Solution, ...]):
    """A solution for each class, and the `model` that chooses among the classes."""

    model: MulticlassModel

    @classmethod
    def of(cls, solutions: Iterable[Any], classes: Array, units: Array) -> Self:
        each = cls(solutions)
        scorers: Any = tuple(solution.model for solution in each)
        each.model = MulticlassModel(
            scorers[0].schema, scorers, units, classes, target=scorers[0].target
        )
        return each

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the classes as one model, to a file that `mtlopt.load` opens."""
        save(self.model, path)


def class_weighted(data: Tasks, class_weight: Any) -> Tasks:
    """Each sample's weight times its class's. A label matrix is stacked, to weigh each entry.

    "balanced" gives each class the same total: over all samples, or within each label of a matrix.
    """
    if class_weight is None:
        return data
    rows = data.stacked()
    classes, index = distinct(rows.y, "y")
    if isinstance(class_weight, Mapping):
        if unknown := [label for label in class_weight if label not in classes]:
            raise ValueError(
                f"class_weight names {preview(unknown)}, but the classes are {preview(classes)}"
            )
        given = [
            nonnegative_number(class_weight.get(c, 1), f"class_weight[{c!r}]") for c in classes
        ]
        factors = np.array(given)[index]
    elif isinstance(class_weight, str) and class_weight == "balanced":
        label: Any = rows.task if data.shared else np.zeros(rows.n_rows, int)
        totals = np.zeros((data.n_tasks, len(classes)))
        np.add.at(totals, (label, index), rows.sample_weight)
        shares = totals.sum(axis=1) / np.maximum(np.count_nonzero(totals, axis=1), 1)
        factors = shares[label] / np.where(totals > 0, totals, 1.0)[label, index]
    else:
        raise ValueError(
            f'class_weight must be None, "balanced" or a dict by class, not {class_weight!r:.60}'
        )
    weights = checked_weights(factors * rows.sample_weight, rows.n_rows)
    # Class weights count as sample weights do, with each sample as often as it is repeated.
    unit = rows.weight_unit * weight_unit(factors, repeats=rows.sample_weight)
    return altered(rows, sample_weight=weights, weight_unit=unit)
