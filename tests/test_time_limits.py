"""A time limit reaches every search. The clock here moves only when it is read."""

import itertools
import threading
import time
import warnings
from queue import SimpleQueue
from unittest.mock import Mock, patch

import numpy as np
import pytest
import scipy.sparse as sp
from joblib import parallel_config

import mtlopt as mo
from mtlopt import clock, memory, waiting
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.conic.methods import clarabel
from mtlopt.core import solving
from mtlopt.core.driver import drive
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Progress
from mtlopt.core.problem import program_of
from mtlopt.data.generators import related_tasks
from mtlopt.effects import as_terms, observations, posteriors
from mtlopt.errors import LimitWarning
from mtlopt.linalg import cholesky
from mtlopt.sums import check
from mtlopt.sums.feasibility.points import centred, uncentred
from mtlopt.sums.methods.fallback import fallback
from mtlopt.sums.proof.exact_dual import ExactDuals
from mtlopt.sums.proof.objective import Objective
from mtlopt.sums.repair import Proposal, Repair
from mtlopt.tuning.trials import Scored, best_of, cross_validate

DATA = related_tasks(n_tasks=4, n_rows=12, n_features=3)
X = np.column_stack([DATA.task, DATA.X])
CLASSES = np.arange(len(X)) % 3


@pytest.fixture
def ticks(monkeypatch):
    """Each look at the clock takes a second."""
    counter = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(counter)))
    monkeypatch.setattr(clock._clock, "loading", 0.0)


@pytest.fixture
def now(monkeypatch):
    """The clock's one reading, which only the test moves."""
    reading = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: reading[0])
    monkeypatch.setattr(clock._clock, "loading", 0.0)
    return reading


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (E.MultiTaskRegressor(), DATA.y),
        (E.MultiTaskRegressor(loss="quantile"), DATA.y),
        (E.MultiTaskClassifier(), CLASSES),
        (E.LowRankRowSparseRegressorCV(), DATA.y),
        (E.MultiTaskRegressorCV(grid={"alpha": [9.0, 3.0, 1.0]}), DATA.y),
        (E.KernelRegressor(loss="quantile"), DATA.y),
        (E.TSKRegressor(rules=2), DATA.y),
    ],
    ids=lambda each: repr(each)[:40] if hasattr(each, "fit") else "",
)
@pytest.mark.parametrize("limit", [1, 30])
def test_a_fit_ends_soon_after_its_limit_and_predicts(estimator, y, limit, ticks, monkeypatch):
    monkeypatch.setattr(solving, "drive", solves := Mock(wraps=solving.drive))
    with pytest.warns(LimitWarning):
        estimator.set_params(task=0, time_limit=limit).fit(X, y)
    assert solves.call_count <= 3  # one for each class
    assert np.isfinite(estimator.predict(X)).all()
    assert clock.due() == np.inf


@pytest.mark.parametrize("limit", [1, 10, 30])
def test_variances_that_are_cut_short_still_give_a_problem_with_a_proof(limit, ticks, monkeypatch):
    monkeypatch.setattr(posteriors, "_MOST_ENTRIES", 0)  # as for a wide design
    with pytest.warns(LimitWarning, match="search for the variances"):
        problem = F.random_effects(DATA, time_limit=limit)
    solution = problem.solve()
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve(), rel=1e-5)


def test_intervals_that_a_solve_had_no_time_for_come_later():
    problem = F.random_effects(DATA)
    with pytest.warns(LimitWarning, match="standard errors and intervals"):
        problem.solve(time_limit=1e-9)
    assert problem.coefficient_intervals().equals(F.random_effects(DATA).coefficient_intervals())


def test_a_limit_that_is_not_reached_changes_nothing():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        free, limited = (
            E.MultiTaskRegressor(task=0, time_limit=t).fit(X, DATA.y) for t in (None, 1e6)
        )
    assert np.array_equal(free.prediction_intervals(X), limited.prediction_intervals(X))


