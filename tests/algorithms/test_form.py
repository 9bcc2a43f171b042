"""`problem.form` is the objective that was written, in the user's units."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo

RNG = np.random.default_rng(1)
X, Y = RNG.normal(size=(30, 5)) + 7, RNG.normal(size=(30, 3)) + 20
TASK, WEIGHTS = RNG.permutation(np.arange(30) % 3), RNG.uniform(0.5, 2, 30)
SHARED, STACKED = mo.Tasks(X, Y), mo.Tasks(X, Y[:, 0], TASK, sample_weight=WEIGHTS)
W, V, b = mo.Block("W"), mo.Block("V"), mo.Block("b", shape=(1, 3))
OBJECTIVES = {
    "intercepts": mo.squared_loss(SHARED, W + V, intercept=True) + 2 * mo.nuclear(W) + mo.l1(V),
    "stacked": mo.huber_loss(STACKED, W, intercept=True, offset=X[:, 0]) + 3 * mo.row_sparse(W),
    "shared": mo.quantile_loss(STACKED, W, tau=0.2, intercept="shared") + mo.mean_regularized(W),
    "own intercept": mo.squared_loss(SHARED, W, intercept=b, reduce="mean") + mo.ridge(W - 1),
    "sparse": mo.logistic_loss(mo.Tasks(sp.csr_array(X), Y > 20), W, intercept=True)
    + mo.graph_fused(W, nx.path_graph(3)),
    "counts": mo.poisson_loss(mo.Tasks(X / 9, np.floor(Y)), W, intercept=True) + mo.row_max(W),
}


@pytest.fixture(params=OBJECTIVES)
def problem(request):
    return mo.Problem(OBJECTIVES[request.param])


def point_of(form):
    return {name: RNG.normal(size=shape) for name, shape in form.shapes.items()}


def test_the_summands_add_up_to_the_objective(problem):
    x, model = point_of(problem.form), problem.to_cvxpy()
    for variable in model.variables():
        variable.value = x[variable.name()].reshape(variable.shape)
    x |= {name: x["W"].mean(axis=1, keepdims=True) for name in x if "mean" in name}
    total = sum(s.weight * s.function.value(s.map.forward(x)) for s in problem.form)
    assert total == pytest.approx(model.objective.value, rel=1e-10)


def test_each_map_is_linear_with_its_adjoint(problem):
    x = point_of(problem.form)
    for s in problem.form.summands:
        y = RNG.normal(size=s.map.shape)
        backward = sum(np.vdot(x[name], each) for name, each in s.map.adjoint(y).items())
        assert np.vdot(s.map.forward(x), y) == pytest.approx(backward, rel=1e-10)
        assert not s.map.forward(problem.form.zeros()).any()


def test_each_prox_minimises_and_each_gradient_is_the_slope(problem):
    for f, shape in ((s.function, s.map.shape) for s in problem.form):
        z, step = RNG.normal(size=shape), 0.3
        v, moves = f.prox(z, step), 1e-4 * RNG.normal(size=(20, *shape))
        least, *others = (step * f.value(u) + np.sum((u - z) ** 2) / 2 for u in (v, *(v + moves)))
        assert least <= min(others)
        if f.smooth:
            slope = (f.value(z + moves[0]) - f.value(z - moves[0])) / 2
            assert np.vdot(f.gradient(z), moves[0]) == pytest.approx(slope, rel=1e-5)
        else:
            with pytest.raises(ValueError, match="use its prox"):
                f.gradient(z)


def test_a_constraint_is_a_summand_whose_prox_projects():
    _, bound = mo.Problem(mo.squared_loss(SHARED, W), [W >= 1]).form
    z = bound.map.forward({"W": np.zeros((5, 3))})
    assert bound.function.value(z) == np.inf
    np.testing.assert_array_equal(np.abs(bound.function.prox(z, 1.0)), 1)


def test_it_cannot_be_changed(problem):
    with pytest.raises(AttributeError):
        problem.form.summands[0].weight = 0
    with pytest.raises(TypeError):
        problem.form.shapes["W"] = (1, 1)
    with pytest.raises(AttributeError):
        problem.form = None
