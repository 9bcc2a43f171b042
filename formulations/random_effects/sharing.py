"""Draw what sharing buys on the tutorial's digits: `python -m formulations.random_effects.sharing`.

docs/tutorial.md describes the problem and the protocol.
"""

import numpy as np
from sklearn.datasets import load_digits

import mtlopt as mo
from formulations.reporting import Output
from mtlopt.arrays import Array
from mtlopt.formulations import random_effects
from solvers.pages import FIGURES

ROWS_A_TASK = (4, 6, 10, 20, 40, 80)
SPLITS = 20
MODELS = (
    "Pooled: one model for all tasks",
    "Independent: each task alone",
    "Multi-task: random effects",
)


def errors_at(data: mo.Tasks, rows_a_task: int) -> Array:
    """A row for each split, and a column for each of `MODELS`."""
    test_size = 1 - rows_a_task * data.n_tasks / data.n_rows
    found = mo.compare({"ours": random_effects}, data, SPLITS, test_size, scoring="nmse", cv=4)
    return np.c_[found.baselines, found.scores]


def main() -> None:
    pixels, digit = load_digits(return_X_y=True, as_frame=True)
    patch = pixels.filter(regex="pixel_[345]_[345]")
    data = mo.Tasks(patch.drop(columns="pixel_4_4"), patch["pixel_4_4"], task=digit)
    errors = np.stack([errors_at(data, n) for n in ROWS_A_TASK], axis=1)
    means, spreads = errors.mean(axis=0).T, errors.std(axis=0, ddof=1).T / SPLITS**0.5
    with Output(FIGURES, "digits").figure("sharing", (6.4, 2.7), dpi=110) as figure:
        axes = figure.subplots()
        for name, mean, spread, marker in zip(MODELS, means, spreads, "s^o", strict=True):
            axes.plot(ROWS_A_TASK, mean, marker=marker, label=name)
            axes.fill_between(ROWS_A_TASK, mean - spread, mean + spread, alpha=0.2)
        axes.set(xscale="log", xlabel="Training rows for each of ten tasks")
        axes.set_ylabel("Test error / variance")
        axes.set_xticks(ROWS_A_TASK, list(map(str, ROWS_A_TASK)))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)


if __name__ == "__main__":
    main()
