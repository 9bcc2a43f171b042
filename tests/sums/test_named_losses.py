"""Losses by name, in the formulations, the estimators and the command line."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks
from mtlopt.estimators import MultiTaskRegressor

DATA, W = related_tasks(3, 20, 4), mo.Block("W")
X, TASK = DATA.X, DATA.task
COUNTS = mo.Tasks(X, np.random.default_rng(0).poisson(np.exp(DATA.y / 4)), TASK)
CASES = {
    "huber": (DATA, {"delta": 0.3}),
    "epsilon": (DATA, {"epsilon": 0.7}),
    "quantile": (DATA, {"tau": [0.2, 0.5, 0.9]}),
    "poisson": (COUNTS, {}),
    "multinomial": (mo.Tasks(X, np.eye(3)[X[:, :3].argmax(axis=1)]), {}),
    "cox": (COUNTS, {"event": X[:, 0] > -1}),
}
NEW_LOSS = """
import numpy as np

from mtlopt.language.loss import Loss


class expectile_loss(Loss):
    def __init__(self, data, block, tau=0.5, **options):
        super().__init__(data, block, **options)
        self.tau = tau

    def value(self, f, y):
        return np.where(y > f, self.tau, 1 - self.tau) * (f - y) ** 2

    def gradient(self, f, y):
        return 2 * np.where(y > f, self.tau, 1 - self.tau) * (f - y)

    def conjugate(self, u, y):
        return u * y + u**2 / (4 * np.where(u < 0, self.tau, 1 - self.tau))
"""
# With no features to speak of, each fit is the targets' 0.8-expectile, which is 4.
USES = """
import json, subprocess, sys
import numpy as np
import mtlopt as mo
from mtlopt.estimators import KernelRegressor, MultiTaskRegressor

X, y, loss = np.zeros((2, 1)), np.array([0.0, 5.0]), {"loss": "expectile", "tau": 0.8}
lasso = mo.formulations.lasso(mo.Tasks(X, y), intercept=True, **loss)
mo.save_instance(lasso, "instance.npz")
solutions = [problem.solve(1e-9) for problem in (lasso, mo.load_instance("instance.npz"))]
assert all(solution.status == "optimal" for solution in solutions)
fits = [*solutions, *(kind(**loss).fit(X, y) for kind in (MultiTaskRegressor, KernelRegressor))]
assert np.allclose([np.ravel(fit.predict(X)) for fit in fits], 4, atol=1e-2)

np.savetxt("rows.csv", np.c_[X, y], delimiter=",", header="x,y", comments="")
words = "-m mtlopt solve lasso rows.csv --target y --intercept --loss expectile --tau 0.8 --json"
print(json.loads(subprocess.check_output([sys.executable, *words.split()]))["objective"])
"""


@pytest.mark.parametrize("name", CASES)
def test_a_formulation_takes_a_loss_and_its_parameters(name, tmp_path):
    data, parameters = CASES[name]
    named = F.multi_task_lasso(data, 2, loss=name, intercept=True, **parameters)
    loss = getattr(mo, f"{name}_loss")(data, W, intercept=True, **parameters)
    mo.save_instance(named, tmp_path / "instance.mat")
    point = {"W": X[:4, :3], "intercept": X[5, :3]}
    expected = mo.Problem(loss + 2 * mo.row_sparse(W)).value(point)
    for problem in (named, mo.load_instance(tmp_path / "instance.mat")):
        assert problem.value(point) == pytest.approx(expected, rel=1e-12)
    mo.save_instance(named, tmp_path / "instance.json")
    assert json.loads((tmp_path / "instance.json").read_text())["mtlopt_instance"] == 2


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("build", [F.multi_task_lasso, F.mean_regularized])
def test_default_weights_shrink_without_flattening(name, build):
    data, parameters = CASES[name]
    solution = build(data, loss=name, intercept=True, **parameters).solve()
    null = F.lasso(data, 1e6, loss=name, intercept=True, **parameters).solve()
    loss, *penalties = solution.terms.values()
    assert solution.status == "optimal"
    assert 0.005 < sum(penalties) / (null.objective - loss) < 0.5


@pytest.mark.parametrize("build", [F.multi_task_lasso, F.mean_regularized])
def test_default_weights_follow_the_units_of_y(build):
    small, large = (
        build(mo.Tasks(X, unit * DATA.y, TASK), loss="quantile", tau=0.8).solve()
        for unit in (1, 1e4)
    )
    assert large.objective == pytest.approx(1e4 * small.objective, rel=2e-6)


def test_a_parameter_of_another_loss_or_of_none_is_refused():
    with pytest.raises(ValueError, match="tau is for loss='quantile', but the loss is 'huber'"):
        F.lasso(DATA, loss="huber", tau=0.3)
    with pytest.raises(TypeError, match="alhpa"):
        F.lasso(DATA, alhpa=0.3)


@pytest.mark.parametrize("intercept", [True, "penalized"])
def test_a_poisson_regressor_predicts_means(intercept):
    model = MultiTaskRegressor(loss="poisson", fit_intercept=intercept).fit(X, COUNTS.y)
    assert model.predict(X) == pytest.approx(np.exp(X @ model.coef_[0] + model.intercept_))
    assert model.predict(X).mean() == pytest.approx(COUNTS.y.mean(), rel=0.02)


def test_a_quantile_regressor_leaves_its_share_below():
    model = MultiTaskRegressor(loss="quantile", tau=0.8).fit(X, DATA.y)
    assert np.mean(DATA.y < model.predict(X)) == pytest.approx(0.8, abs=5 / len(X))


def test_a_new_loss_costs_one_file_and_its_export_line(tmp_path, monkeypatch):
    package = Path(shutil.copytree(Path(mo.__file__).parent, tmp_path / "mtlopt"))
    (package / "language" / "expectile.py").write_text(NEW_LOSS)
    with (package / "__init__.pyi").open("a") as exports:
        exports.write("from .language.expectile import expectile_loss as expectile_loss\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    printed = subprocess.check_output([sys.executable, "-c", USES], cwd=tmp_path)
    assert float(printed) == pytest.approx(0.2 * 4**2 + 0.8 * 1**2, rel=1e-6)
