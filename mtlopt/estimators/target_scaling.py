"""Several targets in units of their own: fitting z-scores, and predicting in those units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.data.scaling import varying
from mtlopt.data.tasks import Tasks, altered
from mtlopt.linalg.couplings import GraphKernel
from mtlopt.machines.model import KernelModel, PolynomialModel, SplitKernelModel
from mtlopt.models.ancestry import bare_schema
from mtlopt.models.linear_model import LinearModel


@dataclass(frozen=True, eq=False)
class TargetUnits:
    """y = offset + scale * z in each column. A constant column has the scale 0.

    A target with no samples, or one never seen, takes the mean of the others' offsets and scales.
    """

    offset: Array
    scale: Array

    @classmethod
    def fit(cls, data: Tasks, *, centre: bool) -> "TargetUnits":
        offset, scale = np.full((2, data.n_tasks), np.nan)
        counted = data.observed & (data.sample_weight > 0)[:, None]
        for t in np.flatnonzero(counted.any(axis=0)):
            y, weights = data.y[counted[:, t], t], data.sample_weight[counted[:, t]]
            offset[t] = np.average(y, weights=weights) if centre else 0.0
            is_constant = centre and not varying(y[:, None])[0]
            square = np.average((y - offset[t]) ** 2, weights=weights)
            scale[t] = 0.0 if is_constant else np.sqrt(square)
        return cls(*(np.where(np.isnan(x), np.nanmean(x), x) for x in (offset, scale)))

    def standardized(self, data: Tasks) -> Tasks:
        return altered(data, y=(data.y - self.offset) / np.where(self.scale, self.scale, np.inf))

    def restored(self, model: Any) -> Any:
        """A linear or kernel model of the z-scores, as one of the targets."""
        extras = {}
        if (above := model.ancestors) is not None:
            typical = _rescaled(above.model, self.offset.mean(), self.scale.mean())
            extras["ancestors"] = replace(above, model=typical)
        if (fit_info := model.fit_info) is not None:
            parts = tuple((name, part * self.scale) for name, part in fit_info.parts)
            extras["fit_info"] = replace(
                fit_info, parts=parts, unit=fit_info.unit * self.scale.mean()
            )
        return replace(_rescaled(model, self.offset, self.scale), **extras)


def _rescaled(model: Any, offset: Any, scale: Any) -> Any:
    model = replace(model, intercept=offset + scale * model.intercept)
    if isinstance(model, LinearModel | PolynomialModel):
        return replace(model, weights=scale * model.weights)
    if isinstance(model, SplitKernelModel):
        upper, hub, own = model.upper, model.hub, sp.csc_array(model.coefficients * scale)
        if np.ndim(scale):  # each task becomes a hub, with a unit of its own
            mixed, hub = (upper.task_kernel @ upper.coefficients.T).T[:, hub], np.arange(len(hub))
            alone = GraphKernel(len(hub), sp.eye_array(len(hub), format="csr"))
            schema = bare_schema(len(hub), upper.schema.n_features)
            upper = KernelModel(schema, upper.kernel, upper.anchors, mixed, alone, 0.0 * hub)
        upper = replace(upper, coefficients=scale * upper.coefficients)
        return replace(model, upper=upper, hub=hub, coefficients=own)
    if not np.ndim(scale):
        return replace(model, coefficients=scale * model.coefficients)
    # The task kernel mixes the columns, so it must act before each takes its own unit.
    mixed, T = (model.task_kernel @ dense(model.coefficients).T).T, len(scale)
    identity = GraphKernel(T, sp.eye_array(T, format="csr"))
    return replace(model, coefficients=scale * mixed, task_kernel=identity)
