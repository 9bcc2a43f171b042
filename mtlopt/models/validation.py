"""What a loaded model's parts must agree on, so that a bad file fails at once and not in use.

Each check takes a record whose own parts have passed theirs, and allocates nothing by a size that
the file merely declares.
"""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, boolean, positive_integer
from mtlopt.linalg.kernels import Precomputed
from mtlopt.models.linked import LINKS

_HIGHEST_POWER = 1000


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _numbers(value: Any, name: str, *shape: int | None, sparse: bool = False) -> Any:
    """Check a finite array, whose length may have any length where `shape` has None."""
    is_sparse = sparse and sp.issparse(value)
    _require(is_sparse or isinstance(value, np.ndarray), f"{name} is not an array")
    lengths = zip(shape, value.shape, strict=False)
    agrees = value.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in lengths
    )
    _require(agrees, f"{name} has shape {value.shape}, not {shape}".replace("None", "any"))
    entries = value.data if is_sparse else value
    _require(entries.dtype.kind in "iuf" and np.isfinite(entries).all(), f"{name} is not finite")
    return value


def _indices(value: Any, name: str, end: int, start: int = 0) -> Array:
    _numbers(value, name, None)
    is_valid = value.dtype.kind in "iu" and ((start <= value) & (value < end)).all()
    _require(is_valid, f"{name} is not all whole numbers from {start} to {end - 1}")
    return value


def _number(value: Any, name: str) -> None:
    _require(isinstance(value, numbers.Real) and math.isfinite(value), f"{name} is not finite")


def _texts(value: Any, name: str) -> None:
    is_text = isinstance(value, tuple) and all(isinstance(item, str) for item in value)
    _require(is_text, f"{name} is not a list of text")


def _column(column: Any) -> None:
    _texts((column.name, *(column.categories or ())), "a column's name or categories")
    if column.fill is not None and column.categories is None:
        _number(column.fill, f"the fill of {column.name!r}")
    elif column.fill is not None:
        _require(column.fill in column.categories, f"the fill of {column.name!r} is no category")


def _schema(schema: Any) -> None:
    names, width = schema.names, positive_integer(schema.n_inputs, "n_inputs")
    _require(isinstance(names, tuple) and 0 < len(names) == len(set(names)), "tasks are misnamed")
    _require(isinstance(schema.task_column, str | None), "task_column is not text")
    boolean(schema.shared, "shared")
    boolean(schema.takes_dates, "takes_dates")
    reading = dict(schema.reading)
    _texts(tuple(reading), "reading")
    _require(all(isinstance(x, str | int) for x in reading.values()), "reading is not of options")
    if schema.input_names is not None:
        _texts(schema.input_names, "input_names")
        _require(len(schema.input_names) == width, f"input_names does not name {width} inputs")
    if schema.encoding is not None:
        encoded = sum(len(column.feature_names) for column in schema.encoding)
        _require(encoded == width, f"the encoding gives {encoded} inputs, not {width}")


def _n_features(schema: Any) -> int:
    """How many columns the last step gives. Each step must take what the one before it gives."""
    width = schema.n_inputs
    for step in schema.steps:
        if hasattr(step, "scale"):
            _numbers(step.offset, "offset", width)
            _require((_numbers(step.scale, "scale", width) > 0).all(), "scale is not positive")
        else:
            tested = _indices(step.columns, "the rules' columns", width)
            rules = len(_numbers(step.centers, "centers", None, len(tested)))
            variances = _numbers(step.variances, "variances", rules, len(tested))
            _require(rules and (variances > 0).all(), "variances is not positive")
            width = rules * (width + 1)
    return width


def _sizes(model: Any) -> tuple[int, int]:
    """The numbers of features and of tasks."""
    is_pair = isinstance(model.classes, np.ndarray) and model.classes.shape == (2,)
    _require(model.classes is None or is_pair, "classes does not hold two labels")
    return _n_features(model.schema), len(model.schema.names)


