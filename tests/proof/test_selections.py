"""No rounding, method or repair obtains a false claim about a choice of features."""

import math
import pickle
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo
from formulations.cip import model
from mtlopt import formulations as F
from mtlopt.core.method import Method
from mtlopt.subsets import repair
from mtlopt.subsets.methods import search
from tests.proof.sweep_selections import case, criterion_oracle, regression_oracle
from tests.subset.instances import labelled

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.LimitWarning")
kinds = pytest.mark.parametrize("kind", ["criterion", (0, 0), (0, 0.01), (0.02, 0), (0.02, 0.01)])


def posed(kind, seed=0):
    X, C = labelled(seed, n=30, d=7, classes=4, correlation=3)
    if kind == "criterion":
        S = 0.1 * model.class_similarity(C)
        return F.cip_criterion(X, C, 3, S), criterion_oracle(X, C, 3, S)
    return F.cip(X, C, 3, *kind, "sample"), regression_oracle(X, C, 3, *kind, "sample", None)


def assert_honest(solution, oracle):
    _, optimum, value = oracle(solution)
    assert solution.bound <= optimum
    assert value <= solution.objective
    if solution.status == "optimal":
        assert value - optimum <= 1e-6 * solution.objective or value < 1e-25


@pytest.mark.parametrize("seed", range(30))
def test_a_sample_of_the_sweep_is_proved(seed):
    problem, oracle = case(seed)
    solution = problem.solve()
    assert_honest(solution, oracle)
    assert solution.status == "optimal"


@pytest.mark.parametrize("space", ["class", "sample"])
@pytest.mark.parametrize("distance", [1e-3, 1e-7, 1e-9, 1e-11, 1e-14])
def test_almost_repeated_columns(space, distance):
    C, causes = np.eye(5)[np.arange(50) % 5], []
    for seed, method in product(range(2), [{}, {"method": "reference"}]):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(50, 6)) + 0.5 * C @ rng.normal(size=(5, 6))
        X[:, 1] = X[:, 0] + distance * (C[:, 1] + 0.1 * rng.normal(size=50))
        solution = F.cip(X, C, 3, 0, 0, space).solve(**method)
        assert_honest(solution, regression_oracle(X, C, 3, 0, 0, space, None))
        causes += [solution.reason] * (solution.status != "optimal")
    assert all("almost dependent: drop the near repeats" in cause for cause in causes)
    assert not causes or distance < 1e-3
    assert causes or distance != 1e-11


@pytest.mark.parametrize("space", ["class", "sample"])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_exact_dependence_is_proved_on_many_rows(space, form):
    X, C = labelled(n=20_000, d=3)
    dummies = np.eye(3)[np.digitize(X[:, 0], [-1, 1])]
    solution = F.cip(form(np.c_[X, dummies, X[:, 1]]), C, 6, 0, 0, space).solve()
    assert solution.status == "optimal"


def test_labels_with_no_positive_row_make_the_similarity_singular_and_are_proved():
    X, C = labelled(n=80, d=10, classes=25, multi_label=True)
    C[:, 15:] = 0
    for space in "class", "sample":
        assert F.cip(X, C, 3, space=space).solve(tol=1e-8).status == "optimal"


@pytest.mark.parametrize(("lam", "ridge"), [(0, 1e-20), (1e-13, 0)])
def test_a_penalty_below_the_rounding_is_proved_as_none_is(lam, ridge):
    problem, oracle = posed((lam, ridge))
    solution = problem.solve()
    assert_honest(solution, oracle)
    assert solution.status == "optimal"


def scribble(thing, seen):
    """Overwrite every array and number that can be reached through attributes and items."""
    if id(thing) in seen:
        return
    seen[id(thing)] = thing
    if isinstance(thing, np.ndarray):
        with suppress(ValueError):
            thing.flags.writeable = True
            thing[...] = 0 if thing.dtype.kind == "i" else 1e-3
    elif isinstance(thing, tuple | list | dict):
        for item in list(thing.values() if isinstance(thing, dict) else thing):
            scribble(item, seen)
        if isinstance(thing, dict):
            thing.update({name: 1e9 for name, item in thing.items() if isinstance(item, float)})
    else:
        for name in "__dict__", "__self__":
            if hasattr(thing, name):
                scribble(getattr(thing, name), seen)


def hostile(problem, progress, settings):
    rng, shape = np.random.default_rng(0), problem.dual_shape
    form, handle = problem.begin(math.inf)

    def garbage(shape):
        return rng.normal(size=shape) * rng.choice(
            [0, 1e-200, 1e-3, 1, 1e119, 1e200, np.nan, np.inf]
        )

    def guess_rows(K, b):
        scribble([K, b], {})
        return garbage(b.shape)

    def dual_point(support):
        theta = garbage(form.dual_shape if rng.random() < 0.8 else shape)
        support[:] = 0
        return theta

    for support in [0, 1, 2, 3], [0, 1, 2]:
        yield np.array(support)
    for cutoff in [-math.inf, 0, 0.1, math.inf, math.nan] * 4:
        part = handle.whole()
        while part.node.slots and rng.random() < 0.7:
            theta = repair.refit(form, rng.permutation(7)[:3]).residual
            part = handle.prune(
                part.key, theta if rng.random() < 0.5 else garbage(theta.shape), cutoff
            )
            if part.node.slots:  # one child is lost
                part = handle.split(part.key, rng.choice(part.node.free))[rng.integers(2)]
        scribble(part, {})
        advice = SimpleNamespace(cutoff=cutoff, dual_point=dual_point, guess_rows=guess_rows)
        list(handle.exhaust(part.key, advice))
        yield np.arange(3)
    next(handle.exhaust(handle.whole().key, advice))  # begun, and never finished
    for _ in range(2):
        scribble([problem, progress, form, handle], {})
        yield np.arange(3)


