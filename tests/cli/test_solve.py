import shlex
from pathlib import Path

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.formulations.registry import catalogue
from tests.cli.lines import CLASSES, SCORES

SELECTIONS = dict.fromkeys(["cip", "cip_criterion"], "trial.csv --target site -k 2")
BALLS = {
    "meb": "trial.csv --features dose --features age",
    "ccmeb": "trial.csv --target dose --features age --features score",
}
COUPLINGS = {
    "graph_regularized": "--graph sites.txt",
    "temporal": "--order north,east,south",
    "fused_temporal": "--order north,east,south",
    "tree_guided": "--tree sites.nwk",
    "tree_regularized": "--tree sites.nwk",
}
MACHINES = ["frmtl", "rmtl"]
REGRESSIONS = sorted(catalogue().keys() - {*SELECTIONS, *BALLS, *MACHINES})


def scores():
    return mo.read("trial.csv", "score", "site", ignore="outcome")


def one_hot(trial):
    return pd.get_dummies(trial[["site", "dose", "age", "arm"]], columns=["arm"], dtype=float)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_every_regression_fits_well_with_no_weights_given(run, trial, name):
    options = COUPLINGS.get(name, "")
    assert run(f"solve {name} {SCORES} {options} -o m --json").json["status"] == "optimal"
    predicted = run("predict m trial.csv --json").json["prediction"]
    assert np.mean((predicted - trial.score) ** 2) < 0.25 * trial.score.var()


@pytest.mark.parametrize("name", MACHINES)
def test_the_machines_predict_the_users_labels(run, trial, name):
    run(f"solve {name} {CLASSES} --standardize --kernel rbf --tree sites.nwk -o m")
    assert np.mean(run("predict m trial.csv --json").json["prediction"] == trial.outcome) > 0.85


@pytest.mark.parametrize("name", BALLS)
def test_a_ball_holds_its_points_however_the_columns_are_ordered(run, trial, name):
    run(f"solve {name} {BALLS[name]} --standardize -o m")
    trial.iloc[:, ::-1].to_csv("turned.csv", index=False)
    pd.DataFrame({"age": [500], "dose": [5], "score": [40]}).to_csv("far.csv", index=False)
    assert set(run("predict m turned.csv --json").json["prediction"]) == {1}
    assert run("predict m far.csv --json").json["prediction"] == [-1]


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_selection_names_its_features(run, name):
    data = mo.read("trial.csv", "site")
    support = getattr(F, name)(data.X, data.y, 2).solve().support
    chosen = run(f"solve {name} {SELECTIONS[name]} --json").json["chosen"]
    assert chosen == [data.feature_names[j] for j in support]


