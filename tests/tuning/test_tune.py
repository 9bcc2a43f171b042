import io
import pickle
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, xlogy
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks

pytestmark = pytest.mark.filterwarnings("ignore:.*beyond that edge")

W = mo.Block("W")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 12)) * np.geomspace(0.3, 3, 12)
Y = X[:, :8].sum(axis=1) + 3 * RNG.normal(size=60)
ONE = mo.Tasks(X, Y)
FOLDS = list(KFold(3).split(X))
HALVES = [(np.arange(30), np.arange(30, 60))]


def ridge(data, a):
    return mo.Problem(mo.squared_loss(data, W, intercept=True) + a * mo.ridge(W))


def error_of(model):
    return -cross_val_score(model, X, Y, cv=FOLDS, scoring="neg_mean_squared_error").mean()


def test_a_grid_scores_as_scikit_learn_does():
    grid = [1000, 100, 10, 1, 0.1]
    t = mo.tune(ridge, ONE, {"a": grid}, cv=KFold(3), cv_tol=1e-10)
    peer = GridSearchCV(Ridge(), {"alpha": grid}, cv=FOLDS, scoring="neg_mean_squared_error")
    assert_allclose(t.table["score"], -peer.fit(X, Y).cv_results_["mean_test_score"], rtol=1e-4)
    assert t.best == {"a": peer.best_params_["alpha"]} and t.score == t.table["score"].min()
    assert_allclose(t.solution.predict(X), peer.predict(X), atol=1e-6)


@pytest.mark.parametrize("start", [1e-4, 1e6])
def test_a_search_goes_as_far_as_it_must(start):
    t = mo.tune(ridge, ONE, {"a": start}, cv=FOLDS, cv_tol=1e-8)
    least = min(error_of(Ridge(a)) for a in np.geomspace(1, 300, 15))
    assert t.score == pytest.approx(error_of(Ridge(t.best["a"])), rel=1e-3)
    assert t.score < 1.02 * least


def test_a_grid_warns_only_when_its_edge_wins(recwarn):
    with pytest.warns(UserWarning, match="a=10 won, and is the least value"):
        mo.tune(ridge, ONE, {"a": [1e5, 10, 1e4]}, cv=FOLDS)
    mo.tune(ridge, ONE, {"a": [1e5, 10, 1e-3]}, cv=FOLDS)
    assert not recwarn


def test_steps_are_fitted_in_each_fold_or_once_and_predictions_take_raw_rows():
    options = {"weights": {"a": [20]}, "cv": FOLDS, "cv_tol": 1e-10}
    within = error_of(make_pipeline(StandardScaler(), Ridge(20)))
    inside = mo.tune(lambda data, a: ridge(data.standardized(), a), ONE, **options)
    prepared = mo.tune(ridge, ONE, prepare=mo.Tasks.standardized, **options)
    assert [inside.score, prepared.score] == pytest.approx([within, within], rel=1e-5)
    before, Z = mo.tune(ridge, ONE.standardized(), **options), ONE.standardized().X
    assert before.score == pytest.approx(mo.tune(ridge, mo.Tasks(Z, Y), **options).score)
    assert_allclose(before.solution.predict(X), prepared.solution.predict(X))


def test_a_named_formulation_knows_its_free_weights():
    data = related_tasks(3, 20, 4)
    assert list(mo.tune(F.dirty_model, data, cv=2, intercept=True).best) == ["alpha", "beta"]
    assert list(mo.tune(F.dirty_model, data, cv=2, alpha=3).best) == ["beta"]
    t = mo.tune(F.kernel_machine, data, cv=2)
    again = F.kernel_machine(data, C=t.best["C"], structure=mo.Star(t.best["lam"]))
    assert t.solution.objective == pytest.approx(again.solve().objective, rel=1e-5)


def test_a_grid_and_a_search_mix_and_shapes_may_change_along_a_path():
    data = related_tasks(3, 20, 2)
    t = mo.tune(F.tsk, data, {"rules": [1, 2], "alpha": 5.0}, cv=2)
    assert set(t.table["rules"]) == {1, 2} and t.table["alpha"].nunique() > 2
    t = mo.tune(F.tsk, data, {"rules": [1, 2, 3], "alpha": [5]}, cv=2, cv_tol=1e-8)
    cold = mo.tune(F.tsk, data, {"rules": [3]}, alpha=5, cv=2, cv_tol=1e-8)
    assert t.table["score"][2] == pytest.approx(cold.score, rel=1e-3)


