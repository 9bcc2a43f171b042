"""A Dask DataFrame as rows that are read anew in each pass, and never come to the client.

A pass is a graph of pure tasks with a fixed tree of merges. So Dask can repeat what a lost worker
had done, and the result is the same to the last bit.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from mtlopt.arrays import preview
from mtlopt.data.arguments import is_ordered, listed
from mtlopt.data.batches import Batch, DataChanged, Fingerprint, Reader, factorized
from mtlopt.data.encoding import Column, category_text
from mtlopt.data.schema import distinct, respellings
from mtlopt.errors import option
from mtlopt.threads import one_blas_thread

Result = TypeVar("Result")

_FAN_IN = 8
# Each task has a dense Gram matrix, with a row for each category.
_MOST_CATEGORIES = 1000


@dataclass(eq=False)
class Partitions:
    """A frame, and how it is read.

    Attributes:
        fingerprint: What every pass must find. The first one sets it.
        passes: How many have been made.
    """

    frame: Any
    reader: Reader
    fingerprint: Fingerprint | None = None
    passes: int = field(default=0, init=False)

    @property
    def has_ordered_tasks(self) -> bool:
        return self.reader.task is not None and is_ordered(self.frame[self.reader.task])

    def read_by(self, **changes: Any) -> "Partitions":
        """The same rows, with some fields of the reader replaced."""
        other = replace(self, reader=replace(self.reader, **changes))
        hashed = ([(h.column, h.by_place) for h in x.reader.holdouts] for x in (self, other))
        if self.fingerprint and next(hashed) != next(hashed):
            other.fingerprint = self.fingerprint._replace(groups=0)
        if other.reader.columns == self.reader.columns:
            vars(other)["_parts"] = self._parts
        return other

    def reduce(
        self, measure: Callable[[Batch], Result], merge: Callable[[list[Result]], Result]
    ) -> Result:
        """One pass on Dask's current scheduler: the merged measures of all the batches.

        Raises:
            DataChanged: If it read other rows than the first pass did.
        """
        found, results = _tree(self._parts, _Pass(self.reader, measure, merge))
        self.passes += 1
        first = self.fingerprint or found
        if found.n_rows != first.n_rows:
            raise DataChanged(f"they had {first.n_rows:,} rows, and now have {found.n_rows:,}")
        if found.rows != first.rows or first.groups not in (0, found.groups):
            raise DataChanged("some of their values differ")
        if not results:
            raise ValueError("source has no rows")
        self.fingerprint = found
        return results[0]

    @cached_property
    def _parts(self) -> list[Any]:
        return _parts_of(self.frame, self.reader.columns)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_parts"}


class _Read(NamedTuple):
    fingerprint: Fingerprint
    results: list[Any]  #: One, or none for no rows.


@dataclass(frozen=True, eq=False)
class _Pass(Generic[Result]):
    reader: Reader
    measure: Callable[[Batch], Result]
    merge: Callable[[list[Result]], Result]

    def leaf(self, frame: Any, number: int) -> _Read:
        batches = self.reader.batches(frame, number)
        return self.node([_Read(found, [self.measure(batch)]) for found, batch in batches])

    def node(self, parts: Sequence[_Read]) -> _Read:
        results = [result for _, own in parts for result in own]
        found = Fingerprint.of_all([Fingerprint(), *(each for each, _ in parts)])
        return _Read(found, [self.merge(results)] if len(results) > 1 else results)


class _Levels:
    """The distinct values of each column, as far as a few more than can be encoded."""

    def leaf(self, frame: Any, number: int) -> dict[Any, set[Any]]:
        found = {label: factorized(frame[label], number)[1] for label in frame}
        return {label: set(own[: 2 * _MOST_CATEGORIES]) for label, own in found.items()}

    def node(self, parts: Sequence[dict[Any, set[Any]]]) -> dict[Any, set[Any]]:
        joined = {label: set().union(*(part[label] for part in parts)) for label in parts[0]}
        return {label: set(list(own)[: 2 * _MOST_CATEGORIES]) for label, own in joined.items()}


def _parts_of(frame: Any, columns: list[Any]) -> list[Any]:
    return list(frame[columns].to_delayed())


def _tree(parts: list[Any], work: "_Pass[Any] | _Levels") -> Any:
    import dask

    # One node holds the work, so that it is sent once and not with every task.
    sent = dask.delayed(_Opaque(work), traverse=False, pure=False)
    leaf, node = (dask.delayed(call, pure=False) for call in (_leaf, _node))
    level = [leaf(sent, part, number) for number, part in enumerate(parts)]
    while len(level) > 1:
        level = [node(sent, *level[k : k + _FAN_IN]) for k in range(0, len(level), _FAN_IN)]
    try:
        with one_blas_thread():  # the local scheduler has a thread for each core already
            return level[0].compute()
    except KeyError as error:  # Dask takes the columns from the first partition alone
        if "not in index" not in str(error):
            raise
        raise ValueError(f"a partition lacks columns that the first one has: {error}") from None


class _Opaque:
    """Dask takes tuples and dataclasses apart to look for tasks."""

    def __init__(self, work: "_Pass[Any] | _Levels") -> None:
        self.work = work


def _leaf(sent: _Opaque, frame: Any, number: int) -> Any:
    return sent.work.leaf(frame, number)


def _node(sent: _Opaque, *parts: Any) -> Any:
    return sent.work.node(parts)


def dask_frame(source: Any) -> Any:
    try:
        import dask.dataframe as dd
    except ImportError as error:
        raise ImportError(f"from_dask needs an extra: install mtlopt[dask] ({error})") from None

    if isinstance(source, str | os.PathLike):
        return dd.read_parquet(source)
    if not isinstance(source, dd.DataFrame):
        raise ValueError(
            f"source must be a Dask DataFrame or a Parquet path, not a {type(source).__name__}"
        )
    return source


def partitions_of(
    source: Any, target: Any, task: Any, ignore: Any, categorical: Any, weight: Any, offset: Any
) -> Partitions:
    """Of `Tasks.from_dask`'s arguments. If there are categories, it reads those columns once."""
    frame = dask_frame(source)
    given = {"target": target, "task": task, "sample_weight": weight, "offset": offset}
    roles = {name: listed(labels) for name, labels in given.items()}
    ignore, categorical, targets = listed(ignore), listed(categorical), roles["target"]
    _require_columns(list(frame.columns), roles, ignore=ignore, categorical=categorical)
    taken = [*ignore, *(label for labels in roles.values() for label in labels)]
    if not (features := [label for label in frame.columns if label not in taken]):
        raise ValueError("no feature columns are left")
    is_text = {label: _is_text(frame.dtypes[label]) for label in frame.columns}
    categorical += [label for label in features if frame.dtypes[label] == "category"]
    coded = [label for label in features if is_text[label] or label in categorical]
    named = targets if all(is_text[label] for label in targets) else []
    numbers = [x for x in (*features, *targets, weight, offset) if x not in (None, *coded, *named)]
    if others := [label for label in numbers if frame.dtypes[label].kind not in "biuf"]:
        raise ValueError(
            f"the columns {preview(others)} are not numeric: convert them, or pass "
            f"{option('ignore', [str(others[0])])}"
        )
    levels = _tree(_parts_of(frame, coded + named), _Levels()) if coded or named else {}
    columns = {
        label: _column(label, levels[label], label in categorical)
        if label in coded
        else Column(str(label))
        for label in features
    }
    found = {value for label in named for value in levels[label]}
    classes = distinct(np.array(list(found), object), "target")[0]
    if len(classes) > _MOST_CATEGORIES:
        raise ValueError(
            f"the target {preview(named)} is text, and has too many values for classes"
        )
    return Partitions(frame, Reader(columns, tuple(targets), task, weight, offset, classes))


