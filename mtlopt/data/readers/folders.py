"""Which files of a folder hold data, and whether they are the parts of one table."""

import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

from mtlopt.arrays import preview

# What Dask, Spark, pyarrow (in two ways) and Polars call the parts.
_PART = re.compile(r"(part[.-]\d+|part-\d{5}-.*|[0-9a-f]{32}-\d+|0000\d{4})(\.\w+)+")
# Side files of systems, editors and Spark, and descriptions of the data.
_NEVER_DATA = re.compile(
    r"(\._|~\$).*|thumbs\.db|desktop\.ini|_(success|(common_)?metadata|(started|committed)_\d+)"
    r"|.*(~|\.(bak|xml|md|names))",
    re.IGNORECASE,
)
_NOTICE = re.compile(r"(read_?me|licen[cs]e|copy(right|ing))([\W_].*)?", re.IGNORECASE)


def data_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In order. `suffixes` are those that only data files have."""
    files = [
        x for x in sorted(folder.iterdir()) if x.is_file() and not _NEVER_DATA.fullmatch(x.name)
    ]
    marked = {x for x in files if any(suffix.lower() in suffixes for suffix in x.suffixes[-2:])}
    shown = [x for x in files if not x.name.startswith(".")]
    if hidden := [x.name for x in files if x not in shown and x.suffix.lower() in suffixes]:
        warnings.warn(
            f"the hidden files {preview(hidden)} in {folder} are passed over: to read them, list "
            "the files",
            stacklevel=2,
        )
    notices = [x for x in shown if x not in marked and _NOTICE.fullmatch(x.name)]
    others = [x for x in shown if x not in notices]
    return sorted(others + [x for x in notices if _opens_as_data(x, others)])


def _opens_as_data(file: Path, others: Sequence[Path]) -> bool:
    """Whether its first line is another file's header, or a row of numbers."""
    line = _first_line(file)
    is_numbers = re.fullmatch(rb"[-+.\d]+([\s,;:|]+[-+.\deE]+)+", line) is not None
    alike = (other for other in others if other.suffix == file.suffix)
    return any(is_numbers or _first_line(other) == line for other in alike)


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(1 << 16).strip()


def are_parts(files: Sequence[Path]) -> bool:
    """Whether their names only number the pieces of one table, and so name no tasks."""
    return all(_PART.fullmatch(file.name) for file in files)


def parquet_parts(folder: Path) -> list[Path]:
    """In order, the files of one Parquet table; none for any other folder."""
    parts = [file for file in folder.glob("[!.]*.parquet") if file.is_file()]
    if not parts:  # a folder for each value of a column, such as site=north
        parts = [file for file in folder.glob("*=*/**/[!.]*.parquet") if file.is_file()]
    elif not are_parts(parts):
        return []
    return in_numeric_order(parts)


def in_numeric_order(files: Sequence[Path]) -> list[Path]:
    def padded(file: Path) -> tuple[str, Path]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file

    return sorted(files, key=padded)
