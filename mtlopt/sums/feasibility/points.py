"""Points of a sum of terms: from the user's variables to the form's, and back."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.linalg.affine import Point
from mtlopt.linalg.graphs import SymmetricFactor
from mtlopt.sums.form import Form
from mtlopt.sums.proof.basic_duals import graph_variable

Key = TypeVar("Key")

# Entries closer than this share may differ only by the rounding of a solve.
_TIE = 1e-11


def centred(form: Form, values: Mapping[str, Any]) -> dict[str, Array]:
    """The form's variables from the user's, with zeros for any that is absent or misshapen."""
    given = {n for n, shape in form.shapes.items() if np.shape(values.get(n, ())) == shape}
    point = {
        name: np.array(values[name], dtype=float) if name in given else np.zeros(shape)
        for name, shape in form.shapes.items()
    }
    for centring in form.centrings:
        if (name := centring.intercept) in given:
            point[name] = centring.shifted(point[name], point, 1)[0]
    return point


def uncentred(form: Form, x: Point) -> dict[str, Array]:
    return dict(x) | {c.intercept: c.shifted(x[c.intercept], x, -1)[0] for c in form.centrings}


class HiddenNodes:
    """Sets a tree's inner nodes to the values that make its sum of squares least."""

    def __init__(self, form: Form) -> None:
        self._systems = []
        for summand in form.summands:
            for outer, inner in summand.argument.routes:
                if inner.lone in form.hidden:
                    weights, B = summand.function.metric, outer.right
                    assert B is not None
                    laplacian = B @ sp.diags_array(weights.ravel()) @ B.T
                    # Nodes that are tied to nothing stay at zero.
                    degree = laplacian.diagonal()
                    tie = sp.diags_array(np.where(degree > 0, 4 * EPSILON * degree, 1.0))
                    factor = SymmetricFactor(laplacian + tie)
                    self._systems.append((str(inner.lone), summand, outer, factor))

    def completed(self, given: Point) -> dict[str, Array]:
        x = dict(given)
        for name, summand, outer, factor in self._systems:
            x[name] = np.zeros(outer.source)
            for _ in range(2):  # the second pass refines
                slope = outer.adjoint(summand.function.metric * summand.argument(x))
                x[name] = x[name] - factor.solve(slope.T).T
            if tasks := graph_variable(summand.argument):
                # Where all the tasks agree, only the very same float costs nothing.
                first = x[tasks][:, :1]
                is_same = np.abs(x[name] - first) <= _TIE * np.abs(first)
                agree = (x[tasks] == first).all(axis=1)[:, None]
                x[name] = np.where(is_same & agree, first, x[name])
        return x


def flattened(arrays: Mapping[Key, Array]) -> Array:
    return np.concatenate(list(arrays.values()), axis=None)


def unflattened(flat: Array, like: Mapping[Key, Array]) -> dict[Key, Array]:
    parts = np.split(flat, np.cumsum([array.size for array in like.values()])[:-1])
    return {key: part.reshape(like[key].shape) for key, part in zip(like, parts, strict=True)}


def tied(x: Point) -> Iterator[dict[str, Array]]:
    """With the entries that differ only by rounding made equal; then with the tiniest made 0."""
    flat = flattened(x)
    for least in 0.0, _TIE * np.abs(flat).max():
        order = np.argsort(swept := flat * (np.abs(flat) > least))
        values = swept[order]
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > _TIE * np.abs(values))
        counts = np.diff(starts, append=len(values))
        swept[order] = np.repeat(values[starts + counts // 2], counts)
        yield unflattened(swept, x)