def _is_text(dtype: Any) -> bool:
    return dtype.kind in "OSU" and not str(dtype).startswith("decimal")


def _require_columns(columns: list[Any], roles: dict[str, list[Any]], **others: list[Any]) -> None:
    for name, labels in (roles | others).items():
        if len(labels) > 1 and name in ("task", "sample_weight", "offset"):
            raise ValueError(f"{name} must be the name of one column")
        if unknown := [label for label in labels if label not in columns]:
            raise ValueError(f"{name} names {preview(unknown)}, not one of {preview(columns)}")
    if not roles["target"]:
        raise ValueError("target must name a column, or several")
    if len(roles["target"]) > 1 and roles["task"]:
        raise ValueError("several targets are the tasks themselves, so there can be no task column")
    role_of: dict[Any, str] = {}
    for name, label in ((name, label) for name, labels in roles.items() for label in labels):
        if label in role_of:
            raise ValueError(f"column {label!r} cannot be both {role_of[label]} and {name}")
        role_of[label] = name


def _column(label: Any, values: set[Any], is_declared: bool) -> Column:
    name, texts = str(label), sorted({str(category_text(value)) for value in values})
    leave_out = option("ignore", [name])
    if not texts:
        raise ValueError("source has no rows")
    if len(texts) > _MOST_CATEGORIES:
        raise ValueError(
            f"column {name!r} has more than {_MOST_CATEGORIES:,} categories, and each would be a "
            f"dense feature: merge the rare ones, make it the task, or pass {leave_out}"
        )
    if not is_declared and 2 * sum(map(_is_number_as_text, values)) > len(values):
        raise ValueError(
            f"column {name!r} holds numbers as text, such as {preview(texts[:3])}: convert it, or "
            f"pass {option('categorical', [name])} or {leave_out}"
        )
    if not is_declared:
        refuse_respellings(name, texts)
    return Column(name, tuple(texts))


def refuse_respellings(name: str, labels: Sequence[Any]) -> None:
    """Two spellings of one word would become two categories, or two tasks."""
    for other, text in respellings(labels):
        raise ValueError(
            f"column {name!r} has {other!a} and {text!a}: spell them alike, or pass "
            f"{option('categorical', [name])} if they differ"
        )


def _is_number_as_text(value: Any) -> bool:
    return (
        isinstance(value, str)
        and re.fullmatch(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", value) is not None
    )