def held_out(make_loss, data, **options):
    """The score, and the scores f of the second half, from a fit to the first."""

    def pose(data, a, **rows):
        return mo.Problem(make_loss(data, **rows) + a * mo.ridge(W))

    score = mo.tune(pose, data, {"a": [9]}, cv=HALVES, cv_tol=1e-10, **options).score
    first = {name: x[:30] for name, x in options.get("by_row", {}).items()}
    return score, pose(data.take(slice(30)), 9, **first).solve(1e-10).decision_function(X[30:])


def test_each_loss_is_scored_by_its_own_definition():
    score, f = held_out(lambda data: mo.quantile_loss(data, W, 0.9), ONE)
    assert score == pytest.approx(mean_pinball_loss(Y[30:], f, alpha=0.9), rel=1e-4)

    score, _ = held_out(lambda data: mo.logistic_loss(data, W), mo.Tasks(X, Y > 0))
    peer = LogisticRegression(C=1 / 18, fit_intercept=False, tol=1e-9).fit(X[:30], Y[:30] > 0)
    assert score == pytest.approx(log_loss(Y[30:] > 0, peer.predict_proba(X[30:])), rel=1e-4)

    counts, exposure = np.round(np.abs(Y)), np.linspace(0, 2, 60)
    score, f = held_out(
        lambda data, offset: mo.poisson_loss(data, W, offset=offset),
        mo.Tasks(X, counts),
        by_row={"offset": exposure},
    )
    y, mean = counts[30:], np.exp(f + exposure[30:])
    assert score == pytest.approx(np.mean(xlogy(y, y / mean) - y + mean), rel=1e-4)

    classes = mo.Tasks(X, np.eye(3)[np.digitize(Y, [-2, 2])])
    score, f = held_out(lambda data: mo.multinomial_loss(data, W), classes)
    assert score == pytest.approx(np.mean(logsumexp(f, 1) - (f * classes.y[30:]).sum(1)), rel=1e-4)
    score, f = held_out(lambda data: mo.multinomial_loss(data, W), classes, scoring="accuracy")
    assert score == pytest.approx(np.mean(f.argmax(1) == classes.y[30:].argmax(1)))


def cox(data, a, event):
    return mo.Problem(
        mo.cox_loss(data, mo.Block("w", shared=True), event)
        + a * mo.ridge(mo.Block("w", shared=True))
    )


def test_cox_scores_what_the_test_rows_add_to_the_partial_likelihood():
    event = np.arange(60) % 3 > 0
    t = mo.tune(cox, ONE, {"a": [9]}, cv=HALVES, cv_tol=1e-10, by_row={"event": event})
    f = cox(ONE.take(slice(30)), 9, event[:30]).solve(1e-10).decision_function(X)
    whole, half = (
        sum(logsumexp(f[:n][Y[:n] >= Y[i]]) - f[i] for i in np.flatnonzero(event[:n]))
        for n in (60, 30)
    )
    assert t.score == pytest.approx((whole - half) / 30, rel=1e-4)


