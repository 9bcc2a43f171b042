"""`compare`, against plain loops over its own splits."""

import os
import pickle
import warnings
from functools import partial

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks

DATA = related_tasks(3, 24, 3)
X, y, TASK = DATA.X, DATA.y, DATA.task
W = mo.Block("W")
compare = partial(mo.compare, repeats=2, cv=2)
# A baseline that fails only warns.
pytestmark = pytest.mark.filterwarnings("error:the .* baseline")


def ridge(data, a):
    return mo.Problem(mo.squared_loss(data, W) + a * mo.ridge(W))


def by_loop(found, score):
    return pytest.approx([score(train, test) for train, test in found.splits], rel=1e-4)


def test_every_kind_of_model_scores_as_it_does_in_a_loop():
    stranger, ours = Ridge(3.0), E.MultiTaskRegressor(alpha=2.0, task="elsewhere")
    models = {
        "own": (ridge, {"a": iter([1e4, 1.0, 1e-9])}),
        "given": partial(F.lasso, alpha=2.0),
        "closed": lambda data: F.lasso(data, 2.0),
        "named": F.lasso,
        "stranger": stranger,
        "ours": ours,
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*of its grid")
        found = compare(models, DATA)
        tuned = [
            mo.tune(ridge, DATA.take(train), {"a": [1e4, 1.0, 1e-9]}, cv=2)
            for train, _ in found.splits
        ]

    def error(predicted, test):
        return metrics.mean_squared_error(y[test], predicted)

    def lasso(train, test):
        return error(F.lasso(DATA.take(train), 2.0).solve().predict(X[test], TASK[test]), test)

    def estimator(train, test):
        table = np.c_[TASK, X]
        fitted = E.MultiTaskRegressor(alpha=2.0, task=0).fit(table[train], y[train])
        return error(fitted.predict(table[test]), test)

    scores = found.scores.to_dict("list")
    assert list(scores) == list(found.table.index) == list(models) and found.scoring == "mse"
    assert scores["given"] == scores["closed"] == by_loop(found, lasso)
    assert scores["ours"] == by_loop(found, estimator)
    assert scores["stranger"] == by_loop(
        found, lambda a, b: error(Ridge(3.0).fit(X[a], y[a]).predict(X[b]), b)
    )
    assert found.best["own"] == [each.best for each in tuned]
    assert found.best["given"] == [{}, {}] and set(found.best["named"][0]) == {"alpha"}
    assert not hasattr(stranger, "coef_") and ours.task == "elsewhere" and not found.models
    assert pickle.loads(pickle.dumps(found)).table.equals(found.table)


def test_the_baselines_are_ridge_models_that_pool_or_do_not():
    rng = np.random.default_rng(0)
    for slopes, winner in ((np.ones((3, 3)), "pooled"), (3 * np.eye(3), "independent")):
        targets = (X * slopes[TASK]).sum(axis=1) + 5 + rng.standard_normal(len(y))
        found = compare({"pooled": Ridge()}, mo.Tasks(X, targets, TASK))
        assert found.baselines.mean().idxmin() == winner
        assert found.baselines[winner].mean() < 2 and list(found.scores) == ["pooled"]


def test_no_test_sample_changes_what_is_fitted(tmp_path):
    """Not through tuning, nor through the scaling and the filling done before the call."""
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, task=TASK)
    table.loc[::5, "x0"] = np.nan
    rows = np.arange(len(y))
    train, test = rows[rows % 3 > 0], rows[rows % 3 == 0]
    fits = []
    for factor in (1.0, 50.0):
        table.loc[test, ["x0", "x1", "y"]] *= factor
        table.to_csv(tmp_path / "data.csv", index=False)
        data = mo.read(tmp_path / "data.csv", "y", "task", missing="mean").standardized()
        models = {"own": (ridge, {"a": 1.0}), "stranger": Ridge(30.0)}
        found = compare(models, data, splits=[(train, test)], keep_models=True)
        own, stranger = found.models["own"][0], found.models["stranger"][0].estimators[0]
        fits.append([found.best["own"][0]["a"], *own["W"].ravel(), *stranger.coef_])
    assert fits[0] == pytest.approx(fits[1], rel=1e-6)


