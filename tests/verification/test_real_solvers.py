"""Recorded answers of other packages, each with the truth about its solver (model-labelled)."""

import json
import re
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F

TABLES = [Path(__file__).parents[2] / page for page in ("docs/verifying.md", "solvers/peers.md")]
#: A word of the cause that is true of each solver that is right for another problem.
CAUSES = {
    "glmnet_gaussian_enet": "weight of ridge(W)",
    "glmnet_mgaussian_standardize": "standardised columns",
    "malsar_Least_RMTL": "weight of nuclear(V) and column_sparse(E)",
    "skfeature_ls_l21": "weight of row_sparse(W)",
    "sklearn_LinearSVC": "penalised intercept",
}
#: Each solver's rows in the manual's tables, by how they begin, and its arguments.
CALLS = {
    "sklearn_MultiTaskLasso": (["MultiTaskLasso"], {"a": 0.05}),
    "sklearn_MultiTaskElasticNet": (["MultiTaskElasticNet"], {"a": 0.05, "r": 0.5}),
    "malsar_Least_Lasso": (["Least_Lasso"], {"rho1": 10}),
    "malsar_Least_L21": (["Least_L21"], {"rho1": 20}),
    "malsar_Least_Trace": (["Least_Trace"], {"rho1": 20}),
    "malsar_Least_Lasso_rhoL2": (["Least_Lasso", "opts.rho_L2"], {"rho1": 15, "rho_L2": 3}),
    "malsar_Least_L21_rhoL2": (["Least_L21", "opts.rho_L2"], {"rho1": 15, "rho_L2": 3}),
    "malsar_Least_Trace_rhoL2": (["Least_Trace", "opts.rho_L2"], {"rho1": 15, "rho_L2": 3}),
    "malsar_Least_Dirty": (["Least_Dirty"], {"lambda1": 60, "lambda2": 20}),
    "malsar_Least_rMTFL": (["Least_rMTFL"], {"lambda1": 30, "lambda2": 35}),
    "malsar_Least_RMTL": (["Least_RMTL"], {"rho1": 30, "rho2": 25}),
    "malsar_Least_SparseTrace": (["Least_SparseTrace"], {"gamma": 20, "tau": 4}),
    "malsar_Least_CMTL": (["Least_CMTL"], {"rho1": 10, "rho2": 2, "k": 2}),
    "malsar_Least_CASO": (["Least_CASO"], {"rho1": 10, "rho2": 2, "k": 2}),
    "malsar_Least_SRMTL": (["Least_SRMTL"], {"rho1": 5, "rho2": 10}),
    "malsar_Least_TGL": (["Least_TGL"], {"rho1": 2, "rho2": 5, "rho3": 15}),
    "malsar_Least_CFGLasso": (["Least_CFGLasso"], {"rho1": 3, "rho2": 5, "rho3": 10}),
    "glmnet_mgaussian": (['"mgaussian"`'], {"lam": 0.05, "a": 1}),
    "glmnet_mgaussian_enet": (['"mgaussian"`'], {"lam": 0.05, "a": 0.5}),
    "glmnet_mgaussian_standardize": (['"mgaussian", '], {"lam": 0.05}),
    "glmnet_gaussian_enet": (['"gaussian"'], {"lam": 0.05, "a": 0.5}),
    "spams_l1l2": (['regul="l1l2"'], {"lambda1": 4}),
    "spams_l1l2_l1": (['regul="l1l2+l1"'], {"lambda1": 4, "lambda2": 1}),
    "spams_l1linf": (['regul="l1linf"'], {"lambda1": 4}),
    "spams_trace": (['regul="trace-norm"'], {"lambda1": 4}),
    "adelie": (["grpnet"], {"lmda": 0.004}),
}


@pytest.fixture(scope="module")
def solvers(data_folder):
    if not (folder := data_folder.parent / "answers").is_dir():
        pytest.skip("no recorded answers beside the public data")
    rows = map(json.loads, (folder / "answers.jsonl").read_text().splitlines())
    with np.load(folder / "instances.npz") as arrays:
        return {
            row["solver"]: row
            | {"data": mo.Tasks(*(arrays[f"{row['instance']}.{k}"] for k in ("X", "y", "task")))}
            for row in rows
        }


