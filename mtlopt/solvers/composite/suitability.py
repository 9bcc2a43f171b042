"""What each method needs of a problem, refused up front and by name."""

from mtlopt.problems.composite.structure import Structure


def require_convex(structure: Structure) -> None:
    if structure.budget is not None:
        raise ValueError(
            f'{structure.budget.name} is not convex: use method="branch_and_bound" or "reference"'
        )


def require_proxes(structure: Structure) -> None:
    require_convex(structure)
    for part in structure.parts:
        supplies = part.function._supplies
        needs = {
            "value": supplies("value"),
            "prox or gradient": supplies("prox") or supplies("gradient"),
            "conjugate (dual_norm, for a Norm)": supplies("conjugate"),
        }
        if lacking := [need for need, met in needs.items() if not met]:
            raise ValueError(
                f"no fast method can take {part.term.name}, which has no "
                f"{' and no '.join(lacking)}: "
                'add what it lacks, or use method="reference"'
            )
