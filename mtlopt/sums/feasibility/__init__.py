"""The steps by which the repair makes points and duals feasible."""
