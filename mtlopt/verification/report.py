"""What `verify` returns."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cached_property
from typing import Any

from mtlopt.arrays import EPSILON, Array, preview
from mtlopt.atomic import checked_suffix, replacing
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution
from mtlopt.printing import for_json
from mtlopt.verification.rendering import Printable, Sheet
from mtlopt.verification.trend import Trend


class Verdict(StrEnum):
    """What was shown about an answer."""

    PASS = "pass"  #: It is proved to be within the tolerance of the optimum.
    FAIL = "fail"  #: It is infeasible, or a known point beats it by more than the tolerance.
    INCONCLUSIVE = "inconclusive"  #: Neither could be shown.


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Inconclusive if there are none."""
    order = Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS
    return min(verdicts, key=order.index, default=Verdict.INCONCLUSIVE)


@dataclass(frozen=True, eq=False, repr=False)
class Report(Printable):
    """A verdict and its evidence. It prints as a table, and is true only if the verdict is "pass".

    An alpha is judged by its dual value. Then `bound` is the answer's own, `objective` is the best
    known, and `implied_objective` is that of the model that the alpha implies.

    The verdict and the figures behind it are ready when `verify` returns. `diagnosis`, `causes`,
    `fitted_weights`, `trend`, `hints` and `residuals` are worked out when one of them is first
    read, or the report is printed or saved.

    Attributes:
        verdict: "pass", "fail" or "inconclusive".
        objective: The answer's value, as it stands or once it is moved onto the constraints,
            whichever is higher.
        bound: The best proven lower bound.
        gap: `(objective - bound) / |objective|`.
        tol: The tolerance of the verdict.
        diagnosis: What was shown, in plain words.
        best_objective: The least value of any feasible point seen.
        solutions: Our own solves: "fast", "reference" if it ran, and any further methods.
        values: The arrays of the point that was judged, such as the best split of a sum.
        problem: The problem.
        implied_objective: See above; None unless an alpha was judged.
        infeasibility: The worst miss in any entry of a constraint, relative to that entry's own
            terms; or the share of the objective that the misses gain, if that is more.
        residuals: The relative KKT residual of each of a candidate's blocks.
        causes: Short names of the demonstrated faults. Several mean that each fits the answer.
        fitted_weights: The multiples of the weights for which the answer is optimal, or empty.
        trend: Given earlier answers, "converging" if this one passes or the gap fell fivefold,
            "stalled" if the gap failed to halve, and otherwise None.
        hints: Likely causes, in words. Unlike `causes`, they are not proved.
        ignored: The names in the answer that were not used.
    """

    verdict: Verdict
    objective: float
    bound: float
    gap: float
    tol: float
    diagnosis: str
    best_objective: float
    solutions: Mapping[str, Solution]
    values: Mapping[str, Array]
    problem: Problem
    implied_objective: float | None = None
    infeasibility: float = 0.0
    residuals: Mapping[str, float] = field(default_factory=dict)
    causes: tuple[str, ...] = ()
    fitted_weights: Mapping[str, float] = field(default_factory=dict)
    trend: Trend = None
    hints: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS

    def to_dict(self) -> dict[str, Any]:
        """Everything but the arrays, as plain values. A number that is not finite becomes None."""
        numbers = ["objective", "bound", "gap", "tol", "best_objective", "implied_objective"]
        return {
            "verdict": str(self.verdict),
            "problem": repr(self.problem),
            **for_json({name: getattr(self, name) for name in [*numbers, "infeasibility"]}),
            "residuals": for_json(dict(self.residuals)),
            "diagnosis": self.diagnosis,
            "causes": list(self.causes),
            "fitted_weights": for_json(dict(self.fitted_weights)),
            "trend": self.trend,
            "hints": list(self.hints),
            "ignored": list(map(str, self.ignored)),
            "solutions": {
                name: {"method": s.method, "status": str(s.status), "seconds": s.seconds}
                | for_json({"objective": s.objective, "bound": s.bound, "gap": s.gap})
                for name, s in self.solutions.items()
            },
        }

    def to_json(self) -> str:
        """`to_dict` as strict JSON."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def figures(self) -> dict[str, Any]:
        """Matplotlib figures by caption. They need the extra `mtlopt[plot]`."""
        from mtlopt.verification import report_figures

        return report_figures.figures(self.problem, self.solutions, self.values, self.tol)

    def to_html(self) -> str:
        """One self-contained page, with the figures."""
        from mtlopt.verification.report_figures import as_svg

        body = self._repr_html_((title, as_svg(f)) for title, f in self.figures().items())
        return (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>mtlopt: {self.verdict}</title>\n{body}\n</html>\n"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON or HTML, by the file's suffix."""
        suffix = checked_suffix(path, "path", ".json", ".html")
        text = self.to_json() + "\n" if suffix == ".json" else self.to_html()
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def _sheet(self) -> Sheet:
        if self.implied_objective is None:
            values = {"objective": self.objective, "best known": self.best_objective}
            values["proven bound"] = self.bound
        else:
            values = {"dual value": self.bound, "best known objective": self.objective}
            values["objective that it implies"] = self.implied_objective
        rows = [(name, f"{value:.10g}") for name, value in values.items()]
        rows.append(("gap", f"{self.gap:.2g} (tolerance {self.tol:g})"))
        if self.infeasibility > EPSILON**0.75:  # anything less is rounding
            rows.append(("infeasibility", f"{self.infeasibility:.2g}"))
        rows += [(f"KKT residual of {name}", f"{r:.2g}") for name, r in self.residuals.items()]
        rows += [("trend", self.trend)] if self.trend else []
        rows += [("ignored", preview(self.ignored))] if self.ignored else []
        message = "\n".join([self.diagnosis, *(f"Hint: {hint}" for hint in self.hints)])
        solves = [["solve", "status", "objective", "bound", "gap", "seconds"]]
        for name, s in self.solutions.items():
            label = name if name == s.method else f"{name} ({s.method})"
            numbers = f"{s.objective:.10g}", f"{s.bound:.10g}", f"{s.gap:.1e}", f"{s.seconds:.3f}"
            solves.append([label, str(s.status), *numbers])
        return self.verdict, repr(self.problem), message, [[(), *rows], solves]


def _when_read(name: str) -> Any:
    return cached_property(lambda report: getattr(report._explained, name))


class _Unexplained(Report):
    """A verdict whose reasons are worked out when they are first read."""

    _explain: Callable[[], Report]

    diagnosis = _when_read("diagnosis")
    residuals = _when_read("residuals")
    causes = _when_read("causes")
    fitted_weights = _when_read("fitted_weights")
    trend = _when_read("trend")
    hints = _when_read("hints")

    @cached_property
    def _explained(self) -> Report:
        report = self._explain()
        del vars(self)["_explain"]  # it holds the answers
        return report

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, tuple(getattr(self, each.name) for each in fields(self))


def explained_later(report: Report, explain: Callable[[], Report]) -> Report:
    """The report's verdict and figures, with the reasons that `explain` will give."""
    later = object.__new__(_Unexplained)
    ready = {name: x for name, x in vars(report).items() if name not in vars(_Unexplained)}
    vars(later).update(ready, _explain=explain)
    return later
