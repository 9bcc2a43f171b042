"""What `method="auto"` is: one table of methods, each with its condition and its budget."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, Generic

from mtlopt.core.method import OUT_OF_TIME, F, Method, Note, P, Progress, Steps


def _no_budget(form: object) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True)
class Entry(Generic[F, P]):
    """One method's turn.

    Attributes:
        reason: Why it suits a form to which it applies; None to pass it over.
        budget: The settings of its turn, such as so many iterations. A user's option beats them.
        is_last: Whether no later entry is tried after it.
    """

    method: Method[F, P]
    reason: Callable[[F], str | None]
    budget: Callable[[F], Mapping[str, Any]] = _no_budget
    is_last: bool = False


@dataclass(frozen=True)
class Table(Generic[F, P]):
    """The entries that suit a form take turns, in order, until the driver closes the gap.

    Attributes:
        reductions: What wraps the whole run, outermost first.
    """

    entries: tuple[Entry[F, P], ...]
    reductions: tuple[Callable[[Method[F, P]], Method[F, P]], ...] = ()

    def method(self, form: F) -> Method[F, P]:
        """The table as one method, with the name and the options of the first entry that suits."""
        first, _ = next(self._suited(form))
        method = replace(
            first.method, iterate=self._iterate, settings=_noting(first.method.settings)
        )
        for reduction in reversed(self.reductions):
            method = reduction(method)
        return method

    def named(self, name: str, obstacle: Callable[[F], str | None], settings: type) -> Method[F, P]:
        """The table as a method of its own. An option goes to every entry that has it."""
        return Method(name, self._iterate, obstacle, _noting(settings))

    def _suited(self, form: F) -> Iterator[tuple[Entry[F, P], str]]:
        for entry in self.entries:
            if not entry.method.obstacle(form) and (reason := entry.reason(form)):
                yield entry, reason

    def _iterate(self, form: F, progress: Progress, given: Any) -> Steps[P]:
        limit, last, chosen = None, None, getattr(given, "options", {})
        for entry, reason in self._suited(form):
            method = entry.method
            if last is None:
                yield Note(reason)
            elif (method.name, reason) != last:  # else it only resumes
                yield Note(f"{progress.reason}; then {method.name}: {reason}")
            accepted = {field.name for field in fields(method.settings)}
            options = {name: value for name, value in chosen.items() if name in accepted}
            settings = method.settings(**{**entry.budget(form), **options})
            limit = yield from method.run(form, progress, settings)
            if entry.is_last or limit == OUT_OF_TIME:
                break
            last = method.name, reason
        return limit


@cache
def _noting(settings: type) -> type:
    """The same record, which also keeps the `options` that it was given."""

    def __init__(self: Any, **options: object) -> None:
        settings.__init__(self, **options)  # type: ignore[misc]
        vars(self)["options"] = options

    return type(settings.__name__, (settings,), {"__init__": __init__})