def _anchors(model: Any, n_features: int) -> int:
    """Check the anchors against the kernel, and count them."""
    _require(hasattr(model.kernel, "anchors"), "kernel is not a kernel")
    if model.kernel == Precomputed():  # its anchors are the numbers of training samples
        rows = _numbers(model.anchors, "anchors", None, 1)[:, 0]
        return len(_indices(rows, "anchors", n_features))
    return _numbers(model.anchors, "anchors", None, n_features, sparse=True).shape[0]


def _dense_tasks(kernel: Any) -> None:
    _numbers(kernel.entries, "the task kernel", kernel.n_tasks, kernel.n_tasks)


def _graph_tasks(kernel: Any) -> None:
    precision = _numbers(kernel.precision, "precision", kernel.n_tasks, kernel.n_tasks, sparse=True)
    _require((precision.diagonal() > 0).all(), "precision is singular")


def _tree_tasks(kernel: Any) -> None:
    size = len(variance := _numbers(kernel.variance, "variance", None))
    parent = _numbers(_indices(kernel.parent, "parent", size, start=-1), "parent", size)
    _require(kernel.n_tasks <= size and (variance >= 0).all(), "variance does not fit the tasks")
    children = np.flatnonzero(parent >= 0)
    links = sp.coo_array((np.ones(len(children)), (children, parent[children])), (size, size))
    is_connected = connected_components(links, directed=False)[0] == 1
    _require(is_connected and len(children) == size - 1, "parent is not a tree")


def _linear(model: Any) -> None:
    n_features, n_tasks = _sizes(model)
    _numbers(model.weights, "weights", n_features, n_tasks)
    intercept = _numbers(model.intercept, "intercept", n_tasks)
    _require(intercept.dtype.kind == "f", "intercept does not hold floats")


def _kernel(model: Any) -> None:
    n_features, n_tasks = _sizes(model)
    _numbers(model.coefficients, "coefficients", _anchors(model, n_features), n_tasks, sparse=True)
    _numbers(model.intercept, "intercept", n_tasks)
    _require(model.task_kernel.n_tasks == n_tasks, f"the task kernel is not for {n_tasks} tasks")


def _split_kernel(model: Any) -> None:
    n_features, n_tasks = _sizes(model)
    _require(hasattr(model.upper, "task_kernel"), "upper is not a kernel model")
    width, n_hubs = _sizes(model.upper)
    _require(width == n_features, "upper has other features")
    _numbers(_indices(model.hub, "hub", n_hubs), "hub", n_tasks)
    _numbers(model.coefficients, "coefficients", _anchors(model, n_features), n_tasks, sparse=True)
    _numbers(model.intercept, "intercept", n_tasks)


def _polynomial(model: Any) -> None:
    n_features, n_tasks = _sizes(model)
    exponents = _numbers(model.exponents, "exponents", None, n_features)
    _indices(exponents.ravel(), "exponents", _HIGHEST_POWER + 1)
    _numbers(model.weights, "weights", len(exponents), n_tasks)
    _numbers(model.intercept, "intercept", n_tasks)


def _path_sum(model: Any) -> None:
    n_features, n_tasks = _sizes(model)
    _require(len(model.steps) == len(model.served), "steps and served differ in length")
    for step, tasks in zip(model.steps, model.served, strict=True):
        _require(_sizes(step) == (n_features, 1), f"a step is not of shape ({n_features}, 1)")
        _indices(tasks, "served", n_tasks)


def _linked(model: Any) -> None:
    _require(_sizes(model.scorer) == _sizes(model), "its scorer has another shape")
    _require(len(model.links) == len(model.schema.names), "links is not one for each task")
    for link in model.links:
        is_known = link in LINKS if isinstance(link, str) else getattr(link, "shape", ()) == (2,)
        _require(is_known, "a link is unknown: upgrade mtlopt")


