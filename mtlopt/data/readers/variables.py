"""Picking the features, targets and tasks from a file's variables, however they are laid out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_matrix, dense, preview
from mtlopt.errors import advice, option

#: What the field's collections call their features and targets.
_USUAL_NAMES = (
    ("X", "Y"),
    ("X", "y"),
    ("x", "y"),
    ("fea", "gnd"),
    ("feature", "label"),
    ("data", "target"),
)
#: What they call the row at which each task starts.
_STARTS = "task_indexes"


class Request(NamedTuple):
    """The variables that the caller named, and what else it knows."""

    features: Any = None
    target: Any = None
    task: Any = None
    #: Whether targets are wanted.
    labelled: bool = False
    #: How many features a row has, where a model says so.
    width: int | None = None


class Rows(NamedTuple):
    """Features, with the targets and each row's task where the file has them."""

    X: Matrix
    y: Matrix | None = None
    task: Array | None = None
    #: Every task, where the file itself holds several and some may have no rows.
    names: Sequence[Any] | None = None


def rows_of(variables: Mapping[str, Any], request: Request) -> Rows:
    """A cell array holds a matrix for each task. A sample may be a row or a column."""
    features, target, task = _chosen(variables, request)
    X, y = variables[features], None if target is None else variables[target]
    if X.dtype == object:
        if task is not None:
            raise ValueError(f"task does not apply: each cell of {features} is a task")
        return _from_cells(X, y, features, target, request.width)
    X = as_matrix(X.T if _by_columns([X], [y], features, target, request.width) else X, features)
    n_rows = X.shape[0]
    labels = None if task is None else _task_of_each_row(variables[task], n_rows, task)
    names = list(y.columns) if y is not None and hasattr(y, "columns") else None
    return Rows(X, None if y is None else _per_row(y, n_rows, target), labels, names)


def stacked_rows(matrices: Sequence[Matrix], names: Sequence[str]) -> Matrix:
    for matrix, name in zip(matrices, names, strict=True):
        if matrix.shape[1] != matrices[0].shape[1]:
            raise ValueError(
                f"{name} has {matrix.shape[1]} columns, but {names[0]} has {matrices[0].shape[1]}"
            )
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sp.issparse, matrices)):
        return sp.vstack([sp.csr_array(matrix) for matrix in matrices], format="csr")
    return np.vstack(matrices)


def _chosen(variables: Mapping[str, Any], request: Request) -> tuple[str, Any, Any]:
    """The full names of the features, the target and the task."""
    features, target, task = (
        _full_name(variables, getattr(request, argument), argument)
        for argument in ("features", "target", "task")
    )
    if features is None:
        free = [name for name in variables if name not in (target, task)]
        usual = (name for x, _ in _USUAL_NAMES if (name := _called(free, x)))
        features = next(usual, free[0] if len(free) == 1 else None) or _ask("features", free)
    struct, dot, field = features.rpartition(".")
    if request.labelled and target is None:
        free = [name for name in variables if name not in (features, task)]
        usual = (struct + dot + y for x, y in _USUAL_NAMES if x == field)
        target = next((name for name in usual if name in free), None) or _ask("target", free)
    if task is None and struct + dot + _STARTS in variables and variables[features].dtype != object:
        task = struct + dot + _STARTS
    return features, target, task


def _full_name(variables: Mapping[str, Any], name: Any, argument: str) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str) or not (found := _called(list(variables), name)):
        raise ValueError(f"{argument} must be one of {preview(variables)}, not {name!r}")
    return found


def _called(names: list[str], wanted: str) -> str | None:
    """The variable of that name, or else the only field of that name."""
    fields = [name for name in names if name.endswith(f".{wanted}")]
    return wanted if wanted in names else fields[0] if len(fields) == 1 else None


def _ask(argument: str, free: list[str]) -> str:
    if not free:
        taker = advice("read_points opens", shell="the formulation meb takes")
        raise ValueError(f"it has nothing to use as {argument}: {taker} a point set")
    raise ValueError(f"pass {option(argument)} with one of its variables: {preview(free)}")


def _by_columns(
    blocks: list[Any], targets: list[Any], features: str, target: Any, width: int | None
) -> bool:
    """Whether each sample is a column. Only shapes that fit no other way say so."""
    if any(len(block.shape) != 2 for block in blocks):
        return False
    rows, columns = ([block.shape[axis] for block in blocks] for axis in (0, 1))
    if targets[0] is None:
        if width is None:  # tasks differ in their samples, never in their features
            return len(set(columns)) > 1 == len(set(rows))
        return set(rows) == {width} != set(columns)
    counts = [_sample_counts(y) for y in targets]
    if [count[0] for count in counts] == rows:
        return False
    by_rows, by_columns = (all(map(tuple.__contains__, counts, n)) for n in (rows, columns))
    if by_rows and by_columns:
        raise ValueError(
            f"{target} has shape {targets[0].shape} and {features} has {blocks[0].shape}, so "
            "either could be transposed: save both with a row for each sample"
        )
    return by_columns


