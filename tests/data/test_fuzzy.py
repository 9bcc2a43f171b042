import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from formulations.tsk import model as bare
from mtlopt import formulations as F
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.generators import related_tasks


def blobs(d=2, seed=0):
    centers = np.outer([-6.0, 0.0, 6.0], np.ones(d))
    return np.repeat(centers, 20, axis=0) + np.random.default_rng(seed).standard_normal((60, d))


@pytest.mark.parametrize("fuzzifier", [1.5, 2.0])
def test_rules_satisfy_the_textbook_equations(fuzzifier):
    X = blobs()
    rules = Antecedents.fit(X, 3, fuzzifier=fuzzifier, width=0.7)
    squares = (X[:, None] - rules.centers) ** 2
    u = squares.sum(axis=2) ** (-1 / (fuzzifier - 1))
    u /= u.sum(axis=1, keepdims=True)
    assert np.allclose(rules.centers.T, X.T @ u**fuzzifier / (u**fuzzifier).sum(axis=0), atol=1e-5)
    assert np.allclose(rules.variances.T, 0.7 * np.einsum("ik,ikj->jk", u, squares) / u.sum(axis=0))
    assert np.allclose(rules(X), bare.tsk_features(X, rules.centers, rules.variances))


@pytest.mark.parametrize("distance", [1e3, 1e20, 1e300])
def test_the_nearest_rule_dominates_far_away(distance):
    rules = Antecedents(np.arange(1), np.array([[-1.0], [0.0], [1.0]]), np.ones((3, 1)))
    strengths = rules.strengths(np.array([[distance], [-distance]]))
    assert np.allclose(strengths, [[0, 0, 1], [1, 0, 0]])


def test_hundreds_of_inputs_do_not_underflow():
    X = blobs(d=800)
    strengths = Antecedents.fit(X, 3, fuzzifier=1.2).strengths(X)
    assert np.allclose(strengths.max(axis=1), 1)
    assert np.bincount(strengths.argmax(axis=1)).tolist() == [20, 20, 20]


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([1 + 1e-9, 1.01, 2.0, 50.0]))
def test_strengths_are_finite_with_points_on_centres_and_constant_columns(seed, count, fuzzifier):
    X = np.random.default_rng(seed).integers(0, 2, (12, 3)) * [1.0, 1e-6, 1e6]
    X = np.column_stack([X, np.ones(12)])
    count = min(count, len(np.unique(X, axis=0)))
    rules = Antecedents.fit(X, count, fuzzifier=fuzzifier, seed=seed)
    assert 3 not in rules.columns
    assert np.allclose(rules.strengths(X).sum(axis=1), 1)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_rules_ignore_units_order_and_how_weight_is_given(unit):
    X, weights = blobs(), np.arange(60) % 3
    weighted = Antecedents.fit(X, 4, sample_weight=weights.astype(float))
    repeated = Antecedents.fit(sp.csr_array(unit * np.repeat(X, weights, axis=0)[::-1]), 4)
    assert np.allclose(weighted.strengths(X), repeated.strengths(unit * X), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rules": 4}, "only 3 distinct rows"),
        ({"rules": 0}, "rules must be a positive integer"),
        ({"rules": 2, "fuzzifier": 1}, "fuzzifier must be above 1"),
        ({"rules": 2, "width": 0}, "width must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        F.tsk(mo.Tasks(np.tile(np.eye(3), (2, 1)), np.arange(6.0)), **arguments)


@pytest.mark.parametrize("method", ["auto", "alm", "reference"])
def test_tsk_matches_the_bare_cvxpy_model(method):
    data = related_tasks(3, 25, 2)
    solution = F.tsk(data, rules=2, alpha=6, beta=4).solve(method=method)
    rules = solution.model.schema.steps[-1]
    Phi = bare.tsk_features(data.X, rules.centers, rules.variances)
    rows = [data.task == t for t in range(3)]
    problem, V, E = bare.low_rank_row_sparse(
        [Phi[r] for r in rows], [data.y[r] for r in rows], 6, 4
    )
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.solve(solver="CLARABEL"), rel=1e-6)
    expected = np.einsum("ij,ji->i", Phi, (V.value + E.value)[:, data.task])
    assert np.allclose(solution.predict(data.X, data.task), expected, atol=1e-2)


def test_the_printed_rules_reproduce_the_predictions_in_raw_units():
    x = np.linspace(100, 200, 60)
    data = mo.Tasks(pd.DataFrame({"dose": x}), np.abs(x - 150), task=["a", "b"] * 30)
    model = F.tsk(data.standardized(), 2, 1.0, 0.8, intercept=True).solve().model
    text = model.rules("b")
    center, sd = np.array(re.findall(r"IF   dose is about (\S+) \(sd (\S+)\)", text), float).T
    lines = re.findall(r"THEN y = (\S+) ([+-]) (\S+) \* dose", text)
    outputs = np.array([float(c) + float(sign + slope) * x for c, sign, slope in lines]).T
    strengths = np.exp(-(((x[:, None] - center) / sd) ** 2) / 2)
    by_hand = (strengths * outputs).sum(axis=1) / strengths.sum(axis=1)
    assert np.allclose(by_hand, model.predict(x[:, None], "b"), atol=0.02)
    assert model.rules() == f"{model.rules('a')}\n\n{text}"


def test_rules_that_merge_are_reported(recwarn):
    data = related_tasks(2, 100, 30)
    F.tsk(data, 3, fuzzifier=1.02)
    assert not recwarn
    with pytest.warns(UserWarning, match="merged the 3 rules into 1"):
        F.tsk(data, 3, fuzzifier=2)


def test_a_plain_linear_model_has_no_rules():
    with pytest.raises(ValueError, match="no fuzzy rules"):
        F.low_rank_row_sparse(related_tasks(2, 10, 2), 1, 0.8).solve().model.rules()
