"""Scoring any contender's answer by the problem's own certificate."""

import mtlopt as mo
from solvers.contenders import TOL, Answer, Score
from solvers.instances import Instance


def score(instance: Instance, answer: Answer) -> Score:
    """A peer's gap is against the best bound that we can prove, so it need prove nothing itself."""
    if isinstance(answer, Score):
        return answer
    report = mo.verify(instance.problem(), answer, tol=TOL)
    return Score(report.objective, report.gap)
