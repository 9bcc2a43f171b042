"""Multi-task Takagi-Sugeno-Kang fuzzy systems."""

import warnings
from typing import Any

from mtlopt.arrays import Matrix
from mtlopt.core.problem import Problem, Recipe, recipe_of, with_recipe
from mtlopt.data.antecedents import USUAL_FUZZIFIER, Antecedents, separate_rules
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.registry import formulation
from mtlopt.formulations.shared_features import low_rank_row_sparse


@formulation("sum")
def tsk(
    data: Tasks,
    rules: int = 5,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    fuzzifier: float | None = None,
    width: float = 1.0,
    seed: int = 0,
    intercept: bool = False,
) -> Problem:
    """Fuzzy rules that all tasks share, with low-rank plus row-sparse linear consequents.

    This is `low_rank_row_sparse` on TSK features. The solution predicts from raw inputs, and
    `solution.rules(task)` writes out a task's rules.

    Args:
        data: The tasks. Clustering uses Euclidean distance, so standardise mixed units first.
        rules: The number of rules, found by fuzzy c-means on the pooled samples.
        alpha: The weight of the nuclear norm; by default chosen from the data.
        beta: The weight of the sum of row norms; by default chosen from the data.
        fuzzifier: Above 1. Nearer 1 the clusters are crisper. If rules merge, it warns. By
            default 2; if no regularisation weight is given either, low enough to keep the rules
            apart.
        width: A multiplier of each rule's variances.
        seed: Fixes the start of the clustering.
        intercept: Whether each task also gets an unpenalised intercept.
    """
    if not isinstance(data, Tasks):
        raise ValueError(f"data must be Tasks, not a {type(data).__name__}")
    data.require_rows("tsk")
    options: dict[str, Any] = {"width": width, "seed": seed, "sample_weight": data.sample_weight}
    is_untuned = alpha is None and beta is None
    if fuzzifier is None and not is_untuned:
        fuzzifier = USUAL_FUZZIFIER  # with its weights given, this is the paper's very objective
    antecedents, fuzzifier = fitted_rules(data.X, rules, fuzzifier, is_untuned, **options)
    problem = low_rank_row_sparse(data.transformed(antecedents), alpha, beta, intercept=intercept)
    weights = inner.weights if (inner := recipe_of(problem)) else {}
    return with_recipe(problem, Recipe("", "sum", {"fuzzifier": fuzzifier}, weights))


def fitted_rules(
    X: Matrix, rules: int, fuzzifier: float | None, is_untuned: bool, **options: Any
) -> tuple[Antecedents, float]:
    """The rules and their fuzzifier, which if left out keeps them apart.

    Given weights are taken to suit the paper's fuzzifier, so it stays unless its rules merge.
    """
    if fuzzifier is None and not is_untuned:
        usual = Antecedents.fit(X, rules, fuzzifier=USUAL_FUZZIFIER, **options)
        if usual.distinct_rules == rules:
            return usual, USUAL_FUZZIFIER
    if fuzzifier is None:
        antecedents, fuzzifier = separate_rules(X, rules, **options)
    else:
        antecedents = Antecedents.fit(X, rules, fuzzifier=fuzzifier, **options)
    if antecedents.distinct_rules < rules:
        warnings.warn(
            f"fuzzy c-means merged the {rules} rules into {antecedents.distinct_rules}, as it does "
            f"with many inputs: pass a fuzzifier nearer 1 than {fuzzifier}, or fewer rules",
            stacklevel=4,
        )
    return antecedents, fuzzifier
