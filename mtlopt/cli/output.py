"""What the commands print and write, and how they end."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, TextIO

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mtlopt.atomic import replacing
from mtlopt.printing import for_json, visible_lines

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


class ExitCode(IntEnum):
    """How a command ended."""

    PASS = 0
    FAIL = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    CRASH = 4


def complain(kind: str, message: object) -> None:
    """One line on stderr."""
    line = re.sub(r"\s*\n\s*", " ", str(message).strip())
    typer.echo(f"{kind}: {visible_lines(line)}", err=True)


def redirect_as_utf8() -> None:
    """Windows would give a pipe or a file its code page, which cannot spell most names."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def working(title: str, total: int | None = None) -> AbstractContextManager[Any]:
    """Shows the progress of all the work inside it, on a terminal only."""
    from mtlopt.core.progress_bar import progress_bar

    return progress_bar(title, total, Console(stderr=True).is_terminal)


def print_json(value: Any) -> None:
    typer.echo(json.dumps(for_json(value), indent=2, allow_nan=False))


def print_facts(facts: Mapping[str, object]) -> None:
    """Names and values in two columns. No text is read as markup."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts.items():
        table.add_row(Text(visible_lines(name)), Text(visible_lines(value)))
    Console().print(table)


def print_result(result: object, facts: Mapping[str, object], as_json: bool) -> None:
    """The result for a program, or its facts for a person."""
    if as_json:
        print_json(result)
    else:
        print_facts(facts)


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_file():
        from mtlopt.data.readers.files import files_behind

        sources = (p for p in inputs if p is not None and p.exists())
        if any(path.samefile(file) for source in sources for file in files_behind(source)):
            raise ValueError(f"cannot write {path}: it is also an input")


def check_outputs(paths: Iterable[Path | None], *inputs: Path | None) -> None:
    """Nor may one output replace another."""
    seen: set[Path] = set()
    for path in filter(None, paths):
        check_output(path, *inputs)
        if path.resolve() in seen:
            raise ValueError(f"cannot write {path}: it is given for two outputs")
        seen.add(path.resolve())


@contextmanager
def text_file(path: Path) -> Iterator[TextIO]:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        yield file


def write_csv(columns: Sequence[tuple[Any, Sequence[Any]]], file: TextIO) -> None:
    """Named columns. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer, cell = csv.writer(file, lineterminator="\n"), _on_screen if file.isatty() else _inert
    writer.writerow(cell(name) for name, _ in columns)
    writer.writerows(zip(*(map(cell, values) for _, values in columns), strict=True))


def _on_screen(cell: Any) -> Any:
    return visible_lines(_inert(cell)) if isinstance(cell, str) else cell


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell
