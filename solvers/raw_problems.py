"""A seeded sample of the named linear formulations, on public data just as its files hold it."""

import inspect
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

import mtlopt as mo
from mtlopt.core.problem import recipe_of
from mtlopt.formulations.registry import catalogue

_OF_NUMBERS = "squared", "huber"
_OF_CLASSES = *_OF_NUMBERS, "logistic", "hinge", "squared_hinge"
#: Every public set with several tasks: its file, how to read it, and the losses that suit it.
SETS: dict[str, tuple[str, dict[str, Any], tuple[str, ...]]] = {
    "school": ("school/school.mat", {}, _OF_NUMBERS),
    "parkinsons": (
        "parkinsons/parkinsons_updrs.data",
        {"target": "total_UPDRS", "task": "subject#", "ignore": "motor_UPDRS"},
        _OF_NUMBERS,
    ),
    "enb": ("enb/enb.arff", {"target": (-2, -1)}, _OF_NUMBERS),
    "scpf": ("scpf/scpf.arff", {"target": (-3, -2, -1), "missing": "mean"}, _OF_NUMBERS),
    "landmine": ("landmine/LandmineData.mat", {}, _OF_CLASSES),
    "newsgroup": ("newsgroup", {}, _OF_CLASSES),
    "emotions": ("emotions/emotions.arff", {}, _OF_CLASSES),
    "medical": ("medical/medical.arff", {}, _OF_CLASSES),
    "enron": ("enron/enron.arff", {}, _OF_CLASSES),
    "lung_small": ("lung_small/lung_small.mat", {}, _OF_CLASSES),
    "warpAR10P": ("warpAR10P/warpAR10P.mat", {}, _OF_CLASSES),
}
_FACTORS = 0.001, 1.0, 30.0
_MODULES = "shared_features", "coupled"


@dataclass(frozen=True)
class RawProblem:
    """A formulation with an intercept, at `factor` times its default weights."""

    data_set: str
    formulation: str
    loss: str | None
    factor: float

    def __str__(self) -> str:
        loss = f", {self.loss}" if self.loss else ""
        return f"{self.data_set}, {self.formulation}{loss}, {self.factor:g} x"

    def arguments(self, folder: Path) -> dict[str, Any]:
        """All that the formulation is called with. A tree or a graph joins tasks by their order."""
        build, data = catalogue()[self.formulation], _read(folder, self.data_set)
        arguments: dict[str, Any] = {"data": data, "intercept": True}
        arguments |= {"loss": self.loss} if self.loss else {}
        wanted = inspect.signature(build).parameters
        if "graph" in wanted:
            arguments["graph"] = nx.cycle_graph(data.names)
        if "tree" in wanted:
            arguments["tree"] = nx.DiGraph(
                [("root", ("half", half)) for half in range(2)]
                + [(("half", 2 * t // data.n_tasks), task) for t, task in enumerate(data.names)]
            )
        if "k" in wanted:
            arguments["k"] = min(2, data.n_tasks - 1)
        recipe = recipe_of(build(**arguments))
        assert recipe is not None
        return arguments | {name: self.factor * t.weight for name, t in recipe.weights.items()}

    def problem(self, arguments: dict[str, Any]) -> mo.Problem:
        return catalogue()[self.formulation](**arguments)


def sample(count: int, seed: int = 0) -> list[RawProblem]:
    """Each draws its set, its formulation, a loss that suits them and a factor, evenly."""
    named = {
        name: "loss" in inspect.signature(build).parameters
        for name, build in catalogue().items()
        if build.__module__.rpartition(".")[2] in _MODULES
    }
    rng, drawn = np.random.default_rng(seed), dict[RawProblem, None]()

    def one_of(choices: Any) -> Any:
        return list(choices)[rng.integers(len(choices))]

    while len(drawn) < count:
        data_set, formulation = one_of(SETS), one_of(named)
        loss = one_of(SETS[data_set][2]) if named[formulation] else None
        drawn[RawProblem(data_set, formulation, loss, one_of(_FACTORS))] = None
    return list(drawn)


@cache
def _read(folder: Path, name: str) -> mo.Tasks:
    """One column of several classes becomes a task for each."""
    file, options, losses = SETS[name]
    data = mo.read(folder / file, **options)
    if data.n_tasks == 1 and losses == _OF_CLASSES:
        y = data.y.reshape(-1, 1)
        return mo.Tasks(data.X, (y == np.unique(y)).astype(float))
    return data
