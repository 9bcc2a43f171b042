"""What every family refuses before it starts to work."""

import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt import memory

W = mo.Block("W")
RNG = np.random.default_rng(0)
X, TASK = RNG.normal(size=(24, 4)), np.arange(24) % 2
LABELS = X[:, 0] + RNG.normal(size=24) > 0
DATA = mo.Tasks(X, RNG.normal(size=(24, 2)))


def conic():
    import cvxpy as cp

    return mo.from_cvxpy(cp.Problem(cp.Minimize(cp.norm1(cp.Variable(2, name="x") - 1))))


FAMILIES = {
    "sum": (lambda: F.lasso(DATA, 1.0), "W"),
    "budget": (lambda: mo.Problem(mo.squared_loss(DATA, W), [mo.at_most_rows(W, 2)]), "W"),
    "machine": (lambda: F.rmtl(mo.Tasks(X, LABELS, TASK), 1, mo.RBF(1), mo.Star(1)), "alpha"),
    "ball": (lambda: F.meb(X), "alpha"),
    "subset": (lambda: F.cip(X, np.arange(24) % 3, 2), "support"),
    "conic": (conic, "x"),
}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, None])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_start_must_be_finite(family, bad):
    make, name = FAMILIES[family]
    with pytest.raises(ValueError, match=f"start's {name} must be finite, .* 1 of its 2 entries"):
        make().solve(start={name: [1.0, bad]})


def test_a_start_must_be_numbers():
    with pytest.raises(ValueError, match="start's W must hold real numbers"):
        F.lasso(DATA, 1.0).solve(start={"W": "zeros"})


def hashed(width):
    return sp.csr_array((np.ones(200), np.arange(200) * 7, np.arange(201)), (200, width))


@pytest.mark.parametrize(
    "make",
    [
        lambda X: F.lasso(mo.Tasks(X, np.ones((200, 100))), 1.0),
        lambda X: F.trace_norm(mo.Tasks(X, np.ones(200), np.arange(200) // 2), 1.0),
        lambda X: F.frmtl(
            mo.Tasks(X, np.arange(200) % 2, np.arange(200) // 2), 1, mo.Linear(), mo.Star(1)
        ),
    ],
)
def test_coefficients_that_cannot_fit_are_refused_with_their_size(make, monkeypatch):
    monkeypatch.setattr(memory, "_system_bytes", lambda: 2e9)
    with pytest.raises(ValueError, match=r"W is 1,048,576 x 100 .* 10\.1 GB, and there are 2\.0"):
        make(hashed(1 << 20))
    make(hashed(1 << 11))


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    (unlimited := tmp_path / "first").write_text("max\n")
    (limited := tmp_path / "second").write_text("4096\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", (unlimited, tmp_path / "absent", limited))
    assert memory._system_bytes.__wrapped__() == 4096
