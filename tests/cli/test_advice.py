import io
import re
import sys
from pathlib import Path

import pytest

import mtlopt as mo
from mtlopt.cli import main

IDS = "x,{},y\n" + "".join(f"{i},id{i},{i % 3}\n" for i in range(12))


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (b",x,y\n0,1,2\n1,3,5\n", r"--ignore \w+"),
        (IDS.format("patient's  task=id").encode(), r"--ignore '.*'(?= if)"),
        (IDS.format("2020").encode(), r"--categorical \S+"),
        (b"x;y\n1,5;2\n2,5;4\n", r"--decimal ,"),
        ("dosé,y\n1,2\n2,4\n".encode("cp1252"), r"--encoding \w+"),
        (b"x,y\n1,2\n,3\n2,4\n", r"--missing \w+"),
    ],
)
def test_advice_works_as_it_is_printed(run, content, option):
    Path("a.csv").write_bytes(content)
    code, _, err = run(line := "solve lasso a.csv --target y --alpha 1")
    assert code == 2
    assert run(f"{line} {re.search(option, err)[0]}").code == 0


def test_one_message_names_its_option_for_its_reader_and_leaves_the_users_text(run):
    Path("a.csv").write_text("x,skip_rows=3,y\n1,,2\n2,3,4\n")
    shell = run("solve lasso a.csv --target y").err
    assert "'skip_rows=3'" in shell and "--missing drop" in shell and "or --ignore to" in shell
    with pytest.raises(ValueError, match=r"missing='drop'.*or ignore= to"):
        mo.read("a.csv", "y")


def test_a_graph_gets_no_advice_on_the_data_files_options(run):
    Path("g.txt").write_bytes("east nörth\n".encode("cp1252"))
    err = run("solve graph_regularized trial.csv --target score --task site --graph g.txt").err
    assert err.strip().endswith("save it as UTF-8")


def test_new_numbered_tasks(run, trial):
    trial.assign(site=trial.index % 3).to_csv("n.csv", index=False)
    trial.assign(site=trial.index % 3 * 40).to_csv("new.csv", index=False)
    Path("g.txt").write_text("0 1\n1 2\n2 40\n")
    run("solve graph_regularized n.csv --target score --task site --graph g.txt -o m")
    assert "unknown task 80: the tasks are 0, 1, 2, 40" in run("predict m new.csv").err


def test_redirected_output_is_utf8_whatever_the_code_page(run, trial, monkeypatch):
    trial.replace("east", "東").to_csv("u.csv", index=False)
    run("solve trace_norm u.csv --target score --task site -o m")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["predict", "m", "u.csv"]) == 0
    sys.stdout.flush()
    assert "東".encode() in written.getvalue()


@pytest.mark.parametrize("name", ["frmtl", "kernel_machine", "meb"])
@pytest.mark.parametrize("option", ["--intercept", "--no-intercept"])
def test_a_refused_option_is_named_as_it_was_typed(run, name, option):
    assert f"{name} does not take {option}" in run(f"solve {name} trial.csv {option}").err


@pytest.mark.parametrize(
    "line",
    ["random_effects --loss multinomial", "trace_norm --loss logistic", "trace_norm", "frmtl"],
)
def test_three_classes_are_not_sent_to_a_model_of_two(run, trial, line):
    message = run(f"solve {line} trial.csv --target site --features dose").err
    assert "3 classes" in message and "MultiTaskClassifier" in message
    assert "--loss logistic" not in message
    trial.join(1 * trial.site.str.get_dummies()).to_csv("wide.csv", index=False)
    targets = "--target east --target north --target south --features dose"
    assert run(f"solve multi_task_lasso wide.csv {targets} --loss multinomial").code == 0
