"""Which CVXPY solver can take a reference model, decided before the model is built."""

from dataclasses import dataclass

from mtlopt.arrays import one_of
from mtlopt.errors import option, use_default_method

SOLVERS = ("CLARABEL", "SCS", "OSQP")

_MOST_NONZEROS = 30_000_000
# Clarabel factorises a dense block for each PSD cone, of order^2 / 2 rows.
_CLARABEL_PSD_ENTRIES = {"comfortable": 1_000_000, "most": 30_000_000}
_CLARABEL_COMFORTABLE_NONZEROS = 3_000_000
_SCS_LARGEST_PSD_ORDER = 1_500


@dataclass(frozen=True)
class ModelSize:
    """An estimate of a reference model's size.

    Attributes:
        nonzeros: Entries in its matrices.
        psd_cones: The order of each kind of PSD cone, with the number of such cones.
        quadratic: Whether it is a plain QP, which OSQP can take.
    """

    nonzeros: int
    psd_cones: tuple[tuple[int, int], ...] = ()
    quadratic: bool = False

    @property
    def psd_entries(self) -> int:
        return sum(count * (order * (order + 1) // 2) ** 2 for order, count in self.psd_cones)

    @property
    def psd_order(self) -> int:
        return max((order for order, _ in self.psd_cones), default=0)


def pick_solver(size: ModelSize, requested: str | None) -> str:
    """The solver to use, or a refusal that gives the size and what to do."""
    if requested is None:
        small = size.psd_entries <= _CLARABEL_PSD_ENTRIES["comfortable"] and (
            not size.psd_cones or size.nonzeros <= _CLARABEL_COMFORTABLE_NONZEROS
        )
        solver = "CLARABEL" if small else "SCS"
    else:
        solver = one_of(str(requested).upper(), "solver", SOLVERS)
    advice = f"{use_default_method()}, whose answer needs no reference, or fewer data"
    if solver == "OSQP" and not size.quadratic:
        raise ValueError('solver OSQP takes quadratic programs only: use "CLARABEL" or "SCS"')
    if size.nonzeros > _MOST_NONZEROS:
        cause = f"about {size.nonzeros:,} non-zeros, and the limit is {_MOST_NONZEROS:,}"
    elif size.psd_order > _SCS_LARGEST_PSD_ORDER:
        cause = f"a PSD cone of order {size.psd_order:,}; the limit is {_SCS_LARGEST_PSD_ORDER:,}"
    elif solver == "CLARABEL" and size.psd_entries > _CLARABEL_PSD_ENTRIES["most"]:
        cause = f"PSD cones of order {size.psd_order}, {size.psd_entries:,} dense entries in all"
        advice = f"use {option('solver', 'SCS')}, or {advice}"
    else:
        return solver
    raise ValueError(f"the reference model is too big for {solver}: it has {cause}; {advice}")


def require_interior_point(size: ModelSize) -> None:
    """Refuse a model that is too big for Clarabel, where no other solver will do."""
    if size.nonzeros > _MOST_NONZEROS:
        cause = f"{size.nonzeros:,} non-zeros, and the limit is {_MOST_NONZEROS:,}"
    elif size.psd_entries > (most := _CLARABEL_PSD_ENTRIES["most"]):
        cause = f"PSD cones of order {size.psd_order}, {size.psd_entries:,} dense entries in all"
        cause += f", and the limit is {most:,}"
    else:
        return
    raise ValueError(f"the model is too big to prove: it has {cause}; use mtlopt's own terms")
