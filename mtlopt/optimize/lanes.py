"""Compiled loops over a sparse matrix, in which one instruction serves several tasks.

A *table* is a C-ordered array with a row for each sample or feature, and a *lane* for each task.
Numba vectorises only long innermost loops, so the rows of a table are handled as LLVM's vectors.
A `Width` is a tuple with an item for each lane, since a tuple's length is part of its type.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from mtlopt.arrays import Array
from mtlopt.compiled import compiled

Width = tuple[int, ...]

_compiled = compiled(nogil=True, error_model="numpy")


class Lines(NamedTuple):
    """The rows or the columns of a sparse matrix. Unsigned indices need no test of their sign."""

    starts: Array
    indices: Array
    entries: Array


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.count))


def _address(context: Any, builder: Any, vector: _Vector, kinds: Any, values: Any) -> Any:
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], kinds[1], types.intp)
    return builder.gep(builder.bitcast(data, context.get_value_type(vector).as_pointer()), [row])


@intrinsic
def _load(typing_context: Any, table: Any, row: Any, width: Any) -> Any:
    """table[row]."""
    vector = _Vector(table.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, vector, signature.args, values), align=1)

    return vector(table, row, width), emit


@intrinsic
def _store(typing_context: Any, table: Any, row: Any, vector: Any) -> Any:
    """table[row] = vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, vector, signature.args, values)
        builder.store(values[2], address, align=1)

    return types.void(table, row, vector), emit


@intrinsic
def _times(typing_context: Any, factor: Any, vector: Any) -> Any:
    """factor * vector, for a number or a vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = values
        if factor != vector:
            number = context.cast(builder, first, factor, vector.dtype)
            first = ir.Constant(second.type, None)
            for lane in range(vector.count):
                first = builder.insert_element(first, number, cgutils.int32_t(lane))
        return builder.fmul(first, second, flags=["contract"])

    return vector(factor, vector), emit


@intrinsic
def _plus(typing_context: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=["contract"])

    return first(first, second), emit


@_compiled
def _dot(lines: Lines, line: int, table: Array, total: Any, width: Width) -> Any:
    """total + matrix[line] @ table."""
    starts, indices, entries = lines
    for k in range(starts[line], starts[line + 1]):
        total = _plus(total, _times(entries[k], _load(table, indices[k], width)))
    return total


@_compiled
def add_product(lines: Lines, chosen: Array, table: Array, out: Array, width: Width) -> None:
    """out += matrix[chosen] @ table."""
    for place, line in enumerate(chosen):
        _store(out, place, _dot(lines, line, table, _load(out, place, width), width))


@_compiled
def add_columns(columns: Lines, chosen: Array, S: Array, out: Array, width: Width) -> None:
    """out += X[:, chosen] @ S."""
    starts, indices, entries = columns
    for place, j in enumerate(chosen):
        amounts = _load(S, place, width)
        for k in range(starts[j], starts[j + 1]):
            i = indices[k]
            _store(out, i, _plus(_load(out, i, width), _times(entries[k], amounts)))


@_compiled
def add_moments(
    columns: Lines, chosen: Array, h: Array, sums: Array, squares: Array, width: Width
) -> None:
    """sums += X[:, chosen]' h, and squares += the same of the squared entries."""
    starts, indices, entries = columns
    for place, j in enumerate(chosen):
        first, second = _load(sums, place, width), _load(squares, place, width)
        for k in range(starts[j], starts[j + 1]):
            term = _times(entries[k], _load(h, indices[k], width))
            first, second = _plus(first, term), _plus(second, _times(entries[k], term))
        _store(sums, place, first)
        _store(squares, place, second)


@_compiled
def updated_gram(
    rows: Lines, chosen: Array, weights: Array, old: Array, kept: Array, old_weights: Array
) -> Array:
    """The lower triangle of A diag(weights) A', for A = X[chosen] without repeated entries.

    Its first rows are those `kept`, in order, of an `old` one, and only change with the weights.
    A's columns are gathered as it goes, so each row meets only those before it.
    """
    starts, indices, entries = rows
    first = np.zeros(len(weights) + 1, np.uint64)
    for line in chosen:
        for k in range(starts[line], starts[line + 1]):
            first[indices[k] + 1] += np.uint64(1)
    first = np.cumsum(first)
    ends, places, values = first.copy(), np.empty(first[-1], np.uint32), np.empty(first[-1])
    K, changes = np.zeros((len(chosen), len(chosen))), weights - old_weights
    for place, line in enumerate(chosen):
        row, own = K[place], weights
        if place < len(kept):
            before, own = old[kept[place]], changes
            for earlier in range(place + 1):
                row[earlier] = before[kept[earlier]]
        for k in range(starts[line], starts[line + 1]):
            j = indices[k]
            places[ends[j]], values[ends[j]], factor = place, entries[k], own[j] * entries[k]
            ends[j] += np.uint64(1)
            if factor:
                for other in range(first[j], ends[j]):
                    row[places[other]] += factor * values[other]
    return K


@_compiled
def descent_pass(
    columns: Lines,
    chosen: Array,
    order: Array,
    model: tuple[Array, Array, Array, Array, Array],
    penalties: Array,
    state: tuple[Array, Array, Array],
    scratch: Array,
    width: Width,
) -> None:
    """One pass of `LassoModel`, which names these. It adds each lane's gain to `scratch[1]`."""
    starts, indices, entries = columns
    (h, slopes, curvatures, sums, inverse_totals), (W, q, shift) = model, state
    for place in order:
        j, has_moved = chosen[place], False
        _store(scratch, 0, _dot(columns, j, q, _load(slopes, place, width), width))
        l1, ridge = penalties[place, 0], 2 * penalties[place, 1]
        for t in range(len(width)):
            w, curvature = W[place, t], curvatures[place, t] + ridge
            pull = curvatures[place, t] * w - scratch[0, t] - sums[place, t] * shift[t]
            pull -= min(max(pull, -l1), l1)
            W[place, t] = pull / curvature if curvature > 0 else 0.0
            scratch[0, t] = move = W[place, t] - w
            scratch[1, t] += curvature * move * move
            shift[t] -= sums[place, t] * move * inverse_totals[t]
            has_moved |= move != 0
        if has_moved:
            moves = _load(scratch, 0, width)
            for k in range(starts[j], starts[j + 1]):
                i = indices[k]
                change = _times(_load(h, i, width), _times(entries[k], moves))
                _store(q, i, _plus(_load(q, i, width), change))
