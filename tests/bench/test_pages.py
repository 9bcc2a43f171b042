"""A measured table replaces the text between its markers in a page, and nothing else."""

import re

import pytest

from solvers import pages

OURS = ["solvers/results", "formulations/tsk/results"]
PAGE = """Before.

<!-- measured: speed -->

{}

<!-- end: speed -->

<!-- measured: speed-up -->

Kept.

<!-- end: speed-up -->
"""


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "ROOT", tmp_path.resolve())
    for folder in (*OURS, "results", "docs"):
        (tmp_path / folder).mkdir(parents=True)
    page = tmp_path / "docs" / "page.md"
    page.write_text(PAGE.format("Old."))
    return page


@pytest.mark.parametrize("folder", OURS)
def test_a_result_replaces_the_text_between_its_markers(page, tmp_path, folder):
    pages.write(tmp_path / folder / ".." / "results" / "speed.md", r"| a \| \1 |", "Measured.")
    assert page.read_text() == PAGE.format("| a \\| \\1 |\n\nMeasured.")
    assert not list((tmp_path / folder).iterdir())


@pytest.mark.parametrize(
    "name", ["results/speed.md", "solvers/results/unplaced.md", "solvers/results/speed.json"]
)
def test_another_folder_or_a_name_without_markers_gets_a_plain_file(page, tmp_path, name):
    pages.write(tmp_path / name, "One.", "Two.")
    assert (tmp_path / name).read_text() == "One.\n\nTwo.\n"
    assert page.read_text() == PAGE.format("Old.")


def test_each_measured_table_has_one_pair_of_markers():
    manual = "".join(p.read_text(encoding="utf-8") for p in pages.markdown())
    markers = re.findall(r"^<!-- (measured|end): (\S+) -->$", manual, re.MULTILINE)
    names = dict.fromkeys(name for _, name in markers)
    assert "speed" in names
    assert markers == [(kind, name) for name in names for kind in ("measured", "end")]
