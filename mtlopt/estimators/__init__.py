"""The formulations as scikit-learn estimators, with the task as a column of X."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