@pytest.mark.parametrize(("jobs", "scored", "folds"), [(0, 1, 0), (2, 2, 1), (4, 3, 1), (7, 3, 2)])
def test_a_grid_that_is_cut_short_compares_points_on_the_same_folds(jobs, scored, folds, now):
    def fold(level):
        def run(points, start):
            now[0] += 1
            return Scored([level + point["a"] for point in points], [0.0] * len(points))

        return run

    with clock.within(jobs + 0.5), pytest.warns(LimitWarning, match="cross-validation"):
        trials = cross_validate(
            [fold(0), fold(100), fold(200)], [[{"a": a}] for a in (1, 2, 3)], {}
        )
    assert [trial.folds for trial in trials] == [folds] * scored
    assert best_of(trials).point == {"a": scored}


def test_a_worker_is_told_the_deadline():
    def fold(points, start):
        return Scored([clock.seconds_left()], [0.0])

    with parallel_config("threading"), clock.within(1000):
        (trial,) = cross_validate([fold, fold], [[{}]], {}, n_jobs=2)
    assert 0 < trial.mean < 1001


def test_random_effects_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(as_terms, "memory_bytes", lambda: 1000)
    with pytest.raises(ValueError, match="repeat X for each of the 2 targets"):
        F.random_effects(mo.Tasks(DATA.X, DATA.X[:, :2]))


@pytest.mark.parametrize(
    "fit",
    [lambda: F.random_effects(DATA), lambda: E.MultiTaskRegressor(task=0).fit(X, DATA.y)],
    ids=["formulation", "estimator"],
)
def test_random_effects_are_refused_before_their_arrays_are_made(fit, monkeypatch):
    monkeypatch.setattr(observations, "rows_of", Mock(side_effect=MemoryError("of 3 GB")))
    with pytest.raises(ValueError, match=r"cannot fit in memory.*of 3 GB"):
        fit()
    monkeypatch.setattr(memory, "COPIES", 10**15)
    with pytest.raises(ValueError, match="random effects is 3 x 4"):
        fit()


def test_a_limit_ends_the_wait_for_a_call_and_a_call_s_error_is_the_callers(ticks):
    release = threading.Event()
    with clock.until(10), pytest.raises(clock.OutOfTimeError):
        waiting.awaited(release.wait, True)
    (left,) = waiting.under_way
    release.set()
    assert left.result()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        waiting.awaited(lambda: np.ones(1) / 0, True)


def test_an_awaited_factor_solves_and_is_freed_by_the_thread_that_made_it(monkeypatch):
    monkeypatch.setattr(cholesky, "_LONG_ORDER", 1)
    A = np.eye(5) + 1
    assert A @ cholesky.sparse_ldl(sp.csc_array(A)).solve(np.ones(5)) == pytest.approx(1)
    threads = SimpleQueue()

    class Made:
        def __init__(self):
            self.maker = threading.get_ident()

        def __del__(self):
            threads.put(threading.get_ident())

    copy = detached(waiting.OnItsThread(Made))
    maker = copy.maker
    del copy
    assert threads.get(timeout=60) == maker != threading.get_ident()


def test_a_large_conic_model_is_solved_on_a_thread(monkeypatch):
    import cvxpy as cp

    monkeypatch.setattr(clarabel, "LONG_ENTRIES", 0)
    w = cp.Variable(3, name="w")
    solution = mo.from_cvxpy(cp.Problem(cp.Minimize(cp.norm1(w - 2) + cp.sum_squares(w)))).solve()
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(3 * 1.75))


def test_the_driver_leaves_time_for_a_slow_check(now):
    def iterate(progress):
        while True:
            now[0] += min(10, progress.seconds_left)
            yield None

    def judge(proposal):
        now[0] += 4
        return Evidence()

    assert drive(iterate, judge, Progress(1e-6, 36)).limit == "the time limit"
    assert 35 <= now[0] <= 37


@pytest.mark.parametrize(("foreseen", "works"), [(0, 36), (4, 32.2), (40, 26.2), (400, 9)])
def test_a_method_stops_in_time_for_a_first_check_or_else_for_a_value(foreseen, works, now):
    def iterate(progress):
        now[0] += progress.seconds_left
        yield None

    drive(iterate, lambda proposal: Evidence(), Progress(1e-6, 36), foreseen=foreseen)
    assert now[0] == pytest.approx(works)


def test_a_large_spectral_block_is_foreseen_to_be_slow_and_a_small_problem_is_not():
    def seconds(order, penalty):
        data, W = (
            mo.Tasks(sp.eye_array(order), np.ones(order), task=np.arange(order)),
            mo.Block("W"),
        )
        return program_of(mo.Problem(mo.squared_loss(data, W) + penalty(W))).seconds_to_judge()

    assert seconds(600, mo.nuclear) > seconds(600, mo.l1) > 0.01 > seconds(50, mo.nuclear)


