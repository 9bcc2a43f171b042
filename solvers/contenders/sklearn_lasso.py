"""scikit-learn's MultiTaskLasso, whose loss is ours over 2n."""

from sklearn.linear_model import MultiTaskLasso

from solvers.contenders import Answer, Contender, powers_of_ten
from solvers.instances import Instance, Lasso


def solve(instance: Lasso, tol: float) -> Answer:
    alpha = instance.alpha / (2 * len(instance.y))
    model = MultiTaskLasso(alpha, fit_intercept=False, tol=tol, max_iter=10**6)
    return {"W": model.fit(instance.X, instance.y).coef_.T}


def accepts(instance: Instance) -> bool:
    return isinstance(instance, Lasso) and instance.task is None


LASSO = Contender("scikit-learn", solve, accepts, powers_of_ten(-2, -10))
