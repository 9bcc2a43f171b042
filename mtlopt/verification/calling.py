"""Calling a user's solver with the inputs that its parameters name."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mtlopt.core.problem import Problem, recipe_of
from mtlopt.exchange.flatten import flatten, named_formulation
from mtlopt.language.expressions import Block
from mtlopt.language.losses import squared_loss
from mtlopt.linalg.kernels import Custom, Linear, as_kernel
from mtlopt.verification.samples import Build, Instance, Options

#: The suite varies these arguments only for a solver that takes one of the inputs that show them.
_SHOWN_BY = {
    "beta": {"beta"},
    "ridge": {"ridge"},
    "lam": {"lam"},
    "C": {"C"},
    "structure": {"M", "lam"},
}
_EFFORTS: dict[str, tuple[float, ...]] = {
    "tol": (1e-3, 1e-6, 1e-9, 1e-12),
    "max_iter": (20, 200, 2000, 20_000),
}


class Skip(Exception):
    """A solver raises it to decline one of the suite's instances. The argument says why."""


class Solver:
    """A function, and the settings of its `tol` and `max_iter` that the suite runs it at.

    Attributes:
        ladder: Ever tighter settings; empty if it takes neither.
        usual: Those for the verdict: its own defaults, and the tightest where it has none.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise ValueError(f"fn must be a function, not a {type(fn).__name__}")
        self.fn, self.name = fn, getattr(fn, "__name__", "the solver")
        parameters = inspect.signature(fn).parameters.values()
        self.named = {
            p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        self.required = [name for name, p in self.named.items() if p.default is p.empty]
        self.takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        efforts = {name: self._efforts(name) for name in _EFFORTS if name in self.named}
        rungs = zip(*efforts.values(), strict=True)
        self.ladder = [dict(zip(efforts, rung, strict=True)) for rung in rungs]
        self.usual = {name: efforts[name][-1] for name in efforts if name in self.required}

    def unseen_defaults(self, build: Build) -> dict[str, Any]:
        if self.takes_all or "problem" in self.named:
            return {}
        return {
            name: p.default
            for name, p in inspect.signature(build).parameters.items()
            if name in _SHOWN_BY and p.default is not None and not _SHOWN_BY[name] & set(self.named)
        }

    def bound(self, instance: Instance, settings: Options) -> Callable[[], Any]:
        """The call, ready to make. A parameter that nothing fills is a ValueError."""
        inputs = {**inputs_of(instance), **settings}
        if unknown := [name for name in self.required if name not in inputs]:
            raise ValueError(
                f"fn takes {', '.join(unknown)}, which the suite cannot supply: name its "
                f"parameters from {', '.join(inputs)}"
            )
        others = {k: v for k, v in inputs.items() if self.takes_all and k not in self.named}
        call = inspect.signature(self.fn).bind_partial(**others)
        call.arguments.update({name: inputs[name] for name in self.named if name in inputs})
        call.apply_defaults()
        return lambda: self.fn(*call.args, **call.kwargs)

    def _efforts(self, name: str) -> tuple[float, ...]:
        """The last is at least as tight as the function's own default."""
        (*looser, last), default = _EFFORTS[name], self.named[name].default
        if isinstance(default, int | float) and default >= 0:
            last = min(last, default) if name == "tol" else max(last, default)
        return *looser, last


def inputs_of(instance: Instance) -> dict[str, Any]:
    """Fresh copies, so that a solver that writes to its inputs cannot change the problem."""
    problem, recipe = instance.problem, recipe_of(instance.problem)
    arguments: Mapping[str, Any] = instance.arguments or (recipe.arguments if recipe else {})
    kernel = as_kernel(arguments.get("kernel"))
    if recipe and isinstance(kernel, Custom):  # it has no flat form, so the solver gets K alone
        flat = flatten(named_formulation(recipe.formulation)(**{**arguments, "kernel": Linear()}))
    else:
        flat = _flat(problem, arguments.get("data"))
    own = {k: v for k, v in instance.arguments.items() if k != "data"}
    # None asks a named formulation for its default, which the flat form has worked out.
    inputs = copy.deepcopy(own | flat | {k: v for k, v in own.items() if v is not None})
    if "kernel" in arguments:
        inputs["K"] = kernel.gram(flat["X" if "X" in flat else "points"])
        inputs["kernel"] = kernel.function if isinstance(kernel, Custom) else flat["kernel"]
    design: Any = flat.get("Phi", flat.get("X"))
    if "task" in flat:
        rows = [flat["task"] == t for t in range(flat["n_tasks"])]
        inputs |= {"Xs": [design[r] for r in rows], "ys": [flat["y"][r] for r in rows]}
    elif "Y" in flat:
        inputs |= {"Xs": [design.copy() for _ in flat["Y"].T], "ys": list(np.array(flat["Y"].T))}
    inputs |= {"data": arguments["data"]} if "data" in arguments else {}
    return inputs | {"problem": problem}


def _flat(problem: Problem, data: Any) -> dict[str, Any]:
    try:
        return flatten(problem)
    except ValueError:  # a term of the user's own has no flat form, but its data has
        plain = flatten(Problem(squared_loss(data, Block("W"))))
        return {key: value for key, value in plain.items() if not key.startswith("term")}
