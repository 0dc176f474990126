"""Read one bug file, and refuse a broken one by its field."""

from collections.abc import Iterator, Mapping

from ..core.tomltable import Table
from . import conditions
from .model import Bug, Effect, LogLine, Mark, Range


def read_bug(bug_id: str, framework: str, table: Table) -> Bug:
    """Read a bug from its table. Raises InputError."""
    affects = _ranges(table)
    bug = Bug(
        id=bug_id,
        framework=table.text("framework", framework),
        title=table.text("title"),
        explanation=" ".join(table.text("explanation").split()),
        affects=affects,
        when=" ".join(table.text("when", "").split()),
        likely=" ".join(table.text("likely", "").split()),
        effect=table.choice("effect", Effect),
        certain=table.switch("certain"),
        cause=table.text("cause", "known-bug"),
        shows_as=table.text("shows_as", ""),
        report=table.text("report"),
        workaround=table.text("workaround", "").strip("\n"),
        sets=dict(_dotted(table.mapping("set"))),
        unsets=table.texts("unset"),
        example=table.text("example", "").strip(),
        marks=tuple(_mark(mark, affects) for mark in table.tables("marks")),
        basis=" ".join(table.text("basis", "").split()),
        signatures=tuple(
            LogLine(line.text("pattern"), line.text("example").strip("\n"), line.text("near", ""))
            for line in table.tables("signatures")
        ),
    )
    table.finish()
    if bug.certain and bug.likely:
        table.refuse("likely", "can't be given for a bug that is certain")
    return bug


def verify_conditions(bug: Bug, table: Table) -> None:
    """Refuse a bug whose conditions can't be judged. Raises InputError."""
    for field, condition in (("when", bug.when), ("likely", bug.likely)):
        try:
            conditions.verify(condition)
        except ValueError as error:
            table.refuse(field, str(error))


def _ranges(table: Table) -> tuple[Range, ...]:
    try:
        ranges = tuple(map(Range.parse, table.texts("affects")))
    except ValueError:
        table.refuse("affects", "must list releases as NAME>=FIRST,<FIXED")
    return ranges or table.refuse("affects", "is missing")


def _mark(table: Table, affects: tuple[Range, ...]) -> Mark:
    package = table.text("package", affects[0].package)
    mark = Mark(package, table.texts("file"), table.texts("has"), table.texts("lacks"))
    if all(package != one.package for one in affects):
        table.refuse("package", "must be one of those in `affects`")
    if not (mark.files and (mark.has or mark.lacks)):
        table.refuse("file", "is needed, with `has` or `lacks`")
    return mark


def _dotted(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
