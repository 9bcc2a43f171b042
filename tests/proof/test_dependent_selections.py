"""A selection's one convention: what it accepts, what it names, and what it cannot be led to."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.subsets.algebra.dependence import Source
from mtlopt.subsets.proof import projection as subset_projection
from tests.proof.sweep_selections import criterion_oracle, regression_oracle
from tests.proof.test_selections import assert_honest
from tests.subset.instances import labelled

X, C = labelled(n=40, d=4, classes=5)
HOT = np.eye(3)[np.arange(40) % 3]
SHARES = np.exp(X[:, :3]) / np.exp(X[:, :3]).sum(axis=1, keepdims=True)
DEPENDENT = {
    "a repeat": np.c_[X, X[:, 1]],
    "a sparse multiple": np.c_[X, X[:, 1] * HOT[:, 0], X[:, 1] * HOT[:, 0] / 3],
    "other units": np.c_[X, X[:, 1] + 273.15],
    "every category": np.c_[X[:, :2], HOT],
    "z-scored categories": np.c_[X[:, :2], (HOT - HOT.mean(axis=0)) / HOT.std(axis=0)],
    "shares": np.c_[X[:, 3], SHARES, X[:, 0] ** 2],
}
each_space = pytest.mark.parametrize("space", ["class", "sample"])


@each_space
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", DEPENDENT)
def test_a_column_that_is_dependent_to_rounding_is_named(kind, form, space):
    columns = DEPENDENT[kind]
    solution = F.cip(form(columns), C, 3, 0, 0, space).solve()
    assert solution.status == "optimal" and 1 <= len(solution.aliased) <= 3
    assert "x0" not in solution.aliased
    assert_honest(solution, regression_oracle(columns, C, 3, 0, 0, space, None))


@each_space
@pytest.mark.parametrize(
    ("lam", "ridge"), [(0, 0.1), (1e-9, 0), (0, 1e-15), (0, 1e-40), (1e-20, 0)]
)
def test_a_penalised_column_is_never_aliased(lam, ridge, space):
    """The last bits of the twin hold a label, and a slight enough penalty lets a fit use them."""
    columns = np.c_[X[:, :3], X[:, 0] + np.abs(np.spacing(X[:, 0])) * (8 * C[:, 1] - 4)]
    solution = F.cip(columns, C, 2, lam, ridge, space).solve()
    assert not solution.aliased
    _, upper, _ = regression_oracle(columns, C, 2, 0, ridge or 1e-12, space, None)(solution)
    assert solution.bound <= upper + 1e-8
    assert (solution.status == "optimal") == (lam + ridge > 1e-16)


def test_more_features_than_classes_need_no_convention():
    features, labels = labelled(n=30, d=200, classes=4)
    for each in labels, np.c_[labels, labels[:, 0], np.zeros(30)]:
        solution = F.cip(features, each, 10, ridge=0).solve()
        assert solution.status == "optimal" and not solution.aliased


@pytest.mark.parametrize("suggested", [5e-13, 1e-6])
def test_a_difference_in_small_entries_is_no_rounding(suggested, monkeypatch):
    """Beside the column's length it is 1e-16. A wrong guess at the rank gains nothing either."""
    monkeypatch.setattr(subset_projection, "_NEARLY_DEPENDENT", suggested)
    first = np.r_[1e16, -1e16, np.zeros(38)]
    columns = np.c_[X[:, :2], first, first + np.r_[0, 0, C[2:, 1]]]
    solution = F.cip(columns, C, 2, 0, 0, "sample").solve()
    assert not solution.aliased and solution.status == "unproved"
    assert_honest(solution, regression_oracle(columns, C, 2, 0, 0, "sample", None))


@pytest.mark.parametrize(("ulps", "expected"), [(0, True), (4, True), (100, False)])
@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_the_convention_ends_at_a_few_roundings_of_one_entry(ulps, expected, unit):
    columns = np.c_[X[:, 0] * HOT[:, 0], X[:, 0] * HOT[:, 0] * unit]
    columns[3, 1] += ulps * np.spacing(columns[3, 1])
    assert Source(columns).depend(np.array([1]), np.array([0])).tolist() == [expected]


@pytest.mark.parametrize("build", [F.cip, F.cip_criterion])
def test_a_constant_with_rounding_is_named_and_a_true_constant_is_not(build):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "one": 1.0, "sum": SHARES.sum(axis=1)})
    assert np.ptp(frame["sum"]) > 0
    solution = build(frame, C, 2).solve()
    assert solution.aliased == ("sum",) and solution.support.tolist() == [0, 1]


def test_one_entry_off_a_constant_makes_a_feature():
    labels = np.r_[2, np.arange(9999) % 2]
    columns = np.c_[np.arange(10_000) % 7, np.r_[1 + 3e-14, np.ones(9999)]]
    solution = F.cip(columns, labels, 1, space="sample").solve()
    assert solution.support.tolist() == [1] and not solution.aliased


def test_a_huge_similarity_of_one_class_makes_no_exact_fit_of_the_others():
    features, labels = labelled(n=40, d=6, classes=3, multi_label=True)
    for size, is_exact in (1, True), (1e30, False):
        program = program_of(F.cip(features, labels, 3, 0, 0, "class", np.diag([size, 1, 1])))
        assert program.refitted(np.arange(3)).exact_fit == is_exact


def test_the_criterion_fits_exactly_only_entry_by_entry():
    features, labels = labelled(n=40, d=3, classes=3, multi_label=True)
    labels = np.c_[labels, np.zeros(40)]
    a = (labels - labels.mean(axis=0)).T @ ((features - features.mean(0)) / features.std(0)) / 40
    for missed in 0, 1e-15:
        S = a[:, :2] @ a[:, :2].T + np.diag([0, 0, 0, missed])
        solution = F.cip_criterion(features, labels, 2, S).solve()
        assert (solution.gap == 0) == (not missed)
        assert criterion_oracle(features, labels, 2, S)(solution)[2] <= solution.objective
