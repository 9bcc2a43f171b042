"""What the command line tells a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from solvers.sources import Sources


@dataclass(frozen=True)
class Options:
    sources: Sources
    output: Path
    repeats: int
    #: The names of the cases to run; all of them if empty.
    only: Sequence[str] = ()
    #: Seconds, in place of each case's own cap.
    cap: float | None = None
