"""A second checker of mtlopt's certificates, in Arb's ball arithmetic.

It needs NumPy and python-flint, and nothing else of mtlopt's: copy this folder anywhere, and run
`python -m recheck FILE`. Each family's file opens with the inequality that it checks.
"""

import math
import os
import sys
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from flint import arb, ctx

from . import composites, conic, kernels, subsets, sums
from .archive import Spec, number, read
from .arithmetic import BITS, largest
from .verdicts import ASSUMPTIONS, Damaged, Unconfirmed, expect, require

_FAMILIES = {
    "sum": sums.enclose,
    "composite": composites.enclose,
    "machine": kernels.enclose_machine,
    "ball": kernels.enclose_ball,
    "subset": subsets.enclose,
    "conic": conic.enclose,
}
_MALFORMED = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


@dataclass(frozen=True)
class Enclosure:
    """`bound <= optimum <= objective`, as ball arithmetic confirms it.

    Attributes:
        bound: At most the value of every point, and at least the bound that the file claims.
        objective: At least the value of the file's point, and at most the value that it claims.
        assumptions: Whatever was accepted by convention, such as an aliased column fixed at 0.
    """

    bound: float
    objective: float
    assumptions: tuple[str, ...] = ()

    @property
    def gap(self) -> float:
        """`(objective - bound) / |objective|`."""
        width = max(self.objective - self.bound, 0.0)
        return width / abs(self.objective) if self.objective else math.inf if width else 0.0


def recheck(path: str | os.PathLike[str]) -> Enclosure:
    """Confirm a file from `Solution.save_certificate`, by a checker that shares no code with ours.

    Raises:
        ValueError: If the file is damaged or past a size limit, or does not prove what it claims.
    """
    try:
        with ctx.workprec(BITS), np.errstate(all="ignore"):  # floats only guess eigenvectors
            return _confirmed(read(path))
    except (Damaged, Unconfirmed) as error:
        raise type(error)(f"{path}: {error}") from None
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Damaged(f"{path}: its parts do not fit together: {cause}") from error


def _confirmed(file: Spec) -> Enclosure:
    expect(file["family"] in _FAMILIES, f"it is of the unknown family {file['family']!r}")
    low, high = (float(number(file["claim"][end])) for end in ("bound", "objective"))
    ASSUMPTIONS.set([])
    lower, upper = _FAMILIES[file["family"]](file["problem"], file["point"], file["witness"])
    bound, objective = 0.0 - _float_above(-lower), _float_above(upper)
    require(low <= bound, f"it claims the bound {low}, but its witness proves only {bound}")
    require(objective <= high, f"it claims the objective {high}, but its point costs {objective}")
    require(low <= high, f"it claims the bound {low}, which is above its objective {high}")
    return Enclosure(bound, objective, tuple(dict.fromkeys(ASSUMPTIONS.get())))


def _float_above(x: arb) -> float:
    rounded = float(largest(x))
    return rounded if x <= rounded else math.nextafter(rounded, math.inf)


class _Callable(ModuleType):
    """Importing `mtlopt.recheck` binds that name to this module, so calling it must work too."""

    __call__ = staticmethod(recheck)


sys.modules[__name__].__class__ = _Callable
