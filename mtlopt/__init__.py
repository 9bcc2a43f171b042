"""Multi-task learning objectives: a CVXPY model, a fast solver and a proven gap."""

import lazy_loader

# The public names are listed in __init__.pyi; each module loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