def test_two_classes_are_scored_by_the_tasks_mean_auc():
    labels = np.where(y > 0, "yes", "no")
    sites = np.array(["north", "east", "west"])[TASK]
    models = {
        "machine": (F.rmtl, {}),
        "bayes": GaussianNB(),
        "ours": E.MultiTaskClassifier(alpha=1.0, structure=nx.path_graph(np.unique(sites))),
    }
    found = compare(models, mo.Tasks(X, labels, sites))

    def auc(train, test):
        risk = GaussianNB().fit(X[train], labels[train]).predict_proba(X[test])[:, 1]
        each = (TASK[test] == t for t in range(3))
        return np.mean([metrics.roc_auc_score(labels[test][own], risk[own]) for own in each])

    assert found.scoring == "auc" and found.scores["bayes"].tolist() == by_loop(found, auc)
    assert found.scores[["machine", "ours"]].min(axis=None) > 0.7


def test_a_regressor_competes_on_two_classes_and_tiny_tasks_take_accuracy():
    labels, task = 3 + 2 * (X[:, 0] > 0), np.arange(len(y)) // 4
    task[-1] = 99
    found = compare({"a": LogisticRegression(), "b": Ridge()}, mo.Tasks(X, labels, task))

    def accuracy(train, test):
        predicted = Ridge().fit(X[train], labels[train]).predict(X[test])
        return np.mean(np.where(predicted > 4, 5, 3) == labels[test])

    assert found.scoring == "accuracy" and found.scores["b"].tolist() == by_loop(found, accuracy)


def test_several_classes():
    data = mo.Tasks(X, 10 * X.argmax(axis=1), TASK)
    found = compare({"a": LogisticRegression()}, data, repeats=1)
    assert found.scoring == "accuracy" and found.baselines["pooled"][0] > 0.7
    shares = mo.Tasks(X, np.eye(3)[X.argmax(axis=1)])
    found = compare({"a": partial(F.lasso, alpha=0.1, loss="multinomial")}, shares, repeats=1)
    assert found.scoring == "accuracy" and found.scores["a"][0] > 0.7


def test_counts_with_sample_weights_and_a_sparse_design():
    rng = np.random.default_rng(0)
    counts, w = rng.poisson(np.exp(X[:, 0] / 2)), rng.integers(0, 3, len(y))
    data = mo.Tasks(sp.csr_array(X), counts, TASK, sample_weight=w)
    scaler = StandardScaler(with_mean=False)
    models = {
        "glm": make_pipeline(scaler, PoissonRegressor()),
        "ours": E.MultiTaskRegressor(loss="poisson"),
    }
    found = compare(models, data)

    def deviance(a, b):
        Z = scaler.fit(X[a], sample_weight=w[a]).transform(X)
        predicted = PoissonRegressor().fit(Z[a], counts[a], w[a]).predict(Z[b])
        return metrics.mean_poisson_deviance(counts[b], predicted, sample_weight=w[b])

    assert found.scoring == "deviance" and found.scores["glm"].tolist() == by_loop(found, deviance)
    with pytest.warns(UserWarning, match="'near', in 1 of 1 splits: it takes no sample weights"):
        assert compare({"near": KNeighborsRegressor()}, data, repeats=1).scoring == "mse"


def test_a_matrix_of_targets_with_missing_ones():
    Y = np.c_[y, 100 * X[:, 0] + y]
    assert compare({"a": MultiTaskLasso()}, mo.Tasks(X, Y), repeats=1).scores["a"][0] < 1
    Y[::4, 1] = np.nan
    search = GridSearchCV(Ridge(), {"alpha": [2.0]}, cv=2)
    found = compare({"a": search, "b": E.MultiTaskRegressor()}, mo.Tasks(X, Y))

    def nmse(train, test):
        errors = []
        for column in Y.T:
            a, b = (rows[~np.isnan(column[rows])] for rows in (train, test))
            errors.append(1 - Ridge(2.0).fit(X[a], column[a]).score(X[b], column[b]))
        return np.mean(errors)

    assert found.scoring == "nmse" and found.scores["a"].tolist() == by_loop(found, nmse)


