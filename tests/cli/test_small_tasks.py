"""With no weight given, `solve` makes the most of what small tasks share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, mean_pinball_loss, r2_score

import mtlopt as mo
from mtlopt.estimators import LowRankRowSparseRegressor

FEATURES, FILE = list("abcdef"), "small.csv --target y --task site"


@pytest.fixture
def new_rows(trial):
    """Forty tasks of three rows to fit, in small.csv, and further rows of each."""
    rng, site = np.random.default_rng(1), np.tile(np.arange(40), 23)
    rows = pd.DataFrame(rng.normal(3, 2, (len(site), 6)), columns=FEATURES).assign(site=site)
    signal = (1 + 0.3 * np.sin(site)) * (rows.a - 3) - 0.6 * rows.b + np.cos(2 * site)
    rows["y"] = 20 + signal + rng.normal(size=len(site))
    rows[:120].to_csv("small.csv", index=False)
    return rows[120:]


@pytest.mark.parametrize(
    "name",
    [
        "low_rank_row_sparse",
        "trace_norm",
        "trace_norm --loss huber",
        "trace_norm --no-standardize",
        "trace_norm --cv 2",
        "multi_task_lasso",
        "dirty_model",
        "calibrated",
        "mean_regularized",
        "clustered",
        "fused_temporal",
    ],
)
def test_it_beats_a_ridge_of_the_pooled_rows(run, new_rows, name):
    assert run(f"solve {name} {FILE} -o m --json").json["status"] == "optimal"
    old = pd.read_csv("small.csv")
    pooled = RidgeCV().fit(old[FEATURES], old.y).score(new_rows[FEATURES], new_rows.y)
    assert r2_score(new_rows.y, mo.load("m").predict(new_rows)) > pooled


def test_classes_are_fitted_as_well_as_by_pooling(run, new_rows):
    old = pd.read_csv("small.csv")
    old.assign(y=old.y > 18).to_csv("small.csv", index=False)
    run(f"solve trace_norm {FILE} --loss logistic -o m")
    pooled = LogisticRegression().fit(old[FEATURES], old.y > 18).predict_proba(new_rows[FEATURES])
    ours = mo.load("m").predict_proba(new_rows)
    assert log_loss(new_rows.y > 18, ours) < log_loss(new_rows.y > 18, pooled)


def test_it_is_the_estimators_model_and_its_weights_give_it_again(run, new_rows):
    old = pd.read_csv("small.csv")
    expected = LowRankRowSparseRegressor(task="site").fit(old.drop(columns="y"), old.y)
    weights = run(f"solve low_rank_row_sparse {FILE} -o m --json").json["weights"]
    given = "--shared-part --alpha {alpha} --beta {beta}".format(**weights)
    run(f"solve low_rank_row_sparse {FILE} {given} -o given")
    run(f"solve low_rank_row_sparse {FILE} --intercept -o asked")
    for file in ("m", "given", "asked"):
        found = mo.load(file).predict(new_rows)
        assert_allclose(found, expected.predict(new_rows.drop(columns="y")), atol=1e-2)


def test_a_formulation_that_selects_features_still_drops_some(run, new_rows):
    run(f"solve multi_task_lasso {FILE} -o m")
    used = mo.load("m").coefficients().loc[FEATURES].any(axis=1)
    assert used["a"] and used["b"] and not used.all()
    assert run("show m").code == run("predict m small.csv --as-task 99 --unknown average").code == 0
    new = mo.load("m").predict(new_rows, 99, "average")
    assert r2_score(new_rows.y, new) > 0.6
    assert "does not take --shared-part" in run(f"solve lasso {FILE} --shared-part").err


@pytest.mark.parametrize("name", ["random_effects", "trace_norm", "kernel_machine"])
def test_a_quantile_is_scored_by_its_own_loss_and_its_coverage(run, new_rows, name):
    new_rows.to_csv("new.csv", index=False)
    run(f"solve {name} {FILE} --loss quantile --tau 0.8 -o m")
    found, predicted = run("score m new.csv --json").json, mo.load("m").predict(new_rows)
    expected = mean_pinball_loss(new_rows.y, predicted, alpha=0.8)
    assert found["overall"]["pinball"] == pytest.approx(expected)
    assert found["tasks"]["7"]["coverage"] == np.mean((new_rows.y <= predicted)[new_rows.site == 7])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_kernel_quantile_covers_its_share_of_new_rows(run, new_rows, kernel):
    run(f"solve kernel_machine {FILE} --kernel {kernel} --loss quantile --tau 0.9 -o m")
    assert 0.84 < np.mean(new_rows.y <= mo.load("m").predict(new_rows)) < 0.96
