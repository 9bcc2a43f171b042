"""What every fast method for a convex sum requires of the form, and of its settings."""

from dataclasses import dataclass, fields

from mtlopt.arrays import positive_integer, positive_number
from mtlopt.sums.form import Form


def needs_proxes(form: Form) -> str | None:
    if (budget := form.budget) is not None:
        return f"{budget.term} is not convex"
    for summand in form.summands:
        if lacks := summand.function.missing_methods:
            return f"no fast method can take {summand.term}, which has no {' and no '.join(lacks)}"
    return None


@dataclass(frozen=True)
class PositiveSettings:
    """A record whose every field is a positive `int` or `float`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            check = positive_integer if field.type is int else positive_number
            check(getattr(self, field.name), field.name)