def test_a_label_that_never_occurs_is_predicted_never_to():
    Y = np.c_[X[:, 0] > 0, np.zeros(len(y))].astype(int)
    found = compare({"a": LogisticRegression()}, mo.Tasks(X, Y), repeats=1, scoring="accuracy")
    assert found.scores["a"][0] > 0.9


def test_dead_blocks_are_counted_but_not_those_left_out():
    dead = partial(F.low_rank_row_sparse, beta=1e6)
    models = {"dead": dead, "ablated": lambda data: dead(data, 1.0).without("E")}
    found = compare(models, DATA)
    assert found.dead_blocks == {"dead": {"E": 2}}
    assert "dead: dead block E, all zero in 2 of 2 splits" in repr(found)
    assert found.table["dead_blocks"].tolist() == ["E in 2 of 2", ""]


def no_weights(data, a):
    raise AssertionError


def fails_later(data):
    if data.y.sum() != DATA.y[:60].sum():
        raise KeyError("column")
    return ridge(data, 1.0)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (no_weights, {}, r"model 'mine' failed: .*'a'. If those are weights"),
        (fails_later, {"splits": [(range(60), [70]), (range(50), [70])]}, "'mine' failed: KeyE"),
        (Ridge(-1), {}, "model 'mine' failed: The 'alpha'"),
        (Ridge, {}, "'mine': it is a class"),
        (F.lasso(DATA), {}, "'mine': it must be a function .* not a Problem"),
        ((ridge, [1, 2]), {}, "'mine': weights must map"),
        (lambda d: ridge(mo.Tasks(2 * d.X, d.y, d.task), 1), {}, "'mine' .* changes the rows"),
        (lambda d: mo.Problem(mo.squared_loss(d, W, offset=d.y)), {}, "has an offset"),
        (Ridge(), {"scoring": "auc"}, "'mine' predicts numbers"),
        (Ridge(), {"scoring": "loss"}, "does not suit .* use mse"),
        (Ridge(), {"scoring": lambda *_: np.nan}, "'mine' failed: its score .* is nan"),
        (Ridge(), {"test_size": 30}, "test_size=30 is not a share"),
        (Ridge(), {"test_size": 1e-4}, "no sample to test on"),
        (Ridge(), {"cv": 1}, "at least 2 folds"),
        (Ridge(), {"repeats": 0}, "repeats"),
        (Ridge(), {"splits": [([0, 1], [1])]}, "overlap"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        compare({"mine": model}, DATA, **options)


def results(n_jobs):
    """Of `compare` and `tune`; and the processes in which each scored."""
    models = {"named": F.multi_task_lasso, "trees": ExtraTreesRegressor(3)}
    found = compare(models, DATA, n_jobs=n_jobs, progress=True)
    tuned = mo.tune(F.multi_task_lasso, DATA, cv=2, n_jobs=n_jobs)
    where = {"scoring": lambda *_: os.getpid(), "n_jobs": n_jobs}
    processes = {*compare({"a": Ridge()}, DATA, **where).scores["a"]}
    one_fold = [(range(60), range(60, 72))]
    processes.add(mo.tune(F.lasso, DATA, {"alpha": [1.0]}, one_fold, **where).score)
    return np.r_[np.ravel(found.scores), np.ravel(found.baselines), tuned.table["score"]], processes


def test_workers_and_a_dask_cluster_give_the_same_results():
    serial, processes = results(None)
    assert processes == {os.getpid()}
    with joblib.parallel_config("threading"):
        assert results(2)[0] == pytest.approx(serial, rel=1e-9)
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client, joblib.parallel_config(backend="dask"):
        spread, processes = results(None)
        assert processes <= set(client.run(os.getpid).values())
    assert spread == pytest.approx(serial, rel=1e-9)
