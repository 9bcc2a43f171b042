"""A TSK model's rules as text."""

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.scaling import Scaling
from mtlopt.data.schema import Schema


def written_rules(schema: Schema, weights: Array, intercept: float) -> str:
    """One task's rules, in the units that the inputs had before any standardising."""
    *earlier, antecedents = schema.steps or (None,)
    if not isinstance(antecedents, Antecedents):
        raise ValueError("this model has no fuzzy rules: only formulations.tsk makes them")
    names = schema.names_after(len(earlier))
    tested = antecedents.columns
    centers, deviations = antecedents.centers, np.sqrt(antecedents.variances)
    consequents = weights.reshape(len(centers), -1)
    # Strengths sum to 1, so the task's intercept can join every rule's constant.
    constants, slopes = consequents[:, 0] + intercept, consequents[:, 1:]
    for step in reversed(earlier):
        if not isinstance(step, Scaling):
            break
        centers = centers * step.scale[tested] + step.offset[tested]
        deviations = deviations * step.scale[tested]
        slopes = slopes / step.scale
        constants = constants - slopes @ step.offset
    return "\n".join(
        f"Rule {k + 1}\n"
        f"  IF   {_condition([names[j] for j in tested], centers[k], deviations[k])}\n"
        f"  THEN y = {_consequent(names, constants[k], slopes[k])}"
        for k in range(len(centers))
    )


def _condition(names: list[str], centers: Array, deviations: Array) -> str:
    tests = [
        f"{name} is about {center:.6g} (sd {deviation:.4g})"
        for name, center, deviation in zip(names, centers, deviations, strict=True)
    ]
    return "\n  AND  ".join(tests) or "anything"


def _consequent(names: tuple[str, ...], constant: float, slopes: Array) -> str:
    terms = [
        f" {'-' if slopes[j] < 0 else '+'} {abs(slopes[j]):.6g} * {names[j]}"
        for j in np.flatnonzero(slopes)
    ]
    return f"{constant:.6g}{''.join(terms)}"