def _sample_counts(y: Any) -> tuple[int, ...]:
    """How many samples a target may hold, the likelier first."""
    if _is_cell_for_each_task(y):
        return (y.flat[0].size,)
    return (int(np.prod(y.shape)),) if _is_vector(y) else tuple(y.shape[:2])


def _is_vector(values: Any) -> bool:
    if hasattr(values, "columns"):  # named columns are tasks, however few the rows
        return len(values.columns) == 1
    return sum(extent != 1 for extent in values.shape) <= 1


def _is_cell_for_each_task(y: Any) -> bool:
    is_cells = isinstance(y, np.ndarray) and y.dtype == object and y.size > 0
    return is_cells and all(_is_vector(cell) and 1 < cell.size == y.flat[0].size for cell in y.flat)


def _from_cells(X: Array, y: Any, features: str, target: str, width: int | None) -> Rows:
    """Cells are counted down the columns, as MATLAB's `X{t}` counts them."""
    if y is not None and (y.dtype != object or y.size != X.size):
        raise ValueError(f"{target} must have a cell for each of {features}'s {X.size} cells")
    cells, targets = X.ravel("F"), [None] * X.size if y is None else y.ravel("F")
    used = [t for t, cell in enumerate(cells) if 0 not in np.shape(cell)]
    if not used:
        raise ValueError(f"every cell of {features} is empty")
    turned = _by_columns(list(cells[used]), [targets[t] for t in used], features, target, width)
    titles = {t: f"{features}{{{t + 1}}}" for t in used}
    blocks = [as_matrix(cells[t].T if turned else cells[t], titles[t]) for t in used]
    task = np.repeat(used, [block.shape[0] for block in blocks])
    if y is not None:
        sizes = np.bincount(task, minlength=X.size)
        parts = [_per_row(targets[t], sizes[t], f"{target}{{{t + 1}}}") for t in range(X.size)]
        y = np.concatenate([parts[t] for t in used])
    return Rows(stacked_rows(blocks, list(titles.values())), y, task, range(X.size))


def _task_of_each_row(variable: Any, n_rows: int, name: str) -> Array:
    """From a label for each row, or from the row at which each task starts."""
    if n_rows in _sample_counts(variable) or variable.dtype.kind not in "iuf":
        return _per_row(variable, n_rows, name)
    starts = dense(variable).ravel().astype(float)
    # MATLAB counts from 1 and Python from 0. Either may close the list with the end of the rows.
    sizes = np.diff(starts - starts[:1], append=n_rows)
    are_starts = _is_vector(variable) and starts[:1].tolist() in ([0], [1])
    if not (are_starts and (sizes[:-1] > 0).all() and sizes[-1] >= 0 and not (sizes % 1).any()):
        raise ValueError(
            f"{name} has shape {variable.shape}: it must hold a label for each of the {n_rows} "
            "rows, or the rising numbers, from 1, of the rows at which the tasks start"
        )
    return np.repeat(np.arange(len(sizes)), sizes.astype(int))


def _per_row(variable: Any, n_rows: int, name: str) -> Matrix:
    """A vector, or a matrix with a row for each sample, in a type that won't wrap."""
    if _is_cell_for_each_task(variable):
        variable = np.column_stack([dense(cell).ravel() for cell in variable.ravel("F")])
    if n_rows not in _sample_counts(variable) and (n_rows or 0 not in variable.shape):
        raise ValueError(f"{name} has shape {variable.shape}, but its features have {n_rows} rows")
    if sp.issparse(variable) and not _is_vector(variable):
        matrix = sp.csr_array(variable if variable.shape[0] == n_rows else variable.T)
        return matrix.astype(np.int64) if matrix.dtype.kind in "biu" else matrix
    values = variable.toarray() if sp.issparse(variable) else np.asarray(variable)
    if _is_vector(variable):
        values = values.ravel()
    elif len(values) != n_rows:
        values = values.T
    if values.dtype == object:  # a cell for each row, where an empty one is missing
        items = [np.asarray(cell).item() if np.size(cell) else None for cell in values.flat]
        values = dense(items).reshape(values.shape)
    if values.dtype.kind in "US":
        return np.char.strip(values.astype(str))
    return values.astype(np.int64) if values.dtype.kind in "biu" else values
