"""skglm's MultiTaskLasso: scikit-learn's objective, with working sets and extrapolation."""

from skglm import MultiTaskLasso

from solvers.contenders import Answer, Contender, powers_of_ten
from solvers.contenders.sklearn_lasso import accepts
from solvers.instances import Lasso


def solve(instance: Lasso, tol: float) -> Answer:
    alpha = instance.alpha / (2 * len(instance.y))
    model = MultiTaskLasso(alpha, fit_intercept=False, tol=tol, max_iter=1000)
    return {"W": model.fit(instance.X, instance.y).coef_.T}


LASSO = Contender("skglm", solve, accepts, powers_of_ten(-1, -10), compiles=True)