@pytest.mark.parametrize(
    ("line", "pose"),
    [
        ("low_rank_row_sparse --alpha 9 --beta 7", lambda d: F.low_rank_row_sparse(d, 9, 7)),
        ("trace_norm --alpha 9 --standardize", lambda d: F.trace_norm(d.standardized(), 9)),
        ("lasso --alpha 9 --loss huber", lambda d: F.lasso(d, 9, loss="huber")),
        ("tsk --rules 2 --alpha 9 --beta 7", lambda d: F.tsk(d, 2, 9, 7)),
        (
            "graph_regularized --graph sites.txt --alpha 900 --ridge 1",
            lambda d: F.graph_regularized(d, nx.path_graph(d.names), 900, ridge=1),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::mtlopt.errors.InterceptWarning")
def test_the_objective_is_the_librarys(run, line, pose):
    bare = "--no-intercept" + " --no-standardize" * ("--standardize" not in line)
    objective = run(f"solve {line} {SCORES} {bare} --json").json["objective"]
    assert objective == pytest.approx(pose(scores()).solve().objective, rel=2e-6)


def test_without_a_penalty_each_task_is_least_squares_in_raw_units(run, trial):
    columns = "--features dose --features age"
    run(f"solve lasso {SCORES} {columns} --alpha 0 --standardize --intercept --tol 1e-12 -o m")
    predicted = np.array(run("predict m trial.csv --json").json["prediction"])
    for _, rows in trial.groupby("site"):
        X = rows[["dose", "age"]]
        assert_allclose(predicted[rows.index], LinearRegression().fit(X, rows.score).predict(X))


def test_a_task_that_only_the_graph_names_is_predicted_at_the_right_level(run, trial):
    Path("more.txt").write_text("east north\nnorth south\nsouth west\n")
    run(f"solve graph_regularized {SCORES} --graph more.txt --standardize --intercept -o m")
    predicted = run("predict m trial.csv --as-task west --json").json["prediction"]
    assert np.mean((predicted - trial.score) ** 2) < 0.5 * trial.score.var()


def test_cross_validation_reports_the_held_out_error_and_keeps_a_given_weight(run, trial):
    line = f"solve low_rank_row_sparse {SCORES} --standardize --intercept --beta 40 --cv 3 --json"
    result = run(line).json
    assert result["weights"]["beta"] == 40
    X, folds = one_hot(trial), E.TaskKFold(3, task="site")

    def error(alpha):
        model = E.LowRankRowSparseRegressor(alpha, 40, task="site")
        scoring = "neg_mean_squared_error"
        return -cross_val_score(model, X, trial.score, cv=folds, scoring=scoring).mean()

    alpha = result["weights"]["alpha"]
    assert result["cv"]["value"] == pytest.approx(error(alpha), rel=1e-2)
    assert error(alpha) < min(error(alpha / 10), error(alpha * 10))


def test_cross_validation_by_auc_is_the_same_over_several_jobs(run, trial):
    line = f"solve frmtl {CLASSES} --standardize --lam 2 --cv 3 --score auc --json"
    # Threads, since starting processes would take longer than all the other tests here.
    with joblib.parallel_config("threading"):
        serial, spread = run(line).json, run(f"{line} --jobs 2").json
    assert (serial["weights"], serial["cv"]) == (spread["weights"], spread["cv"])
    model = E.FrMTLClassifier(**serial["weights"], kernel="linear", task="site")
    auc = E.make_task_scorer(roc_auc_score, "site", response_method="decision_function")
    folds = E.TaskKFold(3, task="site")
    expected = cross_val_score(model, one_hot(trial), trial.outcome, cv=folds, scoring=auc)
    assert serial["cv"]["value"] == pytest.approx(expected.mean())


@pytest.mark.filterwarnings("always::mtlopt.errors.LimitWarning")
def test_a_limit_warns_saves_and_exits_with_3(run):
    code, _, err = run(f"solve trace_norm {SCORES} --time-limit 1e-9 -o m")
    assert (code, err.count("\n")) == (3, 2) and err.startswith("warning: ")
    assert mo.load("m").schema.names == ("east", "north", "south")


def test_a_point_set_has_its_published_radius(run, data_folder):
    file = shlex.quote(str(data_folder / "miniball/cube_10.data"))
    assert run(f"solve meb {file} --json").json["radius"] ** 2 == pytest.approx(2.5)


def test_a_multi_label_model_predicts_another_file(run, data_folder):
    train, test = (data_folder / f"emotions/emotions-{part}.arff" for part in ("train", "test"))
    run(f"solve frmtl {shlex.quote(str(train))} --standardize --kernel rbf -o m")
    predicted = pd.DataFrame(run(f"predict m {shlex.quote(str(test))} --json").json)
    truth = mo.read(test)
    assert tuple(predicted) == truth.names
    assert np.mean(predicted.to_numpy() != truth.y) < 0.7 * truth.y.mean()


@pytest.mark.parametrize(
    "model", ["graph_regularized --graph sites.txt --ridge 1", "tsk --rules 2 --beta 1"]
)
def test_an_arff_rows_weight_counts_as_repeats(run, trial, tmp_path, model):
    header = "@attribute site string\n@attribute dose real\n@attribute score real\n@data\n"
    rows = trial[["site", "dose", "score"]].to_csv(header=False, index=False).splitlines()
    (tmp_path / "weighted.arff").write_text(header + "\n".join([*rows[1:], rows[0] + ",{4}"]))
    (tmp_path / "repeated.arff").write_text(header + "\n".join(rows + 3 * rows[:1]))
    line = f"solve {model} {{}}.arff --target score --task site --alpha 2 --json"
    weighted, repeated = (run(line.format(x)).json["objective"] for x in ("weighted", "repeated"))
    assert weighted == pytest.approx(repeated, rel=2e-6)  # each is within the default gap
    assert "cannot weigh rows" in run("select weighted.arff --target site -k 1").err
