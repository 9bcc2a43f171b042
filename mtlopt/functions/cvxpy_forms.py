"""What every CVXPY form needs: CVXPY itself, imported at its first use, and a change of units."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

#: An expression, and the constraints that it needs.
CvxpyForm = tuple[Any, list[Any]]


class _Deferred:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("cvxpy"), name)


cp = _Deferred()


def as_form(form: Any) -> CvxpyForm:
    """From an expression with or without constraints."""
    return (form[0], list(form[1])) if isinstance(form, tuple) else (form, [])


def rescaled(formula: Callable[[Any], Any], z: Any, unit: Any, degree: float | None) -> CvxpyForm:
    """formula(unit z). A known degree takes the unit outside, where it does a solver no harm."""
    outside = 1.0 if degree is None else float(np.max(unit))
    inside = z if np.all(unit == outside) else cp.multiply(unit / outside, z)
    cost, constraints = as_form(formula(inside))
    return cost if outside == 1 else outside ** (degree or 0) * cost, constraints
