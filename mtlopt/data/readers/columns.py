"""Deciding what a table's columns are, and refusing those that would be misread."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, preview
from mtlopt.data.encoding import Column
from mtlopt.data.readers.cells import MISSING, UNCALCULATED, as_text, first_word, number, typed
from mtlopt.data.readers.raw_table import Table
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.schema import respellings
from mtlopt.errors import OptionError, option

_MOST_CATEGORIES = 100
# Digits dressed with marks or a unit: 1,5  $12  40%  (3)  2024-01-31  12 kg
_DRESSED_NUMBER = re.compile(r"\W*\d[\d\W]*([eE][+-]?\d+| [^\W\d]{1,3})?")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
# Names, in lower case and without marks, of a column that counts the rows, or that identifies them.
_COUNTER = re.compile(r"index|idx|level 0|obs|observation|no|nr|num|number|#|case|record|row|line")
_IDENTIFIER = re.compile(
    r"(.* )?id|id .*|unnamed \d+|row ?(names?|id)"
    r"|(row|obs|observation|case|record|line|serial|sample|s|sl|sr) ?(no|nr|num|number|index|#)"
)
_FEWEST_NUMBERED_ROWS = 3


class Exposure(NamedTuple):
    """The column that says over how much time, area or population each count was made."""

    name: str
    values: Array
    where: Callable[[int], str]

    @property
    def divisor(self) -> Array:
        """With 1 in place of 0, for rows that then get no weight."""
        return np.where(self.values > 0, self.values, 1.0)

    def refuse(self, rows: Array, reason: str) -> None:
        if rows.any():
            raise ValueError(
                f"the exposure {self.name!r} is {self.values[rows][0]:g} at "
                f"{self.where(int(rows.argmax()))}, but {reason}: correct that row, or delete it"
            )


def exposure_in(table: Table, name: str, layout: Layout) -> Exposure:
    refuse_uncalculated(table, [name])
    values = table.values(name)
    if (values := typed(values, layout)).dtype == object:
        word = first_word(values, layout)
        raise not_a_number(table, name, word, layout)
    exposure = Exposure(name, values.astype(float), table.where)
    exposure.refuse(~((values >= 0) & np.isfinite(values)), "must be a number, 0 or more")
    return exposure


def without_row_numbers(table: Table, names: Sequence[str]) -> list[str]:
    """Less the columns whose names and values both say that they only number the rows."""
    if counters := [name for name in names if _numbers_rows(table, name)]:
        warnings.warn(
            f"the column {preview(counters)} numbers the rows, so it is no feature: list it in "
            f"{option('features')} if it is one, or in {option('ignore')}",
            stacklevel=2,
        )
    return [name for name in names if name not in counters]


def _numbers_rows(table: Table, name: str) -> bool:
    """In each file, an id has a whole number of its own for each row, and a counter skips none."""
    words = " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    is_identifier = _IDENTIFIER.fullmatch(words)
    if (
        not (is_identifier or _COUNTER.fullmatch(words))
        or table.columns[name].dtype.kind not in "iuf"
    ):
        return False
    values, file = table.values(name), table.places[:, 0]
    if len(values) < _FEWEST_NUMBERED_ROWS or (values != np.floor(values)).any():
        return False
    steps = [np.diff(np.sort(values[file == k])) for k in np.unique(file)]
    return all((step > 0).all() if is_identifier else (step == 1).all() for step in steps)


def spell_levels(table: Table, name: str) -> None:
    """Make text of a column whose declared levels are numbers. 0 and 1 need no encoding."""
    spelling = {number(level): level for level in table.nominal.get(name, ())}
    if table.columns[name].dtype != object and not spelling.keys() <= {0, 1}:
        table.columns[name] = as_text(map(spelling.get, table.values(name).tolist()))


def refuse_uncalculated(table: Table, names: Sequence[str]) -> None:
    for name in (name for name in names if table.columns[name].dtype == object):
        if (formulas := table.columns[name] == UNCALCULATED).any():
            raise ValueError(
                f"column {name!r} has a formula that was never calculated at "
                f"{table.where(int(formulas.argmax()))}: open the workbook in a spreadsheet, and "
                "save it"
            )


def feature_columns(
    table: Table, names: Sequence[str], categorical: Collection[str], layout: Layout, *, fill: bool
) -> tuple[Column, ...]:
    """How to encode each feature. With `fill`, it imputes the mean or the commonest category."""
    if not names:
        raise ValueError("no feature columns are left")
    columns = []
    for name in names:
        values = table.columns[name]
        if table.headed and name in table.unnamed:
            raise ValueError(
                f"column {name[1:]} has values but no name in the header: name it, pass "
                f"{option('ignore', [name])}, or pass {option('skip_rows')} if the header is lower "
                "down"
            )
        if values.dtype == object:
            if name not in categorical and name not in table.nominal:
                refuse_misread_numbers(table, name, layout)
            counts = Counter(value for value in values if value is not None)
            if name not in categorical:
                _refuse_identifiers(name, counts)
            commonest = _commonest(table, name) if fill and counts else None
            levels = {*counts, *filter(None, as_text(table.nominal.get(name, ())))}
            columns.append(Column(name, tuple(sorted(levels)), commonest))
        else:
            refuse_infinite(table, name)
            columns.append(Column(name, fill=_mean(table, name) if fill else None))
    return tuple(columns)


def refuse_misread_numbers(table: Table, name: str, layout: Layout) -> None:
    """Refuse a column of text that is really numbers, one or more of them misspelt."""
    values = table.columns[name]
    different = dict.fromkeys(value for value in values if value is not None)
    words = [text for text in different if number(text, layout) is None]
    odd = [text for text in words if text.lower() not in MISSING] or list(different)
    dressed = [text for text in odd if _DRESSED_NUMBER.fullmatch(text)]
    if len(words) == len(different) and 2 * len(dressed) <= len(odd):
        return
    raise not_a_number(table, name, (dressed or odd)[0], layout)


def not_a_number(table: Table, name: str, text: str, layout: Layout) -> ValueError:
    remedy = f"correct it (or pass {option('skip_rows')} if it is part of the header)"
    if re.fullmatch(r"[+-]?\d[\d.,' \xa0\u202f]*([eE][+-]?\d+)?", text):
        remedy = (
            f"the decimal mark is taken to be {layout.decimal!r}; pass {option('decimal')} or "
            f"{option('thousands')} to say how numbers are written, as in {option('decimal', ',')}"
        )
    row = int(np.argmax(table.columns[name] == text))
    return OptionError(
        f"column {name!r} looks numeric, but {text!r} at {table.where(row)} is not a number",
        f": {remedy}. Or leave the column out with {option('ignore')}, or list it in "
        f"{option('categorical')}",
    )


def refuse_infinite(table: Table, name: str) -> None:
    values = table.columns[name]
    if np.isinf(values.data if sp.issparse(values) else values).any():
        row = int(np.isinf(table.values(name)).argmax())
        raise ValueError(f"column {name!r} has an infinite value at {table.where(row)}")


def refuse_lookalikes(table: Table, name: str) -> None:
    """Refuse two spellings of one word, which would become two tasks, classes or categories."""
    values = table.columns[name]
    texts = filter(None, dict.fromkeys(values)) if values.dtype == object else ()
    for other, text in respellings(texts):
        first, second = (table.where(int(np.argmax(values == x))) for x in (other, text))
        raise OptionError(
            f"column {name!r} has {other!a} at {first} and {text!a} at {second}",
            f": spell them alike, or list the column in {option('categorical')} if they differ",
        )


def refuse_summary_row(table: Table, name: str) -> None:
    """Refuse a spreadsheet's last line of totals, which would pass for a task or a category."""
    values = table.columns[name]
    last = values[-1] if values.dtype == object else None
    if last and _SUMMARY.fullmatch(last) and np.count_nonzero(values == last) == 1:
        raise ValueError(
            f"{last!r} at {table.where(len(values) - 1)} looks like a summary of the rows above: "
            f"delete that row, or list {name!r} in {option('categorical')} if it is data"
        )


