"""`--cv`: choosing the regularisation weights that the user left out."""

from dataclasses import dataclass
from typing import Any

from mtlopt.arrays import one_of
from mtlopt.cli.options import refuse
from mtlopt.cli.request import Request
from mtlopt.core.problem import Problem
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.losses import has_log_link
from mtlopt.tuning.trials import Point
from mtlopt.tuning.tune import ROUGH_TOL, tune
from mtlopt.tuning.weights import searchable, weights_of


def open_weights(request: Request, problem: Problem) -> dict[str, Any]:
    """Where to start the search for each weight that the user left out."""
    free = {name: w for name, w in weights_of(problem).items() if name not in request.options}
    return searchable(free, request.data.n_tasks)


@dataclass(frozen=True)
class Search:
    """A cross-validation of regularisation weights."""

    folds: int
    score: str | None
    jobs: int | None

    @classmethod
    def of(cls, folds: int | None, score: str | None, jobs: int | None) -> "Search | None":
        if jobs == 0:
            raise ValueError("--jobs must be a number of processes, or -1 for all, not 0")
        if folds is not None:
            return cls(folds, score and one_of(score, "--score", ("loss", "accuracy", "auc")), jobs)
        idle = [name for name, value in (("score", score), ("jobs", jobs)) if value is not None]
        refuse(idle, "a solve without --cv")
        return None

    def run(self, request: Request, problem: Problem) -> tuple[Point, dict[str, Any]]:
        """The best weights, searched from those of `problem`, and a summary of the search."""
        refuse([] if request.has_tasks else ["cv"], request.name)
        if not (starts := open_weights(request, problem)):
            raise ValueError("--cv has nothing to choose: every weight is given")

        def build(data: Tasks, **weights: float) -> Problem:
            return request.problem(data, weights)

        found = tune(
            build,
            request.data,
            starts,
            self.folds,
            scoring=self._scoring(request),
            prepare=request.prepared,
            tol=ROUGH_TOL,  # the caller solves the winner, with the user's own options
            n_jobs=self.jobs,
        )
        summary = {"folds": self.folds, "tried": len(found.table), "score": found.scoring}
        return found.best, summary | {"value": found.score}

    def _scoring(self, request: Request) -> str:
        if request.classifies:
            has_probabilities = request.loss in ("logistic", "multinomial")
            return self.score or ("loss" if has_probabilities else "accuracy")
        refuse(["score"] if self.score else [], "a regression, which is scored by its error,")
        is_shared = request.data.schema.shared and request.data.n_tasks > 1
        if is_shared and not has_log_link(request.loss):
            return "relative_loss"
        return "loss" if request.loss == "quantile" or has_log_link(request.loss) else "mse"
