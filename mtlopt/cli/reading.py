"""From the options on columns and layout to the readers' arguments."""

import re
from pathlib import Path
from typing import Any

from mtlopt.cli.options import given
from mtlopt.data.readers.files import Files
from mtlopt.data.readers.frames import Wanted
from mtlopt.data.readers.options import Layout, listed

_SELECTIONS = ("target", "features", "ignore", "categorical")


def reader_arguments(*groups: Any) -> dict[str, Any]:
    arguments = given(*groups)
    for name, value in arguments.items():
        if name in _SELECTIONS:
            arguments[name] = [column for text in value for column in _columns(text)]
        elif name in ("task", "sheet"):
            arguments[name] = _name_or_position(value)
        elif name == "separator":
            arguments[name] = value.replace("\\t", "\t")
    # A MATLAB variable is given bare, and one column may be.
    return {
        name: x[0] if isinstance(x, list) and len(x) == 1 else x for name, x in arguments.items()
    }


def point_names(
    file: Path, features: Any = None, ignore: Any = (), **options: Any
) -> tuple[str, ...] | None:
    """The header of the columns that `read_points` reads, so that `predict` can match by name."""
    files = Files(file, Layout.of(options))
    if not files.tabular:
        return None
    features, ignore = listed(features), listed(ignore)
    table = files.table(Wanted([key for key in features + ignore if isinstance(key, str)], ()))
    ignored = table.select(ignore, "ignore")
    names = table.select(features, "features") or table.occupied
    return tuple(name for name in names if name not in ignored) if table.headed else None


def _columns(text: str) -> list[str | int]:
    if span := re.fullmatch(r"(\d+):(\d+)", text):
        if int(span[1]) >= int(span[2]):
            raise ValueError(f"the range of columns {text} is empty: its end is left out")
        return list(range(int(span[1]), int(span[2])))
    return [_name_or_position(text)]


def _name_or_position(text: str) -> str | int:
    """A whole number is a position. `name:` in front marks a name that looks like one."""
    return int(text) if re.fullmatch(r"-?\d+", text) else text.removeprefix("name:")
