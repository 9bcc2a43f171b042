"""The seeded instances on which `check_solver` tries a solver."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from mtlopt.core.problem import Problem
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.losses import loss_kind
from mtlopt.formulations.registry import catalogue, family_of
from mtlopt.language.structures import Graph, Star, Tree
from mtlopt.linalg.kernels import RBF, Linear, Polynomial, Precomputed, as_kernel
from mtlopt.subsets.labels import LabelledFeatures
from mtlopt.verification.samples import (
    Build,
    Case,
    Instance,
    Options,
    features,
    network,
    signs,
    targets_for,
)
from mtlopt.verification.sum_cases import declared_sum, named_sum

_SHAPES = [
    Case("typical"),
    Case("small", (6, 6, 6), 4),
    Case("unequal and one-row groups", (1, 18, 4, 9, 1), 6),
    Case("more features than rows", (4, 3, 4), 14),
    Case("rank-deficient", rank=4),
    Case("rescaled by 1e-6", scale=1e-6),
    Case("rescaled by 1e6", scale=1e6),
]
_WEIGHTS = [Case("light penalties", strength=0.03), Case("heavy penalties", strength=0.5)]
_VANISHING = [
    Case("just below the vanishing weight", strength=0.95, balance=1.0),
    Case("just above the vanishing weight", strength=1.05, balance=1.0),
]
_ONE_TASK = Case("one task", (16,), 6)
# A truncated SVD is exact until the answer's rank exceeds what it keeps. Without the
# balance, a second block would take most of the rank.
_HIGH_RANK = Case("many tasks, of high rank", (24,) * 12, 12, 0.05, n_factors=12, balance=2.0)
_POINT_SETS = [
    Case("many points", (200,), 3),
    Case("on a sphere", (20,), 3),
    Case("repeated points", (12, 12), 3),
    Case("two points", (2,), 3),
]


def is_named(build: Build) -> bool:
    """Whether it is one of our formulations. Any other function declares a sum."""
    return build in catalogue().values()


def cases_of(build: Build, *, shared: bool = False) -> list[Case]:
    """The smallest first."""
    family = family_of(build) if is_named(build) else "sum"
    parameters = inspect.signature(build).parameters
    cases = {
        "ball": [case for case in _SHAPES if 1 not in case.sizes] + _POINT_SETS,
        "machine": [*_SHAPES, *_WEIGHTS, _ONE_TASK],
        "selection": _SHAPES + (_WEIGHTS + _VANISHING if "lam" in parameters else []),
        "sum": [*_SHAPES, *_WEIGHTS, *_VANISHING, _ONE_TASK, _HIGH_RANK],
    }[family]
    if shared and family != "sum":
        raise ValueError(f"shared=True is for sums of terms, and {build.__name__} is not one")
    if shared:
        cases = [replace(case, shared=True) for case in cases if 1 not in case.sizes]
    return sorted(cases, key=lambda case: sum(case.sizes) * case.n_features)


def instance(build: Build, case: Case, seed: int, options: Options) -> Instance:
    """The case as a problem. `options` fix some of the formulation's arguments."""
    rng = np.random.default_rng([seed, *case.name.encode()])
    if not is_named(build):
        return declared_sum(build, case, rng, options)
    if "kernel" in inspect.signature(build).parameters:
        options = {**options, "kernel": _in_units(options.get("kernel"), case.scale)}
    if family_of(build) == "sum":
        return Instance(named_sum(build, case, rng, options))
    make = {"ball": _ball, "machine": _machine, "selection": _selection}[family_of(build)]
    return Instance(make(build, case, rng, options))


def _in_units(kernel: Any, scale: float) -> Any:
    kernel = as_kernel(kernel)
    if isinstance(kernel, Precomputed):
        raise ValueError("kernel cannot be Precomputed, as the suite makes its own data: take K")
    if isinstance(kernel, RBF | Polynomial):
        return replace(kernel, gamma=kernel.gamma / scale**2)
    return kernel


def _ball(build: Build, case: Case, rng: np.random.Generator, options: Options) -> Problem:
    points, _ = features(case, rng)
    if case.name == "on a sphere":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    if case.name == "repeated points":
        points = np.tile(points[: case.sizes[0]], (2, 1))
    points += rng.standard_normal(case.n_features)
    arguments = {"points": case.scale * points}
    if "delta" in inspect.signature(build).parameters:
        arguments["delta"] = case.scale * rng.uniform(0, 2, len(points))
    return build(**{**arguments, **options})


def _machine(build: Build, case: Case, rng: np.random.Generator, options: Options) -> Problem:
    X, task = features(case, rng)
    X /= np.sqrt(case.n_features)
    W = rng.standard_normal(case.n_features) + rng.standard_normal((task[-1] + 1, case.n_features))
    y = np.sum(X * W[task], axis=1) + 0.3 + 0.7 * rng.standard_normal(len(X))
    default = "squared" if "loss" in inspect.signature(build).parameters else "hinge"
    match targets_for(loss_kind(options.get("loss", default))):
        case "classes":
            y = signs(y, task)
        case "counts":
            y = rng.poisson(np.exp(y / 2))
        case "proportions":
            y = expit(y)
    C, lam = 0.1 / case.strength, float(rng.uniform(2, 8))
    # A penalised bias has no units, so a C that made up for tiny features would all but free it.
    keeps_pace = case.scale > 1 or options.get("bias", "penalized") != "penalized"
    scale = case.scale
    if isinstance(options["kernel"], Linear) and keeps_pace:
        # With C held fixed, other units would make another and far harder problem.
        scale = 1.0 if "C" in options else scale
        C /= scale**2
    structure = options.get("structure", Star)
    if structure is Star:
        structure = Star(lam)
    elif structure is Tree or structure is Graph:
        structure = structure(network(structure.__name__.lower(), len(W), rng), lam)
    elif not isinstance(structure, Star):
        raise ValueError(
            "structure must be Star(lam), or the class Star, Tree or Graph, since the suite makes "
            "its own tasks"
        )
    return build(Tasks(scale * X, y, task), **{"C": C, **options, "structure": structure})


def _selection(build: Build, case: Case, rng: np.random.Generator, options: Options) -> Problem:
    X, labels = features(case, rng)
    X += rng.standard_normal((len(case.sizes), case.n_features))[labels]
    if case.rank:
        X[:, -2], X[:, -1] = X[:, 0], 1.0
    arguments: dict[str, Any] = {"k": min(3, case.n_features // 2)}
    if "lam" in inspect.signature(build).parameters:
        A, B = LabelledFeatures(X, labels).matrices(options.get("space", "class"))
        vanishing = float(np.linalg.norm(A.rows().T @ B.matrix, axis=1).max())
        lam = 0.0 if case.name in (each.name for each in _SHAPES) else case.strength * vanishing
        arguments |= {"lam": lam, "ridge": float(rng.uniform(0.02, 0.2))}
    return build(case.scale * X, labels, **{**arguments, **options})
