"""`compare`: from some models and their data to a table of test scores."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from mtlopt.arrays import boolean, positive_integer, positive_number
from mtlopt.core.progress_bar import progress_bar
from mtlopt.data.scaling import Scaling
from mtlopt.data.tasks import Tasks, altered
from mtlopt.experiments.baselines import baselines
from mtlopt.experiments.criteria import Criterion, Kind, classes_of, common_kind, criterion_for
from mtlopt.experiments.entrants import Entrant, ObjectiveEntrant, Training
from mtlopt.experiments.jobs import (
    Job,
    Outcome,
    Tester,
    failure,
    parts_of,
    recorded_warnings,
    warn_once,
)
from mtlopt.experiments.on_dask import DaskTester, criterion_on_dask, hashed_splits
from mtlopt.experiments.result import ModelComparison
from mtlopt.experiments.splits import repeated_splits
from mtlopt.tuning.folds import Split, given_splits, group_index
from mtlopt.tuning.on_dask import in_turn_on_dask
from mtlopt.tuning.scores import on_features
from mtlopt.tuning.weights import grids_and_starts


def compare(
    models: Mapping[str, Any],
    data: Tasks,
    repeats: int = 10,
    test_size: float = 0.3,
    *,
    scoring: Any = None,
    cv: Any = 3,
    prepare: Callable[[Tasks], Tasks] | None = None,
    groups: Any = None,
    splits: Any = None,
    random_state: int = 0,
    tol: float = 1e-6,
    method: str = "auto",
    time_limit: float | None = None,
    keep_models: bool = False,
    n_jobs: int | None = None,
    progress: bool = False,
) -> ModelComparison:
    """Test models on the same random splits of every task, tuning each inside the training part.

    A pooled and an independent ridge model run beside them as baselines, on z-scores or on what
    `prepare` gives. Missing values that `read` filled, and the scaling of `data.standardized()`,
    are fitted anew on each training part. Any other step that learns from the data belongs in
    `prepare`.

    An estimator is cloned, and chooses its own parameters if it is a search. One of ours is told
    each sample's task, whatever its `task` says. Any other is not: it sees the features of all
    tasks pooled. On a matrix of targets, another's classifier gets a clone for each column, and so
    does a regressor that cannot take the whole matrix.

    Args:
        models: By name: a named formulation, or a `functools.partial` of one, whose free weights
            are tuned; a pair `(make_problem, weights)`, as `tune` takes them; any other function
            of the data alone, whose problem is solved as it is; or a scikit-learn estimator.
        data: The tasks.
        repeats: The number of splits.
        test_size: The share of each task, and of each class in it, to test on. A task's only
            sample, or its only one of two classes, is always trained on.
        scoring: What is tuned for and tested: "mse" (the default for real targets), "nmse" (that
            over the targets' variance; the default for a matrix of them), "mae", "r2", "deviance"
            (Poisson's; the default if all models are of counts), "auc" (the mean over the tasks;
            the default for two classes, unless the tasks are tiny) or "accuracy". Or a function
            `(model, held_out)` as for `tune`, where `model` has `predict` and `decision_function`.
        cv: The number of folds in each training part, or a scikit-learn splitter.
        prepare: A step such as `Tasks.standardized`, which is fitted on training samples only.
        groups: A label for each sample. Those with one label are held out together. On Dask it
            is the name of a column, whose hash makes the splits; by default, that of the row does.
        splits: Pairs of training and test rows, or a splitter, for `repeats` and `test_size`.
        random_state: Fixes the splits, the folds, and any estimator that has no seed of its own.
        tol: The duality gap to which each objective's chosen model is solved.
        method: As in `Problem.solve`, for the objectives.
        time_limit: Seconds for each of their solves.
        keep_models: Whether the result holds every fitted model.
        n_jobs: The number of joblib workers, which may be a Dask cluster's.
        progress: Whether to show a bar on the terminal.

    Raises:
        ValueError: If a model fails. The message names it.
    """
    entrants = _entrants(models)
    if not isinstance(data, Tasks):
        raise ValueError(f"data must be a Tasks, not a {type(data).__name__}")
    if data.survey is None:
        data.require_rows("a comparison")
    elif splits is not None or any(hasattr(given, "fit") for given in models.values()):
        raise ValueError(
            "splits= and scikit-learn's estimators need the rows in memory, not on Dask"
        )
    if isinstance(random_state, bool) or not isinstance(random_state, int | np.integer):
        raise ValueError(f"random_state must be a whole number, not {random_state!r:.60}")
    if isinstance(cv, numbers.Number) and positive_integer(cv, "cv") < 2:
        raise ValueError("cv must be at least 2 folds")
    group = groups if groups is None or data.survey else group_index(groups, data.n_rows)
    if splits is not None:
        for_splitter = group if hasattr(splits, "split") else None
        splits = given_splits(splits, data.X, data.y, for_splitter, data.n_rows, "splits")
        if any(np.intersect1d(*split).size for split in splits):
            raise ValueError("splits has a pair whose training and test rows overlap")
    solving = {"tol": positive_number(tol, "tol"), "method": method, "time_limit": time_limit}
    scalings = (step for step in data.schema.steps[-1:] if isinstance(step, Scaling))
    training = Training(None, cv, int(random_state), solving, prepare, next(scalings, None))
    if data.survey is not None:
        kinds = _kinds(entrants, data, training, scoring)
        kind = common_kind(kinds.values(), scoring)
        criterion = criterion_on_dask(scoring, kinds.values(), data)
        splits = hashed_splits(data, repeats, test_size, int(random_state), groups)
        tester: Tester = DaskTester(data, group, replace(training, criterion=criterion), criterion)
    else:
        # Estimators sort their classes, so all models must for their scores to have one sign.
        data = altered(on_features(data), class_order=())
        # The splits depend on what the models take the targets for, which shows in their problems.
        # A training part that suits counts lets any of those be built.
        first, *_ = splits or repeated_splits(data, "counts", 1, test_size, random_state, group)
        kinds = _kinds(entrants, parts_of(data, first)[0], training, scoring)
        kind = common_kind(kinds.values(), scoring)
        splits = splits or repeated_splits(data, kind, repeats, test_size, random_state, group)
        criterion = criterion_for(scoring, kinds.values(), data, splits)
        tester = Tester(data, group, replace(training, criterion=criterion), criterion)
    kept = boolean(keep_models, "keep_models")
    jobs = [Job(name, entrant, False, kept) for name, entrant in entrants.items()]
    references = baselines(kind)
    jobs += [Job(name, entrant, True, False) for name, entrant in references.items()]
    count = len(jobs) * len(splits)
    with (
        progress_bar("comparing", count, progress) as line,
        in_turn_on_dask(data, n_jobs) as n_jobs,
    ):
        calls = (delayed(tester)(job, split) for split in splits for job in jobs)
        done = Parallel(n_jobs)(line.counting(calls))
    outcomes = [done[k :: len(jobs)] for k in range(len(jobs))]
    for job, own in zip(jobs, outcomes, strict=True):
        warn_once(job.title, own)
    ours = dict(zip(entrants, outcomes, strict=False))
    others = dict(zip(references, outcomes[len(entrants) :], strict=True))
    return _gathered(ours, others, criterion, [split[-2:] for split in splits])


def _entrants(models: Any) -> dict[str, Entrant]:
    if not isinstance(models, Mapping) or not models:
        raise ValueError(
            'models must map names to models, as in {"lasso": F.lasso, "ridge": RidgeCV()}, not '
            f"{models!r:.60}"
        )
    entrants = {}
    for name, given in models.items():
        try:
            entrants[name] = _entrant(given)
        except ValueError as error:
            raise ValueError(f"model {name!r}: {error}") from None
    return entrants


def _entrant(given: Any) -> Entrant:
    if isinstance(given, Entrant):
        return given
    if hasattr(given, "fit") and hasattr(given, "get_params"):
        if isinstance(given, type):
            raise ValueError(f"it is a class: pass an instance, {given.__name__}()")
        from mtlopt.experiments.scikit_learn import EstimatorEntrant

        return EstimatorEntrant(given)
    make_problem, weights = (
        given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    )
    if not callable(make_problem):
        raise ValueError(
            "it must be a function from the data to a problem, a pair of such a function and its "
            f"weights, or a scikit-learn estimator, not a {type(make_problem).__name__}"
        )
    if weights is None or (isinstance(weights, Mapping) and not weights):
        return ObjectiveEntrant(make_problem, weights)
    grids, starts = grids_and_starts(weights)  # a generator of values would last for one split
    return ObjectiveEntrant(make_problem, {name: (grids | starts)[name] for name in weights})


def _kinds(
    entrants: Mapping[str, Entrant], data: Tasks, training: Training, scoring: Any
) -> dict[str, Kind]:
    """Each model's, from a training part. A mistake in any of them shows before one is fitted."""
    kinds: dict[str, Kind] = {}
    for name, entrant in entrants.items():
        try:
            with recorded_warnings():  # its jobs will give them again
                kinds[name] = entrant.kind(data, training, by_predictions=not callable(scoring))
        except Exception as error:
            raise failure(f"model {name!r}", error) from error
    if common_kind(kinds.values(), scoring) == "classes" and not callable(scoring):
        regressors = [name for name, kind in kinds.items() if kind != "classes"]
        if regressors and (count := len(classes_of(data))) > 2:
            raise ValueError(
                f"model {regressors[0]!r} predicts numbers, which cannot be scored as {count} "
                "classes"
            )
    return kinds


def _gathered(
    models: Mapping[str, list[Outcome]],
    references: Mapping[str, list[Outcome]],
    criterion: Criterion,
    splits: list[Split],
) -> ModelComparison:
    import pandas as pd

    def frame(outcomes: Mapping[str, Iterable[Outcome]], field: str) -> pd.DataFrame:
        columns = [[getattr(each, field) for each in own] for own in outcomes.values()]
        names = pd.Index(list(outcomes), tupleize_cols=False)
        return pd.DataFrame(np.transpose(columns), columns=names).rename_axis("split")

    dead = {name: Counter(b for x in own for b in x.dead_blocks) for name, own in models.items()}
    fits = {name: [x.model for x in own if x.model is not None] for name, own in models.items()}
    return ModelComparison(
        scoring=criterion.name,
        greater_is_better=criterion.sign > 0,
        scores=frame(models, "score"),
        baselines=frame(references, "score"),
        seconds=frame(models, "seconds"),
        best={name: [x.best for x in own] for name, own in models.items()},
        dead_blocks={name: dict(counts) for name, counts in dead.items() if counts},
        splits=splits,
        models={name: own for name, own in fits.items() if own},
    )
