"""A verdict with some tables, drawn for a terminal or as HTML."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from mtlopt.printing import visible_lines

#: A header, which may be empty, and then the rows.
Grid = Sequence[Sequence[str]]
#: The verdict, its subject, a message and some tables.
Sheet = tuple[str, str, str, Sequence[Grid]]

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


class Printable:
    """Shows itself in a terminal and a notebook. Every string is plain text, whoever wrote it."""

    def _sheet(self) -> Sheet:
        raise NotImplementedError

    def __rich__(self) -> Group:
        verdict, subject, message, grids = self._sheet()
        return Group(headline(verdict, subject), _plain(message), *map(_rich_table, grids))

    def __repr__(self) -> str:
        """Plain ASCII rules, and sentences left whole so that they can be searched."""
        verdict, subject, message, grids = self._sheet()
        buffer = io.StringIO()
        console = Console(file=buffer, width=100, color_system=None, force_jupyter=False)
        console.print(Group(*map(_rich_table, grids)))
        tables = map(str.rstrip, buffer.getvalue().replace("─", "-").splitlines())
        return "\n".join([f"{verdict.upper()}  {subject}", message, *tables])

    def _repr_html_(self, figures: Iterable[tuple[str, bytes]] = ()) -> str:
        """HTML that needs nothing else. Each figure is a caption and an SVG image."""
        verdict, subject, message, grids = self._sheet()
        badge = f'<b class="verdict {verdict}">{verdict.upper()}</b>'
        parts = [f"<p>{badge}<code>{html.escape(subject)}</code></p>"]
        parts += [f"<p>{html.escape(line)}</p>" for line in message.splitlines()]
        for header, *rows in grids:
            body = "".join(_html_row("td", row) for row in rows)
            parts.append(f"<table>{_html_row('th', header) if header else ''}{body}</table>")
        for caption, image in figures:
            source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
            title = html.escape(caption)
            picture = f'<img alt="{title}" src="{source}">'
            parts.append(f"<figure><figcaption>{title}</figcaption>{picture}</figure>")
        return "\n".join([f"<style>{_STYLE}</style>", '<div class="mtlopt">', *parts, "</div>"])


def headline(verdict: str, subject: str) -> Text:
    return Text.assemble((verdict.upper(), f"bold {COLOURS[verdict]}"), "  ", _plain(subject))


def _plain(text: str) -> Text:
    return Text(visible_lines(text))


def _rich_table(grid: Grid) -> Group:
    header, *rows = grid
    columns = (Column(_plain(name), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, show_header=bool(header))
    for row in rows:
        table.add_row(*map(_plain, row))
    return Group(Text(), table)


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
