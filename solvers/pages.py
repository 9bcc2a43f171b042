"""Writing measured tables, into their places in the pages or as Markdown files of their own."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from threadpoolctl import threadpool_info

from mtlopt.atomic import replacing

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "solvers" / "results"
FIGURES = ROOT / "docs" / "figures"
_PACKAGES = (
    "numpy scipy numba cvxpy scs osqp clarabel scikit-learn scikit-learn-intelex skglm "
    "miniballcpp abess"
)


def write(path: Path, *paragraphs: str) -> None:
    """Write the file, unless it is NAME.md in one of our `results` and a page has a place for it.

    That place is between the lines `<!-- measured: NAME -->` and `<!-- end: NAME -->`.
    """
    text = "\n\n".join(paragraphs) + "\n"
    if _is_ours(path.parent.resolve()) and path.suffix == ".md":
        path, text = _in_a_page(path.stem, text) or (path, text)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    print(f"Wrote {path}")


def markdown() -> list[Path]:
    """The manual, and the pages beside the bench and the papers' models."""
    folders = ("docs", "formulations", "solvers")
    return [page for folder in folders for page in sorted((ROOT / folder).rglob("*.md"))]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(_as_text, line)) + " |" for line in lines)


def figure(value: float | None) -> str:
    """Three significant digits, without an exponent for large numbers."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def machine() -> str:
    """The hardware, threads and versions that a measurement was taken with."""
    threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    versions = ", ".join(filter(None, map(_versioned, _PACKAGES.split())))
    return (
        f"{_processor()}, {os.cpu_count()} cores, BLAS threads: {threads}; {platform.system()}, "
        f"Python {platform.python_version()}, {versions}"
    )


def _is_ours(folder: Path) -> bool:
    """Whether it holds the results of the bench, or of the study of a paper's model."""
    return folder.name == "results" and (
        folder.parent == ROOT / "solvers" or folder.parent.parent == ROOT / "formulations"
    )


def _in_a_page(name: str, text: str) -> tuple[Path, str] | None:
    """The page that has markers of this name, and that page with the text between them."""
    opening, closing = f"<!-- measured: {name} -->", f"<!-- end: {name} -->"
    place = re.compile(f"^{re.escape(opening)}$.*?^{re.escape(closing)}$", re.MULTILINE | re.DOTALL)
    for page in markdown():
        before, *after = place.split(page.read_text(encoding="utf-8"), maxsplit=1)
        if after:
            return page, f"{before}{opening}\n\n{text}\n{closing}{after[0]}"
    return None


def _as_text(cell: str) -> str:
    return " ".join(cell.split()).replace("|", r"\|").replace("<", "&lt;")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _versioned(package: str) -> str | None:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return None
