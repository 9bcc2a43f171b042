"""`predict=` says which loss predicts; and each block is sized by its own loss."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import mtlopt as mo

RNG = np.random.default_rng(0)
X, TRUTH = RNG.normal(size=(40, 4)), RNG.normal(size=(4, 3))
Y = X @ TRUTH + 0.1 * RNG.normal(size=(40, 3))
DATA, W, V, w0 = mo.Tasks(X, Y), mo.Block("W"), mo.Block("V"), mo.Block("w0", shared=True)
LEFT = mo.Tasks(pd.DataFrame(X[:, :3], columns=list("abc")), Y)
RIGHT = mo.Tasks(pd.DataFrame(X[:, 2:], columns=list("cd")), Y)


def no_loss(data, a=0.1):
    objective = mo.nuclear(data.y - data.X @ W) + a * mo.l1(W)
    return mo.Problem(objective, predict=mo.squared_loss(data, W))


def two_losses(data, a=0.1):
    personal = mo.squared_loss(data, W, intercept=True)
    objective = mo.squared_loss(data, w0, intercept=True) + 2 * personal + a * mo.ridge(W - w0)
    return mo.Problem(objective, predict=personal)


def not_convex(data, a=0.1):
    objective = mo.ridge(data.y - data.X @ W) + mo.mcp(a * mo.l1(W))
    return mo.Problem(objective, predict=mo.squared_loss(data, W))


def in_cvxpy(data, a=0.1):
    U, b = cp.Variable((4, 3), name="W"), cp.Variable((1, 3), name="intercept")
    model = cp.Problem(cp.Minimize(cp.sum_squares(data.y - data.X @ U - b) + a * cp.norm1(U)))
    return mo.from_cvxpy(model, predict=mo.squared_loss(data, W, intercept=True))


def expected(solution):
    b = solution.values.get("intercept of squared_loss(W)", solution.values.get("intercept", 0))
    return X @ solution["W"] + b


@pytest.mark.parametrize("make", [no_loss, two_losses, not_convex, in_cvxpy])
def test_it_predicts_saves_and_tunes(make, tmp_path):
    solution = pickle.loads(pickle.dumps(make(DATA))).solve()
    solution.save(tmp_path / "m.mtl")
    for model in (solution, mo.load(tmp_path / "m.mtl")):
        assert model.predict(X) == pytest.approx(expected(solution))
    assert solution.coefficients().to_numpy()[:4] == pytest.approx(solution["W"])
    assert "4 of 4" in str(solution.summary())

    train, test = np.arange(30), np.arange(30, 40)
    with pytest.warns(UserWarning, match="least value"):
        tuned = mo.tune(make, DATA, {"a": [300, 0.1]}, [(train, test)], scoring="mse", cv_tol=1e-8)
    fold = make(DATA.take(train)).solve(1e-8)
    assert tuned.score == pytest.approx(np.mean((expected(fold) - Y)[test] ** 2), rel=1e-3)


def test_the_link_and_the_classes_are_the_predictors():
    labels = mo.Tasks(X, np.where(Y > 0, "yes", "no"))
    fit = mo.ridge(Y - X @ W)
    solution = mo.Problem(fit, predict=mo.logistic_loss(labels, W)).solve()
    assert (solution.predict(X) == np.where(X @ solution["W"] > 0, "yes", "no")).all()
    solution = mo.Problem(fit, predict=mo.poisson_loss(mo.Tasks(X, abs(Y)), W / 2)).solve()
    assert solution.predict(X) == pytest.approx(np.exp(X @ solution["W"] / 2))


def test_another_loss_borrows_the_intercept_of_the_same_coefficients():
    fit, predict = (kind(DATA, W, intercept=True) for kind in (mo.huber_loss, mo.squared_loss))
    solution = mo.Problem(fit, predict=predict).solve()
    assert solution.predict(X) == pytest.approx(X @ solution["W"] + solution["intercept"])


def test_it_survives_an_ablation():
    def make(data, a=1.0):
        fit = mo.nuclear(data.y - data.X @ (W + V)) + mo.squared_loss(data, w0)
        return mo.Problem(fit + a * mo.l1(W) + mo.ridge(V - w0), predict=mo.huber_loss(data, W + V))

    for names in (["V"], ["l1(W)"], ["squared_loss(w0)"], ["W", "V"]):
        solution = make(DATA).without(*names).solve()
        assert solution.predict(X) == pytest.approx(X @ solution[W + V])
    solution = two_losses(DATA).without("ridge(W - w0)", "squared_loss(w0)").solve()
    assert solution.predict(X) == pytest.approx(expected(solution))
    entrants = {"all": make, "no V": lambda data, a=1.0: make(data, a).without("V")}
    found = mo.compare({name: (each, {}) for name, each in entrants.items()}, DATA, repeats=2)
    assert (found.scores[list(entrants)].to_numpy() < 0.5).all()


def views(first=LEFT, second=RIGHT, predict=1):
    losses = mo.squared_loss(first, W), mo.squared_loss(second, V)
    agreement = mo.ridge(mo.predictions(first, W) - mo.predictions(second, V))
    return mo.Problem(sum(losses) + agreement + mo.ridge(V - w0), predict=losses[predict])


@pytest.mark.parametrize("make", [lambda: no_loss(DATA), lambda: two_losses(DATA), views])
@pytest.mark.parametrize("suffix", [".npz", ".mat", ".json"])
def test_it_is_exported(make, suffix, tmp_path):
    mo.save_instance(problem := make(), tmp_path / f"p{suffix}")
    before, after = problem.solve(1e-10), mo.load_instance(tmp_path / f"p{suffix}").solve(1e-10)
    rows = X[:, -len(before.model.weights) :]
    assert after.predict(rows) == pytest.approx(before.predict(rows), abs=1e-4)


@pytest.mark.parametrize("make", [lambda: no_loss(DATA), views])
def test_it_is_verified_and_rechecked(make, tmp_path):
    solution = (problem := make()).solve()
    solution.save_certificate(tmp_path / "c.cert")
    assert mo.recheck(tmp_path / "c.cert").gap < 2e-6
    blocks = {name: x for name, x in solution.values.items() if name != "support"}
    assert mo.verify(problem, blocks)
    assert not mo.verify(problem, {name: 0.9 * x for name, x in blocks.items()})


@pytest.mark.parametrize(("first", "second"), [(LEFT, RIGHT), (RIGHT, LEFT)])
def test_each_view_sizes_its_own_blocks(first, second):
    solution = views(first, second).solve(1e-9)
    A, B = first.X, second.X
    U, Z, z = (
        cp.Variable((A.shape[1], 3)),
        cp.Variable((B.shape[1], 3)),
        cp.Variable((B.shape[1], 1)),
    )
    cost = sum(map(cp.sum_squares, (A @ U - Y, B @ Z - Y, A @ U - B @ Z, Z - z)))
    assert solution.objective == pytest.approx(cp.Problem(cp.Minimize(cost)).solve("CLARABEL"))
    assert solution.status == "optimal" and solution.method != "reference"
    assert tuple(solution.coefficients().index) == second.feature_names
    assert solution[V - w0] == pytest.approx(Z.value - z.value, abs=1e-4)


def test_stacked_views_predict_together_and_tune(tmp_path):
    def make(data, a=1.0):
        first, second = (mo.Tasks(part, data.y) for part in (data.X[:, :3], data.X[:, 3:]))
        agreement = mo.ridge(mo.predictions(first, W) - mo.predictions(second, V))
        objective = mo.squared_loss(first, W) + mo.squared_loss(second, V) + a * agreement
        return mo.Problem(objective, predict=mo.squared_loss(data, mo.vstack([W, V]) / 2))

    solution = mo.tune(make, DATA, {"a": 1.0}, cv=2).solution
    assert solution.predict(X) == pytest.approx(X @ np.vstack([solution["W"], solution["V"]]) / 2)
    mo.save_instance(make(DATA), tmp_path / "p.npz")
    again = mo.load_instance(tmp_path / "p.npz").solve()
    assert again.predict(X) == pytest.approx(make(DATA).solve().predict(X))


def test_labels_meet_the_features_of_their_own_view():
    target = pd.DataFrame([[1.0] * 3, [2.0] * 3], index=["d", "c"])
    losses = mo.squared_loss(LEFT, W) + mo.squared_loss(RIGHT, V)
    assert mo.Problem(losses, [target == V]).solve()["V"][:, 0] == pytest.approx([2, 1])


@pytest.mark.parametrize(
    ("objective", "predict", "message"),
    [
        (mo.squared_loss(DATA, W), mo.squared_loss(DATA, V), "uses 'V', but .* blocks are 'W'"),
        (mo.squared_loss(DATA, W), mo.squared_loss(LEFT, W), r"predict=.* have 3 and 4"),
        (
            mo.ridge(mo.Block("W", shape=(4, 2))),
            mo.squared_loss(DATA, W),
            r"needs W of shape \(4, 3\).* has shape \(4, 2\)",
        ),
        (mo.squared_loss(DATA, W), mo.squared_loss(DATA, W, intercept=True), "no loss .* fits"),
        (mo.huber_loss(DATA, W, intercept=True), mo.squared_loss(DATA, W), "has no intercept"),
        (
            mo.huber_loss(DATA, W, intercept=True) + mo.epsilon_loss(DATA, W, intercept=True),
            mo.squared_loss(DATA, W, intercept=True),
            "each fit their own",
        ),
        (mo.squared_loss(DATA, W), W, "takes one loss"),
        (mo.squared_loss(LEFT, W) + mo.huber_loss(RIGHT, W), None, "W is in both"),
        (
            mo.squared_loss(LEFT, W) + mo.squared_loss(RIGHT, V) + mo.ridge(W - V),
            None,
            "V and W are added together, but have 2 and 3",
        ),
    ],
)
def test_mistakes_are_named(objective, predict, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mo.Problem(objective, predict=predict)


def test_cvxpy_variables_are_matched_by_name_and_shape():
    w = cp.Variable(4, name="w0")
    model = cp.Problem(cp.Minimize(cp.sum_squares(X @ w - Y[:, 0])))
    solution = mo.from_cvxpy(model, predict=mo.squared_loss(DATA, w0)).solve()
    assert solution.predict(X)[:, 2] == pytest.approx(X @ solution["w0"])
    for predict, message in [
        (mo.squared_loss(DATA, W), "no such variable: its variables are 'w0'"),
        (mo.squared_loss(DATA, mo.Block("w0")), r"needs w0 of shape \(4, 3\)"),
        (mo.squared_loss(DATA, w0, intercept=True), "no variable is named 'intercept'"),
    ]:
        with pytest.raises(ValueError, match=message):
            mo.from_cvxpy(model, predict=predict)


def test_a_cvxpy_models_intercept_is_not_dropped():
    with pytest.raises(ValueError, match="has no intercept, but the model fits"):
        mo.from_cvxpy(in_cvxpy(DATA).to_cvxpy(), predict=mo.squared_loss(DATA, W))
