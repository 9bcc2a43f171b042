"""The manual's examples print what it shows, and it lists every page and public name."""

import inspect
import io
import re
import sys
import textwrap
from contextlib import redirect_stdout
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import pytest

import mtlopt
from mtlopt import estimators, formulations

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
BESIDE = sorted(p for folder in ("formulations", "solvers") for p in (ROOT / folder).rglob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *BESIDE]
EXAMPLE = re.compile(r"^( *)```python\b[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# A text block straight after an example is what it prints.
OUTPUT = re.compile(r"\s*```text\n(.*?)```", re.DOTALL)
DECIMAL = re.compile(r"-?\d+\.\d+")


def examples(page, after="", before=None):
    """Each block between two headings, compiled so that a traceback shows the page's own lines."""
    text = page.read_text(encoding="utf-8")
    end = text.index(before) if before else len(text)
    for block in EXAMPLE.finditer(text, text.index(after), end):
        padding = "\n" * text.count("\n", 0, block.start(2))
        yield compile(padding + textwrap.dedent(block[2]), str(page), "exec")


def run(page, monkeypatch):
    # A registered module, as for a script: dataclasses and pickling look their module up.
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text(encoding="utf-8")
    for code, block in zip(examples(page), EXAMPLE.finditer(text), strict=True):
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, vars(module))
        if shown := OUTPUT.match(text, block.end()):
            assert_shows(shown[1], printed.getvalue())


def assert_shows(shown, printed):
    """Spacing is free, and a decimal may have been rounded the other way in its last digit."""
    message = f"the page shows\n{shown}but the code prints\n{printed}"
    assert DECIMAL.sub(" # ", shown).split() == DECIMAL.sub(" # ", printed).split(), message
    for ours, theirs in zip(DECIMAL.findall(shown), DECIMAL.findall(printed), strict=True):
        last_digit = Decimal(10) ** -len(ours.partition(".")[2])
        assert abs(Decimal(ours) - Decimal(theirs)) <= last_digit, message


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
@pytest.mark.filterwarnings("error::mtlopt.errors.InterceptWarning")
def test_the_examples_run(page, tmp_path, monkeypatch):
    assert len([*examples(page)]) == page.read_text(encoding="utf-8").count("```python")
    monkeypatch.chdir(tmp_path)
    run(page, monkeypatch)


def test_blocks_share_a_namespace_and_a_failure_names_its_line(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n\n- Then:\n\n    ```python\n    1 / x\n    ```\n")
    with pytest.raises(ZeroDivisionError) as failure:
        run(page, monkeypatch)
    assert (failure.traceback[-1].path, failure.traceback[-1].lineno + 1) == (page, 8)


@pytest.mark.parametrize("stale", ["pass 3 0.27", "fail 3 0.25", "pass 4 0.25", "pass 3 -0.25", ""])
def test_stale_output_is_noticed(stale, tmp_path, monkeypatch):
    page, text = tmp_path / "page.md", "```python\nprint('pass', 3, 0.25)\n```\n\n```text\n{}\n```"
    page.write_text(text.format("pass  3\n0.26"))
    run(page, monkeypatch)
    page.write_text(text.format(stale))
    with pytest.raises(AssertionError, match="but the code prints"):
        run(page, monkeypatch)


@pytest.mark.parametrize("index, prefix", [("mkdocs.yml", " "), ("README.md", "(docs/")])
def test_every_page_is_listed(index, prefix):
    text = (ROOT / index).read_text(encoding="utf-8")
    names = [page.relative_to(ROOT / "docs").as_posix() for page in MANUAL]
    assert [name for name in names if prefix + name not in text] == []


def anchors(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", text)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r"(?m)^::: (\S+)", text))


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_api_reference_lists_every_public_name():
    public = {
        f"{package.__name__}.{name}"
        for package in (mtlopt, formulations, estimators)
        for name in package.__all__
    }
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    # `path` and `recheck` are listed through their modules, whose names they share.
    listed = {re.sub(r"(\.\w+)\1$", r"\1", name) for name in re.findall(r"(?m)^::: (\S+)", text)}
    assert public - {"mtlopt.formulations"} <= listed


def test_the_api_reference_describes_every_parameter_of_every_estimator():
    griffe = pytest.importorskip("griffe")
    extensions = griffe.load_extensions("docs.theme.inherited")
    package = griffe.load(
        "mtlopt", search_paths=[ROOT], extensions=extensions, docstring_parser="google"
    )
    for name in estimators.__all__:
        if inspect.isclass(estimator := getattr(estimators, name)):
            sections = package["estimators"][name].docstring.parsed
            described = {p.name for s in sections if s.kind == "parameters" for p in s.value}
            assert described == set(inspect.signature(estimator).parameters), name
