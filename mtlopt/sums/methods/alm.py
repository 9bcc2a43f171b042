"""The augmented Lagrangian method of Zhao et al. (2021), for a squared loss on W = V + E.

It is three-block ADMM, with the multiplier Y and the penalty parameter mu:

    W = argmin loss(W) + mu |W - V - E + Y / mu|^2 / 2
    V = prox(W - E + Y / mu);   E = prox(W - V + Y / mu);   Y += mu (W - V - E)
"""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import positive_integer, positive_number
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.projections import ThroughDesign, as_fit, private_variables
from mtlopt.sums.methods.requirements import needs_proxes
from mtlopt.sums.methods.scales import Scales
from mtlopt.sums.repair import Proposal

_STEPS_BETWEEN_PROPOSALS = 10


@dataclass(frozen=True)
class Settings:
    """It takes at most `steps`. By default mu is reset to |Y| / |W| at doubling intervals.

    The paper starts from a given `mu` and multiplies it by `growth` at each step, which can freeze
    the iterates short of the optimum.
    """

    mu: float | None = None
    growth: float = 1.0
    steps: int = 100_000

    def __post_init__(self) -> None:
        positive_number(self.growth, "growth")
        positive_integer(self.steps, "steps")
        positive_number(1.0 if self.mu is None else self.mu, "mu")


def obstacle(form: Form) -> str | None:
    loss, *others = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    fit, penalized = as_fit(loss.argument), [summand.argument.lone for summand in others]
    blocks = dict.fromkeys(form.shapes.keys() - private_variables(form), 1.0)
    is_sum = fit and loss.function.squares is not None and dict(fit.block.mix) == blocks
    if is_sum and None not in penalized and len(set(penalized)) == len(penalized):
        return needs_proxes(form)
    return (
        "it needs a squared loss on the sum of all blocks, and at most one simple penalty on each"
    )


def alm(form: Form, progress: Progress, settings: Settings) -> Steps[Proposal]:
    loss, *others = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    fit, x = as_fit(loss.argument), centred(form, progress.start)
    assert fit is not None
    regression, total = ThroughDesign(form, loss, fit, loss.function.metric), fit.block.linear
    penalty_of = {summand.argument.lone: summand for summand in others}
    default_mu = 0.1 * float(Scales(form).diagonal[total.names[0]].mean()) or 1.0
    mu, prepared, Y, duals = settings.mu or default_mu, 0.0, np.zeros(total.shape), {}
    for step in range(1, settings.steps + 1):
        if mu != prepared:
            regression.prepare([np.array((prepared := mu) / (2 * loss.weight))])
        (W,) = regression([total(x) - Y / mu], None)
        for name in total.names:
            x[name] = target = W + Y / mu - (total(x) - x[name])
            if (penalty := penalty_of.get(name)) is not None:
                x[name] = penalty.function.prox(target, penalty.weight / mu)
                duals[penalty.name] = mu * (target - x[name])
        Y += mu * (W - total(x))
        if (
            step % _STEPS_BETWEEN_PROPOSALS == 0
            or step == settings.steps
            or progress.seconds_left <= 0
        ):
            duals[loss.name] = loss.weight * loss.function.gradient(regression.output([W]))
            yield Proposal(x | regression.refitted(x), dict(duals))
        is_adaptive = settings.mu is None and settings.growth == 1
        if is_adaptive and step.bit_count() == 1 and step >= 4 and W.any() and Y.any():
            mu *= float(np.clip(np.linalg.norm(Y) / np.linalg.norm(W) / mu, 0.1, 10))
        mu *= settings.growth
        if mu > 1e21 * default_mu:
            return "the limit on mu"
    return f"{settings.steps:,} iterations"


ALM = Method("alm", alm, obstacle, Settings)
