"""The formulations that the command line offers, and the options of each."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import fields

from mtlopt.cli.options import ModelOptions
from mtlopt.cli.output import ExitCode, print_result
from mtlopt.core.problem import Problem
from mtlopt.errors import flag
from mtlopt.formulations.registry import arguments_of, catalogue

#: The options that stand for an argument which has none of its own name.
_STAND_INS = {
    "data": ("standardize",),
    "points": ("standardize",),
    "kernel": ("gamma", "degree"),
    "structure": ("lam", "graph", "tree"),
}


def formulation_named(name: str) -> Callable[..., Problem]:
    known, spelt = catalogue(), name.lower().replace("-", "_")
    if spelt in known:
        return known[spelt]
    hint = "".join(f"did you mean {x}? " for x in difflib.get_close_matches(spelt, known, 1))
    raise ValueError(f"unknown formulation {name!r}: {hint}'mtlopt formulations' lists them all")


def options_of(formulation: Callable[..., Problem]) -> list[str]:
    arguments = arguments_of(formulation)
    names = {*arguments, *(option for name in arguments for option in _STAND_INS.get(name, ()))}
    if "points" in arguments:
        names.discard("delta")  # a ball's is the file's target
    if formulation.__name__ == "random_effects":
        names.discard("lam")  # the likelihood chooses it
    return [field.name for field in fields(ModelOptions) if field.name in names]


def run(as_json: bool) -> int:
    listing = {
        name: {
            "summary": (inspect.getdoc(function) or "").partition("\n")[0].replace("`", ""),
            "options": " ".join(map(flag, options_of(function))),
        }
        for name, function in catalogue().items()
    }
    print_result(
        listing,
        {name: "\n".join(entry.values()) + "\n" for name, entry in listing.items()},
        as_json,
    )
    return ExitCode.PASS
