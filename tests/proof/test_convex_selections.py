"""With no limit k, CIP's claims are about the exact z-scores too."""

import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from tests.proof.sweep import falsehood
from tests.proof.sweep_selections import regression_oracle

C = np.eye(3)[np.arange(15) % 3]


def columns(seed):
    rng = np.random.default_rng(seed)
    return C @ rng.normal(size=(3, 4)) + rng.normal(size=(15, 4))


def checked(X, lam, ridge, space, form=np.asarray):
    solution = F.cip(form(X), C, None, lam, ridge, space).solve(max_iter=300, warn=False)
    oracle = regression_oracle(X, C, X.shape[1], lam, ridge, space, None)
    assert falsehood("selections", solution, oracle) is None
    return solution


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("space", ["class", "sample"])
@pytest.mark.parametrize(("lam", "ridge"), [(0, 0), (0, 1e-20), (0, 0.1), (0.05, 0), (0.05, 0.1)])
def test_far_offsets_are_proved(lam, ridge, space, form):
    X = columns(0) + np.array([0, 1.7e9, -1e12, 1e14])
    X[5:, 0] = 0
    assert checked(X, lam, ridge, space, form).status == "optimal"


@pytest.mark.parametrize("ridge", [0, 1e-24])
@pytest.mark.parametrize("apart", [1e-5, 1e-9, 1e-12])
@pytest.mark.parametrize("seed", range(3))
def test_near_twins_magnify_the_rounding_of_z_scores_but_no_claim_is_false(seed, apart, ridge):
    X = columns(seed)
    X[:, 1] = X[:, 0] + apart * X[:, 1]
    checked(X + 3, 0, ridge, "sample")


def test_dependent_columns_and_noisy_constants_are_named():
    X = columns(0)
    X[:, 3] = np.where(X[:, 3] > 0, 0.3, 0.1 + 0.2)
    assert checked(X, 0, 0.1, "sample").aliased == ("x3",)
    X[:, 2] = X[:, 0]
    solution = checked(X, 0, 0, "sample")
    assert solution.aliased == ("x2", "x3") and solution.status == "optimal"


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_the_charged_claim_also_holds_of_the_matrices_in_its_certificate(ridge, tmp_path):
    solution = checked(columns(0) + 1e9, 0, ridge, "sample")
    solution.save_certificate(tmp_path / "cip")
    confirmed = mo.recheck(tmp_path / "cip")
    assert solution.bound <= confirmed.bound <= confirmed.objective <= solution.objective
