"""`mtlopt suite`: awkward instances as files, for a solver in any language."""

import inspect
from pathlib import Path
from typing import Any

from mtlopt.arrays import one_of
from mtlopt.cli.catalogue import formulation_named, options_of
from mtlopt.cli.options import ModelOptions, given, refuse, refuse_idle_for_kernel
from mtlopt.cli.output import ExitCode, print_result
from mtlopt.exchange.instances import SUFFIXES
from mtlopt.language.structures import Graph, Star, Tree
from mtlopt.linalg.kernels import RBF, Linear, Polynomial
from mtlopt.verification.suite_files import ANSWERS, write_suite

_STRUCTURES = {"star": Star, "tree": Tree, "graph": Graph}
# The suite's rows have a length of about 1.
_GAMMA = 0.5


def run(
    name: str,
    folder: Path,
    kind: str,
    seed: int,
    shared: bool,
    structure: str | None,
    model: ModelOptions,
    as_json: bool,
) -> int:
    build, options = formulation_named(name), given(model)
    suffix = "." + one_of(kind.lstrip("."), "--format", [suffix[1:] for suffix in SUFFIXES])
    if seed < 0:
        raise ValueError(f"--seed must be 0 or more, not {seed}")
    refuse([x for x in options if x not in options_of(build)], build.__name__)
    refuse(options.keys() & {"standardize", "graph", "tree"}, "suite, which makes its own data,")
    arguments = inspect.signature(build).parameters
    if "kernel" in arguments:
        options["kernel"] = _kernel(options)
    if "structure" in arguments:
        options["structure"] = _structure(structure or "star", options.pop("lam", None))
    else:
        refuse(["structure"] * bool(structure), build.__name__)
    if build.__name__ == "cip" and options.get("k") == 0:
        options["k"] = None
    files = write_suite(build, folder, suffix, seed=seed, shared=shared, options=options)
    answers = f"save each under its instance's name in {folder / ANSWERS}"
    written = f"{len(files)} in {folder}, from {files[0].name}"
    print_result(
        {"instances": list(map(str, files)), "answers": str(folder / ANSWERS)},
        {"instances": written, "answers": answers, "then": f"mtlopt verify {folder}"},
        as_json,
    )
    return ExitCode.PASS


def _kernel(options: dict[str, Any]) -> Any:
    """It takes the kernel's own options out of the rest."""
    kind = one_of(options.get("kernel", "linear"), "--kernel", ("linear", "rbf", "poly"))
    refuse_idle_for_kernel(kind, options)
    gamma, degree = options.pop("gamma", _GAMMA), options.pop("degree", 3)
    return {"linear": Linear(), "rbf": RBF(gamma), "poly": Polynomial(degree, gamma)}[kind]


def _structure(name: str, lam: float | None) -> Any:
    kind = _STRUCTURES[one_of(name, "--structure", _STRUCTURES)]
    refuse(["lam"] * (lam is not None and kind is not Star), f"--structure {name}")
    return kind if lam is None else Star(lam)
