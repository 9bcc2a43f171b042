"""Time mtlopt against its peers, and write the tables and plots for the docs."""

import argparse
import math
import os
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from solvers import foreign
from solvers.cases import CASES
from solvers.options import Options
from solvers.pages import RESULTS
from solvers.sources import Sources

# Whether each needs the data.
_STUDIES = {"speed": True, "scaling": False, "startup": True, "floors": False}
_STUDIES |= {"growth": False, "raw": True, "school": True, "tuning": True, "objectives": False}
_STUDIES |= {"semidefinite": False}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    given = parser.parse_args(arguments)
    if _STUDIES[given.study] and given.data is None:
        parser.error(f"the {given.study} study needs DATA_FOLDER")
    if given.data is not None and not given.data.is_dir():
        parser.error(f"DATA_FOLDER {given.data} is not a folder")
    if given.only and not _STUDIES[given.study]:
        parser.error(f"--only does not apply to the {given.study} study")
    if given.repeats < 1:
        parser.error("--repeats must be at least 1")
    if given.cap is not None and not 0 < given.cap < math.inf:
        parser.error("--cap must be a positive number of seconds")
    output = given.output or (Path(tempfile.mkdtemp(prefix="bench-")) if given.quick else RESULTS)
    output.mkdir(parents=True, exist_ok=True)
    if given.adelie:
        os.environ[foreign.ADELIE] = str(given.adelie.absolute())
    sources = Sources(given.data or Path(), given.quick)
    options = Options(sources, output, given.repeats, given.only, given.cap)
    import_module(f"solvers.studies.{given.study}").run(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m solvers.bench", description=__doc__)
    names = [case.name for case in CASES]
    add = parser.add_argument
    add("data", nargs="?", type=Path, metavar="DATA_FOLDER", help="the public data sets' folder")
    add("--study", choices=_STUDIES, default="speed", help="what to measure (default: speed)")
    add("--only", nargs="+", choices=names, default=(), metavar="NAME", help=", ".join(names))
    add("--repeats", type=int, default=5, metavar="N", help="runs for each median (default: 5)")
    add("--cap", type=float, metavar="SECONDS", help="when to stop a run (default: by case)")
    add("--adelie", type=Path, metavar="PYTHON", help="a Python that has adelie, as a peer")
    add("--quick", action="store_true", help="a smoke test: tiny sizes, into a scratch folder")
    add("--output", type=Path, metavar="FOLDER", help="where to write (default: our own pages)")
    return parser


if __name__ == "__main__":
    main()
