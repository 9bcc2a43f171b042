"""Restatements of a sum of terms, each of which wraps any method."""

from dataclasses import replace
from typing import Any

from mtlopt.sums.form import Form


def restated(form: Form, **changes: Any) -> Form:
    """A form whose starts are already centred. Its centrings only mark the intercepts as free."""
    marks = tuple(replace(c, level=0 * c.level, block=None, means=None) for c in form.centrings)
    return replace(form, centrings=marks, **changes)
