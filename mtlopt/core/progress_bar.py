"""Progress on the terminal: a line for each piece of work that is under way.

Long work always keeps a `Line`, which costs next to nothing. The lines are drawn only inside a call
that was given `progress=True`, so that option is never passed down: an estimator's shows its folds,
its search for the variances and its solves, one below the other.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from mtlopt.arrays import boolean
from mtlopt.core.driver import Record

Callback = Callable[[Record], object]
Item = TypeVar("Item")

# Inner work is drawn once it has taken this long, or the lines of quick solves would flicker.
_LEAST_SECONDS = 0.3


@dataclass
class Line:
    """One piece of work, of which `done` in `total` is over. The total may be unknown."""

    title: str
    total: float | None = None
    done: float = 0
    note: str = ""
    began: float = field(default_factory=time.perf_counter)

    def advance(self) -> None:
        self.done += 1
        self.note = f"{self.done}/{self.total}" if self.total else f"{self.done}"

    def counting(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items. Each is done when the next is asked for."""
        for item in items:
            yield item
            self.advance()


class _Display(threading.local):
    #: Outermost first; empty while nothing is drawn.
    lines: tuple[Line, ...] | list[Line] = ()


_display = _Display()


@contextmanager
def progress_bar(title: str, total: float | None = None, progress: bool = False) -> Iterator[Line]:
    """The line of some work. With `progress`, it and those of all the work inside it are drawn."""
    line, outer = Line(title, total), _display.lines
    if not (boolean(progress, "progress") or outer):
        yield line
        return
    lines = _display.lines = outer if isinstance(outer, list) else []
    lines.append(line)
    try:
        with nullcontext() if outer is lines else _drawing(lines):
            yield line
    finally:
        lines.pop()
        _display.lines = outer


@contextmanager
def gap_bar(tol: float, callback: Callback | None, progress: bool) -> Iterator[Callback | None]:
    """Yield `callback` with a bar added. The bar fills as the gap's digits are won."""
    with progress_bar("solving", 1.0, progress) as line:

        def show(record: Record) -> object:
            line.done = math.log(min(max(record.gap, tol), 1.0)) / math.log(tol) if tol < 1 else 1.0
            line.note = f"gap {record.gap:.1e}, tol {tol:g}"
            return callback(record) if callback else None

        yield show if _display.lines else callback


def _drawing(lines: list[Line]) -> AbstractContextManager[Any]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def table() -> Table:
        grid, now = Table.grid(padding=(0, 1)), time.perf_counter()
        for depth, line in enumerate(tuple(lines)):  # a copy, since this is Rich's thread
            if not depth or now - line.began >= _LEAST_SECONDS:
                bar = ProgressBar(line.total, line.done, width=24)
                elapsed = timedelta(seconds=int(now - line.began))
                grid.add_row(Text(" " * depth + line.title), bar, str(elapsed), Text(line.note))
        return grid

    # Rich sends prints to its own stream meanwhile, which must not take them out of a file or pipe.
    is_shared = sys.stdout is not None and sys.stdout.isatty()
    console = Console(stderr=True)
    return Live(console=console, get_renderable=table, transient=True, redirect_stdout=is_shared)
