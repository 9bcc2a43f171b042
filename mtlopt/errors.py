"""What can go wrong, beyond a plain `ValueError`; and how a message names the option to use."""

import re
import shlex
from contextvars import ContextVar

#: True while a command runs, so that advice can be typed at the shell as it is printed.
at_shell = ContextVar("at_shell", default=False)


def option(name: str, value: object = None) -> str:
    """An option as its user types it: `missing='drop'` in Python, `--missing drop` at the shell.

    Args:
        name: The keyword argument.
        value: A number, text, a switch, or a list of one column's name. None names no value.
    """
    if not at_shell.get():
        return f"{name}=" + ("" if value is None else repr(value))
    if value is None or isinstance(value, bool):
        return flag(f"no_{name}" if value is False else name)
    if isinstance(value, list):  # a column's name may pass for a position or a range
        value = "name:" * bool(re.fullmatch(r"-?\d+|\d+:\d+|name:.*", value[0])) + value[0]
    return f"{flag(name)} {shlex.quote(str(value))}"


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def advice(python: str, *, shell: str) -> str:
    """For a remedy that is more than an option: whichever suits the reader."""
    return shell if at_shell.get() else python


def use_default_method() -> str:
    return advice('use method="auto"', shell="use 'mtlopt solve' with its default method")


class OptionError(ValueError):
    """Bad input, with advice on an option. A caller that lacks the option can give its own."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return self.cause + self.remedy


class LimitWarning(RuntimeWarning):
    """A solve stopped at a limit. Its answer is the best one found, with its true gap."""


class InterceptWarning(UserWarning):
    """The data lies far from zero, and the model has no constant to take that up.

    `solve` gives it once for each `Tasks`, if a target's mean is over one standard deviation from
    zero, a feature's is over three, or counts with no offset have a mean above e. It is quiet where
    the features hold a constant, as a whole one-hot code or fuzzy rules do.
    """


class InfeasibleError(ValueError):
    """No point meets all of the constraints."""


class NoPointFound(RuntimeError):
    """A method stopped before it had a feasible point, though there may be one."""


class UnboundedError(ValueError):
    """There is no minimum: the objective falls without end, or toward a value it never reaches."""
