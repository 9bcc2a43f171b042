"""Intercepts that the penalty sees, as the coefficients of a last feature of ones.

A free intercept has no best value in a task of one class, or with no count above 0.
"""

from dataclasses import replace
from typing import Any

from mtlopt.data.steps import Ones
from mtlopt.models.linked import LinkedModel


def without_ones(model: Any) -> Any:
    """The same linear model, with the coefficients of `Ones` in its intercepts."""
    steps = tuple(step for step in model.schema.steps if not isinstance(step, Ones))
    changes: dict[str, Any] = {"schema": replace(model.schema, steps=steps)}
    if len(steps) == len(model.schema.steps):  # an ancestors' model, which only counts features
        changes["schema"] = replace(model.schema, n_inputs=model.schema.n_inputs - 1)
    if isinstance(model, LinkedModel):
        changes["scorer"] = without_ones(model.scorer)
    else:
        changes |= {"weights": model.weights[:-1], "intercept": model.intercept + model.weights[-1]}
    if (above := model.ancestors) is not None:
        changes["ancestors"] = replace(above, model=without_ones(above.model))
    if (info := model.fit_info) is not None and info.means is not None:
        parts = tuple((name, part[:-1]) for name, part in info.parts)
        moments = {"means": info.means[:-1], "spreads": info.spreads[:-1]}
        changes["fit_info"] = replace(info, parts=parts, **moments)
    return replace(model, **changes)
