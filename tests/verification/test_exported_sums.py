"""All of the language goes through an instance file, and comes back as the same problem."""

import json

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt.core.problem import program_of
from mtlopt.data.generators import related_tasks
from tests.released.surface import HERE
from tests.sums.gallery import convex_sums

RNG = np.random.default_rng(0)
DATA, OTHER = related_tasks(3, 8, 4), related_tasks(3, 5, 4, seed=1)
X, TASK, SITES = DATA.X, DATA.task, np.array(["b", "c", "a"])[DATA.task]
MIXED = mo.Tasks(X, np.where(TASK == 0, np.where(DATA.y > 0, 7, 3), DATA.y), SITES)
BINARY, ONE = mo.Tasks(X, (DATA.y > 0) * 1, TASK), mo.Tasks(X[:, :1], DATA.y[:, None])
W, w0, b = mo.Block("W"), mo.Block("w0", shared=True), mo.Block("b", shape=3)
Z = mo.Block("Z", shape=(2, 3))
FIT = mo.squared_loss(DATA, W)
PROBLEMS = {
    "options": mo.Problem(
        mo.quantile_loss(DATA, W, [0.2, 0.5, 0.9], offset=X[:, 0], reduce="task_mean", tasks=[2, 0])
        + mo.epsilon_loss(DATA, W, 0.3, intercept="shared", reduce="mean", tasks=[1])
        + mo.ridge(W)
    ),
    "classes and numbers": mo.Problem(
        mo.logistic_loss(MIXED, W, tasks=["b"])
        + mo.huber_loss(MIXED, W, tasks=["a", "c"], intercept=b)
        + mo.ridge(W)
        + mo.l1(b)
    ),
    "a target seen twice": mo.Problem(
        mo.hinge_loss(BINARY, W, tasks=[0, 1]) + mo.squared_loss(BINARY, W, tasks=[1, 2])
    ),
    "two data sets": mo.Problem(
        FIT + mo.squared_loss(OTHER, W + w0), [mo.predictions(BINARY, w0) <= 1]
    ),
    "indices": mo.Problem(
        FIT
        + mo.l1(W[np.eye(4, 3, dtype=bool)])
        + mo.l1(W[[[0], [2]], [1, 2]])
        + mo.ridge(W[..., np.int64(-1)] - 1)
        + mo.row_sparse(W[None, 3, ::-2])
        + mo.l1(W.sum(axis=-1, keepdims=True) / 3)
    ),
    "constants": mo.Problem(
        FIT
        + mo.l1(sp.eye_array(3, 4, k=1) @ W @ np.ones(3))
        + mo.ridge(np.arange(3) * W - np.ones((4, 1)))
        + mo.inner(np.ones((1, 3)), W[:1])
        + mo.inner([1, 2, 3], W[1]),
        [[np.inf, 0.5, 9] >= W, W[0] >= W[1] - 9, mo.nuclear_ball(W, 50)],
    ),
    "one of each": mo.Problem(
        mo.cox_loss(ONE, W, event=DATA.y[:, None] > 0, offset=X[:, 1]) + mo.quad_form(W, [[2]])
    ),
    "no data": mo.Problem(mo.ridge(Z - X[:2, :3]) + mo.graph_fused(Z, nx.path_graph(3))),
    **convex_sums(),
}


def reloaded(problem, path):
    mo.save_instance(problem, path)
    return mo.load_instance(path)


@pytest.mark.parametrize("suffix", ["npz", "mat", "json"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_function_sees_the_same_numbers(name, suffix, tmp_path):
    problem = PROBLEMS[name]
    again = reloaded(problem, tmp_path / f"instance.{suffix}")
    assert (repr(again), repr(again.constraints)) == (repr(problem), repr(problem.constraints))
    first, second = program_of(problem).form, program_of(again).form
    assert first.shapes == second.shapes
    x = {name: RNG.standard_normal(shape) for name, shape in first.shapes.items()}
    for ours, theirs in zip(first.summands, second.summands, strict=True):
        z = ours.argument(x)
        assert theirs.argument(x) == pytest.approx(z, rel=1e-12, abs=1e-12)
        assert theirs.function.project(z) == pytest.approx(ours.function.project(z), rel=1e-12)
        assert theirs.weight * theirs.function.value(z) == pytest.approx(
            ours.weight * ours.function.value(z), rel=1e-12
        )


@pytest.mark.parametrize("path", sorted(HERE.glob("instances/*.npz")), ids=lambda p: p.stem)
def test_what_a_release_wrote_is_written_again_under_the_same_keys(path, tmp_path):
    mo.save_instance(mo.load_instance(path), tmp_path / "instance.npz")
    with np.load(tmp_path / "instance.npz") as new, np.load(path) as old:
        assert new["mtlopt_instance"] == 2 and set(new) == set(old)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("term2_expression", ["block", "Z", [10**6, 10**6]], "over 50,000,000 entries"),
        ("term2_expression", ["index", ["block", "W"], [[[0]] * 9999, [0] * 9999]], "entries"),
        ("term2_expression", ["eval", "1"], "is no expression"),
        ("term2_expression", ["constant", "constant9", []], "lacks 'constant9'"),
        ("term2_expression", ["@", ["block", "W"], ["block", "W"]], "do not multiply"),
        ("term2_expression", ["predictions", ["block", "W"], 7], "lacks"),
        ("term2_expression", "[" * 100_000, "cannot load"),
        ("term6_relation", "<", "unknown relation"),
        ("term1_tasks", 7, "7"),
        ("term1_offset", np.ones(5), "cannot reshape"),
        ("n_constraints", 9, "there are 8 terms"),
    ],
    ids=range(11),
)
def test_a_damaged_sum_is_refused(key, value, message, tmp_path):
    mo.save_instance(PROBLEMS["constants"], path := tmp_path / "instance.npz")
    np.savez(path, **{**np.load(path), key: json.dumps(value) if type(value) is list else value})
    with pytest.raises(ValueError, match=message):
        mo.load_instance(path)
