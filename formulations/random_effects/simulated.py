"""Simulated tasks, whose truth is known: estimates beside GPBoost's, and intervals' coverage."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

import mtlopt as mo
from formulations.reporting import Output
from mtlopt.arrays import Array
from mtlopt.formulations import random_effects

REPEATS = 10
#: The shared slope and intercept, and the standard deviation of the tasks' intercepts.
TRUTHS = {"logistic": (1.0, -0.5, 2.0), "poisson": (0.5, 0.5, 1.0)}
#: Tasks, and the rows of each.
SHAPES = (400, 4), (100, 40)
_NEW_ROWS = 2000


def ours_and_gpboosts(loss: str, n_tasks: int, n_rows: int, seed: int) -> tuple[Array, Array]:
    """Each in the order of `TRUTHS`."""
    import gpboost

    rng, task = np.random.default_rng(seed), np.repeat(np.arange(n_tasks), n_rows)
    slope, intercept, deviation = TRUTHS[loss]
    x = rng.normal(size=len(task))
    offset = None if loss == "logistic" else np.log(rng.uniform(0.5, 2, len(task)))
    scores = slope * x + rng.normal(intercept, deviation, n_tasks)[task]
    y = 1.0 * _drawn(loss, scores if offset is None else scores + offset, 1.0, rng)
    problem = random_effects(mo.Tasks(x[:, None], y, task), loss=loss, offset=offset)
    summary = problem.solve().summary()
    assert summary.shared_effects is not None and summary.variances is not None
    shared = [effect["estimate"] for effect in summary.shared_effects.values()]
    ours = np.array([*shared, np.sqrt(summary.variances["task"]["intercept"])])
    peer = gpboost.GPModel(
        group_data=task,
        # The same model as ours: a random intercept, and an independent random slope.
        group_rand_coef_data=x[:, None] - x.mean(),
        ind_effect_group_rand_coef=[1],
        likelihood="bernoulli_logit" if loss == "logistic" else "poisson",
        matrix_inversion_method="cholesky",
        num_parallel_threads=1,
    )
    peer.fit(y=y, X=np.column_stack([x, np.ones(len(x))]), offset=offset)
    theirs = np.append(np.ravel(peer.get_coef()), np.sqrt(np.ravel(peer.get_cov_pars())[0]))
    return ours, theirs


def against_gpboost(output: Output) -> None:
    rows = []
    for loss, truths in TRUTHS.items():
        for shape in SHAPES:
            fits = [ours_and_gpboosts(loss, *shape, seed) for seed in range(REPEATS)]
            ours, theirs = (np.array([fit[k] for fit in fits]) for k in (0, 1))
            for j, name in enumerate(("slope", "intercept", "deviation")):
                means = [f"{mean:.3f}" for mean in (theirs[:, j].mean(), ours[:, j].mean())]
                ratio = ours[:, j].mean() / theirs[:, j].mean() - 1
                worst = np.abs(ours[:, j] / theirs[:, j] - 1).max()
                case = [loss, "{} x {}".format(*shape), name, f"{truths[j]:g}"]
                rows.append([*case, *means, f"{ratio:+.1%}", f"{worst:.1%}"])
    header = ["Loss", "Tasks x rows", "Estimate", "Truth", "GPBoost", "Ours", "Against GPBoost"]
    output.table("estimates", [*header, "Largest in one sample"], rows)


class Design(NamedTuple):
    """`noises` is the ratio of the noisiest task's standard deviation to the quietest's."""

    loss: str
    n_tasks: int
    n_rows: int
    n_features: int
    noises: float = 1.0


DESIGNS = (
    Design("squared", 100, 4, 2),
    Design("squared", 30, 40, 5),
    Design("squared", 30, 40, 5, noises=10),
    Design("squared", 10, 10, 40),
    Design("logistic", 400, 4, 2),
    Design("logistic", 30, 40, 5),
    Design("poisson", 100, 4, 2),
    Design("poisson", 30, 40, 5),
    Design("quantile", 60, 5, 2),
    Design("quantile", 30, 40, 5),
)


def covered(design: Design, seed: int) -> tuple[float, float]:
    """The shares of new rows, and of the shared slopes, that lie in their 90% intervals."""
    loss, T, rows, d, noises = design
    rng, n = np.random.default_rng(seed), T * rows
    X, task = rng.normal(size=(n + _NEW_ROWS, d)), np.arange(n + _NEW_ROWS) % T
    shared = rng.normal(size=d) / np.sqrt(2 * d)
    slopes = shared + 0.3 * rng.normal(size=(T, d)) / np.sqrt(d)
    scores = np.sum(X * slopes[task], axis=1) + rng.normal(0.5, 1, T)[task]
    y = _drawn(loss, scores, np.geomspace(noises**-0.5, noises**0.5, T)[task], rng)
    data, new = mo.Tasks(X[:n], y[:n], task[:n]), (X[n:], task[n:])
    if loss == "quantile":
        ends = (random_effects(data, loss=loss, tau=tau).solve() for tau in (0.05, 0.95))
        lower, upper = (end.predict(*new) for end in ends)
        return float(np.mean((lower <= y[n:]) & (y[n:] <= upper))), np.nan
    problem: Any = random_effects(data, loss=loss)
    lower, upper = problem.prediction_intervals(*new, level=0.9).T
    truth = expit(scores[n:]) if loss == "logistic" else y[n:]
    effects = problem.solve().summary().shared_effects
    assert effects is not None
    estimates, errors = np.array([list(effect.values()) for effect in effects.values()])[:d].T
    holds = np.abs(estimates - shared) < 1.645 * errors
    return float(np.mean((lower <= truth) & (truth <= upper))), float(holds.mean())


def coverage(output: Output) -> None:
    rows = []
    for design in DESIGNS:
        shares = np.mean([covered(design, seed) for seed in range(5 * REPEATS)], axis=0)
        loss = design.loss + (", unequal noise" if design.noises > 1 else "")
        cells = ("" if np.isnan(share) else f"{share:.1%}" for share in shares)
        rows.append([loss, f"{design.n_tasks} x {design.n_rows}", str(design.n_features), *cells])
    output.table(
        "coverage", ["Loss", "Tasks x rows", "Features", "New rows", "Shared slopes"], rows
    )


def _drawn(loss: str, scores: Array, noise: Array | float, rng: np.random.Generator) -> Array:
    if loss == "logistic":
        return np.asarray(rng.random(len(scores)) < expit(scores))
    return rng.poisson(np.exp(scores)) if loss == "poisson" else rng.normal(scores, noise)