def test_cox_is_tuned_on_matched_pairs_and_with_a_single_event():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 1))
    pairs = mo.Tasks(x, rng.exponential(np.exp(-3 * x[:, 0])), np.arange(60) // 2)
    t = mo.tune(cox, pairs, {"a": [1e4, 1]}, cv=3, tol=1e-3, by_row={"event": np.ones(60)})
    assert t.best == {"a": 1} and t.solution["w"].item() > 1
    t = mo.tune(cox, ONE, {"a": [1]}, cv=None, by_row={"event": np.arange(60) == 7})
    assert np.isfinite(t.score) and t.table["folds"].item() == 5


def test_a_task_or_a_column_with_one_count_keeps_it_in_training():
    counts = np.column_stack([np.round(np.abs(Y)), 3.0 * (np.arange(60) == 7)])
    for data in mo.Tasks(X, counts), mo.Tasks(X, counts).stacked():
        t = mo.tune(F.lasso, data, {"alpha": [9]}, cv=3, loss="poisson", intercept=True)
        assert np.isfinite(t.score)


def test_targets_in_other_units_count_alike_in_the_default_score():
    targets = np.column_stack([Y, np.where(Y > 2, np.nan, X[:, 0]), np.full(60, 0.1)])
    for units in (1, [1, 1e4, 3]):
        data = mo.Tasks(X, targets * units)
        score, f = held_out(lambda data: mo.squared_loss(data, W), data)
        errors = np.nanmean((f - data.y[30:]) ** 2, axis=0)[:2] / np.nanvar(data.y, axis=0)[:2]
        assert score == pytest.approx(errors.mean(), rel=1e-4)


def test_a_logistic_kernel_machine_is_scored_by_log_loss():
    data = mo.Tasks(X, Y > 0)
    t = mo.tune(F.kernel_machine, data, {"C": [0.1]}, cv=HALVES, cv_tol=1e-9, loss="logistic")
    f = F.kernel_machine(data.take(slice(30)), "logistic", 0.1).solve(1e-9).decision_function(X)
    assert t.score == pytest.approx(log_loss(Y[30:] > 0, expit(f[30:])), rel=1e-3)


def test_a_kernel_machine_is_scored_by_its_loss_too():
    options = {"loss": "quantile", "tau": 0.8}
    t = mo.tune(F.kernel_machine, ONE, {"C": [1]}, cv=HALVES, cv_tol=1e-9, **options)
    f = F.kernel_machine(ONE.take(slice(30)), **options).solve(1e-9).predict(X[30:])
    assert t.score == pytest.approx(mean_pinball_loss(Y[30:], f, alpha=0.8), rel=1e-3)


def test_gaps_and_sample_weights_count_in_the_score():
    targets, weights = np.column_stack([Y, np.where(Y > 2, np.nan, -Y)]), np.arange(60) % 3
    data = mo.Tasks(X, targets, sample_weight=weights)
    for scoring in ("mse", "loss"):
        score, f = held_out(lambda data: mo.squared_loss(data, W), data, scoring=scoring)
        errors = np.ma.masked_invalid((f - targets[30:]) ** 2)
        expected = np.ma.average(errors, weights=np.repeat(weights[30:, None], 2, axis=1))
        assert score == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("scoring", [None, "auc"])
def test_a_label_or_a_task_with_one_positive_row_survives(scoring):
    options = {"cv": 3, "scoring": scoring, "loss": "logistic", "intercept": True}
    labels = np.column_stack([Y > 0, np.arange(60) == 7])
    stacked = mo.Tasks(
        X, np.where(np.arange(60) < 30, labels[:, 1], labels[:, 0]), np.arange(60) > 29
    )
    for data in mo.Tasks(X, labels), stacked:
        assert np.isfinite(mo.tune(F.lasso, data, {"alpha": [1]}, **options).score)


def test_a_search_passes_over_weights_that_are_refused():
    def pose(data, a):
        if a > 1:
            raise ValueError("too large")
        return ridge(data, a)

    with pytest.warns(UserWarning, match="passed over.*too large"):
        assert 0.1 < mo.tune(pose, ONE, {"a": 0.1}, cv=HALVES, cv_tol=1e-9).best["a"] <= 1


def test_a_function_scores_and_the_result_plots_and_pickles():
    def score(solution, rows):
        return -np.median(np.abs(solution.predict(rows.X) - rows.y))

    weights = {"a": [100, 10, 1], "note": ["$x^$", None]}
    t = mo.tune(lambda data, a, note: ridge(data, a), ONE, weights, cv=FOLDS, scoring=score)
    peer = cross_val_score(Ridge(t.best["a"]), X, Y, cv=FOLDS, scoring="neg_median_absolute_error")
    assert t.score == pytest.approx(peer.mean(), rel=1e-3) and t.score == t.table["score"].max()
    assert pickle.loads(pickle.dumps(t)).best == t.best
    pytest.importorskip("matplotlib")
    figure = t.plot()
    figure.savefig(io.BytesIO())
    assert [axes.get_xlabel() for axes in figure.axes] == ["a", "note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": []}}, "a list to try"),
        ({"weights": {"a": 0}}, "start of the search"),
        ({"weights": [1, 2]}, "weights must map"),
        ({"a": 1}, "both tuned and given"),
        ({"scoring": "auc"}, "does not suit"),
        ({"cv": 1}, "cannot make 1 folds"),
        ({"cv": [([0], [99])]}, "pairs of training and test rows"),
        ({"cv": FOLDS, "groups": np.arange(60)}, "groups needs"),
        ({"by_row": {"offset": [1]}}, "60 rows"),
        ({"make_problem": lambda data, a: ridge(mo.Tasks(data.X / 9, data.y), a)}, "changes"),
        ({"make_problem": lambda data, a: ridge(mo.Tasks(data.X, -data.y), a)}, "changes"),
        ({"make_problem": lambda data, a: F.meb(data.X)}, "predicts no targets"),
        ({"make_problem": lambda data, a: ridge(data, a).solve()}, "must return a Problem"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mo.tune(**{"make_problem": ridge, "data": ONE, "weights": {"a": [1]}} | options)


def test_a_declared_objective_must_name_its_weights():
    with pytest.raises(TypeError, match="name them"):
        mo.tune(ridge, ONE)


def test_random_effects_have_nothing_to_tune():
    with pytest.raises(ValueError, match="chooses its own weights"):
        mo.tune(F.random_effects, related_tasks())


def test_missing_values_are_filled_from_each_folds_training_rows(tmp_path):
    gappy = np.where(np.arange(60)[:, None] % 7 == np.arange(12), np.nan, X)
    pd.DataFrame(gappy).add_prefix("x").assign(y=Y).to_csv(tmp_path / "a.csv", index=False)
    data = mo.read(tmp_path / "a.csv", target="y", missing="mean")
    peer = make_pipeline(SimpleImputer(), Ridge(20))
    expected = -cross_val_score(peer, gappy, Y, cv=FOLDS, scoring="neg_mean_squared_error").mean()
    assert mo.tune(ridge, data, {"a": [20]}, cv=FOLDS, cv_tol=1e-12).score == pytest.approx(
        expected
    )


def test_a_table_of_offsets_is_matched_to_the_tasks_in_each_fold():
    targets = pd.DataFrame({"p": Y, "q": Y + 50 * X[:, 0] ** 2})
    offset, options = targets - Y[:, None], {"weights": {"a": [1.0]}, "cv": FOLDS}

    def shifted(data, a, offset):
        return mo.Problem(mo.squared_loss(data, W, offset=offset) + a * mo.ridge(W))

    found = mo.tune(shifted, mo.Tasks(X, targets), by_row={"offset": offset[["q", "p"]]}, **options)
    assert found.score == pytest.approx(error_of(Ridge(1.0, fit_intercept=False)), rel=1e-2)


@pytest.mark.filterwarnings("error")
def test_tuning_fuzzy_rules_keeps_them_apart():
    data = related_tasks(2, 20, 9)
    tuned = mo.tune(F.tsk, data, cv=2, rules=2, cv_tol=0.1)
    assert tuned.solution.model.schema.steps[-1].distinct_rules == 2
    assert F.tsk(data, 2, **tuned.best).value(tuned.solution) == pytest.approx(
        tuned.solution.objective
    )


@pytest.mark.parametrize("method", ["auto", "reference"])
def test_a_dead_block_is_named_even_if_the_method_only_comes_near_zero(method):
    data = related_tasks(3, 20, 3)
    dead, alive = (
        mo.tune(F.low_rank_row_sparse, data, {"alpha": [2.0]}, cv=2, beta=beta, method=method)
        for beta in (1e3, 1.5)
    )
    assert dead.dead_blocks == ("E",) and "dead block E" in repr(dead)
    assert alive.dead_blocks == () and "dead" not in repr(alive)


def test_what_a_partial_binds_stays_as_it_is():
    data, graph = related_tasks(3, 20, 3), mo.Graph(nx.path_graph(3))
    bound = mo.tune(partial(F.kernel_machine, C=2.0, structure=graph), data, cv=2)
    given = mo.tune(F.kernel_machine, data, cv=2, C=2.0, structure=graph)
    assert list(bound.best) == ["lam"] and bound.score == given.score
