"""The checker's functions against the solvers', with which they share no code."""

import networkx as nx
import numpy as np
import pytest
from flint import ctx
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.certificates.functions import stated
from mtlopt.core.problem import program_of
from mtlopt.recheck import matrices
from mtlopt.recheck.archive import balls
from mtlopt.recheck.matrices import product
from mtlopt.recheck.penalties import function_of
from mtlopt.recheck.verdicts import Unconfirmed

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(12, 4)), mo.Block("W")
WEIGHTS = RNG.uniform(0.5, 2, 12)
REAL, SIGNS, COUNTS, SHARES = (
    mo.Tasks(X, Y, sample_weight=WEIGHTS)
    for Y in (
        RNG.normal(size=(12, 3)),
        RNG.choice([-1, 1], (12, 3)),
        RNG.poisson(1.5, (12, 3)),
        np.eye(3)[RNG.integers(3, size=12)],
    )
)
TREE = nx.DiGraph([("root", "pair"), ("pair", 0), ("pair", 1), ("root", 2)])
TERMS = [
    mo.squared_loss(REAL, W),
    mo.huber_loss(REAL, W, 0.7),
    mo.quantile_loss(REAL, W, [0.1, 0.5, 0.8]),
    mo.epsilon_loss(REAL, W, 0.3),
    mo.residual_norm(REAL, W),
    mo.residual_norm(REAL, W, over="rows"),
    mo.hinge_loss(SIGNS, W),
    mo.squared_hinge_loss(SIGNS, W),
    mo.logistic_loss(SIGNS, W),
    mo.poisson_loss(COUNTS, W),
    mo.cox_loss(COUNTS, W, RNG.random((12, 3)) < 0.7),
    mo.multinomial_loss(SHARES, W),
    *(term(W) for term in (mo.l1, mo.row_sparse, mo.column_sparse, mo.row_max, mo.exclusive)),
    *(term(W) for term in (mo.nuclear, mo.spectral)),
    mo.k_support(W, 2),
    mo.owl(W, [3, 2, 2, 0]),
    mo.clustered(W, 2, 0.5),
    mo.group_sparse(W, [[0, 1], [2, 3]]),
    mo.tree_sparse(W, TREE),
    mo.row_sparse(W, [1, 2, 3, 1], p=1.5),
    mo.schatten(W, 3),
    mo.schatten(W, 4 / 3) ** (4 / 3),
    mo.l1(W) ** 3,
    mo.softplus(W),
    mo.nuclear(W) ** 2,
    mo.tree_sparse(W, TREE) ** 2,
]


@pytest.fixture(autouse=True)
def precision(monkeypatch):
    monkeypatch.setattr(ctx, "prec", 192)


def both(term):
    is_loss = isinstance(term, mo.Loss)
    problem = mo.Problem(term + mo.ridge(W) if is_loss else term + mo.squared_loss(REAL, W))
    summand = program_of(problem).form.summands[0]
    shape = summand.argument.shape
    spec = stated(summand.function, shape, summand.name, term if is_loss else None)
    return summand.function, function_of(spec, shape), shape


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_values_agree_and_fenchels_inequality_is_tight_at_a_subgradient(term):
    ours, theirs, shape = both(term)
    for seed in range(3):
        v = 2 * np.random.default_rng(seed).normal(size=shape)
        z = v if ours.smooth else ours.prox(v, 0.5 / ours.metric)
        y = ours.gradient(z) if ours.smooth else (v - z) * ours.metric / 0.5
        value = float(theirs.value(balls(z)))
        assert value == pytest.approx(ours.value(z), rel=1e-12)
        conjugate = float(theirs.conjugate(balls(y * (1 - 1e-10))))
        assert value + conjugate == pytest.approx(np.vdot(y, z), rel=1e-7, abs=1e-7)
        if not np.isfinite(ours.conjugate(50 * y)):
            with pytest.raises(Unconfirmed, match="outside the domain"):
                theirs.conjugate(balls(50 * y))
        if ours.degree == 1:
            with pytest.raises(Unconfirmed, match="outside the domain"):
                theirs.conjugate(balls(y * (1 + 1e-10)))


def reflection(vector):
    """Orthogonal to the checker's precision, and not just to a float's."""
    v = balls(vector)
    return balls(np.eye(len(v))) - 2 * np.outer(v, v) / (v @ v)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([0, 1e-17, 1e-9, 0.3, 1 - 2e-16, 1, 1]), min_size=1, max_size=5),
    st.sampled_from([1e-150, 1.0, 1e150]),
    st.integers(0, 99),
)
def test_singular_values_are_bounded_from_above_to_rounding(sizes, unit, seed):
    ctx.prec, rng, k = 192, np.random.default_rng(seed), len(sizes)
    sigma = balls(np.sort(sizes)[::-1] * unit)
    left, right = reflection(rng.normal(size=k + 2)), reflection(rng.normal(size=k))
    excess = matrices.singular_values(product(left[:, :k] * sigma, right)) - sigma
    assert (excess >= 0).all()
    assert (excess <= k * k * 2.0**-53 * sigma[0]).all()


@pytest.mark.parametrize("least", [1e-25, -1e-25])
def test_definiteness_is_decided_far_below_a_floats_rounding(least):
    Q = reflection([1.0, 2.0, 3.0, 4.0])
    assert matrices.is_semidefinite(product(Q * balls([2, 1, 1, least]), Q)) == (least > 0)


def test_the_root_of_a_singular_matrix_is_enclosed():
    Q = reflection([1.0, -2.0, 0.5, 3.0])
    found = matrices.square_root(product(Q * balls([4, 4, 0, -1]), Q))
    exact = product(Q * balls([2, 2, 0, 0]), Q)
    assert all(
        a.overlaps(b) and a.rad() < 1e-19 for a, b in zip(found.flat, exact.flat, strict=True)
    )
