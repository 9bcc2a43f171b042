"""The verdicts on a suite of instances, summed up for a person or for CI."""

import math
import os
import re
import xml.etree.ElementTree as ET
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mtlopt.atomic import replacing
from mtlopt.core.problem import Problem
from mtlopt.printing import for_json
from mtlopt.verification.rendering import Printable, Sheet
from mtlopt.verification.report import Report, Verdict, worst_of
from mtlopt.verification.trend import MAY_BE_UNFINISHED, Trend

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Outcome:
    """The verdict on one instance. The fields are those of a `Report`."""

    case: str
    verdict: Verdict
    diagnosis: str
    gap: float = math.inf
    causes: tuple[str, ...] = ()
    fitted_weights: Mapping[str, float] = field(default_factory=dict)
    trend: Trend = None
    hints: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: str, r: Report, if_unfinished: str = MAY_BE_UNFINISHED) -> "Outcome":
        """`if_unfinished` tells this user how to find out whether the solver stopped early."""
        diagnosis = r.diagnosis.replace(MAY_BE_UNFINISHED, if_unfinished)
        return cls(case, r.verdict, diagnosis, r.gap, r.causes, r.fitted_weights, r.trend, r.hints)

    @property
    def account(self) -> str:
        return " ".join([self.diagnosis, *(f"Hint: {hint}" for hint in self.hints)])


@dataclass(frozen=True, eq=False, repr=False)
class SuiteReport(Printable):
    """What `check_solver` returns. It prints as a table, and is true only if all passed.

    Attributes:
        subject: The solver, the formulation and the seed.
        outcomes: One for each instance that was judged, the smallest first.
        saved: The file of `smallest`, which `load_instance` opens.
        skipped: The reason for each instance that was not judged.
        smallest: The smallest instance that was found to fail.
    """

    subject: str
    outcomes: tuple[Outcome, ...]
    saved: Path | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)
    smallest: Problem | None = None

    @property
    def verdict(self) -> Verdict:
        """The worst verdict on any instance; inconclusive if all were skipped."""
        return worst_of(outcome.verdict for outcome in self.outcomes)

    @property
    def failures(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.verdict is Verdict.FAIL)

    @property
    def causes(self) -> tuple[str, ...]:
        """The causes that explain the most instances. Several mean that none told them apart."""
        counts = Counter(cause for outcome in self.failures for cause in outcome.causes)
        return tuple(cause for cause, n in counts.items() if n == max(counts.values()))

    @property
    def trend(self) -> Trend:
        """ "stalled" if any instance stalled, and "converging" if every failing one converges."""
        seen = {outcome.trend for outcome in self.failures or self.outcomes}
        return "stalled" if "stalled" in seen else "converging" if seen == {"converging"} else None

    @property
    def diagnosis(self) -> str:
        """How many instances failed, and the clearest account of why."""
        total = len(self.outcomes)
        skips = f" {len(self.skipped)} more were skipped." * bool(self.skipped)
        if not total:
            return "Every instance was skipped, so nothing was shown."
        if self.verdict is Verdict.PASS:
            return f"All {total} instances are proved within the tolerance.{skips}"
        clearest = min((o for o in self.outcomes if o.verdict is self.verdict), key=self._obscurity)
        count = sum(outcome.verdict is self.verdict for outcome in self.outcomes)
        how = "fail" if self.failures else "are inconclusive"
        saved = f" The smallest failing instance is in {self.saved}" if self.saved else ""
        example = f'On "{clearest.case}": {clearest.account}'
        return f"{count} of {total} instances {how}.{skips} {example}{saved}"

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS

    def to_dict(self) -> dict[str, Any]:
        """The verdicts as plain values. A gap that is not finite becomes None."""
        outcomes = [for_json(asdict(o)) | {"verdict": str(o.verdict)} for o in self.outcomes]
        summary = {"verdict": str(self.verdict), "subject": self.subject, "trend": self.trend}
        details = {"outcomes": outcomes, "skipped": dict(self.skipped)}
        return summary | {"diagnosis": self.diagnosis, "causes": list(self.causes)} | details

    def save_junit(self, path: str | os.PathLike[str]) -> None:
        """Write JUnit XML, in which an inconclusive instance is an error."""
        tags = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error"}
        cases = [(o.case, tags.get(o.verdict), o.account) for o in self.outcomes]
        cases += [(case, "skipped", reason) for case, reason in self.skipped.items()]
        counts, root = Counter(tag for _, tag, _ in cases), ET.Element("testsuites")
        totals = {"failures": counts["failure"], "errors": counts["error"]}
        totals |= {"skipped": counts["skipped"], "tests": len(cases)}
        suite = _element(root, "testsuite", name=self.subject, **totals)
        for name, tag, message in cases:
            case = _element(suite, "testcase", classname=self.subject, name=name)
            if tag:
                child = _element(case, tag, message=message)
                child.text = child.get("message")
        ET.indent(root)
        with replacing(path) as scratch:
            ET.ElementTree(root).write(scratch, encoding="utf-8", xml_declaration=True)

    def _obscurity(self, o: Outcome) -> tuple[bool, int, bool, bool]:
        is_typical = bool(set(o.causes) & set(self.causes))
        return not is_typical, len(o.causes), o.trend != self.trend, not o.hints

    def _sheet(self) -> Sheet:
        rows = [
            [o.case, o.verdict, f"{o.gap:.1e}", o.trend or "", "; ".join(o.causes)]
            for o in self.outcomes
        ]
        rows += [[case, "skipped", "", "", reason] for case, reason in self.skipped.items()]
        table = [["instance", "verdict", "gap", "trend", "cause"], *rows]
        if not any(outcome.trend for outcome in self.outcomes):
            table = [row[:3] + row[4:] for row in table]
        return self.verdict, self.subject, self.diagnosis, [table]


def _element(parent: ET.Element, tag: str, **attributes: object) -> ET.Element:
    """XML has no way to write most control characters."""
    cleaned = {key: _NOT_XML.sub("\ufffd", str(value)) for key, value in attributes.items()}
    return ET.SubElement(parent, tag, cleaned)
