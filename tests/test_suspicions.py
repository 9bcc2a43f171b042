"""What a check suspects but cannot prove is passed on to the user."""

from dataclasses import replace

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as mf
from mtlopt.core.evidence import Evidence
from mtlopt.core.problem import program_of
from mtlopt.core.program import Session

SUSPICION = "there may be no minimum"


def suspicious(monkeypatch, **withheld):
    problem = mf.meb(np.random.default_rng(0).normal(size=(9, 2)))
    form, judge = (program := program_of(problem)).session(1e-6)
    session = Session(form, lambda step: replace(judge(step), suspicion=SUSPICION, **withheld))
    monkeypatch.setattr(program, "session", lambda tol: session)
    return problem.solve(max_iter=50, warn=False)


def test_an_open_gap_gives_the_suspicion_as_its_reason(monkeypatch):
    solution = suspicious(monkeypatch, dual=Evidence().dual)
    assert solution.status != mo.Status.OPTIMAL
    assert solution.reason.endswith(f"; {SUSPICION}")


def test_a_proof_ends_the_suspicion(monkeypatch):
    assert SUSPICION not in suspicious(monkeypatch).reason


def test_it_explains_why_no_point_was_found(monkeypatch):
    with pytest.raises(RuntimeError, match=f"no feasible point.*; {SUSPICION}"):
        suspicious(monkeypatch, point={}, primal=Evidence().primal)
