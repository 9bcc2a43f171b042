"""A linear model's coefficients by name, in the units that the inputs came in."""

from typing import Any

import numpy as np
import pandas as pd

from mtlopt.arrays import Array
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.scaling import Scaling
from mtlopt.data.schema import Schema


def table(schema: Schema, weights: Array, intercept: Array | None) -> pd.DataFrame:
    """Features x tasks, and a last row for any intercept. None leaves that out."""
    T, names = len(schema.names), list(schema.feature_names)
    slopes, constants = in_raw_units(
        schema, np.broadcast_to(weights, (len(weights), T)), np.zeros(T)
    )
    if intercept is not None and (constants := constants + intercept).any():
        name = "intercept"
        while name in names:
            name = f"({name})"
        slopes, names = np.vstack([slopes, constants]), [*names, name]
    tasks = pd.Index(schema.names, name="task", tupleize_cols=False)
    return pd.DataFrame(slopes, pd.Index(names, name="feature"), tasks, copy=True)


def in_raw_units(schema: Schema, weights: Array, intercept: Array) -> tuple[Array, Array]:
    """The same functions, with the scalings undone: those after a TSK step, and those before."""
    steps = list(schema.steps)
    weights, intercept = _unscaled(steps, weights, intercept)
    if steps and isinstance(last := steps.pop(), Antecedents):
        # Each rule has a constant, and then a slope for each input.
        rules = weights.reshape(len(last.centers), -1, weights.shape[1])
        slopes, constants = _unscaled(steps, rules[:, 1:], rules[:, 0])
        weights = np.concatenate([constants[:, None], slopes], axis=1).reshape(weights.shape)
    return weights, intercept


def _unscaled(steps: list[Any], slopes: Array, constants: Array) -> tuple[Array, Array]:
    """It takes the scalings that it undoes off the end of `steps`."""
    while steps and isinstance(steps[-1], Scaling):
        step = steps.pop()
        slopes = slopes / step.scale[:, None]
        constants = constants - step.offset @ slopes
    return slopes, constants
