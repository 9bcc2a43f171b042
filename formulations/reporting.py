"""What the studies share: their arguments, and the tables and figures that they write."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mtlopt.arrays import Array

RESULTS = Path(__file__).parents[1] / "docs" / "results"


def study_parser(docstring: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("data_folder", type=Path, help="laid out as in docs/data.md")
    parser.add_argument("--output", type=Path, default=RESULTS, help="default: docs/results")
    return parser


def require_sets(parser: argparse.ArgumentParser, folder: Path, names: Iterable[str]) -> None:
    """Refuse at once, not minutes into the study."""
    if missing := [name for name in names if not (folder / name).is_dir()]:
        parser.error(f"{folder} lacks the folders {', '.join(missing)}")


def mean_and_error(values: Sequence[float] | Array, digits: int) -> str:
    """The mean ± its standard error."""
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


class Output:
    """Writes one study's files, each as FOLDER/STUDY-NAME."""

    def __init__(self, folder: Path, study: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.study = folder, study

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """A Markdown table, whose first column names its rows. It is also printed."""
        lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
        text = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        (self.folder / f"{self.study}-{name}.md").write_text(text, encoding="utf-8")
        print(text, flush=True)

    @contextmanager
    def figure(self, name: str, size: tuple[float, float], dpi: int = 90) -> Iterator[Figure]:
        """A figure to draw on, saved on leaving."""
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        figure.savefig(self.folder / f"{self.study}-{name}.png", dpi=dpi)
