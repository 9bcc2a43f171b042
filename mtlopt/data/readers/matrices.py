"""Files of whole matrices: MATLAB, NumPy, LIBSVM and point sets."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_matrix, dense, preview
from mtlopt.data.readers.options import Layout

#: What the field's collections call their features and targets.
_USUAL_NAMES = (("X", "Y"), ("X", "y"), ("x", "y"), ("fea", "gnd"), ("feature", "label"))


class Rows(NamedTuple):
    """Features, with the targets and each row's task where the file has them."""

    X: Matrix
    y: Array | None = None
    task: Array | None = None
    #: Every task, where some may have no rows.
    names: Sequence[Any] | None = None


def matlab_variables(path: Path, layout: Layout) -> dict[str, Any]:
    try:
        content = scipy.io.loadmat(path)
    except NotImplementedError:
        raise ValueError("it is a version 7.3 MAT-file: save it with save(..., '-v7')") from None
    except (scipy.io.matlab.MatReadError, OSError, IndexError, TypeError) as error:
        raise ValueError(f"it is not a whole MAT-file ({error})") from None
    return {name: value for name, value in content.items() if not name.startswith("__")}


def numpy_variables(path: Path, layout: Layout) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return dict(archive)


def libsvm_variables(path: Path, layout: Layout) -> dict[str, Any]:
    from sklearn.datasets import load_svmlight_file

    try:
        X, y, qid = load_svmlight_file(str(path), zero_based=layout.zero_based, query_id=True)
    except ValueError as error:
        advice = "pass zero_based=True" if "index 0" in str(error) else "it is not LIBSVM's format"
        raise ValueError(f"{advice} ({error})") from None
    return {"X": sp.csr_array(X), "y": y} | ({"qid": qid} if len(qid) else {})


def point_variables(path: Path, layout: Layout) -> dict[str, Any]:
    """A line `n d`, then n points; `//` starts a comment."""
    with path.open(encoding=layout.encoding) as file:
        promised = tuple(map(int, next(line for line in file if line.strip()).split()))
        points = np.loadtxt(file, comments="//", ndmin=2)
    if points.shape != promised:
        raise ValueError(
            f"its first line promises points of shape {promised}, but it holds {points.shape}. "
            "If that line is itself a point, pass format='csv'"
        )
    return {"X": points}


def rows_of(
    variables: Mapping[str, Any], features: Any, target: Any, task: Any, *, labelled: bool
) -> Rows:
    """Pick the variables. A cell array holds a matrix for each task."""
    for argument, name in (("features", features), ("target", target), ("task", task)):
        if name is not None and not (isinstance(name, str) and name in variables):
            raise ValueError(f"{argument} must be one of {preview(variables)}, not {name!r}")
    features = features or _usual(
        variables, "features", [x for x, _ in _USUAL_NAMES], (target, task)
    )
    if labelled and target is None:
        usual = [y for x, y in _USUAL_NAMES if x == features]
        target = _usual(variables, "target", usual, (features, task))
    X, y = variables[features], variables[target] if labelled else None
    if X.dtype == object:
        if task is not None:
            raise ValueError(f"task does not apply: each cell of {features} is a task")
        return _from_cells(X, y, features, target)
    X = as_matrix(X, features)
    labels = None if task is None else _per_row(variables[task], X.shape[0], task)
    return Rows(X, None if y is None else _per_row(y, X.shape[0], target), labels)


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


def _usual(variables: Mapping[str, Any], argument: str, usual: list[str], taken: Any) -> str:
    free = [name for name in variables if name not in taken]
    if not free:
        raise ValueError(f"it has nothing to use as {argument}: read_points opens a point set")
    if known := [name for name in usual if name in free]:
        return known[0]
    if argument == "features" and len(free) == 1:
        return free[0]
    raise ValueError(f"pass {argument}= with one of its variables: {preview(free)}")


def _from_cells(X: Array, y: Array | None, features: str, target: str) -> Rows:
    if y is not None and (y.dtype != object or y.size != X.size):
        raise ValueError(f"{target} must have a cell for each of {features}'s {X.size} cells")
    used = [t for t in range(X.size) if 0 not in X.flat[t].shape]
    if not used:
        raise ValueError(f"every cell of {features} is empty")
    titles = [f"{features}{{{t + 1}}}" for t in used]
    blocks = [as_matrix(X.flat[t], title) for t, title in zip(used, titles, strict=True)]
    task = np.repeat(used, [block.shape[0] for block in blocks])
    if y is not None:
        sizes = np.bincount(task, minlength=X.size)
        parts = [_per_row(y.flat[t], sizes[t], f"{target}{{{t + 1}}}") for t in range(X.size)]
        y = np.concatenate([parts[t] for t in used])
    return Rows(stacked_rows(blocks, titles), y, task, range(X.size))


def _per_row(variable: Any, n_rows: int, name: str) -> Array:
    """A vector in any orientation, or a matrix of `n_rows` rows, in a type that won't wrap."""
    values = dense(variable)
    if values.size == n_rows and sum(side > 1 for side in values.shape) <= 1:
        values = values.ravel()
    elif values.shape[:1] != (n_rows,):
        raise ValueError(f"{name} has shape {values.shape}, but its features have {n_rows} rows")
    if values.dtype == object:  # a cell for each row
        values = np.array([np.asarray(cell).item() for cell in values.flat]).reshape(values.shape)
    if values.dtype.kind in "US":
        return np.char.strip(values.astype(str))
    return values.astype(np.int64) if values.dtype.kind in "biu" else values
