"""Untuned estimators: what they pose, and how they do on real data against plain baselines."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from tests.estimators.samples import features, sites

REGRESSORS = [E.LowRankRowSparseRegressor, E.TSKRegressor, E.MultiTaskRegressor]


def thirds(data):
    X = np.column_stack([data.task, data.X])
    test, train = next(E.TaskKFold(3, task=0).split(X, data.y))
    return X[train], data.y[train], X[test], data.y[test]


def test_school_beats_a_tuned_ridge_for_each_task(data_folder):
    X, y, X_test, y_test = thirds(mo.read(data_folder / "school/school.mat"))
    alone = np.empty(len(y_test))
    for t in np.unique(X[:, 0]):
        ridge = RidgeCV(np.logspace(-1, 3, 9)).fit(X[X[:, 0] == t, 1:], y[X[:, 0] == t])
        alone[X_test[:, 0] == t] = ridge.predict(X_test[X_test[:, 0] == t, 1:])
    baseline = np.mean((alone - y_test) ** 2) / y_test.var()
    for regressor in REGRESSORS:
        assert 1 - regressor(task=0).fit(X, y).score(X_test, y_test) < min(baseline - 0.03, 0.65)


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_parkinsons_beats_each_patients_mean(data_folder, regressor):
    file = data_folder / "parkinsons/parkinsons_updrs.data"
    X, y, X_test, y_test = thirds(mo.read(file, "total_UPDRS", "subject#", ignore="motor_UPDRS"))
    task = X[:, 0].astype(int)
    means = (np.bincount(task, y) / np.bincount(task))[X_test[:, 0].astype(int)]
    predicted = regressor(task=0).fit(X, y).predict(X_test)
    assert np.mean((predicted - y_test) ** 2) < 0.5 * np.mean((means - y_test) ** 2)


@pytest.mark.parametrize("classifier", [E.FrMTLClassifier, E.MultiTaskClassifier])
def test_landmine_beats_a_pooled_model(data_folder, classifier):
    X, y, X_test, y_test = thirds(mo.read(data_folder / "landmine/LandmineData.mat"))
    pooled = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:, 1:], y)
    scores = E.task_scores(
        roc_auc_score, y_test, pooled.decision_function(X_test[:, 1:]), X_test[:, 0]
    )
    auc = E.make_task_scorer(roc_auc_score, 0, response_method="decision_function")
    assert auc(classifier(task=0).fit(X, y), X_test, y_test) > np.mean(list(scores.values()))


@pytest.mark.filterwarnings("ignore:Label not")
def test_medical_matches_one_logistic_regression_for_each_label(data_folder):
    data = mo.read(data_folder / "medical/medical.arff")
    X, Y = data.X, data.y.astype(int)
    ours, peer = (
        f1_score(Y[1::2], model.fit(X[::2], Y[::2]).predict(X[1::2]), average="micro")
        for model in (E.MultiTaskClassifier(), OneVsRestClassifier(LogisticRegression()))
    )
    assert ours > peer - 0.02


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_small_tasks_keep_a_covariate_of_whole_tasks(regressor):
    rng, task = np.random.default_rng(0), np.tile(np.arange(60), 8)
    X = np.column_stack([task, rng.normal(size=60)[task], rng.normal(size=480)])
    truth = X[:, 1] + 0.5 * X[:, 2] + 0.2 * rng.normal(size=60)[task]
    fitted = regressor(task=0).fit(X[:120], (truth + rng.normal(size=480))[:120])
    # A free intercept from two rows would add 1/2.
    assert np.mean((fitted.predict(X[120:]) - truth[120:]) ** 2) < 0.25


# The optima and the keys that release 0.1.0 gave.
RELEASED = [
    (E.MultiTaskRegressor, {"alpha": 1.0}, 148.3474836, "W intercept support"),
    (E.MultiTaskClassifier, {"alpha": 1.0}, 37.1129159, "W support"),
    (E.LowRankRowSparseRegressor, {"alpha": 9}, 91.1277265, "V E intercept support"),
    (E.TSKRegressor, {"beta": 6, "fuzzifier": 2}, 208.4120692, "V E intercept support"),
]


@pytest.mark.parametrize(("kind", "given", "optimum", "keys"), RELEASED)
def test_an_argument_gives_the_released_problem(kind, given, optimum, keys):
    X, y = sites(classes=kind is E.MultiTaskClassifier)
    old = kind(task="site", **given).fit(X, y)
    assert old.solution_.objective == pytest.approx(optimum, rel=2e-6)
    assert set(old.solution_.values) == set(keys.split())


@pytest.mark.parametrize("kind", [*REGRESSORS, E.MultiTaskClassifier])
def test_asking_for_an_intercept_keeps_the_model(kind):
    X, y = sites(classes=kind is E.MultiTaskClassifier)
    default, asked = (kind(task="site", fit_intercept=x).fit(X, y) for x in (None, True))
    assert asked.solution_.terms == default.solution_.terms


@pytest.mark.parametrize("kind", [E.MultiTaskRegressor, E.LowRankRowSparseRegressor])
@pytest.mark.parametrize("alpha", [None, 1e-3])
def test_a_model_with_no_intercept_passes_through_the_origin(kind, alpha):
    X, _ = sites()
    y = 2 * X["a"] - X["d"]
    fitted = kind(alpha=alpha, task="site", fit_intercept=False).fit(X, y)
    assert not fitted.intercept_.any() and fitted.score(X, y) > 0.99


def test_the_default_regressor_is_random_effects_with_their_intervals():
    X, y = sites()
    fitted = pickle.loads(pickle.dumps(E.MultiTaskRegressor(task="site").fit(X, y)))
    problem = F.random_effects(mo.Tasks(features(X), y, X["site"]))
    assert_allclose(fitted.prediction_intervals(X), problem.prediction_intervals(X, X["site"]))
    table = fitted.coefficient_intervals()
    assert_allclose(table, problem.coefficient_intervals(), rtol=1e-6)
    assert_allclose(table.loc["north", "estimate"], [*fitted.coef_[1], fitted.intercept_[1]])
    with pytest.raises(ValueError, match="intervals need random effects"):
        fitted.set_params(alpha=1).fit(X, y).prediction_intervals(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_inputs", [12, 40])
def test_the_default_rules_stay_apart(n_inputs, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, n_inputs))
    problem = F.tsk(mo.Tasks(X, X[:, 0]))
    solution = problem.solve()
    for fitted, rules in (solution, 5), (E.TSKRegressor().fit(X, X[:, 0]).solution_, 3):
        antecedents = fitted.model.schema.steps[-1]
        assert antecedents.distinct_rules == rules
        assert antecedents.strengths(X).max(axis=1).mean() > 1.5 / rules
    mo.save_instance(problem, tmp_path / "tsk.npz")
    reloaded = mo.load_instance(tmp_path / "tsk.npz")
    assert reloaded.value(solution) == pytest.approx(solution.objective)


@pytest.mark.filterwarnings("error")
def test_rules_stay_apart_beside_a_given_weight_and_sparse_inputs_are_as_dense():
    X = (np.random.default_rng(0).random((80, 12)) < 0.3) * 1.0
    assert E.TSKFeatures().fit(X).antecedents_.distinct_rules == 3
    dense, sparse = (E.TSKRegressor(alpha=3, tol=1e-9).fit(x, X[:, 0]) for x in (X, csr_array(X)))
    assert dense.solution_.model.schema.steps[-1].distinct_rules == 3
    assert_allclose(sparse.predict(csr_array(X)), dense.predict(X), atol=1e-4)


@pytest.mark.parametrize("formulation", [F.mean_regularized, F.clustered, F.multi_task_lasso])
def test_a_default_weight_takes_whole_sample_weights_as_repeated_rows(formulation):
    X, y = sites(n_rows=10)
    counts = 1 + np.arange(40) % 3
    rows = np.repeat(np.arange(40), counts)
    weighted = mo.Tasks(features(X), y, X["site"], sample_weight=7 * counts).standardized()
    repeated = mo.Tasks(features(X), y, X["site"]).take(rows).standardized()
    one, other = (formulation(data).solve().objective for data in (weighted, repeated))
    assert one == pytest.approx(7 * other, rel=1e-5)


@pytest.mark.parametrize(
    "estimator", [E.MultiTaskClassifier(), E.MultiTaskClassifierCV(cv=2)], ids=str
)
def test_asking_for_an_intercept_keeps_the_softmax_and_its_search(estimator):
    X, y = sites(n_rows=10)
    y = np.where(X["site"] == "east", 0, np.digitize(y, [-1, 1]))
    estimator.set_params(task="site", loss="multinomial")
    default, asked = (
        estimator.set_params(fit_intercept=x).fit(X, y).predict_proba(X) for x in (None, True)
    )
    assert_allclose(asked, default)


def test_default_quantiles_of_small_tasks_hold_their_share_of_new_rows():
    rng, task = np.random.default_rng(0), np.arange(2000) % 50
    X = np.column_stack([task, rng.normal(size=2000)])
    y = X[:, 1] + rng.normal(size=50)[task] / 2 + rng.exponential(size=2000)
    for tau in 0.1, 0.9:
        fitted = E.MultiTaskRegressor(task=0, loss="quantile", tau=tau).fit(X[:200], y[:200])
        assert np.mean(y[200:] < fitted.predict(X[200:])) == pytest.approx(tau, abs=0.06)


@pytest.mark.parametrize(
    "estimator", [E.MultiTaskRegressor(), E.MultiTaskRegressorCV(cv=2)], ids=str
)
def test_default_counts_take_tasks_with_no_event(estimator):
    rng, task = np.random.default_rng(0), np.arange(120) % 40
    X = np.column_stack([task, rng.normal(size=120)])
    counts = rng.poisson(np.exp(X[:, 1] / 2 - 1))  # the tasks are alike, so pooling is right
    assert np.sum(np.bincount(task, counts) == 0) > 5
    predicted = estimator.set_params(task=0, loss="poisson").fit(X, counts).predict(X)
    pooled = PoissonRegressor(alpha=0).fit(X[:, 1:], counts).predict(X[:, 1:])
    assert np.median(np.abs(np.log(predicted / pooled))) < 0.1


def test_each_targets_intervals_are_in_its_own_unit():
    X, y = sites()
    X, Y, unit = X[["a", "b"]], np.column_stack([y, y + X["c"]]), np.array([1e-3, 1e4])
    plain, scaled = (
        E.MultiTaskRegressor().fit(X, Y * u).prediction_intervals(X) for u in (1, unit)
    )
    assert_allclose(scaled / unit[:, None], plain, atol=1e-3 * y.std())


@pytest.mark.parametrize("kind", [E.KernelRegressor, E.MultiTaskRegressor])
def test_weighting_one_row_down_is_nearly_dropping_it(kind):
    X, y = sites()
    light, dropped = (
        kind(task="site").fit(X, y, np.append(weight, np.ones(len(y) - 1))).predict(X)
        for weight in (0.01, 0)
    )
    assert np.abs(light - dropped).max() < 0.02 * np.std(y)


@pytest.mark.parametrize(
    "estimator", [E.KernelRegressor(), E.KernelRegressor(bias="penalized")], ids=str
)
@pytest.mark.parametrize("tau", [0.1, 0.9])
def test_a_kernel_quantile_holds_its_share_of_new_rows(estimator, tau):
    rng, task = np.random.default_rng(0), np.arange(2000) % 8
    X = np.column_stack([task, rng.normal(size=(2000, 3))])
    y = X[:, 1] + np.cos(2 * task) + rng.exponential(size=2000) / 2
    estimator.set_params(task=0, loss="quantile", tau=tau).fit(X[:200], y[:200])
    assert np.mean(y[200:] < estimator.predict(X[200:])) == pytest.approx(tau, abs=0.06)


def test_each_column_has_its_own_kernel_quantile_and_a_saved_model_keeps_it(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4))
    Y = (X[:, :2] + rng.normal(size=(2000, 2)) / 2) * [1, 100]
    Y[:20, 0] = np.nan
    fitted = E.KernelRegressor(loss="quantile", tau=[0.1, 0.9]).fit(X[:200], Y[:200])
    assert_allclose(np.mean(Y[200:] < fitted.predict(X[200:]), axis=0), [0.1, 0.9], atol=0.06)
    fitted.solution_.save(tmp_path / "model")
    assert_allclose(mo.load(tmp_path / "model").predict(X[:5]), fitted.predict(X[:5]))
