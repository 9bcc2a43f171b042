"""What can go wrong, beyond a plain `ValueError` for bad input."""


class LimitWarning(RuntimeWarning):
    """A solve stopped at a limit. Its answer is the best one found, with its true gap."""
