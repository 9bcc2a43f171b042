"""`mtlopt solve` with no options is a sound model of a raw file, and saves the whole of it."""

import io
import shlex
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import mtlopt as mo
from mtlopt import formulations as F
from tests.cli.lines import CLASSES, SCORES


def predictions(run, line):
    return pd.DataFrame(run(f"predict {line} --json").json)


@pytest.mark.parametrize(
    "model",
    [
        "trace_norm",
        "lasso --loss huber",
        "mean_regularized --loss epsilon",
        "tsk --rules 2",
        "kernel_machine --kernel rbf",
        "kernel_machine --loss epsilon",
    ],
)
def test_no_unit_or_origin_changes_a_bare_fit(run, trial, model):
    found = []
    for scale, shift in ((1, 0), (1000, 5e4)):
        table = trial.assign(dose=trial.dose / scale - shift, score=scale * trial.score + shift)
        table.to_csv("trial.csv", index=False)
        assert run(f"solve {model} {SCORES} --tol 1e-8 -o m").code == 0
        found.append((predictions(run, "m trial.csv").prediction - shift) / scale)
    assert_allclose(*found, atol=0.02)
    assert metrics.r2_score(trial.score, found[0]) > 0.8


@pytest.mark.parametrize("model", ["trace_norm", "kernel_machine", "multi_task_lasso --cv 2"])
def test_a_targets_unit_changes_only_its_own_predictions(run, trial, model):
    found = []
    for unit in (1, 1e4):
        trial.assign(pulse=unit * (trial.age + trial.dose)).to_csv("two.csv", index=False)
        line = f"solve {model} two.csv --target score --target pulse --ignore outcome -o m --json"
        assert run(line).json["standardized"] == ["features", "targets"]
        found.append(predictions(run, "m two.csv") / [1, unit])
    assert_allclose(*found, atol=0.02)
    assert metrics.r2_score(trial.score, found[1].score) > 0.8


def test_the_printed_weights_give_the_same_model_again(run):
    line = "solve lasso trial.csv --target score --target age --features dose --json"
    first = run(line).json
    again = run(f"{line} --alpha {first['weights']['alpha']} --standardize-targets").json
    assert again["objective"] == pytest.approx(first["objective"], rel=2e-6)


def test_without_an_intercept_the_model_passes_through_the_origin(run):
    run("solve lasso trial.csv --target score --features dose --no-intercept -o m")
    assert mo.load("m").predict([[0.0]]) == 0


def test_verify_and_export_state_the_papers_objective(run):
    line = f"trace_norm {SCORES} --alpha 9"
    data = mo.read("trial.csv", "score", "site", ignore="outcome")
    optimum = pytest.approx(F.trace_norm(data, 9).solve().objective, rel=2e-6)
    run(f"export {line} -o p.npz")
    assert run(f"verify {line} --json").json["objective"] == optimum
    assert mo.load_instance("p.npz").solve().objective == optimum


@pytest.mark.parametrize("loss", ["logistic", "hinge", "poisson"])
@pytest.mark.parametrize(("option", "kind"), [("", "shrunk"), ("--no-shared-part", "penalized")])
def test_a_task_that_never_sees_the_event_borrows_its_level(run, trial, loss, option, kind):
    event = (trial.score > 41) & (trial.site != "east")
    trial.assign(event=1 * event).to_csv("a.csv", index=False)
    line = f"solve mean_regularized a.csv --target event --task site --features dose --loss {loss}"
    printed = run(f"{line} {option} -o m --json").json
    assert (printed["status"], printed["intercept"]) == ("optimal", kind)
    model = mo.load("m")
    assert model.coefficients().index.tolist() == ["dose", "intercept"]
    east, north, new = (
        model.decision_function([[5.0]], x, "average") for x in ("east", "north", 7)
    )
    assert east < new and east < north
    if loss == "poisson" and option:  # a free shared level makes the totals agree
        assert model.predict(trial).sum() == pytest.approx(event.sum(), rel=1e-2)
    assert run("show m").code == run(f"{line} --ridge 1 --cv 2").code == 0