def incomplete_rows(table: Table, names: Sequence[str], remedy: str | None) -> Array:
    """The rows that lack a value in any of these columns. Given `remedy`, they are an error."""
    rows = np.zeros(len(table.places), dtype=bool)
    for name in names:
        if sp.issparse(table.columns[name]):
            continue
        absent = table.absent(name)
        if absent.all():
            raise ValueError(f"column {name!r} is empty: leave it out, or choose another")
        if remedy and absent.any():
            raise ValueError(
                f"column {name!r} has a missing value at {table.where(int(absent.argmax()))} "
                f"({absent.sum()} in all): {remedy}"
            )
        rows |= absent
    return rows


def _refuse_identifiers(name: str, counts: Counter[str]) -> None:
    n_rows, n_values = counts.total(), len(counts)
    if n_values > min(_MOST_CATEGORIES, max(10, n_rows // 2)) or n_values == n_rows > 4:
        raise OptionError(
            f"column {name!r} has {n_values} different texts in {n_rows} rows, such as "
            f"{preview(list(counts)[:3])}",
            f": pass {option('ignore', [name])} if it is an id, or "
            f"{option('categorical', [name])} to give each its own feature",
        )


def _commonest(table: Table, name: str) -> str:
    totals: dict[str, float] = defaultdict(float)
    for value, weight in zip(table.columns[name], table.sample_weight, strict=True):
        if value is not None:
            totals[value] += weight
    return max(totals, key=totals.__getitem__)


def _mean(table: Table, name: str) -> float:
    if sp.issparse(values := table.columns[name]) and table.weights is None:
        return float(values.mean())
    values, weights = table.values(name), table.sample_weight * ~table.absent(name)
    if not weights.any():
        raise OptionError(f"column {name!r} is empty", f": pass {option('ignore', [name])}")
    return float(np.nansum(weights * values) / weights.sum())
