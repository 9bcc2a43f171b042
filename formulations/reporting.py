"""What the studies share: their arguments, and the tables and figures that they write."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import mtlopt as mo
from mtlopt.arrays import Array
from solvers import pages


def study_parser(docstring: str, source: str) -> argparse.ArgumentParser:
    """The arguments of the study in the file `source`, whose results go beside it."""
    results = Path(source).parent / "results"
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("data_folder", type=Path, help="laid out as in solvers/README.md")
    parser.add_argument("--output", type=Path, default=results, help="default: our own pages")
    return parser


def require_sets(parser: argparse.ArgumentParser, folder: Path, names: Iterable[str]) -> None:
    """Refuse at once, not minutes into the study."""
    if missing := [name for name in names if not (folder / name).is_dir()]:
        parser.error(f"{folder} lacks the folders {', '.join(missing)}")


def mean_and_error(values: Sequence[float] | Array, digits: int) -> str:
    """The mean ± its standard error."""
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


def all_scores(found: mo.ModelComparison) -> dict[str, Array]:
    """The baselines' and then the models', by name."""
    baselines = {f"{name.capitalize()} ridge": x for name, x in found.baselines.items()}
    return {name: np.asarray(x) for name, x in (baselines | dict(found.scores)).items()}


class Output:
    """Writes one study's tables and figures, each as FOLDER/STUDY-NAME."""

    def __init__(self, folder: Path, study: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.study = folder, study

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """A Markdown table, whose first column names its rows. It is also printed."""
        lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
        text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        pages.write(self.folder / f"{self.study}-{name}.md", text)
        print(text, end="\n\n", flush=True)

    @contextmanager
    def figure(self, name: str, size: tuple[float, float], dpi: int = 90) -> Iterator[Figure]:
        """A figure to draw on, saved on leaving."""
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        figure.savefig(self.folder / f"{self.study}-{name}.png", dpi=dpi)
