"""Smooth losses on Dask reach the optimum of the same rows in memory, and prove it."""

from itertools import cycle, pairwise

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import xlog1py

import mtlopt as mo
from mtlopt import formulations as F
from tests.partitioned.frames import (
    FEATURES,
    LOSSES,
    W,
    assert_same_optimum,
    dd,
    in_memory,
    loss_of,
    on_dask,
    passes,
    table,
)

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.errors.InterceptWarning")

BARE = {
    "logistic": lambda f, y: cp.logistic(-cp.multiply(2 * y - 1, f)),
    "squared_hinge": lambda f, y: cp.square(cp.pos(1 - cp.multiply(2 * y - 1, f))),
    "huber": lambda f, y: cp.huber(f - y),
    "poisson": lambda f, y: cp.exp(f) - cp.multiply(y, f) + y * np.log(np.maximum(y, 1)) - y,
}


class log_cosh(mo.Loss):
    def value(self, f, y):
        return np.logaddexp(f - y, y - f) - np.log(2)

    def gradient(self, f, y):
        return np.tanh(f - y)

    def conjugate(self, u, y):
        inside = (xlog1py(1 + u, u) + xlog1py(1 - u, -u)) / 2 + u * y
        return np.where(np.abs(u) <= 1, inside, np.inf)


def assert_agree(build, frame, tol=1e-6, **options):
    ours = build(on_dask(frame, **options)).solve(tol)
    assert_same_optimum(ours, build(in_memory(frame)).solve(tol / 10), tol)
    return ours


@pytest.mark.parametrize("kind", LOSSES)
def test_weights_and_offsets_match_bare_cvxpy(kind):
    rng = np.random.default_rng(1)
    frame = table(kind, 200).assign(w=rng.integers(0, 4, 200) / 3, o=rng.normal(0, 0.5, 200))
    data = on_dask(frame, sample_weight="w", offset="o")
    ours = F.multi_task_lasso(data, 4.0, loss=kind, intercept=True).solve()
    V, b, member = cp.Variable((3, 3)), cp.Variable(3), np.eye(3)[frame.shop]
    f = cp.sum(cp.multiply(frame[FEATURES].to_numpy() @ V, member), axis=1) + member @ b
    each = BARE[kind](f + frame.o.to_numpy(), frame.y.to_numpy())
    objective = frame.w.to_numpy() @ each + 4 * cp.sum(cp.norm(V, axis=1))
    optimum = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    V.value, b.value = ours["W"], ours["intercept"]
    assert ours.status == "optimal"
    assert ours.bound <= optimum == pytest.approx(ours.objective, rel=1e-6)
    assert objective.value == pytest.approx(ours.objective, rel=1e-12)
    assert passes(data) <= 9


@pytest.mark.parametrize("kind", LOSSES)
def test_any_partitioning_with_empty_partitions_and_tasks_in_few(kind):
    frame = table(kind).sort_values("shop", ignore_index=True)
    cuts = [0, 0, 1, 3, 150, 150, 151, 399, 400, 400]
    parts = dd.from_map(lambda k: frame[cuts[k] : cuts[k + 1]], range(9), meta=frame[:0])
    ours, rows = (
        F.trace_norm(data, 5.0, loss=kind, intercept=True).solve()
        for data in (mo.Tasks.from_dask(parts, "y", "shop"), in_memory(frame))
    )
    assert_same_optimum(ours, rows)


V, b = mo.Block("V"), mo.Block("b", shape=(1, 3))
PROBLEMS = {
    "no penalty": lambda L, D: mo.Problem(L(D, W, intercept=True)),
    "simplex": lambda L, D: mo.Problem(L(D, W, intercept="shared"), [W >= 0, W.sum(axis=0) == 1]),
    "two blocks": lambda L, D: mo.Problem(L(D, W + V) + 6 * mo.nuclear(W) + 3 * mo.l1(V)),
    "graph": lambda L, D: mo.Problem(L(D, W) + 2 * mo.graph_fused(W, nx.path_graph(3))),
    "means": lambda L, D: mo.Problem(3 * L(D, W, reduce="task_mean") + 0.1 * mo.l1(W)),
    "penalised intercept": lambda L, D: mo.Problem(L(D, W, intercept=b) + mo.l1(b) + mo.ridge(W)),
    "linear term": lambda L, D: mo.Problem(L(D, W) + mo.inner(np.eye(3), W) + 3 * mo.l1(W)),
    "bounds": lambda L, D: mo.Problem(L(D, W), [mo.nuclear(W) <= 1, mo.l1(W) + mo.ridge(W) <= 2.5]),
    "maximum": lambda L, D: mo.Problem(L(D, W) + mo.maximum(3 * mo.l1(W), 7 * mo.ridge(W)) + 2.0),
    "beside squares": lambda L, D: mo.Problem(
        L(D, W, tasks=[0, 2], intercept=True) + mo.squared_loss(D, W, tasks=[1]) + mo.nuclear(W)
    ),
}


