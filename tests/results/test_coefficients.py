"""Coefficients in raw units give the model's own scores, and every kind of model reloads."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import mtlopt as mo
from mtlopt import formulations as F
from tests.data.test_storage import FIXTURES, ROWS, rewritten
from tests.results.samples import FEATURES, LINEAR, NAMES, TASK, V, W, X, Y, solved, w0


def scores_by(table, rows):
    return (rows.assign(intercept=1.0)[table.index] @ table).to_numpy()


@pytest.mark.parametrize("name", LINEAR)
def test_they_give_the_scores_and_survive_saving(tmp_path, name):
    fit = solved(name)
    fit.save(tmp_path / "model")
    model, table = mo.load(tmp_path / "model"), fit.coefficients()
    scores = np.column_stack([fit.decision_function(X, task) for task in table.columns])
    assert table.index.tolist() == [*FEATURES, "intercept"]
    assert np.allclose(scores_by(table, X), scores)
    assert model.named_weights().equals(table)
    task = None if name == "multinomial" else TASK
    assert np.array_equal(model.predict(X, task), fit.predict(X, task))


def test_each_loss_predicts_through_its_link():
    Z, own = ((X - X.mean()) / X.std(ddof=0)).to_numpy(), np.searchsorted(NAMES, TASK)

    def products(name, weights=W):
        return (Z @ solved(name)[weights])[np.arange(len(Z)), own]

    assert np.allclose(solved("poisson").predict(X, TASK), np.exp(products("poisson")))
    assert np.allclose(solved("cox").predict(X, TASK), products("cox"))
    fit = solved("expression")
    assert np.allclose(fit.predict(X, TASK), products("expression", 2 * W - V) + fit["intercept"])
    fit = solved("multinomial")
    assert np.allclose(fit.predict(X), softmax(Z @ fit[W] + fit["intercept"], axis=1))
    fit, scores = solved("mixed"), products("mixed")
    (intercept,) = (value for name, value in fit.values.items() if "intercept" in name)
    assert np.allclose(fit.predict(X, TASK), np.where(own < 4, scores > 0, scores + intercept[own]))


@settings(max_examples=10)
@given(st.integers(-8, 8), st.floats(-50, 50))
def test_least_squares_has_the_same_coefficients_however_it_is_scaled(exponent, shift):
    rows = (X[["age", "_idle"]] + shift) * 10.0**exponent
    data = mo.Tasks(rows, Y).standardized().standardized()
    table = mo.Problem(mo.squared_loss(data, W, intercept=True)).solve().coefficients()
    slopes = np.linalg.lstsq(rows - rows.mean(), Y - Y.mean())[0]
    assert np.allclose(table[0], [*slopes, Y.mean() - rows.mean() @ slopes], atol=0)


def test_parts_add_up():
    fit = solved("shared")
    assert np.allclose(fit.coefficients(w0) + fit.coefficients("V"), fit.coefficients()[:-1])
    with pytest.raises(ValueError, match="no part 'E': they have 'w0', 'V'"):
        fit.coefficients("E")


def test_a_text_column_and_a_task_column_from_a_file():
    data = mo.read(FIXTURES / "rows.csv", "y", "site", features=["b", "kind"], missing="drop")
    fit = F.trace_norm(data.standardized(), 1, intercept=True).solve()
    table, rows = fit.coefficients(), ROWS.dropna(subset=["b", "kind"])
    dummies = pd.get_dummies(rows[["b", "kind"]], prefix_sep="=", dtype=float)
    assert table.columns.tolist() == ["u", "v", "w"]
    assert np.allclose(scores_by(table, dummies)[:, 1], fit.predict(rows, "v"))


def test_rules_have_a_row_for_each_rule_and_input():
    fit = solved("tsk")
    scaling, rules = fit.model.schema.steps
    strengths, table = rules.strengths(scaling(X.to_numpy())), fit.coefficients()["c"]
    total = table["intercept"]
    for k in (1, 2):
        slopes = table[[f"rule {k}: {name}" for name in FEATURES]].to_numpy()
        total = total + strengths[:, k - 1] * (table[f"rule {k}: 1"] + X @ slopes)
    assert np.allclose(total, fit.predict(X, "c"))


def test_the_intercepts_row():
    rows = pd.DataFrame({"intercept": X["_idle"]})
    assert F.lasso(mo.Tasks(rows, Y), 1).solve().coefficients().index.tolist() == ["intercept"]
    table = F.lasso(mo.Tasks(rows, Y), 1, intercept=True).solve().coefficients()
    assert table.index.tolist() == ["intercept", "(intercept)"]


@pytest.mark.parametrize("name", ["rbf", "ball", "selection", "cvxpy"])
def test_what_is_not_linear_has_none(name):
    with pytest.raises(ValueError, match=r"only a linear model|variables are in"):
        solved(name).coefficients()


def test_stored_rows_are_written_once(tmp_path):
    (fit := solved("rbf")).save(tmp_path / "model")
    with np.load(tmp_path / "model") as members:
        shapes = [members[name].shape for name in members if name.isdigit()]
    assert shapes.count(fit.model.anchors.shape) == 1


@pytest.mark.parametrize(
    ("extra", "field", "value"),
    [
        ("ancestors", "shared", 5),
        ("ancestors", "names", []),
        ("makeup", "idle", [99]),
        ("makeup", "spreads", "wide"),
        ("makeup", "outlying_part", "Q"),
        ("certificate", "gap", "small"),
        ("certificate", "terms", [1]),
    ],
)
def test_damaged_extras_are_refused(tmp_path, extra, field, value):
    def damaged(text):
        manifest = json.loads(text)
        manifest["model"][extra]["fields"][field] = value
        return json.dumps(manifest)

    solved("shared").save(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        mo.load(rewritten(tmp_path / "model", tmp_path / "damaged", damaged))
