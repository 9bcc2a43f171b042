"""A summand's argument in the user's own variables and data, with nothing centred."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.certificates.archive import Document, sparse
from mtlopt.functions.groups import ResidualNorms
from mtlopt.functions.residuals import Huber, Insensitive, Quantile, Refactored, Square
from mtlopt.language.loss import Loss, counted_rows, counted_targets
from mtlopt.linalg.affine import Affine, Route
from mtlopt.linalg.designs import Design
from mtlopt.linalg.maps import Explicit, LinearMap
from mtlopt.sums.form import Centring, Form, Summand

_OF_RESIDUALS = Square, Huber, Quantile, Insensitive, ResidualNorms


def uncentred(form: Form, summand: Summand, loss: Loss | None) -> tuple[Affine, list[Array]]:
    """Its argument, and the constants that are added to that exactly."""
    argument, function = summand.argument, summand.function
    if loss is None:
        return argument, []
    (_, block), *others = argument.routes
    if isinstance(function, Refactored) and function.original is None:
        # It lent curvature to another term, so its rows were made for the centred intercept.
        for centring in (c for c in form.centrings if c.intercept in argument.names):
            others = [Route(outer, _shifted(b, centring)) for outer, b in others]
        return replace(argument, routes=(argument.routes[0], *others)), []
    rows = counted_rows(loss)
    constants = [] if loss.offset is None else [rows.taken(loss.offset)]
    constants += [-rows.taken(counted_targets(loss)[1])] * isinstance(function, _OF_RESIDUALS)
    return Affine(argument.shape, routes=(Route(rows.design, block), *others)), constants


def _shifted(intercept: Affine, centring: Centring) -> Affine:
    shifted = intercept + Affine(intercept.shape, offset=-centring.level)
    return shifted if centring.means is None else shifted + mean_prediction(centring)


def mean_prediction(centring: Centring) -> Affine:
    """Each task's prediction at its mean row, which centring moves into the intercept."""
    assert centring.block is not None
    assert centring.means is not None
    d, T = centring.means.shape
    sums = sp.csr_array((centring.means.ravel(), (np.tile(np.arange(T), d), np.arange(d * T))))
    return centring.block.through(Explicit(sums, (d, T), (T,)))


def stated_argument(argument: Affine, constants: Sequence[Array] = ()) -> Document:
    offsets = [*constants] if argument.offset is None else [argument.offset, *constants]
    return {
        "size": math.prod(argument.shape),
        "variables": [[name, float(factor)] for name, factor in argument.mix],
        "products": [[_matrix(outer), stated_argument(inner)] for outer, inner in argument.routes],
        "constants": [np.broadcast_to(offset, argument.shape).ravel() for offset in offsets],
    }


def _matrix(outer: LinearMap) -> Document:
    if isinstance(outer, Design) and not sp.issparse(outer.X):
        return {"X": outer.X, "task": outer.task, "n_tasks": outer.source[1]}
    return sparse(outer.matrix())