def test_probabilities_are_logistic_regressions(run, trial):
    line = "trial.csv --target outcome --features dose"
    run(f"solve lasso {line} --loss logistic --alpha 0 --tol 1e-10 -o m")
    theirs = LogisticRegression(C=1e12, tol=1e-10).fit(trial[["dose"]], trial.outcome)
    written = predictions(run, "m trial.csv --probabilities")
    chances = written[["probability=ill", "probability=well"]]
    assert_allclose(chances, theirs.predict_proba(trial[["dose"]]), atol=1e-4)
    assert run(f"solve lasso {line} --loss logistic --cv 2 --json").json["cv"]["score"] == "loss"
    run(f"solve rmtl {CLASSES} -o m")
    assert "no probabilities" in run("predict m trial.csv --probabilities").err
    assert "no intervals" in run("predict m trial.csv --interval 0.9").err


def test_each_label_gets_its_probability(run, trial):
    trial.assign(old=1 * (trial.age > 40), well=1 * (trial.score > 41)).to_csv("a.csv", index=False)
    run("solve lasso a.csv --target old --target well --features dose --loss logistic -o m")
    written = predictions(run, "m a.csv --probabilities")
    assert list(written) == ["old", "old probability=1", "well", "well probability=1"]
    scores = mo.load("m").decision_function(trial, "well")
    assert_allclose(written["well probability=1"], expit(scores))


@pytest.fixture
def claims(trial):
    rng = np.random.default_rng(1)
    table = trial[["site", "dose"]].assign(years=np.r_[0, rng.uniform(0.1, 30, 59)])
    table["n"] = rng.poisson(table.years * np.exp(0.3 * table.dose - 2))
    table.to_csv("claims.csv", index=False)
    return table


def test_counts_over_an_exposure(run, claims):
    line = "solve lasso claims.csv --target n --ignore site --loss poisson --exposure years"
    run(f"{line} --alpha 0 --tol 1e-10 -o m")
    seen = claims[1:]
    theirs = PoissonRegressor(alpha=0, tol=1e-10)
    theirs.fit(seen[["dose"]], seen.n / seen.years, sample_weight=seen.years)
    rates = theirs.predict(claims[["dose"]])
    assert_allclose(predictions(run, "m claims.csv").prediction, rates * claims.years, rtol=1e-3)
    deviance = metrics.mean_poisson_deviance(seen.n, rates[1:] * seen.years) * 59 / 60
    scored = run("score m claims.csv --json").json["overall"]
    assert scored["deviance"] == pytest.approx(deviance, rel=1e-3)
    claims.rename(columns={"years": "span"}).to_csv("new.csv", index=False)
    assert run("score m new.csv --exposure span --json").json["overall"] == scored
    assert run("score m new.csv").code == run("predict m new.csv --exposure days").code == 2
    bare = run("predict m new.csv --json")
    assert "rates" in bare.err and bare.json["prediction"] == pytest.approx(rates, rel=1e-3)
    assert run(f"{line} --cv 2").code == 0
    assert "goes with --loss poisson" in run(line.replace("poisson", "huber")).err


@pytest.mark.parametrize(("years", "reason"), [(0, "its count is not"), (-1, "must be a number")])
def test_an_impossible_exposure_names_its_line(run, claims, years, reason):
    claims.loc[4, ["years", "n"]] = years, 3
    claims.to_csv("claims.csv", index=False)
    err = run("solve lasso claims.csv --target n --task site --loss poisson --exposure years").err
    assert f"is {years} at claims.csv, line 6, but {reason}" in err


def test_months_are_chained_in_the_order_given(run, trial):
    months = {"east": "Jan", "north": "Feb", "south": "Mar"}
    trial.replace(months).to_csv("trial.csv", index=False)
    line = f"solve temporal {SCORES} --alpha 500 --json"
    assert "list them with --order" in run(line).err
    assert "each of the tasks" in run(f"{line} --order Jan,Feb").err
    named = run(f"{line} --order Jan,Feb,Mar").json["objective"]
    trial.replace({"east": "1", "north": "2", "south": "3"}).to_csv("trial.csv", index=False)
    assert named == pytest.approx(run(line).json["objective"], rel=2e-6)


