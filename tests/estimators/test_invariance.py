"""Restating the data changes no default estimator's predictions, or changes them in step."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier, is_regressor

import mtlopt as mo
from mtlopt import estimators as E

N, SITES = 60, np.array(["east", "north", "south"])
# A gap of 1e-9 leaves errors of about its root. Where nothing is invariant they are above 1e-2.
TOL, AGREEMENT = 1e-9, 2e-3


@dataclass(frozen=True)
class Statement:
    """Some data, and how its rows and targets relate to those of the first statement."""

    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray
    first_row: np.ndarray
    unit: float = 1.0
    origin: float = 0.0


def sample(rng, estimator, layout):
    X = pd.DataFrame(rng.normal(size=(N, 3)), columns=list("abc"))
    task = rng.permutation(N) % 3
    Y = (
        X.to_numpy() @ (1 + rng.normal(size=(3, 3)) / 2)
        + rng.normal(size=3)
        + rng.normal(size=(N, 3))
    )
    y = Y if layout == "matrix" else Y[np.arange(N), task]
    if layout == "stacked":
        X["site"] = SITES[task]
    if getattr(estimator, "loss", None) == "poisson":
        y = rng.poisson(np.exp(1 + y / 4))
    elif getattr(estimator, "loss", None) == "multinomial":
        y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    elif not is_regressor(estimator):
        y = 1 * (y > np.median(y, axis=0))
    weights = rng.uniform(0.5, 2, N) if rng.random() < 0.5 else rng.integers(1, 4, N) * 1.0
    return Statement(X, y, weights, np.arange(N))


def untidy(s, rng, estimator):
    """With text, a 0/1 column, missing features and targets, and rows of no weight."""
    X = s.X.assign(b=s.X["b"].mask(rng.random(N) < 0.1), c=1.0 * (s.X["c"] > 0.5))
    y = s.y if s.y.ndim == 1 else np.where(rng.random(s.y.shape) < 0.15, np.nan, s.y)
    weights = s.weights * (rng.random(N) > 0.1)
    return replace(s, X=X.assign(arm=rng.choice(["u", "v", "w"], N)), y=y, weights=weights)


def columns_in_other_units(s, rng, estimator):
    units = {name: 10 ** rng.uniform(-4, 4) for name in "abc"}
    moved = {name: unit * (s.X[name] + rng.uniform(-99, 99)) for name, unit in units.items()}
    return replace(s, X=s.X.assign(**moved))


def targets_in_other_units(s, rng, estimator):
    if not is_regressor(estimator) or getattr(estimator, "loss", None) == "poisson":
        return s
    unit = 10 ** rng.uniform(-4, 4, s.y.shape[1:])
    origin = unit * rng.uniform(-99, 99, s.y.shape[1:])
    return replace(s, y=origin + unit * s.y, unit=unit, origin=origin)


def weights_in_another_unit(s, rng, estimator):
    return replace(s, weights=10 ** rng.uniform(-4, 4) * s.weights)


def rows_in_another_order(s, rng, estimator):
    rows = rng.permutation(N)
    return replace(s, X=s.X.iloc[rows], y=s.y[rows], weights=s.weights[rows], first_row=rows)


def columns_in_another_order(s, rng, estimator):
    return replace(s, X=s.X[np.roll(s.X.columns, rng.integers(1, 3))])


def tasks_renamed(s, rng, estimator):
    names = dict(zip(SITES, np.roll([7, 30, 200], rng.integers(1, 3)), strict=True))
    return replace(s, X=s.X.assign(site=s.X["site"].map(names))) if "site" in s.X else s


CHANGES = [
    columns_in_other_units,
    targets_in_other_units,
    weights_in_another_unit,
    rows_in_another_order,
    columns_in_another_order,
    tasks_renamed,
]


def both_statements(seed, estimator, layout):
    rng = np.random.default_rng(seed)
    first = sample(rng, estimator, layout)
    first = second = first if layout == "one task" else untidy(first, rng, estimator)
    for change in CHANGES:
        second = change(second, rng, estimator)
    return first, second


def fitted(estimator, s):
    estimator = clone(estimator).set_params(task="site" if "site" in s.X else None, tol=TOL)
    if hasattr(estimator, "cv"):
        estimator.set_params(cv=2, cv_tol=TOL)
    return estimator.fit(s.X, s.y, sample_weight=s.weights)


def response(model, estimator, X):
    return model.predict(X) if is_regressor(estimator) else model.decision_function(X)


def disagreement(estimator, first, second, file):
    """Relative to each column's spread. The second is also saved, and given permuted columns."""
    expected = response(fitted(estimator, first), estimator, first.X)[second.first_row]
    model, X = fitted(estimator, second), second.X[second.X.columns[::-1]]
    found = response(model, estimator, second.X)
    assert np.array_equal(response(pickle.loads(pickle.dumps(model)), estimator, X), found)
    model.solution_.save(file)
    if is_classifier(estimator):
        assert np.array_equal(mo.load(file).predict(X), model.predict(X))
    else:
        assert mo.load(file).predict(X) == pytest.approx(found, rel=1e-10)
    return np.max(np.abs((found - second.origin) / second.unit - expected) / expected.std(axis=0))


