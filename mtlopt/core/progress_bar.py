"""A progress bar of the gap against the tolerance."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mtlopt.core.driver import Record

Callback = Callable[[Record], object]


@contextmanager
def progress_bar(tol: float, callback: Callback | None) -> Iterator[Callback]:
    """Yield `callback` with a bar added. The bar fills as the gap's digits are won."""
    columns = (BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("starting", total=1.0)

        def show(record: Record) -> object:
            done = math.log(min(max(record.gap, tol), 1.0)) / math.log(tol) if tol < 1 else 1.0
            bar.update(line, completed=done, description=f"gap {record.gap:.1e}, tol {tol:g}")
            return callback(record) if callback else None

        yield show
