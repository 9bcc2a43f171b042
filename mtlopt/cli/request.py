"""From a formulation's name, a file and some options to a problem."""

import inspect
import warnings
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mtlopt.arrays import as_floats, preview
from mtlopt.cli.catalogue import formulation_named, options_of
from mtlopt.cli.options import (
    FileOptions,
    ModelOptions,
    TargetOptions,
    given,
    refuse,
    refuse_idle_for_kernel,
)
from mtlopt.cli.reading import name_or_position, reader_arguments, task_graph
from mtlopt.core.problem import Problem
from mtlopt.data.antecedents import USUAL_FUZZIFIER, Antecedents
from mtlopt.data.derived import with_tasks
from mtlopt.data.readers.inputs import points_and_schema
from mtlopt.data.readers.training import Source, read_source
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks, altered
from mtlopt.errors import flag
from mtlopt.estimators.kernel_parameters import kernel_for, structure_for, tasks_in
from mtlopt.formulations.defaults import noise_aware
from mtlopt.formulations.fuzzy import tsk
from mtlopt.formulations.losses import loss_kind, loss_parameters, parameters_of
from mtlopt.formulations.registry import arguments_of, family_of
from mtlopt.formulations.shared_features import low_rank_row_sparse
from mtlopt.tuning.trials import Point

_RULE_OPTIONS = ("rules", "fuzzifier", "width")


