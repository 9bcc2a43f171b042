"""Any convex CVXPY model, through its conic form."""