@kinds
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_hostile_method_proves_nothing_false(monkeypatch, kind):
    problem, oracle = posed(kind)
    before = problem.solve()
    with monkeypatch.context() as patch:
        patch.setattr(search, "SEARCH", Method("search", hostile))
        solution, report = problem.solve(), mo.verify(problem, [0, 1, 2])
    assert solution.objective > 1.001 * before.objective
    assert len(solution.history) == 24
    assert_honest(solution, oracle)
    assert report.verdict != "pass"
    assert problem.solve().objective == before.objective


@kinds
@pytest.mark.parametrize("lost", [0, 1])
def test_a_search_that_loses_children_leaves_the_gap_open(monkeypatch, kind, lost):
    def lossy(problem, progress, settings):
        def begin(work):
            form, handle = problem.begin(work)
            return form, handle._replace(split=lambda *where: [handle.split(*where)[lost]])

        return search._search(replace(problem, begin=begin), progress, search.Settings(1))

    monkeypatch.setattr(search, "SEARCH", Method("search", lossy))
    monkeypatch.setattr(search, "_MOST_ENUMERATION_WORK", 0)
    monkeypatch.setattr(search, "_STEPS_WORTH_ENUMERATING", 0)
    problem, oracle = posed(kind)
    solution = problem.solve()
    assert_honest(solution, oracle)
    assert solution.status == "unproved"


BUGS = {
    "shrunken rows": lambda form, fit: fit._replace(rows=0.9 * fit.rows),
    "a flattering cost": lambda form, fit: fit._replace(objective=0.0),
    "a wrong residual": lambda form, fit: fit._replace(residual=3 * fit.residual + 0.1),
    "no ridge": lambda form, fit: (
        fit if form.kind == "criterion" else REFIT(replace(form, ridge=0), fit.support)
    ),
    "the best support": lambda form, fit: REFIT(form, np.array([2, 4, 6])),
    "too many features": lambda form, fit: (
        REFIT(form, np.arange(5))._replace(objective=0.0) if 6 in fit.support else fit
    ),
}
REFIT = repair.refit


@kinds
@pytest.mark.parametrize("bug", BUGS)
def test_a_repair_with_a_planted_bug_proves_nothing_false(monkeypatch, kind, bug):
    problem, oracle = posed(kind)
    for module in "subsets.repair", "subsets.program", "subsets.diagnosis":
        monkeypatch.setattr(
            f"mtlopt.{module}.refit", lambda form, J: BUGS[bug](form, REFIT(form, J))
        )
    with suppress(RuntimeError):  # it may find no feasible point
        assert_honest(problem.solve(), oracle)
        assert mo.verify(problem, [0, 1, 2]).verdict != "pass"


def test_the_dual_point_can_be_rechecked():
    X, C = labelled()
    solution = F.cip(X, C, 3, 0.01, 0.5, "sample").solve(budget=0)
    (A, B), theta = model.matrices(X, C, "sample"), solution.duals["theta"]
    prices = np.maximum(np.linalg.norm(A.T @ theta, axis=1) - 0.01, 0) ** 2 / (2 * 0.5)
    bound = np.sum(theta * (B - theta / 2)) - np.sort(prices)[-3:].sum()
    assert solution.bound <= bound == pytest.approx(solution.bound, rel=1e-10)


@kinds
def test_problems_and_solutions_pickle(kind):
    problem, _ = posed(kind)
    before = pickle.loads(pickle.dumps(problem))
    solution = pickle.loads(pickle.dumps(problem.solve()))
    after = pickle.loads(pickle.dumps(problem))
    assert before.solve().objective == after.solve().objective == solution.objective


def test_no_ridge_needs_no_square_matrix_of_the_features():
    problem = F.cip(*labelled(n=20, d=20_000), 2, ridge=0)
    tracemalloc.start()
    solution = problem.solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "optimal"
    assert peak < 20_000**2 * 8 / 100


@pytest.mark.parametrize("build", [F.cip, F.cip_criterion])
def test_scip_out_of_time_is_a_limit(build):
    pytest.importorskip("pyscipopt")
    with pytest.warns(mo.LimitWarning, match="time limit"):
        solution = build(*labelled(d=40), 8).solve(
            method="reference", solver="SCIP", time_limit=1e-6
        )
    assert solution.status == "limit"
