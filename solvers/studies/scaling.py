"""Time and memory of each family at ten times the rows, the features and the tasks."""

from solvers import pages
from solvers.cases import OURS, spec
from solvers.measure import Measurement, measure
from solvers.options import Options
from solvers.pages import figure

#: Each family's generator, and its usual N, d and T.
FAMILIES = {
    "Low-rank + row-sparse": ("related", (4000, 30, 20)),
    "l2,1, shared design": ("correlated", (200, 1000, 10)),
    "Graph-fused": ("grid", (2000, 30, 10)),
    "FrMTL, RBF": ("blobs", (5000, 2, 3)),
    "FrMTL, linear and sparse": ("documents", (20_000, 5000, 5)),
    "Ball": ("cloud", (100_000, 10)),
    "CIP": ("classes", (200, 500, 5)),
}
_CAP = 15
_MOST_REPEATS = 3


def run(options: Options) -> None:
    rows = []
    for family, (method, usual) in FAMILIES.items():
        base = None
        for grown in [None, *range(len(usual))]:
            sizes = [size * 10 if axis == grown else size for axis, size in enumerate(usual)]
            build = spec(method, *sizes).builder(options.sources)
            taken = measure(OURS, build, min(options.repeats, _MOST_REPEATS), options.cap or _CAP)
            base = base or taken
            shape = ", ".join(f"{size:,}" for size in sizes)
            change = "usual" if grown is None else f"10 x {'NdT'[grown]}"
            rows.append([family, change, shape, *_cells(taken, base)])
            print(" | ".join(rows[-1]), flush=True)
    pages.write(
        options.output / "scaling.md",
        pages.table(["Family", "Size", "N, d, T", "Seconds", "Over usual", "Peak MB", "Gap"], rows),
        f"Measured on {pages.machine()}.",
    )


def _cells(taken: Measurement, base: Measurement) -> list[str]:
    if taken.error:
        return ["", "", "", f"failed: {taken.error}"]
    bound = "at least " if taken.capped else ""
    ratio = "" if base.error or base.capped else bound + figure(taken.seconds / base.seconds)
    gap = "stopped" if taken.gap is None else f"{taken.gap:.1e}"
    return [bound + figure(taken.seconds), ratio, figure(taken.peak_mb), gap]
