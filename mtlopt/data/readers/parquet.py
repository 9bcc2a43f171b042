"""Parquet: one file, or the folder of parts in which Dask, Spark and pyarrow keep one table."""

from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from mtlopt.data.readers.cells import number
from mtlopt.data.readers.folders import parquet_parts
from mtlopt.data.readers.frames import typed_table
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import opened

_ROW_NUMBERS = (None, "__null_dask_index__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(path: Path, layout: Layout, wanted: Wanted) -> Table:
    from pyarrow.parquet import read_table

    if path.is_dir():
        frame = _joined_parts(path)
    else:
        with opened(path) as file:
            frame = _frame_of(read_table(file))
    frame = frame.drop(columns=_ROW_NUMBERS[1], errors="ignore")
    if named_index := [x for x in frame.index.names if x not in (*_ROW_NUMBERS, *frame.columns)]:
        frame = frame.reset_index(named_index)
    return typed_table(frame, path, 0, layout, wanted)


def _frame_of(table: Any) -> Any:
    """pyarrow restores categories of text alone, though the file declares those of numbers too."""
    frame, columns = table.to_pandas(), (table.schema.pandas_metadata or {}).get("columns", ())
    declared = (each["name"] for each in columns if each["pandas_type"] == "categorical")
    return frame.astype({name: "category" for name in declared if name in frame.columns})


def _joined_parts(folder: Path) -> Any:
    """The parts' rows, with a column for each level of folders such as `site=north`."""
    from pyarrow.dataset import dataset

    parts = parquet_parts(folder)
    whole = dataset([part.as_posix() for part in parts])
    frame, sizes = _frame_of(whole.to_table()), [x.count_rows() for x in whole.get_fragments()]
    values: dict[str, Any] = defaultdict(lambda: np.full(len(parts), None))
    for k, part in enumerate(parts):
        for level in (level for level in part.relative_to(folder).parts[:-1] if "=" in level):
            name, text = map(unquote, level.split("=", 1))
            values[name][k] = None if text == _NO_VALUE else text
    for name in (name for name in values if name not in (*frame.columns, *frame.index.names)):
        column = np.repeat(values[name], sizes)
        numbers = [x for text in set(values[name]) if text and (x := number(text)) is not None]
        # Two spellings of one number, such as 01 and 1, are names.
        frame[name] = pd.Categorical(column) if len(set(numbers)) < len(numbers) else column
    return frame
