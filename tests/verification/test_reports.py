import base64
import io
import json
import re
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest
from rich.console import Console

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import planar_tasks, related_tasks

MARKUP = "_<i>[/bold]$x^$東京"


@pytest.fixture(scope="module")
def report():
    data, W = related_tasks(3, 10, 4), mo.Block(MARKUP)
    data = mo.Tasks(data.X, data.y, np.array(["a", "b", MARKUP])[data.task])
    smooth = mo.graph_smooth(W, nx.path_graph(data.names))
    return mo.verify(mo.Problem(mo.squared_loss(data, W) + smooth + mo.l1(W)), np.ones((4, 3)))


def test_names_stay_text_in_a_terminal_and_a_notebook(report):
    console = Console(file=io.StringIO(), width=200)
    console.print(report)
    for text in (str(report), console.file.getvalue()):
        assert text.startswith("FAIL")
        assert f"KKT residual of {MARKUP}" in text
    assert "<i>" not in report._repr_html_()
    assert "&lt;i&gt;" in report._repr_html_()


def test_the_page_holds_its_figures_and_links_to_nothing(report, tmp_path):
    pytest.importorskip("matplotlib")
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    captions = [text.split(" of ")[0] for text in re.findall("<figcaption>(.*?)<", page)]
    assert captions == ["Gap against time", "Heat map", "Singular values", "Task graph", "Path"]
    assert re.findall('(?:src|href)="(.{5})', page) == ["data:"] * 5
    assert "<i>" not in page


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_figures(report):
    pytest.importorskip("matplotlib")
    images = map(base64.b64decode, re.findall('base64,(.*?)"', report.to_html()))
    texts = {text for image in images for text in ElementTree.fromstring(image).itertext()}
    assert {MARKUP, f"candidate: {MARKUP}", "difference"} <= texts


def test_each_family_has_its_own_figures():
    pytest.importorskip("matplotlib")
    data = planar_tasks(5)
    assert "Dual weights" in mo.verify(F.frmtl(data)).figures()
    assert "The ball, on the first two axes" in mo.verify(F.meb(data.X), [0, 0]).figures()
    assert "Gap against time" in mo.verify(F.meb(data.X), [np.nan, 0]).figures()


def test_json_is_strict(report, tmp_path):
    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["verdict"], saved["objective"]) == ("fail", report.objective)
    assert json.loads(mo.verify(F.meb(np.eye(3)), [np.nan] * 3).to_json())["objective"] is None
    with pytest.raises(ValueError, match=r"\.json or \.html"):
        report.save(tmp_path / "report.txt")
