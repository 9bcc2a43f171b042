"""A verdict with some tables, drawn for a terminal or as HTML."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from mtlopt.printing import visible_lines

COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_STYLE = """
.mtlopt { font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 1em auto; padding: 0 1em }
.mtlopt .verdict { color: white; border-radius: 4px; padding: 0.1em 0.6em; margin-right: 0.6em }
.mtlopt .pass { background: #1a7f37 } .mtlopt .fail { background: #cf222e }
.mtlopt .inconclusive { background: #9a6700 }
.mtlopt table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
.mtlopt th, .mtlopt td { text-align: left; padding: 0.2em 1.6em 0.2em 0;
  border-bottom: 1px solid #8884 }
.mtlopt figure { display: inline-block; margin: 0.5em 1em 0.5em 0; vertical-align: top }
.mtlopt figcaption { font-weight: 600 } .mtlopt img { max-width: 100% }
"""


def _plain(text: str) -> Text:
    return Text(visible_lines(text))


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Sheet(NamedTuple):
    """Every string is plain text, whoever wrote it."""

    verdict: str
    subject: str
    message: str
    grids: Sequence[Grid]

    def rich(self) -> Group:
        badge = (self.verdict.upper(), f"bold {COLOURS[self.verdict]}")
        title = Text.assemble(badge, "  ", _plain(self.subject))
        parts: list[Text | Table] = [title, _plain(self.message)]
        for grid in self.grids:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=bool(grid.header))
            for name in grid.header:
                table.add_column(_plain(name), overflow="fold")
            for row in grid.rows:
                table.add_row(*map(_plain, row))
            parts += [Text(), table]
        return Group(*parts)

    def text(self) -> str:
        """Plain ASCII rules, and sentences left whole so that they can be searched."""
        lines = [f"{self.verdict.upper()}  {self.subject}", self.message]
        buffer = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
        console = Console(file=buffer, width=100, color_system=None, force_jupyter=False)
        for table in self.rich().renderables[2:]:
            with console.capture() as capture:
                console.print(table)
            lines += [line.rstrip().replace("─", "-") for line in capture.get().splitlines()]
        return "\n".join(lines)

    def fragment(self, figures: Iterable[tuple[str, bytes]] = ()) -> str:
        """HTML that needs nothing else. Each figure is a caption and an SVG image."""
        badge = f'<b class="verdict {self.verdict}">{self.verdict.upper()}</b>'
        parts = [f"<p>{badge}<code>{html.escape(self.subject)}</code></p>"]
        parts += [f"<p>{html.escape(line)}</p>" for line in self.message.splitlines()]
        parts += map(_table, self.grids)
        for caption, image in figures:
            source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
            title = html.escape(caption)
            picture = f'<img alt="{title}" src="{source}">'
            parts.append(f"<figure><figcaption>{title}</figcaption>{picture}</figure>")
        body = "\n".join(parts)
        return f'<style>{_STYLE}</style>\n<div class="mtlopt">\n{body}\n</div>'

    def page(self, figures: Iterable[tuple[str, bytes]] = ()) -> str:
        return (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>mtlopt: {self.verdict}</title>\n{self.fragment(figures)}\n</html>\n"
        )


def _table(grid: Grid) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header = row("th", grid.header) if grid.header else ""
    return f"<table>{header}{''.join(row('td', cells) for cells in grid.rows)}</table>"
