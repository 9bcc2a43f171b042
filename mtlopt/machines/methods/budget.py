"""The Nystrom method's time: whatever it does, a check of its latest point must still fit."""

from contextlib import AbstractContextManager

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import OutOfTimeError, until
from mtlopt.core.method import Progress
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.split import Split
from mtlopt.machines.methods.remainder import SMALLEST_GROUP
from mtlopt.optimize.time_forecast import TimeForecast

# Beside its pivots, a check costs about as much as so many kernel values an example.
_OTHER_VALUES, _OTHER_VALUES_WITH_BLOCKS = 300, 1_400
# The seconds past the limit at which a check may be planned to end.
_GRACE = 0.25


class Budget(TimeForecast):
    def __init__(self, examples: Examples, split: Split | None, progress: Progress) -> None:
        super().__init__(examples.kernel, examples.X, progress)
        self._n, self._tasks = len(examples), (split.upper if split else examples).n_tasks
        self._others = _OTHER_VALUES if split is None else _OTHER_VALUES_WITH_BLOCKS

    def has(self, rank: int, passes: int) -> bool:
        """Time for so many passes over the columns, a factorisation, and then a check."""
        values = self._n * ((passes + 1) * rank + self._others)
        flops = 3 * min(self._tasks * rank, 4 * self._n) * rank**2
        return self._progress.seconds_left > 0 and self.allows(values, flops)

    def require(self, rank: int, passes: int) -> None:
        if not self.has(rank, passes):
            raise OutOfTimeError

    def until_check(self, rank: int) -> AbstractContextManager[None]:
        """Work within it is dropped as soon as only the time for a check is left."""
        seconds = self.seconds(self._n * (rank + self._others))
        return until(self._progress.deadline + _GRACE - seconds)

    def affordable_group(self, x: Array, rank: int, size: float) -> float:
        """The largest size of the check's groups, up to that one, for which there is time."""
        values, support = self._n * (rank + self._others), int(np.count_nonzero(x))
        while size > SMALLEST_GROUP and not self.allows(values + support * size / 2):
            size *= 0.8
        return max(size, SMALLEST_GROUP)
