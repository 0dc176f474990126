"""List what programs can reach of the installed rldoctor. `python surface.py > VERSION.json` records a release."""

import dataclasses
import enum
import inspect
import json
import sys
import typing
from importlib.metadata import entry_points

import click

import rldoctor
import rldoctor.plugin
from rldoctor.causes import load_catalogue
from rldoctor.cli import cli

# docs/plugins.md of 0.1.0 gives checks these, and with them all that their fields hold.
_HELD = ("Host", "Workspace", "Deadline", "Interpreter", "GpuInventory")


def _members(kind, found):
    """Note the public members of a class, and of every class of ours that its fields and methods give."""
    if not (isinstance(kind, type) and kind.__module__.startswith("rldoctor")) or kind.__name__ in found:
        return
    is_enum = issubclass(kind, enum.Enum)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    own = {name for base in kind.__mro__ if base.__module__.startswith("rldoctor") for name in vars(base)}
    names = [member.value for member in kind] if is_enum else [*own, *(field.name for field in fields)]
    found[kind.__name__] = sorted({str(name) for name in names if not str(name).startswith("_")})
    hints = [field.type for field in fields]
    for name in own if kind.__name__ in ("Context", *_HELD) else ():
        member = getattr(getattr(kind, name), "fget", getattr(kind, name))
        hints += [inspect.signature(member).return_annotation] if inspect.isfunction(member) and name[0] != "_" else []
    while hints:
        hint = hints.pop()
        hints += typing.get_args(hint)
        _members(typing.get_origin(hint) or hint, found)


def surface():
    found = {"rldoctor": sorted(rldoctor.__all__), "rldoctor.plugin": sorted(rldoctor.plugin.__all__)}
    for module in (rldoctor, rldoctor.plugin):
        for name in module.__all__:
            _members(getattr(module, name), found)
    context = click.Context(cli)
    for name in cli.list_commands(context):
        options = cli.get_command(context, name).params
        found[f"rldoctor {name}"] = sorted(flag for option in options for flag in option.opts if flag[0] == "-")
    found["checks"] = sorted(entry.name for entry in entry_points(group="rldoctor.checks"))
    found["causes"] = sorted(load_catalogue())
    return found


if __name__ == "__main__":
    rows = [f" {json.dumps(name)}: {json.dumps(members)}" for name, members in sorted(surface().items())]
    sys.stdout.write("{\n" + ",\n".join(rows) + "\n}\n")
