"""Draw what sharing buys on the tutorial's digits: `python -m formulations.random_effects.sharing`.

docs/tutorial.md describes the problem and the protocol.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mtlopt as mo
from formulations.reporting import Output
from mtlopt.formulations import random_effects
from solvers.pages import FIGURES

ROWS_A_TASK = (4, 6, 10, 20, 40, 80)
SPLITS = 20


def ridge(data: mo.Tasks, a: float, *, shared: bool) -> mo.Problem:
    W = mo.Block("W", shared=shared)
    loss = mo.squared_loss(data, W, intercept="shared" if shared else True)
    return mo.Problem(loss + a * mo.ridge(W))


def tuned_ridge(data: mo.Tasks, *, shared: bool) -> mo.Solution:
    return mo.tune(partial(ridge, shared=shared), data, {"a": 100.0}, cv=4).solution


MODELS: dict[str, Callable[[mo.Tasks], mo.Solution]] = {
    "Pooled: one model for all tasks": partial(tuned_ridge, shared=True),
    "Independent: each task alone": partial(tuned_ridge, shared=False),
    "Multi-task: random effects": lambda data: random_effects(data).solve(),
}


def errors_on_a_split(data: mo.Tasks, rows_a_task: int, seed: int) -> list[float]:
    rows, size = np.arange(data.n_rows), rows_a_task * data.n_tasks
    split = train_test_split(rows, train_size=size, stratify=data.task, random_state=seed)
    train, test = map(data.take, split)
    predictions = (fit(train).predict(test.X, test.task) for fit in MODELS.values())
    return [np.mean((predicted - test.y) ** 2) / test.y.var() for predicted in predictions]


def main() -> None:
    pixels, digit = load_digits(return_X_y=True, as_frame=True)
    patch = pixels.filter(regex="pixel_[345]_[345]")
    data = mo.Tasks(patch.drop(columns="pixel_4_4"), patch["pixel_4_4"], task=digit)
    errors = np.array(
        [[errors_on_a_split(data, n, seed) for n in ROWS_A_TASK] for seed in range(SPLITS)]
    )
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
