"""Sums of terms: convex functions of affine functions of the blocks.

    primal   minimise  sum_i w_i f_i(A_i x + c_i)
    dual     maximise  sum_i <c_i, y_i> - w_i f_i*(y_i / w_i)    subject to  sum_i A_i' y_i = 0

The check proves that a point is feasible, and that an exactly feasible dual lies in a small box
around the one given. Weak (Fenchel) duality then encloses the optimum: the width is the duality
gap. The same check on other sums proves a problem infeasible, unbounded, or without a minimum.

    form.py           the summands w f(A x + c), to which `language` lowers an objective
    summands.py       the same in the user's units, as `problem.form`
    methods/          the algorithms, and the table that is "auto"; they only propose
    repair.py         makes a proposal primal and dual feasible; its steps are in feasibility/
    check.py          the proof; its steps are in proof/, and its error bounds in algebra/enclosures
    phase_one.py      finds a point inside the bounds on sums of terms, or proves there is none
    program.py        joins them
    reference.py      the CVXPY model, from each term's definition
    by_definition.py  the conic check of that model, where a term has no conjugate
    nonconvex/        products of blocks and concave penalties, by convex stages
    model.py          what predicts from a solution; its steps are in prediction/
    certificate.py    writes the proof for `mtlopt.recheck`
    diagnosis.py      judges another solver's answer, and guesses at its mistake with hints/
"""
