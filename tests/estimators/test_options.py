"""Exposures, structures, other libraries' tables, and scikit-learn's tools."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_absolute_error, r2_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

import mtlopt as mo
from mtlopt import estimators as E
from tests.estimators.samples import distance, features, numbered, sites

W = mo.Block("W")


def claims():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=240), "site": np.arange(240) % 4})
    years, rate = rng.uniform(0.1, 20, 240), np.exp(X["x"] / 2 + X["site"] / 4 - 1).to_numpy()
    years[::40] = 0
    return X, rng.poisson(years * rate), years, rate


def test_an_exposure_under_a_penalty_is_a_weighted_rate():
    X, counts, years, _ = (each[1:40] for each in claims())
    ours = E.MultiTaskRegressor(mo.ridge(W) / 2, loss="poisson", standardize=False, tol=1e-12)
    peer = PoissonRegressor(alpha=1 / years.sum(), tol=1e-12).fit(X, counts / years, years)
    ours.fit(X, counts, exposure=years)
    assert_allclose(ours.predict(X, years), years * peer.predict(X), rtol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        E.MultiTaskRegressor(),
        E.MultiTaskRegressor(alpha=1),
        E.KernelRegressor(),
        E.MultiTaskRegressorCV(cv=2),
    ],
    ids=str,
)
def test_rates_are_found_in_any_unit_of_exposure(estimator):
    X, counts, years, rate = claims()
    estimator.set_params(task="site", loss="poisson")
    yearly = estimator.fit(X, counts, exposure=years).predict(X, 1)
    assert np.median(np.abs(yearly / rate - 1)) < 0.12
    assert estimator.score(X, counts, exposure=years) > 0.8
    assert distance(estimator.fit(X, counts, exposure=365 * years).predict(X, 365), yearly) < 1e-2


@pytest.mark.parametrize(
    ("loss", "exposure", "message"),
    [
        ("squared", 1, 'exposure is for loss="poisson"'),
        ("poisson", [1, 2], "exposure has shape"),
        ("poisson", [1, -2, 1], "negative at row 1"),
        ("poisson", [0, 0, 1], "exposure is 0 at row 1"),
    ],
)
def test_a_bad_exposure_is_named(loss, exposure, message):
    with pytest.raises(ValueError, match=message):
        E.MultiTaskRegressor(loss=loss).fit([[0], [1], [2]], [0, 1, 2], exposure=exposure)


@pytest.mark.parametrize(
    "estimator",
    [
        E.MultiTaskRegressor(),
        E.MultiTaskRegressor(alpha=1),
        E.MultiTaskClassifier(),
        E.LowRankRowSparseRegressor(),
        E.TSKRegressor(rules=2),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_tree", [True, False])
def test_a_task_with_no_rows_follows_its_relatives(estimator, is_tree):
    rng, task = np.random.default_rng(0), np.arange(320) % 8
    X = pd.DataFrame({"x": rng.normal(size=320), "site": task})
    y = np.where(task < 4, 1, -1) * X["x"] + 0.2 * rng.normal(size=320)
    if is_tree:
        edges = [("up" if t < 4 or t == 8 else "down", t) for t in range(9)]
        structure = nx.DiGraph([("root", "up"), ("root", "down"), *edges])
    else:
        structure = nx.union(nx.complete_graph([0, 1, 2, 3, 8]), nx.complete_graph(range(4, 8)))
    estimator.set_params(task="site", structure=structure)
    y = y > 0 if isinstance(estimator, E.MultiTaskClassifier) else y
    assert estimator.fit(X, y).score(X[task < 4].assign(site=8), y[task < 4]) > 0.8


def test_a_structure_is_never_ignored():
    X, y = sites()
    with pytest.raises(ValueError, match="structure and penalty"):
        E.MultiTaskRegressor(mo.l1(W), task="site", structure=mo.Star()).fit(X, y)
    with pytest.raises(ValueError, match="not a matrix"):
        E.MultiTaskRegressor(alpha=1, task="site", structure=np.eye(4)).fit(X, y)


@pytest.mark.parametrize("kind", [E.LowRankRowSparseRegressor, E.KernelRegressor])
def test_a_constant_target_is_predicted_and_parts_are_in_each_targets_unit(kind):
    X, y = sites()
    Y = np.column_stack([y, 1e3 * y + 7, np.full(len(y), 0.1)])
    fitted = kind().fit(features(X), Y)
    predicted = fitted.predict(features(X))
    assert distance(predicted[:, 1], 1e3 * predicted[:, 0] + 7) < 1e-2
    assert_allclose(predicted[:, 2], 0.1)
    if kind is E.LowRankRowSparseRegressor:
        parts = fitted.solution_.coefficients("V") + fitted.solution_.coefficients("E")
        assert_allclose(parts, fitted.coef_.T)


def test_huber_by_default_resists_gross_errors():
    X, y = sites()
    spoilt = np.where(np.arange(len(y)) % 10 == 0, y + 1e4, y)
    for estimator in E.KernelRegressor(kernel="linear"), E.MultiTaskRegressor(alpha=0.1):
        assert estimator.set_params(task="site", loss="huber").fit(X, spoilt).score(X, y) > 0.8


@pytest.mark.parametrize("kind", [E.MultiTaskRegressor, E.KernelRegressor, E.MultiTaskRegressorCV])
def test_ordered_tasks_keep_their_order(kind):
    X, y = sites()
    order = ("west", "east", "south", "north")
    ordered = X.assign(site=pd.Categorical(X["site"], order, ordered=True))
    fitted = kind(task="site").fit(E.TaskScaler("site").fit_transform(ordered), y)
    assert fitted.tasks_ == order


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_another_librarys_tables_are_as_pandas(library):
    module = pytest.importorskip(library)
    X, y = sites()
    X["arm"] = np.resize(["drug", "placebo", "placebo"], len(X))
    Y = pd.DataFrame({"p": y, "q": X["a"]})

    def converted(frame):
        return (module.DataFrame if library == "polars" else module.table)(frame.to_dict("list"))

    search = E.MultiTaskRegressorCV(
        task="site", grid={"alpha": [1]}, cv=E.TaskKFold(2, task="site")
    )
    expected = search.fit(X, y).predict(X)
    assert_allclose(search.fit(converted(X), converted(Y)["p"]).predict(converted(X)), expected)
    assert_allclose(search.predict(converted(X[X.columns[::-1]])), expected)
    X, rows = X.drop(columns="arm"), converted(features(X).drop(columns="arm"))
    several = E.KernelRegressor().fit(rows, converted(Y))
    assert several.tasks_ == ("p", "q") and several.score(rows, converted(Y[["q", "p"]])) > 0.7
    scaled = E.TaskScaler("site").fit_transform(converted(X))
    assert type(scaled) is type(rows)
    assert_allclose(np.asarray(scaled["b"]), E.TaskScaler("site").fit_transform(X)["b"])
    assert list(E.BallNoveltyDetector().fit(rows).feature_names_in_) == list("abcde")
    selector = E.CIPSelector(1).fit(rows, X["b"] > 3)
    assert list(selector.get_feature_names_out()) == ["b"]


def test_groups_and_weights_are_routed_to_the_folds_and_the_scorer():
    X, y = sites()
    X, patient, weights = numbered(X), np.arange(120) // 3, np.arange(120) % 2.0
    scorer = E.make_task_scorer(mean_absolute_error, -1)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            Ridge().set_fit_request(sample_weight=False),
            X,
            y,
            cv=E.TaskKFold(2, task=-1),
            scoring=scorer,
            params={"groups": patient, "sample_weight": weights},
            return_indices=True,
            return_estimator=True,
        )
    train, test = (found["indices"][part][0] for part in ("train", "test"))
    assert not set(patient[train]) & set(patient[test])
    counted = test[weights[test] > 0]
    assert found["test_score"][0] == pytest.approx(
        scorer(found["estimator"][0], X[counted], y[counted])
    )
    search = GridSearchCV(
        Ridge(), {"alpha": [1]}, scoring={"own": scorer}, refit=False, cv=[(train, test)]
    )
    expected = scorer(Ridge().fit(X[train], y[train], weights[train]), X[counted], y[counted])
    found = search.fit(X, y, sample_weight=weights).cv_results_["mean_test_own"]
    assert found == pytest.approx([expected])


@pytest.mark.parametrize("task", [0, -1])
@pytest.mark.parametrize(
    "kind", [E.MultiTaskRegressor, E.LowRankRowSparseRegressor, E.MultiTaskClassifier]
)
def test_selectors_keep_the_task_and_the_columns_that_matter(kind, task):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(90, 4)) * [1e3, 1e-3, 1, 1], columns=list("abcd"))
    y = X["a"] / 1e3 + X["c"]
    X.insert(task % 5, "site", np.arange(90) % 3)
    y = y > 0 if kind is E.MultiTaskClassifier else y + 0.1 * rng.normal(size=90)
    for selector in RFE(kind(task=task), n_features_to_select=3), SelectFromModel(kind(task=task)):
        assert set(selector.fit(X, y).get_feature_names_out()) == {"site", "a", "c"}


def test_elimination_refuses_a_task_column_that_would_move():
    X, y = sites()
    with pytest.raises(ValueError, match="put it first or last"):
        RFE(E.MultiTaskRegressor(task=2)).fit(X.assign(site=numbered(X)[:, -1]), y)


@pytest.mark.parametrize("contamination", [0, 0.01, 0.25])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_saved_detector_flags_the_same_points(kernel, contamination, tmp_path):
    X = features(sites()[0])[:101]
    detector = E.BallNoveltyDetector(kernel, contamination=contamination).fit(X)
    detector.solution_.save(tmp_path / "model")
    points = pd.concat([X, 1.3 * X])
    flags = mo.load(tmp_path / "model").predict(points[list("edcba")])
    assert np.array_equal(flags, detector.predict(points))
    assert np.sum(flags[:101] == -1) >= 100 * contamination and (flags[101:] == -1).any()


def test_columns_labelled_by_numbers_are_matched_by_label():
    X, y = sites()
    X = features(X).set_axis(range(2016, 2021), axis=1)
    for fitted, method in [
        (E.KernelRegressor().fit(X, y), "predict"),
        (E.BallNoveltyDetector().fit(X), "score_samples"),
        (E.CIPSelector(2).fit(X, y > 0), "transform"),
        (E.TaskScaler().fit(X), "transform"),
    ]:
        respond = getattr(fitted, method)
        assert_allclose(respond(X[X.columns[::-1]]), respond(X))


def test_a_task_scorer_takes_probabilities_where_a_task_lacks_a_class():
    X, y = sites(n_rows=10)
    y = np.where(X["site"] == "east", 0, np.digitize(y, [-1, 1]))
    fitted = E.MultiTaskClassifier(alpha=1, task="site").fit(X, y)
    scorer = E.make_task_scorer(log_loss, "site", response_method="predict_proba")
    assert scorer(fitted, X, y) == pytest.approx(log_loss(y, fitted.predict_proba(X)))


@pytest.mark.parametrize("kind", [E.MultiTaskRegressor, E.KernelRegressor])
def test_a_saved_model_of_rates_says_that_it_needs_an_exposure(kind, tmp_path):
    X, counts, years, _ = claims()
    for exposure, column in (years, "exposure"), (None, None):
        fitted = kind(task="site", loss="poisson").fit(X, counts, exposure=exposure)
        fitted.solution_.save(tmp_path / "model")
        assert mo.load(tmp_path / "model").exposure == column
        assert_allclose(mo.load(tmp_path / "model").predict(X), fitted.predict(X, exposure=1))


@pytest.mark.parametrize("scoring", [None, "r2", E.make_task_scorer(r2_score, "site")])
def test_a_model_with_an_exposure_is_not_scored_without_it(scoring):
    X, counts, years, _ = claims()
    model = E.MultiTaskRegressor(task="site", loss="poisson", alpha=1)
    options = {"params": {"exposure": years}, "cv": 2, "error_score": "raise"}
    with pytest.raises(ValueError, match="fitted with an exposure"):
        cross_validate(model, X, counts, scoring=scoring, **options)


def test_intervals_need_the_exposure_too_until_a_fit_has_none():
    X, counts, years, _ = claims()
    model = E.MultiTaskRegressor(task="site", loss="poisson").fit(X, counts, exposure=years)
    with pytest.raises(ValueError, match="fitted with an exposure"):
        model.prediction_intervals(X)
    assert model.fit(X, counts).predict(X).mean() == pytest.approx(counts.mean(), rel=0.05)


@pytest.mark.parametrize("scoring", [None, E.make_task_scorer(r2_score)])
@pytest.mark.parametrize("form", ["plain", "pipeline", "tuned"])
def test_routing_takes_the_exposure_to_the_score(scoring, form):
    X, counts, years, _ = claims()
    X, counts, train, test = X[["x"]], counts[:, None], np.arange(120), np.arange(120, 240)
    model = E.KernelRegressor(1.0, loss="poisson")
    if form == "tuned":
        model = E.KernelRegressorCV(loss="poisson", grid={"C": [1.0]}, cv=2, scoring="r2")
    model.fit(X[:120], counts[train], exposure=years[train])
    expected = r2_score(counts[test], model.predict(X[120:], years[test]))
    model = make_pipeline(model) if form == "pipeline" else model
    options = {"params": {"exposure": years}, "cv": [(train, test)], "scoring": scoring}
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_validate(model, X, counts, **options)["test_score"] == pytest.approx(expected)


@pytest.mark.parametrize("kind", [E.TaskScaler, E.TSKFeatures])
def test_a_transformer_keeps_the_order_of_a_polars_enum(kind):
    pl = pytest.importorskip("polars")
    order = ["low", "mid", "high"]
    X = pl.DataFrame({"site": pl.Series(order * 4, dtype=pl.Enum(order)), "x": np.arange(12.0)})
    mapped = kind(task="site").fit_transform(X)
    assert E.MultiTaskRegressor(task="site", alpha=1).fit(mapped, X["x"]).tasks_ == tuple(order)


@pytest.mark.parametrize(
    "estimator",
    [E.MultiTaskRegressor(), E.MultiTaskRegressor(alpha=1), E.LowRankRowSparseRegressor()],
    ids=str,
)
def test_the_warning_of_a_missing_intercept_names_the_estimators_parameter(estimator):
    X, y = sites()
    with pytest.warns(mo.InterceptWarning) as caught:
        estimator.set_params(task="site", fit_intercept=False).fit(X, y + 100)
    assert [str(each.message).split()[-1] for each in caught] == ["fit_intercept=True"]


def test_a_penalty_may_hold_a_shared_block():
    rng, V, w0 = np.random.default_rng(0), mo.Block("V"), mo.Block("w0", shared=True)
    features, task, y = rng.normal(size=(30, 3)), np.arange(30) % 3, rng.normal(size=30)
    penalty, table = 2 * mo.l1(V) + mo.ridge(w0), np.c_[features, task]
    model = E.MultiTaskRegressor(penalty, task=-1, standardize=False, tol=1e-10).fit(table, y)
    loss = mo.squared_loss(mo.Tasks(features, y, task), w0 + V, intercept=True)
    expected = mo.Problem(loss + penalty).solve(1e-10).predict(features, task)
    assert model.predict(table) == pytest.approx(expected, abs=1e-4)
