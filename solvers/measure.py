"""Timing a contender at the loosest of its tolerances that reaches the gap."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from solvers.contenders import TOL
from solvers.instances import Instance
from solvers.scoring import Referee
from solvers.worker import ContenderError, Worker

_MOST_SECONDS_TO_COMPILE = 30
_LEAST_SECONDS_OF_LADDER = 15
_MOST_LOOSER_RUNGS = 3
# No further run starts once the runs at one tolerance have taken this long.
_SECONDS_OF_REPEATS = 10


@dataclass
class Measurement:
    """What one contender did on one instance.

    Attributes:
        times: The seconds of each run at tolerance `tol`; or, if `capped`, the cap that ended it.
        gap, objective: By our certificate. If `capped`, of the last looser run that finished.
        error: Why there is no measurement.
    """

    label: str
    times: list[float] = field(default_factory=list)
    tol: float | None = None
    capped: bool = False
    gap: float | None = None
    objective: float | None = None
    peak_mb: float | None = None
    note: str = ""
    error: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def reached(self) -> bool:
        return not self.error and self.gap is not None and self.gap <= TOL


def measure(name: str, build: Callable[[], Instance], repeats: int, cap: float) -> Measurement:
    """Climb the contender's ladder, then repeat the last rung.

    A run stops at `cap` seconds, and the climb once its runs add up to about as long.
    """
    result = Measurement(name)
    try:
        with Worker(name, build) as worker:
            result.label = worker.label
            try:
                choose = _pick_best if worker.heuristic else _climb
                choose(worker, Referee(build), result, cap)
                while len(result.times) < repeats and sum(result.times) < _SECONDS_OF_REPEATS:
                    result.times.append(worker.run(result.tol, 2 * cap)[0])
            except TimeoutError:
                if not result.times:
                    result.times, result.capped = [cap], True
            result.peak_mb = worker.peak_mb()
    except (ContenderError, TimeoutError) as error:
        result.error = str(error)
    return result


def _pick_best(worker: Worker, referee: Referee, result: Measurement, cap: float) -> None:
    scores = {setting: referee.score(worker.run(setting, cap)[1]) for setting in worker.ladder}
    result.tol = min(scores, key=lambda setting: scores[setting].objective)
    result.objective, result.gap, result.note = scores[result.tol]


def _climb(worker: Worker, referee: Referee, result: Measurement, cap: float) -> None:
    if worker.compiles:
        worker.run(worker.ladder[0], cap + _MOST_SECONDS_TO_COMPILE)
    spent = 0.0
    for tol in worker.ladder:
        result.tol, result.times = tol, []
        seconds, answer = worker.run(tol, cap)
        result.times = [seconds]
        result.objective, result.gap, result.note = referee.score(answer)
        spent += seconds
        if result.reached or spent > max(cap, _LEAST_SECONDS_OF_LADDER):
            break
    if result.reached and len(worker.ladder) > 1 and result.tol == worker.ladder[0]:
        _loosen(worker, referee, result, cap)


def _loosen(worker: Worker, referee: Referee, result: Measurement, cap: float) -> None:
    """Where even the first rung reached the gap, look for a looser one that does."""
    for tol in [worker.ladder[0] * 10**power for power in range(1, _MOST_LOOSER_RUNGS + 1)]:
        seconds, answer = worker.run(tol, 2 * cap)
        score = referee.score(answer)
        if not score.gap <= TOL:
            return
        result.tol, result.times = tol, [seconds]
        result.objective, result.gap, result.note = score
