"""Help, errors, progress, and the manual's examples."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from mtlopt.core import progress_bar
from tests.cli.lines import CLASSES, SCORES

MANUAL = Path(__file__).parents[2] / "docs" / "files.md"


def test_the_manuals_examples_run(run):
    lines = re.findall(r"^mtlopt (.*)", MANUAL.read_text(encoding="utf-8"), re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        code, _, err = run(line)
        assert (code, err) == (0, ""), line


@pytest.mark.parametrize("command", ["", "solve", "predict", "select", "verify", "export"])
def test_help_has_examples(run, command):
    code, out, _ = run(f"{command} --help")
    assert code == 0 and f"mtlopt {command}" in out.partition("Examples:")[2]


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from mtlopt.cli import main; main(['-h']); sys.exit('numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve", "Missing argument"),
        (f"solve trace_nrom {SCORES}", "did you mean trace_norm?"),
        ("solve lasso absent.csv --target y", "absent.csv"),
        ("solve lasso trial.csv --target scor", "see --separator, --skip-rows and --header"),
        (f"solve lasso {CLASSES}", "pass --loss logistic, or use frmtl"),
        (f"solve tsk {CLASSES}", "for two classes, use frmtl"),
        (f"solve lasso {SCORES} --alpha x", "--alpha"),
        (f"solve lasso {SCORES} --alpha -1", "alpha must be"),
        (f"solve lasso {SCORES} --beta 1", "lasso does not take --beta"),
        (f"solve lasso {SCORES} --alpha 1 --cv 3", "nothing to choose"),
        (f"solve lasso {SCORES} --cv 3 --jobs 0", "--jobs must be"),
        (f"solve lasso {SCORES} --cv 3 --score auc", "does not take --score"),
        (f"solve graph_regularized {SCORES}", "needs --graph"),
        (f"solve frmtl {CLASSES} --gamma 1", "--kernel linear does not take --gamma"),
        (f"solve lasso {SCORES} -o trial.csv", "also an input"),
        (f"solve frmtl {CLASSES} --graph sites.txt -o sites.txt", "also an input"),
        (f"solve lasso {SCORES} -o absent/m", "no folder absent"),
        ("predict trial.csv trial.csv", "not a saved mtlopt model"),
        ("select trial.csv --target outcome -k 0", "-k must be"),
        ("verify lasso", "needs a data file"),
    ],
)
def test_bad_input_is_one_line_and_touches_no_file(run, line, message):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    code, out, err = run(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ") and message in err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_a_crash_is_one_line_unless_a_traceback_is_asked_for(run, monkeypatch):
    monkeypatch.setattr("mtlopt.Problem.solve", lambda *_, **__: 1 / 0)
    code, _, err = run(f"solve lasso {SCORES}")
    assert (code, err.count("\n")) == (4, 1) and "MTLOPT_TRACEBACK" in err
    monkeypatch.setenv("MTLOPT_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        run(f"solve lasso {SCORES}")


def test_progress_shows_on_a_terminal_only_and_stays_out_of_the_json(run, monkeypatch):
    line = f"solve trace_norm {SCORES} --standardize --intercept --cv 2 --json"
    piped = run(line)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    # Inner work is drawn only once it has taken a while, so its lines are caught as they are made.
    lines, make = [], progress_bar.Line
    monkeypatch.setattr(progress_bar, "Line", lambda *a: lines.append(make(*a)) or lines[-1])
    shown = run(line)
    assert piped.err == "" and "trace_norm" in shown.err
    assert "cross-validating" in [each.title for each in lines] and "tol 1e-06" in lines[-1].note
    assert shown.json["weights"] == piped.json["weights"]
