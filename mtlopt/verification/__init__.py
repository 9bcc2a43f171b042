"""Verdicts on answers, solvers and terms."""
