"""adelie's path, whose loss is ours over 2 n T. It pins NumPy below 2, so it has its own Python."""

from solvers import foreign
from solvers.contenders import Contender, Timed, powers_of_ten
from solvers.instances import Instance, Lasso, WeightPath

_PYTHON = foreign.setting(foreign.ADELIE, "adelie")
_PROGRAM = """
import adelie

def solve():
    state = adelie.grpnet(
        np.asfortranarray(X), adelie.glm.multigaussian(Y), penalty=np.ones(X.shape[1]),
        lmda_path=alphas / (2 * Y.size), tol=float(tol), intercept=False, early_exit=False,
        max_iters=10**7, progress_bar=False,
    )
    return state.betas.toarray().reshape(len(alphas), X.shape[1], Y.shape[1])
"""


def solve(path: WeightPath, tol: float) -> Timed:
    X, Y, alphas = path.base.X, path.base.y, path.factors * path.base.alpha
    seconds, weights = foreign.timed(_PYTHON, _PROGRAM, X=X, Y=Y, alphas=alphas, tol=tol)
    return Timed(seconds, [{"W": W} for W in weights])


def accepts(instance: Instance) -> bool:
    return isinstance(instance, WeightPath) and isinstance(instance.base, Lasso)


PATH = Contender("adelie", solve, accepts, powers_of_ten(-9, -15))
