"""The parts of an objective: losses, penalties, constraints, kernels and task structures."""
