"""A model whose tasks each predict in their own way."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.models.base import NO_PROBABILITIES, Extras, Model
from mtlopt.models.lazy import lazy_on_dask
from mtlopt.summaries.overview import Overview

#: From scores to predictions. These names are part of the saved format.
LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores,
    "exp": np.exp,
    "logistic": expit,
    "softmax": lambda scores: softmax(scores, axis=-1),
}


@dataclass(frozen=True, eq=False)
class LinkedModel(Model):
    """The scores are `scorer`'s. A task's entry of `links` is a name in LINKS, or its two labels.

    "softmax" runs across all the tasks that have it.
    """

    schema: Schema
    scorer: Model
    links: tuple[str | Array, ...]
    classes: Array | None = None

    def scores(self, features: Matrix, task: Array | None) -> Array:
        return self.scorer.scores(features, task)

    @lazy_on_dask
    def predict(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        names = np.array([link if isinstance(link, str) else "" for link in self.links])
        every = np.arange(len(names))
        if (placed := self.placed(X, task, unknown)) is None:
            features, index = self.inputs(X, task)
        else:
            features, index = placed[0], self._alike(placed[1])
        if index is None or "softmax" in names:
            predictions = self._through_links(self.scores(features, None), every, names)
            return predictions if index is None else predictions[np.arange(len(index)), index]
        scores = self.scores(features, index) if placed is None else super().blended(*placed)
        return self._through_links(scores, index, names)

    @lazy_on_dask
    def predict_proba(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Where the tasks are the classes of a softmax, its predictions."""
        if not self._has_only("softmax"):
            raise ValueError(NO_PROBABILITIES)
        return self.predict(X, task, unknown)

    @property
    def predicts_counts(self) -> bool:
        return self._has_only("exp") and "cox_loss" not in self.losses

    def _has_only(self, name: str) -> bool:
        return all(isinstance(link, str) and link == name for link in self.links)

    def linear_form(self) -> tuple[Array, Array] | None:
        return self.scorer.linear_form()

    def own_overview(self) -> Overview:
        own = self.scorer.own_overview()
        links = (x if isinstance(x, str) else " or ".join(map(str, x)) for x in self.links)
        return replace(own, facts={**own.facts, "links": "; ".join(dict.fromkeys(links))})

    def blended(self, features: Matrix, shares: Matrix) -> Array:
        self._alike(shares)
        return super().blended(features, shares)

    def _through_links(self, scores: Array, owner: Array, names: Array) -> Array:
        """`owner` is the task of each entry along the last axis."""
        labels = {t: link for t, link in enumerate(self.links) if not isinstance(link, str)}
        is_numeric = all(pair.dtype.kind in "biuf" for pair in labels.values())
        predictions = np.empty(scores.shape, float if is_numeric else object)
        for name in set(names) - {""}:
            own = names[owner] == name
            predictions[..., own] = LINKS[name](scores[..., own])
        for t, pair in labels.items():
            predictions[..., owner == t] = pair[(scores[..., owner == t] > 0).astype(int)]
        return predictions

    def _alike(self, shares: Matrix) -> Array:
        """For each sample, a task that predicts as its own does. Unlike scores do not add up."""
        kinds = [link if isinstance(link, str) else tuple(link) for link in self.links]
        first = {kind: t for t, kind in reversed(list(enumerate(kinds)))}
        T, nodes, starts = len(kinds), shares.indices.astype(np.intp), shares.indptr[:-1]
        if "softmax" in first:
            if len(nodes) > len(starts) or nodes.max() >= T:
                raise ValueError("this model's tasks are classes, so it cannot predict a new one")
            return nodes
        like = np.array([first[kind] for kind in kinds])[np.where(nodes < T, nodes, 0)]
        is_mixed = (np.minimum.reduceat(like, starts) < np.maximum.reduceat(like, starts)).any()
        if is_mixed or (len(first) > 1 and nodes.max() >= T):
            raise ValueError(
                "this model's tasks predict different kinds of target, so they have no average: "
                "give each new task neighbours of one kind"
            )
        return like[starts]


def linked(scorer: Model, links: tuple[str | Array, ...]) -> LinkedModel:
    """The scorer's extras move to the model around it."""
    extras = {field.name: getattr(scorer, field.name) for field in fields(Extras)}
    return LinkedModel(scorer.schema, replace(scorer, **dict.fromkeys(extras)), links, **extras)
