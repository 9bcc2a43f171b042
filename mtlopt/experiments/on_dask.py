"""A comparison's splits and scores, where the rows stay in Dask's partitions."""

import math
import numbers
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from mtlopt.arrays import positive_integer
from mtlopt.data.hashed_splits import HashedSplit, hashed_split
from mtlopt.data.tasks import Tasks
from mtlopt.experiments.criteria import Criterion, Kind, common_kind
from mtlopt.experiments.entrants import Entrant, Fitted
from mtlopt.experiments.jobs import Tester
from mtlopt.tuning.on_dask import SIGNS, held_out_scores, suited_scores


def hashed_splits(
    data: Tasks, repeats: int, test_size: Any, seed: int, groups: Any
) -> list[HashedSplit]:
    if not (isinstance(test_size, numbers.Real) and 0 < (share := float(test_size)) < 1):
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size!r:.60}")
    count = positive_integer(repeats, "repeats")
    return [hashed_split(data, groups, [seed, k], 0.0, share) for k in range(count)]


def criterion_on_dask(scoring: Any, kinds: Collection[Kind], data: Tasks) -> Criterion:
    """It only names the score, which `DaskTester` measures."""
    if scoring is None and common_kind(kinds, None) == "classes":
        scoring = "auc"
    elif scoring is None:
        scoring = (
            "deviance" if set(kinds) == {"counts"} else "nmse" if data.schema.shared else "mse"
        )
    if scoring not in (names := suited_scores(data, is_real="classes" not in kinds)):
        raise ValueError(
            f"the score {scoring!r:.60} does not suit these models on Dask: use {', '.join(names)}"
        )
    return Criterion(scoring, SIGNS[scoring], lambda model, held_out: math.nan)


@dataclass(frozen=True, eq=False)
class DaskTester(Tester):
    """`group` is the name of a column."""

    def _tested(self, entrant: Entrant, split: Any) -> tuple[float, float, Fitted]:
        name, began = self.criterion.name, time.perf_counter()
        fitted = entrant.fit(split.training, self.group, self.training)
        seconds = time.perf_counter() - began
        (score,) = held_out_scores(name, [], [fitted.model], split.training, split.test)
        if not math.isfinite(score):
            raise ValueError(
                f"its {name} on a split's {len(split.test):,} test samples is {score}: test on "
                "more, or use another score"
            )
        return score, seconds, fitted
