"""What a model must remember of its data to predict from raw inputs."""

import datetime
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_matrix, as_pandas, dense, holds_times, preview
from mtlopt.data.encoding import Column, encoded, matching_columns, raw_columns
from mtlopt.data.scaling import Scaling


class Step(Protocol):
    """A fitted map from one set of columns to another, such as a scaling or TSK features."""

    def __call__(self, X: Matrix) -> Matrix: ...

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]: ...


@dataclass(frozen=True, eq=False)
class Schema:
    """The tasks' names, the raw columns, and the steps from those columns to the features.

    Attributes:
        names: The tasks.
        n_inputs: The number of numeric inputs, which the first step takes.
        input_names: Their names, where the data had any.
        steps: The maps from those inputs to the features, in order.
        shared: Whether the tasks shared one design.
        encoding: How a table's raw columns became the inputs; None where they are the inputs.
        task_column: The column that named each row's task, where the data came from a table.
        reading: The options with which the data's file was read, as pairs of a name and a value.
        takes_dates: False for a model from before dates counted in seconds, whose unit is unknown.
    """

    names: tuple[Any, ...]
    n_inputs: int
    input_names: tuple[str, ...] | None = None
    steps: tuple[Step, ...] = ()
    shared: bool = False
    encoding: tuple[Column, ...] | None = None
    task_column: str | None = None
    reading: tuple[tuple[str, Any], ...] = ()
    takes_dates: bool = True

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.names_after(len(self.steps))

    @property
    def n_features(self) -> int:
        is_scaled = all(isinstance(step, Scaling) for step in self.steps)
        return self.n_inputs if is_scaled else len(self.feature_names)

    def names_after(self, n_steps: int) -> tuple[str, ...]:
        """The columns' names once the first `n_steps` steps have been taken."""
        names = self.input_names or tuple(f"x{j}" for j in range(self.n_inputs))
        for step in self.steps[:n_steps]:
            names = step.output_names(names)
        return names

    def features(self, X: Any) -> Matrix:
        """The features of raw rows. A DataFrame's columns are matched by name.

        Where there is an encoding, a matrix of `n_inputs` numbers a row counts as encoded already.
        """
        X = as_pandas(X)
        if self.encoding and not self._is_encoded(X):
            X = encoded(self.encoding, raw_columns(X, [column.name for column in self.encoding]))
        elif self.input_names and hasattr(X, "columns"):
            X = X[matching_columns(X, self.input_names)]
        if not self.takes_dates and holds_times(X):
            raise ValueError(
                "X holds dates or durations, but this model's file does not say in what unit it "
                "learnt them: give them as integers in that unit, or fit the model again"
            )
        matrix = as_matrix(X, "X")
        if matrix.shape[1] != self.n_inputs:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the model has {self.n_inputs}")
        for step in self.steps:
            matrix = step(matrix)
        return matrix

    def labels(self, X: Any, task: Any) -> Any:
        """The tasks' labels as given, or else from X's task column if it has that."""
        X, column = as_pandas(X), self.task_column
        is_in_X = task is None and column is not None and column in getattr(X, "columns", ())
        return X[column] if is_in_X else as_pandas(task)

    def task_index(self, task: Any, n_rows: int) -> Array | None:
        """Each row's task position, from one label or a label a row.

        None means every task for every row, which is what a shared design predicts by default.
        """
        if task is None:
            if self.shared:
                return None
            if len(self.names) > 1:
                raise ValueError(f"task is required: the tasks are {preview(self.names)}")
            return np.zeros(n_rows, dtype=np.intp)
        if np.ndim(task := as_pandas(task)) == 0:
            return np.full(n_rows, positions([task], self.names)[0])
        if len(task) != n_rows:
            raise ValueError(f"task has {len(task)} entries, but X has {n_rows} rows")
        return positions(task, self.names)

    def _is_encoded(self, X: Any) -> bool:
        if hasattr(X, "columns") or sp.issparse(X):
            return bool(sp.issparse(X))
        rows = np.asarray(X)
        numeric = rows.dtype.kind in "biuf" and rows.shape[1:] == (self.n_inputs,)
        return numeric and any(column.categories for column in self.encoding or ())


def distinct(labels: Any, name: str) -> tuple[tuple[Any, ...], Array]:
    """The sorted distinct labels, as Python values, and each entry's position among them."""
    array = dense(labels)
    if array.ndim != 1:
        raise ValueError(f"{name} must be 1-D, but has shape {array.shape}")
    if array.dtype.kind in "fO" and (missing := array != array).any():
        raise ValueError(f"{name} is missing at row {missing.argmax()}")
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] == "ns":
        array = array.astype(f"{array.dtype.kind}8[us]")  # nanoseconds would come out as integers
    try:
        values, index = np.unique(array, return_inverse=True)
    except TypeError:
        kinds = {type(label): label for label in array}
        raise ValueError(
            f"{name} mixes labels that cannot be sorted, such as text and numbers: "
            f"{preview(kinds.values())}"
        ) from None
    return tuple(values.tolist()), index


def task_labels(task: Any) -> tuple[tuple[Any, ...], Array]:
    """Like `distinct`, for tasks: whole floats become integers, and other floats are refused."""
    labels, index = distinct(task, "task")
    if fractions := [x for x in labels if isinstance(x, float) and not x.is_integer()]:
        raise ValueError(
            f"task holds the non-integer number {fractions[0]}: task labels are integers or text "
            "(has a scaler touched the column?)"
        )
    return tuple(int(x) if isinstance(x, float) else x for x in labels), index


def positions(task: Any, names: tuple[Any, ...]) -> Array:
    """Where each task label stands in `names`."""
    labels, index = task_labels(task)
    position = {label_key(name): t for t, name in enumerate(names)}
    if unknown := [label for label in labels if label_key(label) not in position]:
        refuse_lookalikes(unknown, names)
        raise ValueError(f"unknown task {preview(unknown)}: the tasks are {preview(names)}")
    return np.array([position[label_key(label)] for label in labels], dtype=np.intp)[index]


def label_key(label: Any) -> Any:
    """What a label is looked up by: a day is the same task as its midnight."""
    is_day = type(label) is datetime.date
    return datetime.datetime.combine(label, datetime.time()) if is_day else label


def lookalikes(new: Iterable[Any], known: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Each new label that respells a known one, with that one."""
    spelt = {_meaning(name): name for name in known}
    return [(label, spelt[_meaning(label)]) for label in new if _meaning(label) in spelt]


def refuse_lookalikes(new: Iterable[Any], known: Iterable[Any]) -> None:
    """A new label that respells a known one is far likelier a mistake than a new task."""
    for label, name in lookalikes(new, known):
        raise ValueError(
            f"unknown task {label!r}, but there is a task {name!r}, which "
            "differs only in type or spelling: give the labels as they were in training (reading "
            "a file can drop leading zeros), or give a new task a clearly different name"
        )


def plain_spelling(text: str) -> str:
    """Without case, spare blanks, a final full stop, or Unicode's other forms of its letters."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def respellings(labels: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Each text that spells an earlier one differently, after that one."""
    spellings: dict[str, str] = {}
    for text in (label for label in labels if isinstance(label, str)):
        if (first := spellings.setdefault(plain_spelling(text), text)) != text:
            yield first, text


def _meaning(label: Any) -> str | Decimal:
    """What is left of a label without its type, its spelling and its number format."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = plain_spelling(text)
    try:
        # Exact, so that long identifiers stay apart. Python alone would read "1_2" as 12.
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() and "_" not in text else text
