"""The step from any of pandas' frames to a table."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mtlopt.arrays import Array
from mtlopt.data.readers.cells import as_text, typed
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout


def typed_table(frame: Any, path: Path, first_row: int, layout: Layout, wanted: Wanted) -> Table:
    """From a file that names its columns, and declares which are categories."""
    kinds = {str(name): x for name, x in frame.dtypes.items() if isinstance(x, pd.CategoricalDtype)}
    nominal = {name: tuple(filter(None, as_text(x.categories))) for name, x in kinds.items()}
    return table_of(
        frame,
        [str(name) for name in frame.columns],
        f"{path.name}, row",
        first_row,
        layout,
        wanted._replace(text=[*wanted.text, *nominal]),
        nominal=nominal,
        ordered=frozenset(name for name, kind in kinds.items() if kind.ordered),
    )


def table_of(
    frame: Any,
    names: list[str],
    source: str,
    first_line: int,
    layout: Layout,
    wanted: Wanted,
    **facts: Any,
) -> Table:
    """Type the columns. Drop blank rows, and empty columns past the header's last name."""
    cells = [
        series.to_numpy(dtype=None if series.dtype.kind in "biuf" else object)
        for _, series in frame.items()
    ]
    present = [_present(values) for values in cells]
    names = names + [""] * (len(cells) - len(names))
    while any(names) and not names[-1] and not present[len(names) - 1].any():
        names = names[:-1]
    text, filled = wanted.text_positions(names), np.any(present, axis=0)
    return Table.of(
        [name or f"x{j}" for j, name in enumerate(names)],
        [
            as_text(cells[j][filled]) if j in text else typed(cells[j][filled], layout)
            for j in range(len(names))
        ],
        source,
        first_line + np.flatnonzero(filled),
        unnamed=frozenset(f"x{j}" for j, name in enumerate(names) if not name),
        **facts,
    )


def _present(values: Array) -> Array:
    present = pd.notna(values)
    if values.dtype == object:
        present[present] = [bool(str(value).strip()) for value in values[present]]
    return present
