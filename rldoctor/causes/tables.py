"""Read a TOML file of the catalogue, and verify the patterns in it."""

import re

from ..core.textfile import read_text_file
from ..core.tomltable import Table
from .literals import MIN_LENGTH, required_literals, shortest


def read_table(path: str) -> Table:
    return Table.parse(read_text_file(path).text, path)


def groups_of(table: Table, key: str, pattern: str, needs_literal: bool = False) -> set[str]:
    """Return the names that a field's pattern captures, or refuse it."""
    try:
        groups = set(re.compile(pattern).groupindex)
    except (re.error, OverflowError, RecursionError) as error:
        table.refuse(key, f"is not a valid regular expression: {error}")
    if needs_literal and pattern and shortest(required_literals(pattern)) < MIN_LENGTH:
        table.refuse(key, f"needs a run of at least {MIN_LENGTH} plain characters in every alternative")
    return groups
