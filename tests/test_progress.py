"""`progress=True` draws the work on the terminal, and nothing is drawn without it."""

import pickle

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.core import progress_bar as bars
from mtlopt.core.problem import recipe_of
from mtlopt.data.generators import related_tasks

DATA = related_tasks(n_tasks=3, n_rows=12, n_features=3)
X = np.column_stack([DATA.task, DATA.X])
LASSO = F.multi_task_lasso(DATA, 3)
CALLS = {
    "solving": LASSO.solve,
    "path": lambda **option: mo.path(lambda a: F.multi_task_lasso(DATA, a), [4, 2], **option),
    "verifying": lambda **option: mo.verify(LASSO, np.ones((3, 3)), **option),
    "random effects": lambda **option: F.random_effects(DATA, **option),
    "MultiTaskRegressor": lambda **option: E.MultiTaskRegressor(task=0, **option).fit(X, DATA.y),
    "KernelRegressorCV": lambda **option: E.KernelRegressorCV(
        task=0, grid={"C": [1.0]}, cv=2, **option
    ).fit(X, DATA.y),
}


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("TTY_COMPATIBLE", raising=False)


@pytest.mark.parametrize("title", CALLS)
def test_work_is_drawn_only_on_request(title, capsys):
    CALLS[title](progress=True)
    out, err = capsys.readouterr()
    assert (out, title in err) == ("", True)
    CALLS[title]()
    assert capsys.readouterr() == ("", "")


def test_inner_work_gets_its_own_line():
    seen = []

    def look(record):
        seen.append([(line.title, line.note[:3]) for line in bars._display.lines])

    mo.path(lambda a: F.multi_task_lasso(DATA, a), [4, 2], progress=True, callback=look)
    assert seen[-1] == [("path", "1/2"), ("solving", "gap")]


def test_prints_stay_in_a_pipe_and_an_interruption_ends_the_drawing(capsys):
    def interrupt(record):
        print("mine")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        LASSO.solve(progress=True, callback=interrupt)
    assert capsys.readouterr().out == "mine\n"
    LASSO.solve()
    assert capsys.readouterr() == ("", "")


def test_progress_is_no_part_of_a_problem():
    assert "progress" not in recipe_of(F.random_effects(DATA, progress=True)).arguments


def test_an_estimator_stored_without_the_option_opens_and_refits():
    fitted = E.MultiTaskRegressor(task=0).fit(X, DATA.y)
    del fitted.progress
    opened = pickle.loads(pickle.dumps(fitted))
    assert opened.get_params()["progress"] is False
    assert opened.fit(X, DATA.y).predict(X) == pytest.approx(fitted.predict(X))
