"""The public surface as plain data: what `docs/api.md` lists, and the command line's flags.

At a release, `python -m tests.released.surface` rewrites the record that later code is held to.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import typer.main

from mtlopt.cli.app import app

HERE = Path(__file__).parent
RECORD = HERE / "surface.json"


def parameters(function):
    """Each parameter's name and kind, and its default if that is a plain value."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, bool | int | float | str | None) else "optional"

    listed = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, default(p.default)] for p in listed]


def members(kind):
    """A class's public names. Methods of our own come with their parameters."""
    names = set(dir(kind))
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    found = {}
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        is_ours = inspect.isroutine(member) and "mtlopt" in str(getattr(member, "__module__", ""))
        found[name] = parameters(member) if is_ours else None
    return found


def named(path):
    module, _, name = path.rpartition(".")
    return getattr(__import__(module, fromlist=[name]), name)


def described(path):
    thing = named(path)
    takes_arguments = callable(thing) and not (
        inspect.isclass(thing) and issubclass(thing, str | Exception)
    )
    return {
        "parameters": parameters(thing) if takes_arguments else [],
        "members": members(thing) if inspect.isclass(thing) else {},
    }


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: sorted(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        for name, command in commands.items()
    }


if __name__ == "__main__":
    paths = re.findall(r"^::: (\S+)", (HERE.parents[1] / "docs" / "api.md").read_text(), re.M)
    paths = [path for path in paths if not inspect.ismodule(named(path))]
    names = ",\n".join(f"{json.dumps(path)}: {json.dumps(described(path))}" for path in paths)
    RECORD.write_text(f'{{"flags": {json.dumps(flags())},\n"names": {{\n{names}\n}}}}\n')
