"""A case's measurements, what they say of its target, and the file that keeps them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from mtlopt.atomic import replacing
from solvers.cases import CASES, Case
from solvers.measure import Measurement


@dataclass(frozen=True)
class Result:
    case: Case
    ours: Measurement
    peers: list[Measurement]
    machine: str

    @property
    def rival(self) -> Measurement | None:
        """The fastest peer. One that fell short counts too, at the time that it had taken."""
        ran = [peer for peer in self.peers if not peer.error]
        return min(ran, key=lambda peer: peer.seconds, default=None)

    @property
    def speedup(self) -> float | None:
        if self.rival is None or not self.finished(self.ours):
            return None
        return self.rival.seconds / self.ours.seconds

    def finished(self, run: Measurement) -> bool:
        """Whether a run did the whole job, so that its time is more than a lower bound."""
        return not (run.error or run.capped) and (run.reached or self.case.heuristic)

    @property
    def verdict(self) -> str:
        case, ours, rival = self.case, self.ours, self.rival
        if not self.finished(ours):
            return "failed" if ours.error else "missed: not certified"
        if case.most_mb and ours.peak_mb and ours.peak_mb >= case.most_mb:
            return "missed: memory"
        if any(peer.error for peer in self.peers) or (case.most_mb and not ours.peak_mb):
            return "unknown: not all measured"
        if rival is None:
            return "met"
        if case.heuristic and _is_higher(ours.objective, rival.objective):
            return "missed: objective"
        if rival.seconds >= (case.speedup or 0) * ours.seconds:
            return "met"
        return "missed" if self.finished(rival) else "unknown: the peer fell short"


def load(path: Path) -> list[Result]:
    """The stored results, in the order of the cases."""
    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    return [
        Result(
            case,
            Measurement(**entry["ours"]),
            [Measurement(**peer) for peer in entry["peers"]],
            entry["machine"],
        )
        for case in CASES
        if (entry := stored.get(case.name))
    ]


def store(path: Path, result: Result) -> None:
    """Replace one case's entry, and keep the others."""
    entries = {
        each.case.name: {key: value for key, value in asdict(each).items() if key != "case"}
        for each in [*load(path), result]
    }
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(entries, indent=1) + "\n", encoding="utf-8")


def _is_higher(ours: float | None, theirs: float | None) -> bool:
    # The same support, refitted twice, differs by rounding.
    return ours is not None and theirs is not None and ours - theirs > 1e-12 * abs(theirs)