@pytest.mark.parametrize(("name", "kind"), list(zip(PROBLEMS, cycle(LOSSES), strict=False)))
def test_penalties_constraints_and_options(name, kind):
    assert_agree(lambda data: PROBLEMS[name](loss_of(kind), data), table(kind))


def awkward(frame, name):
    rng = np.random.default_rng(2)
    year = rng.integers(1950, 2020, len(frame)).astype(float)
    return {
        "units": frame.assign(x0=1e-7 * frame.x0, x1=1e3 * frame.x1 + 1e9, x2=1e8 * frame.x2),
        "powers": frame.assign(x3=year, x4=year**2, x5=year**3),
        "near twins": frame.assign(x3=frame.x0 + 1e-12 * rng.standard_normal(len(frame))),
        "dependent": frame.assign(x3=frame.x0 > 0, x4=frame.x0 <= 0, x5=frame.shop, x6=0.0),
    }[name]


@pytest.mark.parametrize(
    ("name", "kind", "ridge"),
    [
        ("units", "logistic", 0),
        ("units", "squared_hinge", 1),
        ("powers", "poisson", 0),
        ("near twins", "logistic", 1),
        ("dependent", "huber", 0),
        ("dependent", "poisson", 1),
    ],
)
def test_awkward_columns(name, kind, ridge):
    def build(data):
        return mo.Problem(loss_of(kind)(data, W, intercept=True) + ridge * mo.ridge(W))

    ours = assert_agree(build, awkward(table(kind), name))
    assert bool(ours.aliased) == (name == "dependent")


def test_targets_far_from_zero_and_a_tight_tolerance():
    frame = table("huber")
    frame["y"] = 1e-3 * frame.y + 1e4
    assert_agree(lambda D: F.lasso(D, 1e-3, loss="huber", delta=1e-3, intercept=True), frame)
    assert_agree(lambda D: F.lasso(D, 1.0, loss="logistic"), table("logistic"), 1e-10)


def test_a_users_loss():
    assert_agree(lambda D: F.lasso(D, 2.0, loss=log_cosh, intercept=True), table("huber"))


def test_a_loss_with_only_a_value_and_a_gradient():
    assert_agree(lambda D: F.lasso(D, 2.0, loss="tweedie", intercept=True), table("poisson"))


def test_a_product_of_blocks_is_valued_on_the_rows():
    A, B, frame = mo.Block("A", shape=(3, 1)), mo.Block("B", shape=(1, 3)), table("logistic")
    point = {"A": np.ones((3, 1)), "B": np.arange(3.0)[None], "intercept": np.ones(3)}
    ours, rows = (
        mo.Problem(mo.logistic_loss(D, A @ B, intercept=True) + mo.ridge(A) + mo.ridge(B))
        for D in (on_dask(frame, 1), in_memory(frame))
    )
    assert ours.value(point) == pytest.approx(rows.value(point), rel=1e-13)


def test_steps_that_overshoot_are_shortened():
    frame = table("poisson")
    frame["y"] = np.random.default_rng(0).poisson(np.exp(3 + 3 * frame.x0))
    problem, rows = (F.lasso(D, 1.0, loss="poisson") for D in (on_dask(frame), in_memory(frame)))
    ours = problem.solve(start={"W": np.zeros((3, 3))})
    assert any(a.objective == b.objective and a.bound <= 0 for a, b in pairwise(ours.history[:4]))
    assert_same_optimum(ours, rows.solve())


def test_a_start_that_overflows_is_passed_over():
    frame = table("poisson")
    ours = F.lasso(on_dask(frame), 1.0, loss="poisson").solve(start={"W": np.full((3, 3), 1e4)})
    assert_same_optimum(ours, F.lasso(in_memory(frame), 1.0, loss="poisson").solve())


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_a_task_of_one_outcome_has_no_free_intercept(kind):
    frame = table(kind)
    data = on_dask(frame.assign(y=frame.y * (frame.shop != 1)))
    with pytest.raises(mo.UnboundedError, match=r"task 1 has (one class only|no count above)"):
        F.lasso(data, 1.0, loss=kind, intercept=True)
    assert passes(data) == 1


def test_the_squared_hinge_fits_a_task_of_one_class():
    frame = table("squared_hinge")
    frame["y"] *= frame.shop != 1
    assert_agree(lambda D: F.lasso(D, 1.0, loss="squared_hinge", intercept=True), frame)