LOSSES = ["squared", "huber", "epsilon", "quantile", "poisson"]
PLAIN = [
    *(kind(loss=loss) for kind in (E.MultiTaskRegressor, E.KernelRegressor) for loss in LOSSES),
    E.LowRankRowSparseRegressor(),
    E.TSKRegressor(),
    *(E.MultiTaskClassifier(loss=loss) for loss in ("logistic", "hinge", "squared_hinge")),
    E.FrMTLClassifier(),
    E.RMTLClassifier(),
]
TUNED = [getattr(E, name)() for name in dir(E) if name.endswith("CV")]
CASES = [
    *((estimator, layout) for estimator in PLAIN for layout in ("stacked", "matrix")),
    (E.MultiTaskClassifier(loss="multinomial"), "stacked"),
    *((each, "matrix" if is_regressor(each) else "stacked") for each in TUNED),
]


@pytest.mark.parametrize(("estimator", "layout"), CASES, ids=str)
def test_a_regressor_or_a_classifier(estimator, layout, tmp_path):
    seed = CASES.index((estimator, layout))
    first, second = both_statements(seed, estimator, layout)
    assert disagreement(estimator, first, second, tmp_path / "model") < AGREEMENT


def test_no_regressor_or_classifier_is_left_out():
    kinds = {getattr(E, name) for name in E.__all__ if "Regressor" in name or "Classifier" in name}
    assert kinds == {type(estimator) for estimator, _ in CASES}


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_the_detector_the_selector_and_the_transformers(tmp_path_factory, seed):
    first, second = both_statements(seed, E.TSKRegressor(), "one task")
    rows, file = second.first_row, tmp_path_factory.mktemp("ball") / "model"

    one, other = (
        E.BallNoveltyDetector(contamination=0.2, tol=TOL).fit(s.X) for s in (first, second)
    )
    assert other.score_samples(second.X) == pytest.approx(
        one.score_samples(first.X)[rows], abs=1e-4
    )
    other.solution_.save(file)
    for model in other, mo.load(file):
        assert np.array_equal(model.predict(second.X[list("cba")]), one.predict(first.X)[rows])

    one, other = (E.CIPSelector(2).fit(s.X, s.y > np.median(s.y)) for s in (first, second))
    assert set(one.get_feature_names_out()) == set(other.get_feature_names_out())
    assert np.array_equal(other.transform(second.X[list("cba")]), other.transform(second.X))

    for kind, kept in (E.TaskScaler, list("abc")), (E.TSKFeatures, ["rule 1: 1", "rule 2: 1"]):
        one, other = (
            kind().set_output(transform="pandas").fit_transform(s.X, sample_weight=s.weights)[kept]
            for s in (first, second)
        )
        assert other.to_numpy() == pytest.approx(one.to_numpy()[rows], abs=1e-5)
