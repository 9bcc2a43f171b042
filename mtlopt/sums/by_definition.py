"""A bound for a sum in which some term has no conjugate: the conic check of its CVXPY model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtlopt.conic.program import prove
from mtlopt.core.evidence import Evidence
from mtlopt.errors import InfeasibleError, UnboundedError
from mtlopt.language.statement import Statement
from mtlopt.sums.reference import plain_model


class ConicRequest(NamedTuple):
    """In place of a proposal, it asks the judge to spend some seconds on the model itself."""

    seconds: float


def by_definition(statement: Statement, tol: float, seconds: float) -> Evidence:
    try:
        found = prove(plain_model(statement), tol, seconds)
    except (InfeasibleError, UnboundedError):
        raise
    except ValueError:  # the conic check takes smaller models than the reference does
        return Evidence()
    if found.objective == np.inf:
        return replace(found, point={}, duals={})
    # The model has none of a term of weight zero, and may have variables of a term's own.
    point = {name: found.point.get(name, np.zeros(s)) for name, s in statement.shapes.items()}
    terms = {name: rounded.value for name, rounded in statement.defined_values(point).items()}
    return replace(found, point=point, duals={}, terms=terms)