def test_separable_classes_need_a_ridge():
    frame = table("logistic", 100).eval("y = x0 > 0")
    ours = mo.Problem(mo.logistic_loss(on_dask(frame, 1), W)).solve()
    assert ours.status == "unproved"
    assert "the classes can be separated" in ours.reason
    assert_agree(lambda D: mo.Problem(mo.logistic_loss(D, W) + 0.1 * mo.ridge(W)), frame)


def test_several_targets_and_text_classes():
    frame = table("logistic").drop(columns="shop")
    frame = frame.assign(y=np.where(frame.y, "yes", "no"), z=np.where(frame.x2 > 1, "yes", "no"))
    data = mo.Tasks.from_dask(dd.from_pandas(frame, npartitions=2), ["z", "y"])
    ours, rows = (
        F.multi_task_lasso(D, 8.0, loss="logistic", intercept=True).solve()
        for D in (data, mo.Tasks(frame[FEATURES], frame[["z", "y"]]))
    )
    assert data.names == ("z", "y")
    assert_same_optimum(ours, rows)
    assert np.mean(ours.predict(frame) == rows.predict(frame)) > 0.995


def test_squares_with_weights_offsets_and_several_targets_take_one_pass():
    rng = np.random.default_rng(3)
    frame = table("huber").assign(w=rng.random(400), o=1e6 * rng.random(400))
    frame = frame.assign(y=frame.y + frame.o, shop=frame.shop + frame.o)
    parts = dd.from_pandas(frame, npartitions=3)
    data = mo.Tasks.from_dask(parts, ["y", "shop"], sample_weight="w", offset="o")
    rows = mo.Tasks(frame[FEATURES], frame[["y", "shop"]], sample_weight=frame.w)
    ours, theirs = (
        mo.Problem(loss + mo.nuclear(W)).solve()
        for loss in (mo.squared_loss(data, W), mo.squared_loss(rows, W, offset=frame.o))
    )
    assert_same_optimum(ours, theirs)
    assert passes(data) == 1


def test_categories_are_encoded_as_a_file_is_and_standardized_alike(tmp_path):
    frame = table("poisson").assign(x1=lambda f: 50 * f.x1 + 300)
    frame["day"] = np.where(frame.index < 5, "rare", np.where(frame.x2 > 0, "sun", "mon"))
    frame["size"] = frame.index % 2
    frame.to_parquet(file := tmp_path / "rows.parquet")
    data = on_dask(frame, categorical="size").standardized()
    rows = mo.read(file, target="y", task="shop", categorical=["size"]).standardized()
    ours, theirs = (F.trace_norm(D, loss="poisson", intercept=True).solve() for D in (data, rows))
    assert data.feature_names == rows.feature_names
    assert_same_optimum(ours, theirs)
    assert np.allclose(ours.predict(frame), theirs.predict(frame), rtol=1e-2)


@pytest.mark.parametrize("kind", LOSSES)
def test_default_weights_are_those_in_memory(kind):
    frame = table(kind).assign(w=np.arange(400) % 3 + 1)
    both = on_dask(frame, sample_weight="w"), in_memory(frame, sample_weight=frame.w)
    for formulation in (F.multi_task_lasso, F.mean_regularized):
        ours, rows = (formulation(D, loss=kind, intercept=True).objective.terms for D in both)
        assert [t.weight for t in ours] == pytest.approx([t.weight for t in rows], rel=1e-9)


def test_a_capped_penalty_goes_by_stages():
    frame = table("logistic")
    ours, rows = (
        mo.Problem(mo.logistic_loss(D, W) + mo.capped(8 * mo.l1(W), 0.3)).solve(1e-4)
        for D in (on_dask(frame, 1), in_memory(frame))
    )
    assert ours.stationarity <= 1e-4
    assert ours.objective == pytest.approx(rows.objective, rel=1e-4)