def stated(row):
    blocks = {term["block"]: mo.Block(term["block"]) for term in row["terms"]}
    first, *rest = blocks.values()
    loss = getattr(mo, f"{row['loss']}_loss")
    objective = row["factor"] * loss(
        row["data"], sum(rest, first), intercept=row["intercept"], reduce=row["reduce"]
    )
    for term in row["terms"]:
        options = {k: v for k, v in term.items() if k not in ("term", "block", "weight")}
        options |= {"graph": nx.path_graph(row["data"].n_tasks)} if "graph" in term else {}
        objective += term["weight"] * getattr(mo, term["term"])(blocks[term["block"]], **options)
    return mo.Problem(objective)


@pytest.fixture(scope="module")
def reports(solvers):
    """For each run, in the order default and tight; the tight one knows of the default."""
    found = {}
    for name, row in solvers.items():
        problem, earlier = stated(row), []
        for setting, run in sorted(row["runs"].items()):
            found[name, setting] = mo.verify(problem, run["answer"], earlier=earlier)
            earlier = [run["answer"]]
    return found


def test_every_verdict_is_right_and_no_cause_is_wrong(solvers, reports):
    for (name, setting), report in reports.items():
        objective = solvers[name]["runs"][setting]["objective"]
        is_near = 1 - solvers[name]["optimum"] / objective <= 1e-6
        assert report.verdict == ("pass" if is_near else "fail"), name
        assert not report.causes or CAUSES[name] in report.causes


def test_the_trend_tells_unfinished_from_wrong(solvers, reports):
    for name, row in solvers.items():
        if "default" in row["runs"] and not reports[name, "default"]:
            expected = "converging" if row["truth"] == "correct" else "stalled"
            assert reports[name, "tight"].trend == expected, name


def test_a_solver_of_another_problem_gets_a_cause_or_a_hint(solvers, reports):
    assert set(CAUSES) == {n for n, row in solvers.items() if row["truth"] in ("rescaled", "other")}
    for (name, setting), report in reports.items():
        assert name not in CAUSES or report.causes or (setting == "default" and report.hints)
    assert (
        "x 2.000 (the usual cause is a lost 1/2" in reports["skfeature_ls_l21", "default"].hints[0]
    )


def test_an_early_stop_seldom_gets_a_hint(solvers, reports):
    stops = [r for (name, _), r in reports.items() if solvers[name]["truth"] == "correct" and not r]
    assert sum(bool(report.hints) for report in stops) <= len(stops) // 10 > 0


def test_only_the_faulty_report_a_false_objective(solvers):
    for name, row in solvers.items():
        if (run := row["runs"]["tight"])["reported"] is not None:
            report = mo.verify(stated(row), run["answer"], claimed=run["reported"])
            assert ("It claims" in report.diagnosis) == (row["truth"] != "correct"), name


@pytest.mark.parametrize("name", CALLS)
def test_the_manual_converts_the_weights(name, solvers):
    (starts, arguments), data = CALLS[name], solvers[name]["data"]
    names = {
        key: getattr(mo, key) for key in ("l1", "ridge", "row_sparse", "row_max", "nuclear_ball")
    }
    names |= {key: partial(getattr(F, key), data) for key in F.__all__ if key.islower()}
    names |= {key: mo.Block(key) for key in "WVE"} | {
        "squared_loss": partial(mo.squared_loss, data)
    }
    names |= {"n": data.n_rows // data.n_tasks, "T": data.n_tasks, "sy": data.y.std()}
    names |= {"sx": data.X.std(axis=0), "graph": nx.path_graph(data.n_tasks)}
    manual = "".join(page.read_text(encoding="utf-8") for page in TABLES)
    rows = [
        re.search(rf"^\| `{re.escape(s)}[^|]*\|[^`]*`([^`]+)`(.*)", manual, re.M) for s in starts
    ]
    posed, *added = (eval(row[1], names | arguments) for row in rows)
    posed = sum(added, posed.objective) if added else posed
    problem = posed if isinstance(posed, mo.Problem) else mo.Problem(posed)
    report = mo.verify(problem, solvers[name]["runs"]["tight"]["answer"])
    excess = report.objective / report.best_objective - 1
    if stall := re.search(r"stalled (\d+)% above", rows[0][2]):
        assert round(100 * excess) == int(stall[1])
    elif "stalls just short" in rows[0][2]:
        assert 1e-6 < excess < 1e-3
    else:
        assert report, report.diagnosis
