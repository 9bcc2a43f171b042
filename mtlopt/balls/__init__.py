"""Minimum enclosing balls, in ordinary space or in a kernel's, with a hard or a soft margin.

    primal   min R^2 + C sum_i max(0, |phi_i - c|^2 + delta_i^2 - R^2)
    dual     max sum_i a_i (K_ii + delta_i^2) - a'K a,    0 <= a <= C,  sum(a) = 1

A method proposes the weights a, whose mean is the centre c. The repair puts them on the simplex.
The check then proves, with all rounding enclosed, that the optimum lies between their dual value
and the objective of the best radius about c.

    form.py          `Ball` and `Proposal`, on the points of algebra/clouds.py
    methods/         "working_set" (farthest_points.py) and "cvm", both on `optimize/simplex.py`
    repair.py, check.py
    program.py       joins these, has the table of "auto", and makes a model of model.py
    reference.py     the same problem in CVXPY
    certificate.py   what `save_certificate` writes
    diagnosis.py     how `verify` judges someone else's answer
"""
