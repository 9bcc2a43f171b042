"""Several algorithms on one problem, each against its own time."""

import importlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import positive_number
from mtlopt.core import solving
from mtlopt.core.evidence import relative_gap
from mtlopt.core.problem import Problem, program_of
from mtlopt.core.solution import Solution
from mtlopt.core.user_method import proved_bound
from mtlopt.errors import NoPointFound

if TYPE_CHECKING:
    import pandas as pd

# The bound goes this much further than the tolerance, so that it does not flatten the curves.
_TIGHTER = 1e-2


@dataclass(frozen=True, eq=False, repr=False)
class Race:
    """What `race` returns.

    Attributes:
        solutions: By name; None for an algorithm that found no feasible point.
        bound: The best lower bound that was proved, from which every distance is measured.
    """

    solutions: Mapping[str, Solution | None]
    bound: float
    tol: float

    @property
    def curves(self) -> dict[str, list[tuple[float, float]]]:
        """For each name and checked point: its own seconds, and its relative duality gap."""
        return {
            name: [
                (record.own_seconds, min(record.gap, relative_gap(record.objective, self.bound)))
                for record in (solution.history if solution else ())
                if record.objective < math.inf
            ]
            for name, solution in self.solutions.items()
        }

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each name. Its seconds end at the first point within `tol`, if it has one.

        "points" counts those that it gave. One of our methods may take several steps for each.
        """
        import pandas as pd

        rows = []
        for solution, curve in zip(self.solutions.values(), self.curves.values(), strict=True):
            if solution is None or not curve:
                rows.append(("", "no point", math.inf, math.inf, 0, math.nan))
                continue
            seconds = next((at for at, gap in curve if gap <= self.tol), curve[-1][0])
            gap, count = curve[-1][1], solution.history[-1].iteration
            status = "optimal" if gap <= self.tol else str(solution.status)
            rows.append((solution.method, status, solution.objective, gap, count, seconds))
        columns = ["method", "status", "objective", "gap", "points", "seconds"]
        return pd.DataFrame(rows, index=list(self.solutions), columns=columns)

    def plot(self, ax: Any = None) -> Any:
        """The convergence plot, on Matplotlib axes that it returns: yours, or new ones."""
        from mtlopt.summaries.canvas import axes_for, legend

        ax, lines = axes_for(ax), []
        for curve in self.curves.values():
            seconds, gaps = np.reshape(curve, (-1, 2)).T
            floored = np.maximum(gaps, _TIGHTER * self.tol)  # no closer is known
            lines += ax.loglog(seconds, floored, marker="o", markersize=3)
        ax.axhline(self.tol, color="grey", linestyle=":", linewidth=1)
        ax.set(xlabel="seconds, without the checks", ylabel="(objective - bound) / |objective|")
        legend(ax, lines, list(self.solutions))
        return ax

    def __repr__(self) -> str:
        return self.table.to_string()

    def _repr_html_(self) -> str:
        return self.table.to_html()


def race(
    problem: Problem,
    methods: Mapping[str, Any],
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> Race:
    """Run each algorithm from a cold start, and measure it against one proved bound.

    Only its own time counts: not the checks, nor importing CVXPY, nor compiling. A first solve by
    "auto" gives the bound.

    Args:
        methods: By the name to show, whatever `solve(method=...)` takes, or a dict of `solve`'s
            arguments, such as `{"method": "reference", "solver": "SCS"}`.
        tol: The relative duality gap at which each stops.
        time_limit: Seconds for each, checks included.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not a {type(problem).__name__}")
    if not isinstance(methods, Mapping) or not methods:
        raise ValueError('methods must be a dict by name, such as {"ours": "auto", "mine": fista}')
    program, tol = program_of(problem), positive_number(tol, "tol")
    seconds = math.inf if time_limit is None else positive_number(time_limit, "time_limit")
    requests: dict[str, dict[str, Any]] = {
        name: {"tol": tol, "time_limit": time_limit, "method": "auto"}
        | (dict(entry) if isinstance(entry, Mapping) else {"method": entry})
        for name, entry in methods.items()
    }
    for method in (request["method"] for request in requests.values()):
        if not callable(method) and solving.chosen(program, method).name == "reference":
            importlib.import_module("cvxpy")
    known = proved_bound(program, _TIGHTER * tol, time.perf_counter() + seconds)
    solutions: dict[str, Solution | None] = {}
    for name, request in requests.items():
        try:
            solutions[name] = solving.solve(
                program, problem=problem, known=known, warn=False, **request
            )
        except NoPointFound:
            solutions[name] = None
        except Exception as error:
            error.add_note(f"while racing {name!r}")
            raise
    bounds = (solution.bound for solution in solutions.values() if solution)
    return Race(solutions, max([known.bound, *bounds]), tol)
