"""What can go wrong, beyond a plain `ValueError` for bad input."""


class LimitWarning(RuntimeWarning):
    """A solve stopped at a limit. Its answer is the best one found, with its true gap."""


class InterceptWarning(UserWarning):
    """The data lies far from zero, and the model has no constant to take that up."""


class InfeasibleError(ValueError):
    """No point meets all of the constraints."""


class NoPointFound(RuntimeError):
    """A method stopped before it had a feasible point, though there may be one."""


class UnboundedError(ValueError):
    """There is no minimum: the objective falls without end, or toward a value it never reaches."""
