"""The fast methods for convex sums. A special method that stalls hands over to splitting."""

from collections.abc import Iterator

from mtlopt.problems.composite.program import Composite
from mtlopt.problems.composite.structure import Proposal
from mtlopt.solvers.composite import direct as direct_solve
from mtlopt.solvers.composite import working_set as working_sets
from mtlopt.solvers.composite.splitting import splitting
from mtlopt.solvers.run import Choice, Method, Run
from mtlopt.terms.quadratics import ridge

# Coordinate descent crawls on ill-conditioned data, which splitting's exact fit does not mind.
_PASSES_ON_TALL_DATA, _PASSES_ON_WIDE_DATA = 150, 5000


def direct(program: Composite, run: Run) -> Iterator[Proposal]:
    return _then_splitting(direct_solve.direct(program, run), program, run)


def working_set(program: Composite, run: Run) -> Iterator[Proposal]:
    design = program.structure.losses[0].design
    tall = design.y.size >= design.shape[0] * design.shape[1]
    passes = _PASSES_ON_TALL_DATA if tall else _PASSES_ON_WIDE_DATA
    return _then_splitting(working_sets.working_set(program, run, passes), program, run)


CONVEX_METHODS: dict[str, Method] = {
    "direct": direct,
    "working_set": working_set,
    "splitting": splitting,
}


def choose_convex(program: Composite) -> Choice:
    structure = program.structure
    if not direct_solve.not_quadratic(structure):
        if direct_solve.is_cheap(structure):
            return Choice("direct", "every term is quadratic")
        return Choice("splitting", "every term is quadratic, but the system is costly to factorise")
    if cause := working_sets.obstacle(structure):
        return Choice("splitting", cause)
    if all(isinstance(part.function, ridge) for part in structure.parts):
        return Choice("splitting", "no penalty makes the weights sparse")
    return Choice("working_set", "the loss is smooth, and the penalties are sparse and separable")


def _then_splitting(first: Iterator[Proposal], program: Composite, run: Run) -> Iterator[Proposal]:
    for proposal in first:
        yield proposal
    run.reason += f"; splitting took over after {run.limit}"
    run.limit, run.start = None, program.judge(proposal).values
    yield from splitting(program, run)
