"""Solvers with planted faults, to measure what `check_solver` catches and what it names.

They and their correct counterparts are plain NumPy and SciPy, and use nothing of mtlopt's solvers.
"""
