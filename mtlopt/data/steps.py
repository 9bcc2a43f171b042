"""Steps from raw inputs to features: a user's plain function, and a feature of ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix, as_matrix, dense

# A share of a feature's largest entry, which allows for a function that works in single precision.
_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class FunctionStep:
    """Its features are numbered, since nothing says which input each one comes from."""

    function: Callable[[Matrix], Any]
    n_outputs: int

    @classmethod
    def fit(cls, function: Any, X: Matrix) -> tuple["FunctionStep", Matrix]:
        """The step and its features of X. It must map a row alike, whatever rows are beside it."""
        if not callable(function):
            raise TypeError(
                f"step must be a function of the rows, not a {type(function).__name__}: for a "
                "fitted transformer, pass its transform"
            )
        features = as_matrix(function(X), "the transformed X")
        if (n_rows := X.shape[0]) != features.shape[0]:
            raise ValueError(f"step turns {n_rows} rows into {features.shape[0]}")
        step = cls(function, features.shape[1])
        sizes = dense(abs(features).max(axis=0)).ravel()
        for rows in ([0], [n_rows - 1, n_rows // 2]):
            if not step._repeats(X[rows], dense(features[rows]), _ROUNDING * sizes):
                raise ValueError(
                    "step maps a row differently when it is given other rows beside it, so a "
                    "model could not repeat it on new ones: fit it first, and pass the fitted map"
                )
        return step, features

    def __call__(self, X: Matrix) -> Matrix:
        features = as_matrix(self.function(X), "the transformed X")
        if features.shape != (shape := (X.shape[0], self.n_outputs)):
            raise ValueError(f"the transformed X has shape {features.shape}, not {shape}")
        return features

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        name = getattr(self.function, "__name__", "")
        return tuple(f"{name if name.isidentifier() else 'f'}{j}" for j in range(self.n_outputs))

    def _repeats(self, rows: Matrix, expected: Matrix, tolerance: Matrix) -> bool:
        try:
            with np.errstate(all="ignore"):
                return bool((np.abs(dense(self(rows)) - expected) <= tolerance).all())
        except ValueError:  # such as the NaN of one row's z-scores
            return False


class Ones:
    """Adds a last feature of ones."""

    def __call__(self, X: Matrix) -> Matrix:
        columns = [X, np.ones((X.shape[0], 1))]
        return sp.hstack(columns, format="csr") if sp.issparse(X) else np.hstack(columns)

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return (*names, "(ones)")
