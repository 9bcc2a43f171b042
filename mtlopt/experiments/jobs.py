"""Fitting and testing one model on one split.

A job is handed all that it needs and shares nothing with the others, so the results do not depend
on the workers.
"""

import math
import re
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from joblib import parallel_config

from mtlopt.arrays import Array
from mtlopt.data.derived import filled_from
from mtlopt.data.tasks import Tasks
from mtlopt.experiments.criteria import Criterion, Predictor
from mtlopt.experiments.entrants import Entrant, Fitted, Training
from mtlopt.tuning.folds import Split
from mtlopt.tuning.trials import Point


class Job(NamedTuple):
    name: str
    entrant: Entrant
    is_baseline: bool
    keeps_model: bool

    @property
    def title(self) -> str:
        return f"the {self.name} baseline" if self.is_baseline else f"model {self.name!r}"


class Outcome(NamedTuple):
    score: float
    seconds: float
    best: Point
    dead_blocks: tuple[str, ...]
    model: Predictor | None
    warnings: list[tuple[type[Warning], str]]


@dataclass(frozen=True, eq=False)
class Tester:
    """Fits a job's model to a split's training part, and scores it on the rest."""

    data: Tasks
    group: Array | None
    training: Training
    criterion: Criterion

    def __call__(self, job: Job, split: Split) -> Outcome:
        # The workers are busy with the other jobs, so whatever is inside this one runs in turn.
        with parallel_config("sequential"), recorded_warnings() as caught:
            try:
                score, seconds, fitted = self._tested(job.entrant, split)
            except Exception as error:
                if not job.is_baseline:
                    raise failure(job.title, error) from error
                # The user did not ask for it, so it must not cost them the comparison.
                excuse = UserWarning, f"it has no score: {error}"
                return Outcome(math.nan, math.nan, {}, (), None, [excuse])
        model = fitted.model if job.keeps_model else None
        messages = [(each.category, str(each.message)) for each in caught]
        return Outcome(score, seconds, fitted.best, fitted.dead_blocks, model, messages)

    def _tested(self, entrant: Entrant, split: Split) -> tuple[float, float, Fitted]:
        train, test = parts_of(self.data, split)
        groups = None if self.group is None else self.group[split[0]]
        began = time.perf_counter()
        fitted = entrant.fit(train, groups, self.training)
        seconds = time.perf_counter() - began
        if not math.isfinite(score := float(self.criterion.measure(fitted.model, test))):
            raise ValueError(
                f"its {self.criterion.name} on a split's {test.n_rows} test samples is {score}: "
                "test on more, or use another score"
            )
        return score, seconds, fitted


def parts_of(data: Tasks, split: Split) -> tuple[Tasks, Tasks]:
    """The training and the test samples, with missing values filled from the former alone."""
    filled = filled_from(data, split[0])
    return filled.take(split[0]), filled.take(split[1])


def failure(title: str, error: Exception) -> ValueError:
    cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return ValueError(f"{title} failed: {cause}")


@contextmanager
def recorded_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Python's filters are global, so on any thread but the main one warnings take their course."""
    if threading.current_thread() is not threading.main_thread():
        yield []
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


def warn_once(title: str, outcomes: list[Outcome]) -> None:
    """For all the warnings of a model that differ only in their numbers."""
    first: dict[tuple[type[Warning], str], str] = {}
    splits = Counter[tuple[type[Warning], str]]()
    for outcome in outcomes:
        own = {(kind, re.sub(r"\d[\d.e+-]*", "", text)): text for kind, text in outcome.warnings}
        first = own | first
        splits.update(own.keys())
    for key, count in splits.items():
        message = f"{title}, in {count} of {len(outcomes)} splits: {first[key]}"
        warnings.warn(message, key[0], stacklevel=3)