@pytest.mark.parametrize(
    ("option", "text"), [("graph", "East north\nnorth south\n"), ("tree", "((East,north),south);")]
)
def test_a_misspelt_node_is_no_new_task(run, option, text):
    Path("g.txt").write_text(text)
    line = f"solve {option}_regularized {SCORES} --{option} g.txt"
    assert "'East' is no task, but differs from the task 'east'" in run(line).err
    Path("g.txt").write_text(
        "((east,north,aest),south);" if option == "tree" else text.lower() + "aest east"
    )
    assert "warning: the tasks 'aest' are in the" in run(line).err


@pytest.mark.parametrize(
    ("options", "write"),
    [
        ("--decimal ,", {"sep": ";", "decimal": ","}),
        ("--encoding utf-16 --separator :", {"sep": ":", "encoding": "utf-16"}),
        ("--no-header", {"header": False}),
    ],
)
def test_a_model_reads_later_files_as_its_own_was_read(run, trial, options, write):
    trial[["dose", "age", "score"]].to_csv("a.csv", index=False, **write)
    trial[["dose", "age", "score"]][::2].to_csv("b.csv", index=False, **write)
    run(f"solve lasso a.csv --target -1 {options} -o m")
    expected = mo.load("m").predict(trial[["dose", "age"]][::2].to_numpy())
    scored = run("score m b.csv --json").json["overall"]
    assert scored["r2"] == pytest.approx(metrics.r2_score(trial.score[::2], expected))


def test_a_model_remembers_where_its_indices_start(run):
    X = np.random.default_rng(0).normal(size=(30, 3))
    dump_svmlight_file(X, X @ [4, 1, -2], "a.svm", zero_based=True)
    dump_svmlight_file(X * [0, 1, 1], X @ [0, 1, -2], "b.svm", zero_based=True)
    dump_svmlight_file(X, X @ [4, 1, -2], "c.svm", zero_based=False)
    run("solve lasso a.svm --zero-based --alpha 1e-6 -o m")
    for file in ("b.svm", "c.svm --no-zero-based"):
        assert run(f"score m {file} --json").json["overall"]["r2"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "line",
    [
        f"verify graph_regularized {SCORES} --graph g.xml --junit g.xml",
        f"verify tree_regularized {SCORES} --tree tree.json --report tree.json",
        f"export graph_regularized {SCORES} --graph tree.json -o tree.json",
        "verify lasso songs.arff --junit songs.xml",
        "solve lasso songs.arff -o songs.xml",
        "solve lasso parts --target score -o parts/site=east/0.parquet",
        f"solve lasso {SCORES} -o link.csv",
        "select trial.csv --target outcome -k 1 -o ./parts/../trial.csv",
        "predict m trial.csv --tree sites.nwk -o sites.nwk",
        "show m --coefficients w.png --plot w.png",
    ],
)
def test_no_output_replaces_an_input_or_another_output(run, trial, line):
    nx.write_graphml(nx.path_graph(["east", "north", "south"]), "g.xml")
    Path("tree.json").write_text(Path("sites.nwk").read_text())
    Path("songs.arff").write_text("@attribute x real\n@attribute a {0,1}\n@data\n1,0\n2,1\n")
    Path("songs.xml").write_text('<labels><label name="a"/></labels>')
    Path("parts/site=east").mkdir(parents=True)
    trial.to_parquet("parts/site=east/0.parquet")
    Path("link.csv").hardlink_to("trial.csv")
    Path("m").touch()
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    code, _, err = run(line)
    assert code == 2 and ("also an input" in err or "two outputs" in err)
    assert {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()} == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.skipif(sys.platform == "win32", reason="no file there can have such a name")