@pytest.mark.parametrize(
    "slow",
    [(Repair, "_duals"), (Objective, "__init__"), (ExactDuals, "enclosure"), (check, "_gauge")],
    ids=lambda each: each[1],
)
@pytest.mark.parametrize(("seconds", "has_bound"), [(0.1, True), (2, False)])
def test_a_late_bound_is_dropped_at_any_stage(slow, seconds, has_bound, now, monkeypatch):
    problem, work = F.multi_task_lasso(DATA, 3), getattr(*slow)
    monkeypatch.setattr(check, "scaled", finished := Mock(wraps=check.scaled))

    def slowly(*arguments):
        now[0] += seconds
        return work(*arguments)

    monkeypatch.setattr(*slow, slowly)
    solution = problem.solve(time_limit=1, warn=False)
    assert (solution.bound > 0) == finished.called == has_bound
    assert solution.objective == pytest.approx(problem.value(solution))


def test_a_dropped_bound_leaves_the_earlier_one(now):
    def late_next_time(record):
        now[0] += 0.9

    def judged(evidence, *arguments):
        now[0] += now[0] and 5
        return objective(evidence, *arguments)

    objective, problem = Objective.__init__, F.multi_task_lasso(DATA, 3)
    with patch.object(Objective, "__init__", judged):
        cut = problem.solve(1e-14, "admm", time_limit=1, callback=late_next_time, warn=False)
    first, last = cut.history
    assert 0 < first.bound == last.bound <= problem.solve().objective


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_bound_that_is_dropped_at_any_look_at_the_clock_is_never_false(loss, ticks):
    data, W = mo.Tasks(DATA.X, np.arange(len(X)) % 2, task=DATA.task), mo.Block("W")
    problem = mo.Problem(getattr(mo, f"{loss}_loss")(data, W, intercept=True) + mo.nuclear(W))
    optimum, program, bounds = problem.solve(), program_of(problem), []
    proposal = Proposal(centred(program.form, optimum.values), optimum.duals)
    for looks in range(1, 40):
        with clock.within(looks):
            evidence = program.judge(proposal)
        assert evidence.objective == pytest.approx(optimum.objective)
        bounds.append(evidence.bound)
    assert set(bounds) == {0, program.judge(proposal).bound}


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "hinge"}, {"alpha": 1}, {"alpha": 1, "fit_intercept": True}, {"method": "admm"}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::mtlopt.errors.LimitWarning")
def test_a_classifier_with_no_time_is_no_worse_than_the_majority(options, ticks):
    y = np.arange(len(X)) % 4 > 0
    assert E.MultiTaskClassifier(task=0, time_limit=0.01, **options).fit(X, y).score(X, y) >= 0.75


@pytest.mark.parametrize("method", ["auto", "admm"])
@pytest.mark.filterwarnings("ignore::mtlopt.errors.LimitWarning")
def test_a_solve_with_no_time_keeps_what_the_search_found(method, ticks):
    problem = F.random_effects(DATA)
    cut = problem.solve(method=method, time_limit=0.01)
    assert cut.objective == pytest.approx(problem.solve().objective, rel=1e-5)


def test_a_method_with_no_time_proposes_the_centres_and_the_best_intercepts():
    W, centre = mo.Block("W"), np.arange(12.0).reshape(3, 4)
    problem = mo.Problem(mo.squared_loss(DATA, W, intercept=True) + mo.nuclear(W - centre))
    form = program_of(problem).form
    point = uncentred(form, fallback(form, Progress(1e-6)).x)
    assert np.array_equal(point["W"], centre)
    residuals = DATA.y - np.sum(DATA.X * centre.T[DATA.task], axis=1)
    assert point["intercept"].ravel() == pytest.approx(np.bincount(DATA.task, residuals) / 12)


def test_an_interrupted_fit_leaves_the_earlier_one_whole(monkeypatch):
    fitted = E.MultiTaskRegressor(task=0).fit(X, DATA.y)
    before = fitted.predict(X)
    monkeypatch.setattr(solving, "drive", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(X[:, :2], DATA.y)
    assert np.array_equal(fitted.predict(X), before)