class no_gradient(mo.Loss):
    def value(self, f, y):
        return np.abs(f - y)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda D: mo.hinge_loss(D, W), "has a kink"),
        (lambda D: F.lasso(D, loss="quantile"), "has a kink"),
        (lambda D: mo.epsilon_loss(D, W), "has a kink"),
        (lambda D: no_gradient(D, W), "no `gradient`"),
        (lambda D: mo.cox_loss(D, W), "each prediction on its own"),
        (lambda D: F.kernel_machine(D, "logistic"), "joins every pair"),
        (F.frmtl, "joins every pair"),
        (lambda D: mo.logistic_loss(D, W, offset=1.0), "an offset is a column"),
        (lambda D: mo.Problem(mo.logistic_loss(D, W), [mo.at_most_rows(W, 1)]), "not convex"),
        (lambda D: mo.Problem(mo.l1(W), [mo.logistic_loss(D, W) <= 20]), "stay in Dask"),
        (lambda D: F.lasso(D, 1.0, loss="logistic").to_cvxpy(), "stay in Dask"),
        (lambda D: mo.verify(F.lasso(D, 1.0, loss="logistic"), np.eye(3)), "stay in Dask"),
        (lambda D: mo.vanishing_weight(mo.logistic_loss(D, W), mo.l1(W)), "stay in Dask"),
        (lambda D: mo.save_instance(F.lasso(D, 1.0, loss="huber"), "unused.mat"), "stay in Dask"),
    ],
)
def test_what_needs_the_rows_is_refused_before_any_pass(use, message):
    data = on_dask(table("logistic", 30), 1)
    with pytest.raises(ValueError, match=message):
        use(data)
    assert passes(data) == 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": [1, None]}, {"sample_weight": "w"}, "'w' is missing"),
        ({"w": [1, -1]}, {"sample_weight": "w"}, "weight 'w' is negative at row 0 of partition 1"),
        ({"w": [0, 0]}, {"sample_weight": "w"}, "no rows of positive weight"),
        ({"o": [np.inf, 0]}, {"offset": "o"}, "'o' is missing or infinite"),
        ({"day": ["mon", None]}, {}, "'day' is missing"),
        ({"day": ["mon", " "]}, {}, "'day' is missing"),
        ({"y": ["a", None]}, {}, "'y' is missing"),
        ({"y": pd.array([1, None], "Int64")}, {}, "'y' is missing"),
        ({"shop": [None, "a"]}, {}, "'shop': the task is missing"),
        ({}, {"offset": "y"}, "both target and offset"),
        ({}, {"categorical": "day"}, "categorical names 'day'"),
    ],
)
def test_bad_columns_are_named(change, options, message):
    frame = pd.DataFrame({"x": [1, 2], "y": [0, 1], "shop": [0, 1]} | change)
    with pytest.raises(ValueError, match=message):
        on_dask(frame, 2, **options)


@pytest.mark.parametrize(
    ("y", "kind", "message"),
    [
        ([0, 1, 2], "logistic", "two classes, but holds more"),
        ([1, 1, 1], "logistic", "two classes, but holds 1"),
        ([3, -1, 2], "poisson", "needs counts"),
        (["a", "b", "a"], "squared", "needs numbers"),
    ],
)
def test_targets_must_suit_the_loss(y, kind, message):
    with pytest.raises(ValueError, match=message):
        loss_of(kind)(on_dask(pd.DataFrame({"x": [1, 2, 4], "y": y, "shop": 0})), W)


def test_a_file_that_lacks_a_column_is_an_error(tmp_path):
    table("huber").to_parquet(tmp_path / "part.0.parquet")
    table("huber").drop(columns="x1").to_parquet(tmp_path / "part.1.parquet")
    with pytest.raises(ValueError, match=r"a partition lacks columns .*'x1'"):
        mo.Tasks.from_dask(tmp_path, "y", "shop")


def test_predictions_for_a_dask_frame_are_lazy():
    frame = table("logistic").assign(y=lambda f: np.where(f.y, "yes", "no"))
    solution, reads = F.lasso(on_dask(frame), 1.0, loss="logistic").solve(1e-3), []

    def part(k):
        reads.append(k)
        return frame[: 200 * k].drop(columns="y")

    parts = dd.from_map(part, range(3), meta=frame[:0].drop(columns="y"))
    column, whole = solution.predict(parts), pd.concat([frame[:200], frame])
    assert isinstance(column, dd.Series)
    assert not reads
    assert list(column.compute()) == list(solution.predict(whole))
    assert column.compute().index.equals(whole.index)
    for ours, task in ((parts.shop, whole.shop), (2, 2)):
        scores = solution.decision_function(parts[FEATURES], ours).compute()
        assert np.array_equal(scores, solution.decision_function(whole, task))
    chances = solution.model.predict_proba(parts).compute()
    assert np.array_equal(chances[["no", "yes"]], solution.model.predict_proba(whole))
    for columns, message in ((["x0", "x1", "shop"], "lacks the columns 'x2'"), (FEATURES, "task")):
        with pytest.raises(ValueError, match=message):
            solution.predict(parts[columns])


def test_several_targets_give_a_lazy_frame():
    frame = table("poisson")
    parts = dd.from_pandas(frame, npartitions=2)
    solution = F.lasso(mo.Tasks.from_dask(parts, ["y", "shop"]), 1.0, loss="poisson").solve(1e-3)
    predictions = solution.predict(parts).compute()
    assert list(predictions) == ["y", "shop"]
    assert np.allclose(predictions, solution.predict(frame))
