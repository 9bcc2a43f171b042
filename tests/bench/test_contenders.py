"""The contract: whatever a contender accepts, it solves to a gap that our certificate confirms."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from solvers import contenders
from solvers.cases import CASES
from solvers.contenders import TOL, Contender, Timed
from solvers.instances import Selection
from solvers.scoring import Referee
from solvers.sources import Sources
from solvers.worker import Worker


def planted():
    """Three features that each mark a class, among noise: any heuristic should find them."""
    labels, X = np.arange(60) % 4, np.random.default_rng(0).standard_normal((60, 8))
    X[:, 2:5] += 6 * np.eye(4, 3)[labels]
    return Selection(X, labels, k=3)


TINY = Sources(quick=True)
INSTANCES = {
    "low rank": partial(TINY.related, 60, 5, 3),
    "lasso": partial(TINY.correlated, 30, 12, 3),
    "fused": partial(TINY.grid, 90, 6, 6),
    "logistic": partial(TINY.grid, 90, 6, 6, logistic=True),
    "frmtl": partial(TINY.planar, 60),
    "rmtl": partial(TINY.planar, 60, hinge=True),
    "linear": partial(TINY.documents, 90, 12, 3),
    "ball": partial(TINY.cloud, 100, 4),
    "subset": planted,
    "hinge labels": partial(TINY.large, "labels", 60, 12, 1, "hinge"),
    "logistic labels": partial(TINY.large, "labels", 60, 12, 2, "logistic"),
    **{
        name: partial(TINY.large, name, 40, 6, 3)
        for name in ("mixtures", "non_crossing", "best_subset", "completion")
    },
    "sparse labels": partial(TINY.large, "labels", 60, 12, 2, "logistic", "l1"),
    "poisson path": partial(TINY.large, "lasso_path", 60, 8, 3, "poisson"),
    "path": partial(TINY.lasso_path, "0.6"),
    **{
        name: partial(TINY.published, name, 30, 6, 6)
        for name in ("gflasso", "poisson", "data-shared")
    },
}


def answers(file, name, build):
    contender = contenders.load(f"{file}.{name}")
    if file == "skglm_lasso":  # it compiles afresh in every process, which takes far too long
        with Worker(f"{file}.{name}", build, {"NUMBA_DISABLE_JIT": "1"}) as worker:
            return [worker.run(tol, cap=60)[1] for tol in contender.ladder]
    found = (contender.solve(build(), tol) for tol in contender.ladder)
    return (each.answer if isinstance(each, Timed) else each for each in found)


@pytest.mark.parametrize("file", contenders.files())
def test_every_contender_reaches_the_certified_gap(file):
    try:
        module = import_module(f"solvers.contenders.{file}")
    except ModuleNotFoundError as error:
        if error.name.startswith(("mtlopt", "solvers")):
            raise
        pytest.skip(f"{error.name} is not installed")
    found = {name: each for name, each in vars(module).items() if isinstance(each, Contender)}
    named = {peer for case in CASES for peer in case.peers if peer.startswith(f"{file}.")}
    assert named == {f"{file}.{name}" for name in found}
    for name, contender in found.items():
        accepted = [kind for kind, build in INSTANCES.items() if contender.accepts(build())]
        assert accepted
        for kind in accepted:
            scores = map(Referee(INSTANCES[kind]).score, answers(file, name, INSTANCES[kind]))
            assert any(score.gap <= TOL for score in scores), (contender.label, kind)


def test_abess_is_given_our_regression():
    pytest.importorskip("abess")
    from solvers.contenders.abess_subset import coefficients

    instance = replace(planted(), ridge=1e-3)
    theirs = coefficients(instance, alpha=len(instance.X) * instance.ridge)
    assert theirs == pytest.approx(instance.problem().solve()["W"], abs=1e-9)


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("ball", {"center": np.ones(4)}),
        ("lasso", {"W": np.ones((12, 3))}),
        ("frmtl", {"alpha": np.full(60, 1 / 60)}),
        ("linear", {"W": np.ones((12, 3)), "b": np.zeros(3)}),
        ("subset", {"support": np.array([0])}),
    ],
)
def test_a_wrong_answer_is_not_certified(kind, answer):
    assert Referee(INSTANCES[kind]).score(answer).gap > 1e-2