def _multiclass(model: Any) -> None:
    count, sizes = len(model.scorers), (_n_features(model.schema), len(model.schema.names))
    _require(count > 2 and model.classes.shape == (count,), "classes is not one for each scorer")
    _require(_numbers(model.units, "units", count).all(), "units holds a zero")
    _require(all(_sizes(each) == sizes for each in model.scorers), "a scorer has another shape")


def _ball(model: Any) -> None:
    _numbers(model.center, "center", _sizes(model)[0])
    _number(model.squared_radius, "squared_radius")
    _number(model.threshold, "threshold")


def _kernel_ball(model: Any) -> None:
    weights = _numbers(model.weights, "weights", _anchors(model, _sizes(model)[0]))
    _require(len(weights), "weights is empty")
    _number(model.squared_center_norm, "squared_center_norm")
    _number(model.squared_radius, "squared_radius")
    _number(model.threshold, "threshold")


def _selection(model: Any) -> None:
    _indices(model.support, "support", _sizes(model)[0])


def _ancestors(above: Any) -> None:
    count = _sizes(above.model)[1]
    is_named = isinstance(above.names, tuple) and len(above.names) == count
    is_plain = is_named and all(isinstance(name, int | str | None) for name in above.names)
    _require(is_plain, "ancestors are misnamed")
    _require(type(above.shared) is int and 0 <= above.shared < count, "no ancestor is shared")
    boolean(above.is_average, "is_average")


def check_extras(model: Any) -> None:
    """What any model may carry must be on the model's own features."""
    if model.ancestors is not None:
        is_alike = _sizes(model.ancestors.model)[0] == _sizes(model)[0]
        _require(is_alike, "its ancestors have other features")
    if model.fit_info is not None:
        _fit_info(model.fit_info, *_sizes(model))
    for record in filter(None, (model.estimates, model.uncertainty)):
        record.check(*_sizes(model))
    if (solve := model.certificate) is not None:
        names, values = zip(*solve.terms, strict=True) if solve.terms else ((), ())
        _texts((solve.status, solve.method, *names), "a certificate's status, method or terms")
        figures = (solve.objective, solve.bound, solve.gap, solve.stationarity or 0.0, *values)
        _require(all(isinstance(x, numbers.Real) for x in figures), "a certificate is not numbers")
    for name in ("target", "exposure"):
        _require(isinstance(getattr(model, name), str | None), f"{name} is not text")


def _fit_info(fit_info: Any, n_features: int, n_tasks: int) -> None:
    parts = dict(fit_info.parts)
    _texts((fit_info.formula or "", *fit_info.losses, *parts), "a formula, a loss or a part's name")
    for name in ("means", "spreads", "strengths"):
        if getattr(fit_info, name) is not None:
            _numbers(getattr(fit_info, name), name, n_features)
    if fit_info.tau is not None:
        _numbers(fit_info.tau, "tau", n_tasks)
    _number(fit_info.unit, "unit")
    for part in parts.values():
        width = _numbers(part, "a part", n_features, None).shape[1]
        _require(width in (1, n_tasks), f"a part has {width} columns")
    _require(fit_info.outlying_part in (None, *parts), "outlying_part is no part")
    is_valid = all(type(t) is int and 0 <= t < n_tasks for t in fit_info.idle)
    _require(is_valid and len(fit_info.idle) < n_tasks, "idle is not some of the tasks")


#: By a record's type in the file. Kernels check themselves, and a model checks its steps.
CHECKS: dict[str, Callable[[Any], None]] = {
    "ancestors": _ancestors,
    "column": _column,
    "schema": _schema,
    "tasks.dense": _dense_tasks,
    "tasks.tree": _tree_tasks,
    "tasks.graph": _graph_tasks,
    "model.linear": _linear,
    "model.kernel": _kernel,
    "model.split_kernel": _split_kernel,
    "model.polynomial": _polynomial,
    "model.path_sum": _path_sum,
    "model.linked": _linked,
    "model.multiclass": _multiclass,
    "model.ball": _ball,
    "model.kernel_ball": _kernel_ball,
    "model.selection": _selection,
}
