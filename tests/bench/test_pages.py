"""A measured table replaces the text between its markers in the manual, and nothing else."""

import re

import pytest

from solvers import pages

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
    monkeypatch.setattr(pages, "RESULTS", tmp_path.resolve() / "results")
    pages.RESULTS.mkdir()
    (tmp_path / "studies").mkdir()
    page = tmp_path / "studies" / "page.md"
    page.write_text(PAGE.format("Old."))
    return page


def test_a_result_replaces_the_text_between_its_markers(page):
    pages.write(pages.RESULTS / ".." / "results" / "speed.md", r"| a \| \1 |", "Measured.")
    assert page.read_text() == PAGE.format("| a \\| \\1 |\n\nMeasured.")
    assert not list(pages.RESULTS.iterdir())


@pytest.mark.parametrize("name", ["speed.md", "results/unplaced.md", "results/speed.json"])
def test_another_folder_or_a_name_without_markers_gets_a_plain_file(page, tmp_path, name):
    pages.write(tmp_path / name, "One.", "Two.")
    assert (tmp_path / name).read_text() == "One.\n\nTwo.\n"
    assert page.read_text() == PAGE.format("Old.")


def test_each_of_the_manuals_tables_has_one_pair_of_markers():
    manual = "".join(p.read_text(encoding="utf-8") for p in pages.RESULTS.parent.rglob("*.md"))
    markers = re.findall(r"^<!-- (measured|end): (\S+) -->$", manual, re.MULTILINE)
    names = dict.fromkeys(name for _, name in markers)
    assert "speed" in names
    assert markers == [(kind, name) for name in names for kind in ("measured", "end")]
