"""The result of a solve."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from mtlopt.arrays import Array, preview
from mtlopt.certificates.record import SolveRecord
from mtlopt.core.driver import Record
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout
from mtlopt.language.matching import Matching
from mtlopt.language.traversal import evaluated
from mtlopt.models.base import Model
from mtlopt.models.linear_model import LinearModel
from mtlopt.summaries.overview import Certificate, Overview
from mtlopt.summaries.readable import Readable

if TYPE_CHECKING:
    import pandas as pd


class Status(StrEnum):
    """How a solve ended."""

    OPTIMAL = "optimal"  #: The gap is proved to be within the tolerance.
    UNPROVED = "unproved"  #: The method finished without that proof.
    LIMIT = "limit"  #: A limit on time or iterations stopped it.


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Readable):
    """A feasible point with `bound <= optimum <= objective`.

    Index it by a name, as in `solution["V"]`, or by an expression, as in `solution[V + E]`.

    Attributes:
        objective: The value of the returned point.
        bound: A proven lower bound on the optimum; -inf where there is none.
        gap: `(objective - bound) / |objective|`.
        status: "optimal", "unproved" or "limit".
        method: The method that ran.
        reason: Why that method was chosen; and, if rounding prevented a proof, what cancels.
        seconds: The time that the solve took.
        history: A record for each point that was judged.
        values: The point's arrays, by name.
        model: What predicts, where the problem defines predictions.
        duals: The checked witness of `bound`, by the name of its term.
        terms: In a sum of terms, the weighted value of each, by its name.
        stationarity: After convex stages, a proven limit on the share of the objective that any
            one more stage could gain; inf if a limit left it unmeasured. Otherwise None.
        aliased: The names of the unpenalised columns that depend on others to within rounding,
            and so were fixed at 0, as R's `lm` does. Usually there are none.
    """

    objective: float
    bound: float
    gap: float
    status: Status
    method: str
    reason: str
    seconds: float
    history: tuple[Record, ...]
    values: Mapping[str, Array]
    model: Model | None
    #: What the method left for a warm start.
    _memory: Mapping[str, Any] = field(default_factory=dict)
    duals: Mapping[str, Array] = field(default_factory=dict)
    terms: Mapping[str, float] = field(default_factory=dict)
    stationarity: float | None = None
    aliased: tuple[str, ...] = ()
    #: What a block's rows and columns are, for a sum of terms.
    _layout: Layout | None = None
    #: Why its losses make no one model, if they do not.
    _ambiguity: str = ""
    #: What a certificate is written from.
    _record: SolveRecord = field(default_factory=SolveRecord)

    def __post_init__(self) -> None:
        # The model carries how the solve ended, so that its file can still say so.
        if self.model is not None:
            object.__setattr__(self, "model", replace(self.model, certificate=self._certificate()))

    def __getitem__(self, name: str | Expression) -> Array:
        if isinstance(name, Expression):
            values = {block: self[block] for block in name.names}
            return evaluated(
                Matching(self._layout).resolved(name) if self._layout else name, values
            )
        if name not in self.values:
            raise KeyError(f"the solution has no {name!r}: it has {preview(self.values)}")
        return self.values[name]

    def predict(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Targets, or the user's own class labels, from raw inputs.

        Args:
            X: The rows. A Dask DataFrame gives a lazy column, or one for each target.
            task: One label, or a label for each row.
            unknown: What becomes of a task that the model never saw. "error" refuses it.
                "average" predicts it from the shared part, or else as the tasks' average. A dict
                such as `{"new": ["north", "east"]}` or `{"new": {"north": 2, "east": 1}}`, or a
                networkx graph, makes it the weighted mean of its neighbours: tasks, or a tree's
                inner nodes.
        """
        return self._fitted().predict(X, task, unknown)

    def decision_function(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Real-valued scores, from raw inputs. The arguments are those of `predict`."""
        return self._fitted().decision_function(X, task, unknown)

    def coefficients(self, part: str | Expression | None = None) -> "pd.DataFrame":
        """A linear model's weights, features x tasks, by name and in the inputs' own units.

        Any scaling is undone. A text column has a row for each category, such as "arm=drug", and
        a TSK system a row for each rule and input. A last row, "intercept", holds any constant.

        Args:
            part: One addend of the weights, such as `V` in `V + E`. It has no intercept.
        """
        if self.model is None:
            lack = "this problem has no features or tasks: its variables are in `values`"
            raise ValueError(self._ambiguity or lack)
        return self.model.named_weights(part)

    def overview(self) -> Overview:
        if self.model is not None:
            return self.model.overview()
        arrays = {name: x for name, x in self.values.items() if x.size and name != "support"}
        return Overview(
            "a problem with no predictions", arrays=arrays, certificate=self._certificate()
        )

    def rules(self, task: Any = None) -> str:
        """A TSK system's rules in readable form: for one task, or for all."""
        if not isinstance(self.model, LinearModel):
            raise ValueError("only a TSK system has rules")
        return self.model.rules(task)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `mtlopt.load` opens."""
        from mtlopt.models.storage import save

        save(self._fitted(), path)

    def save_certificate(self, path: str | os.PathLike[str]) -> None:
        """Write the problem with its data, the point and the witness, for `mtlopt.recheck`.

        Raises:
            ValueError: If either end of the gap is not proved, the problem has a term or a kernel
                of your own or is not convex, or the file would be past a size limit. Also if the
                solution has been pickled or is an estimator's, since those keep no data.
        """
        from mtlopt.certificates.writing import save

        save(self._record, path)

    @property
    def center(self) -> Array:
        """A ball's centre."""
        return self._attribute("center")

    @property
    def radius(self) -> float:
        """A ball's radius."""
        return float(self._attribute("radius"))

    @property
    def support(self) -> Array:
        """Zero-based indices: of the features in use, or of a kernel model's or ball's points."""
        return self._attribute("support")

    def _certificate(self) -> Certificate:
        figures = float(self.objective), float(self.bound), float(self.gap)
        terms = tuple((name, float(value)) for name, value in self.terms.items())
        return Certificate(str(self.status), *figures, self.method, terms, self.stationarity)

    def _attribute(self, name: str) -> Array:
        if name not in self.values:
            raise AttributeError(f"this kind of problem has no {name}")
        return self.values[name]

    def _fitted(self) -> Model:
        if self.model is None:
            raise ValueError(
                self._ambiguity or "this problem defines no predictions: pass predict=loss"
            )
        return self.model

    def __repr__(self) -> str:
        local = "" if self.stationarity is None else f"stationarity={self.stationarity:.1e}, "
        return (
            f"Solution({self.status}, objective={self.objective:.9g}, gap={self.gap:.1e}, "
            f"{local}method={self.method!r})"
        )


def memory_of(solution: Solution) -> Mapping[str, Any]:
    return solution._memory


def as_start(
    solution: Solution, values: Mapping[str, Array], memory: Mapping[str, Any]
) -> Solution:
    return replace(solution, values=values, model=None, _memory=memory)


def without_memory(solution: Solution) -> Solution:
    """The solution without what a warm start or a recheck needs, which would swell a pickle."""
    return replace(solution, _memory={}, duals={}, _record=SolveRecord())