def test_no_command_sends_a_names_escape_to_the_terminal(run, trial, monkeypatch):
    mark = "\x1b]0;x\x07\x9b2J"
    table = trial.replace({"east": f"east{mark}", "well": f"well{mark}", "drug": f"drug{mark}"})
    table.rename(columns={"dose": f"dose{mark}"}).to_csv("trial.csv", index=False)
    assert run(f"export lasso {SCORES} --alpha 1 -o p.npz").err == ""
    Path(f"suite{mark}/answers").mkdir(parents=True)
    Path("p.npz").rename(f"suite{mark}/p{mark}.npz")
    for line in (
        f"solve lasso {CLASSES} --loss logistic -o m{mark}",
        f"predict m{mark} trial.csv --probabilities",
        f"predict m{mark} trial.csv --json",
        f"predict m{mark} trial.csv --as-task west{mark}",
        f"score m{mark} trial.csv",
        f"show m{mark}",
        "select trial.csv --target outcome --ignore score -k 3",
        f"verify suite{mark}",
    ):
        monkeypatch.setattr(sys, "stdout", screen := Terminal())
        err = run(shlex.join(line.split(" "))).err
        shown = screen.getvalue() + err
        assert "]0;x" in shown and not any(x in shown for x in ("\x1b]", "\x07", "\x9b")), line
    run(shlex.join(["predict", f"m{mark}", "trial.csv", "-o", "out.csv"]))
    assert f"east{mark}" in set(pd.read_csv("out.csv").task)


@pytest.mark.parametrize(
    "line",
    [SCORES, f"{CLASSES} --loss logistic", "claims.csv --target n --task site --loss poisson"],
)
def test_a_saved_models_intervals_are_the_problems(run, claims, trial, line):
    file, loss = line.split()[0], line.partition("--loss ")[2] or "squared"
    rows, offset, target = trial, None, line.split()[2]
    if loss == "poisson":
        (rows := claims[1:]).to_csv(file, index=False)
        line, offset = f"{line} --exposure years", np.log(rows.years)
    run(f"solve random_effects {line} --features dose --no-standardize -o m")
    data = mo.Tasks(rows[["dose"]], rows[target], rows.site)
    problem = F.random_effects(data, loss=loss, offset=offset)
    bounds = ["lower=well", "upper=well"] if loss == "logistic" else ["lower", "upper"]
    for options, task in (("", rows.site), ("--as-task west --unknown average", "west")):
        expected = problem.prediction_intervals(rows, task, 0.8, unknown="average", offset=offset)
        written = predictions(run, f"m {file} --interval 0.8 {options}")
        assert_allclose(written[bounds], expected, rtol=1e-6)
    assert "between 0 and 1" in run(f"predict m {file} --interval 90").err


def test_no_exposure_means_no_count(run, claims):
    line = "claims.csv --target n --task site --loss poisson --exposure years"
    run(f"solve random_effects {line} -o m")
    written = predictions(run, "m claims.csv --interval 0.9")
    assert written.loc[0, ["prediction", "lower", "upper"]].tolist() == [0, 0, 0]
    assert claims.n.between(written.lower, written.upper).mean() > 0.8


def test_a_file_without_its_target_cannot_be_scored(run, trial):
    run(f"solve lasso {SCORES} -o m")
    trial.drop(columns="score").to_csv("new.csv", index=False)
    assert "target names the column 'score'" in run("score m new.csv").err


@pytest.mark.parametrize("model", ["random_effects", "trace_norm", "kernel_machine"])
def test_an_exposures_unit_changes_no_count_of_several_targets(run, claims, model):
    line = "a.csv --target n --target m --features dose --loss poisson --exposure years --tol 1e-9"
    found = []
    for unit in (1, 365):
        claims.assign(m=claims.n // 3, years=unit * claims.years).to_csv("a.csv", index=False)
        assert run(f"solve {model} {line} -o m").code == 0
        found.append(predictions(run, "m a.csv"))
    assert_allclose(*found, rtol=1e-2)
    assert found[0].sum().sum() == pytest.approx(claims.n.sum() + (claims.n // 3).sum(), rel=0.05)
