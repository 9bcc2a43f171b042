"""Noticing a loss that needs an intercept and has none."""

from collections.abc import Iterable
from weakref import WeakSet

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.data.moments import moments_of
from mtlopt.data.tasks import Tasks
from mtlopt.language.loss import Loss, counted_rows, ranks_only

# Means that lie so many standard deviations from zero. Uniform features on [0, 1] have 1.7.
_FAR_TARGET, _FAR_FEATURE = 1.0, 3.0
# A mean must also be this many standard errors out, which a few centred rows are not by chance.
_CERTAIN = 6.0
_FAR_COUNT = np.e  # a score of 0 predicts a count of 1
_MOST_PROBED_ROWS = 2000

# A path or a search solves many problems on the same data, and one remark is enough.
_examined: WeakSet[Tasks] = WeakSet()


def missing_intercept(losses: Iterable[Loss]) -> str | None:
    """What is far from zero, the first time that some data is fitted with no constant."""
    for loss in losses:
        data = loss.data
        if loss.intercept is not False or ranks_only(loss) or data in _examined:
            continue
        _examined.add(data)
        if data.supports_intercept and (cause := _uncentred(loss)) and not _spans_ones(data):
            return cause
    return None


def _uncentred(loss: Loss) -> str | None:
    data, rows = loss.data, counted_rows(loss)
    n = rows.weights.sum() if data.summarized else len(rows.slots)
    if not loss.classifies and loss.link == "identity" and data.y.dtype.kind in "iuf":
        y = rows.taken(data.y) - (0.0 if loss.offset is None else rows.taken(loss.offset))
        shares = rows.weights / rows.weights.sum()
        mean = (shares * y).sum(axis=0)
        if _is_far(mean, np.sqrt((shares * (y - mean) ** 2).sum(axis=0)), _FAR_TARGET, n).any():
            return "the target"
    has_offset = loss.offset is not None or (data.survey and data.survey.targets.offset.any())
    if loss.link == "exp" and not has_offset and np.mean(rows.taken(data.y)) > _FAR_COUNT:
        return "the target"
    far = _is_far(*moments_of(data), _FAR_FEATURE, n)
    if far.any() and data.n_features == data.schema.n_features:
        return f"the feature {data.feature_names[far.argmax()]!r}"
    return None


def _is_far(mean: Array, spread: Array, deviations: float, n: float) -> Array:
    # The sample's own spread is unreliable on a few rows, which the n - 3 allows for.
    return np.abs(mean) * np.sqrt(max(n - 3, 0)) > spread * max(deviations * np.sqrt(n), _CERTAIN)


def _spans_ones(data: Tasks) -> bool:
    """Whether the features hold a constant: as a column, as TSK strengths, or as a one-hot code."""
    from scipy.sparse.linalg import lsqr

    moments = moments_of(data)
    if moments.constant[moments.mean != 0].any():
        return True
    if any(hasattr(step, "strengths") for step in data.schema.steps):
        return True
    X = data.X[:: -(-data.n_rows // _MOST_PROBED_ROWS)]
    if not sp.issparse(X) and not (X := X[:, (X == 0).any(axis=0)]).size:
        return False  # an indicator has zeros, and to make the other columns sparse is slow
    X = sp.csc_array(X)
    high = dense(abs(X).max(axis=0)).ravel()
    unit = abs(X) @ sp.diags_array(1 / np.where(high > 0, high, 1))
    # An indicator has two values, of which one is 0, whatever its scale.
    is_indicator = dense(((unit > 0) > (unit > 1 - 1e-12)).sum(axis=0)).ravel() == 0
    if not is_indicator.any():
        return False
    ones = np.ones(X.shape[0])
    return bool(lsqr(unit[:, is_indicator], ones, atol=0, btol=1e-8, iter_lim=200)[3] < 1e-3)