class Request:
    """A formulation with the user's options. It can be built on the file's rows, or on a fold."""

    _exposure_column: str | None = None

    def __init__(
        self,
        name: str,
        file: Path,
        targets: TargetOptions,
        reading: FileOptions,
        model: ModelOptions,
    ) -> None:
        formulation = formulation_named(name)
        self.name, self.file, self.options = formulation.__name__, file, given(model)
        self.inputs = (file, model.graph, model.tree)
        self._columns = reader_arguments(targets, reading)
        self._allowed = options_of(formulation)
        typed = [
            f"no_{x}" if on is False else x
            for x, on in self.options.items()
            if x not in self._allowed
        ]
        has_bias = "intercept" in self.options and "bias" in self._allowed
        refuse(typed, self.name, ": its intercept is set by --bias" * has_bias)
        # The rules are found while preparing the data, so that a path of weights shares them.
        self._formulation = low_rank_row_sparse if self.name == "tsk" else formulation
        self._arguments = arguments_of(self._formulation)
        for shape in {"graph", "tree"} & set(self._arguments) - set(self.options):
            raise ValueError(f"{self.name} needs {flag(shape)}")
        if model.graph and model.tree:
            raise ValueError("give --graph or --tree, not both")
        self.loss = self.options.get("loss", "squared") if "loss" in self._arguments else None
        if self.loss:
            self._require_flags(self.loss)
        if "kernel" in self._arguments:
            refuse_idle_for_kernel(self.options.setdefault("kernel", "linear"), self.options)

    @property
    def has_tasks(self) -> bool:
        """False for balls and feature selection, which pool their rows."""
        return family_of(self._formulation) in ("sum", "machine")

    @property
    def classifies(self) -> bool:
        """Whether the tasks' targets are classes."""
        if self.loss:
            return loss_kind(self.loss).classifies
        return family_of(self._formulation) == "machine"

    @cached_property
    def source(self) -> Source:
        """What the file holds."""
        if self.name == "meb":
            refuse(self._columns.keys() & {"task", *(x.name for x in fields(TargetOptions))}, "meb")
            points, schema = points_and_schema(self.file, **self._columns)
            return Source(altered(Tasks(points, np.zeros(points.shape[0])), schema=schema))
        refuse([] if self.has_tasks else self._columns.keys() & {"task", "order"}, self.name)
        exposure = self._exposure_column and name_or_position(self._exposure_column)
        return read_source(self.file, exposure, **self._columns)

    @cached_property
    def rows(self) -> Tasks:
        """The file's rows. Tasks that only the graph or tree names are declared too."""
        data = self.source.data
        if not self.has_tasks and (data.sample_weight != 1).any():
            raise ValueError(f"{self.name} cannot weigh rows, but {self.file} gives them weights")
        if self.has_tasks:
            self._require_suitable_target(data)
        known = set(data.names)
        if data.schema.shared or not (
            new := [x for x in tasks_in(self._coupling(data)) if x not in known]
        ):
            return data
        warnings.warn(
            f"the tasks {preview(new)} are in the {'graph' if 'graph' in self.options else 'tree'} "
            f"but have no rows in {self.file}, so only their neighbours inform them",
            stacklevel=1,
        )
        return with_tasks(data, new)

    @cached_property
    def data(self) -> Tasks:
        """What `prepared` takes, whole or a fold at a time."""
        return self.rows

    def prepared(self, data: Tasks) -> Tasks:
        """The features that the problem is built on."""
        return self._with_rules(data.standardized() if self.options.get("standardize") else data)

    def problem(self, data: Tasks, weights: Point | None = None) -> Problem:
        """The problem on prepared data, with `weights` beside the options."""
        arguments = self._filled_arguments(data, self.options | (weights or {}))
        if self.has_tasks:
            return noise_aware(self._formulation, data, **arguments)
        return self._formulation(*self._pooled_inputs(data), **arguments)

    def _filled_arguments(self, data: Tasks, options: dict[str, Any]) -> dict[str, Any]:
        arguments = {name: options[name] for name in self._arguments if name in options}
        if "kernel" in arguments:
            shape = options["kernel"], options.get("gamma"), options.get("degree", 3)
            arguments["kernel"] = kernel_for(data.X, data.sample_weight, *shape)
        for name in arguments.keys() & {"graph", "tree"}:
            arguments[name] = self._coupling(data)
        if "structure" in self._arguments:
            coupling = self._coupling(data)
            arguments["structure"] = structure_for(coupling, options.get("lam"), data.n_tasks)
        if self.name == "cip" and arguments.get("k") == 0:
            arguments["k"] = None
        return arguments

    def _with_rules(self, data: Tasks) -> Tasks:
        if self.name != "tsk":
            return data
        usual = inspect.signature(tsk).parameters
        rules = {name: self.options.get(name, usual[name].default) for name in _RULE_OPTIONS}
        return data.transformed(self._antecedents(data, **rules, sample_weight=data.sample_weight))

    def _antecedents(self, data: Tasks, rules: int, fuzzifier: Any, **options: Any) -> Antecedents:
        fuzzifier = USUAL_FUZZIFIER if fuzzifier is None else fuzzifier
        return Antecedents.fit(data.X, rules, fuzzifier=fuzzifier, **options)

    def _require_suitable_target(self, data: Tasks) -> None:
        """Advice must suit the number of classes."""
        is_text = data.y.dtype.kind in "OU"
        is_one_column_softmax = self.loss == "multinomial" and not data.shared
        if not (is_text or self.classifies or is_one_column_softmax):
            return
        if len(classes := distinct(data.y[data.observed], "the target")[0]) > 2:
            wanted = (
                "numbers"
                if is_text and not (self.classifies or is_one_column_softmax)
                else "two classes"
            )
            raise ValueError(
                f"{self.name} takes {wanted}, but the target holds {len(classes)} classes, "
                f"{preview(classes)}: fit mtlopt.estimators.MultiTaskClassifier in Python. Or, "
                "with no task column, give multi_task_lasso --loss multinomial a target column "
                "of 0 and 1 for each class"
            )
        if is_one_column_softmax:
            raise ValueError(
                "--loss multinomial needs a target column for each class: for two classes in one "
                "column, pass --loss logistic"
            )
        if not self.classifies:
            remedy = "pass --loss logistic, or " if "loss" in self._allowed else ""
            raise ValueError(
                f"{self.name} fits numbers, but the target holds {str(data.y.flat[0])!r}: "
                f"for two classes, {remedy}use frmtl"
            )

    def _require_flags(self, loss: str) -> None:
        """The loss must have each parameter that was given."""
        own = parameters_of(loss_kind(loss))
        refuse(
            [x for x in loss_parameters() if x in self.options and x not in own], f"--loss {loss}"
        )
        if "event" in own:
            raise ValueError(
                f"--loss {loss} needs to know the censored rows: pass event= in Python"
            )

    def _pooled_inputs(self, data: Tasks) -> tuple[Any, ...]:
        if self.name == "ccmeb":
            return data.X, as_floats(data.y, "the target, which is ccmeb's delta,")
        return (data.X,) if self.name == "meb" else (data.X, data.y)

    def _coupling(self, data: Tasks) -> Any:
        return task_graph(self.options.get("graph"), self.options.get("tree"), data.names)
