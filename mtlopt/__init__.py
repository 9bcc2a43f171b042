"""Multi-task learning objectives: a CVXPY model, a fast solver and a proven gap."""

import copyreg as _copyreg
import sys as _sys
from importlib import import_module as _import_module

import lazy_loader

# The public names are listed in __init__.pyi; each module loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# That gives this module a class of its own, since `path` shares its module's name. A function that
# uses `mo` could then not be sent to joblib's workers.
if type(_sys.modules[__name__]) is not type(_sys):
    _copyreg.pickle(type(_sys.modules[__name__]), lambda own: (_import_module, (own.__name__,)))
