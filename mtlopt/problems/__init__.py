"""Each kind of problem's objective, proven bound and CVXPY model. Nothing here solves."""
