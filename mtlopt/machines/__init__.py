"""Multi-task kernel machines: regularised multi-task learning (rMTL, the hinge), its fast
variant (FrMTL), and any other entrywise loss.

    primal   min_w  |w|^2 / 2 + loss(f + b + offset),    f_i = <w, phi_i>
    dual     max_x  -x'G x / 2 - loss*(-x) - <x, offset>,    with sum(x) = 0 if b is free

x is the dual point, with an entry for each label; the data is X. The offset is -y in a regression.
G_ij = <phi_i, phi_j> is the kernel of two samples times the task kernel M of their tasks. FrMTL is
the squared hinge in another scale, and is solved as that.

A method proposes x, and perhaps a model. The repair makes x feasible and picks the model's bias.
The check then proves, with a bound on all rounding, that the optimum lies between the dual value
of x and the objective of that model. Nothing before the check is trusted.

    form.py           `Machine` and `Proposal`. Read it first
    methods/auto.py   which method runs when, and for how long; `methods/__init__.py` lists them
    repair.py         with feasibility/, for more digits of x
    check.py          the two bounds; proof/ encloses the scores, the penalty and x'G x
    algebra/          products with G: in blocks, on explicit features, on a Nystrom basis, or split
    program.py        joins these, and turns a checked point into a model of model.py
    reference.py      the same problem in CVXPY, which shares nothing with the methods
    certificate.py    what `save_certificate` writes
    diagnosis.py      with hints/, how `verify` judges someone else's answer
"""
