"""Any convex CVXPY model, proved through its conic form.

    primal   minimise  x'Px / 2 + c'x + d     subject to  b - Ax in K
    dual     maximise  d - a'Pa / 2 - b'z     subject to  Pa + A'z + c = 0,  z in the dual cone

The check proves that a point is feasible, and that an exactly feasible (a, z) lies in a small box
around the one given. Weak duality then encloses the optimum. Rays prove infeasible and unbounded.

    reference.py      a private copy of the user's model; refuses what CVXPY only approximates
    lowering.py       from that to the form, and from the form's vectors back to names
    form.py           P, c, d, A, b and K
    methods/          Clarabel's interior-point method, in several scalings
    repair.py         makes an iterate primal and dual feasible; its steps are in feasibility/
    check.py          the proof; its steps are in proof/. Only these and the form are trusted
    program.py        joins them
    certificate.py    writes the proof for `mtlopt.recheck`
    diagnosis.py      judges another solver's answer, for `mtlopt.verify`
"""
