"""Find out what a checkout really does by reading its source, since its version number says little."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ...core.errors import InputError
from ...core.findings import Evidence
from ...core.textfile import read_text_file
from ..files import shown
from ..settings import Release
from .pysource import parse_python

_MOST_FILES = 2000


@dataclass(frozen=True)
class Behaviour:
    """Something that a framework does in the releases from `since` until `before`, and a fork may or may not.

    In source it shows as a statement that matches `statement`, as `ast.unparse` writes it. For an `assert`, or an
    `if` that raises, that is the condition.
    """

    files: tuple[str, ...]  # patterns, from the package's folder
    statement: str
    since: str = "0"
    before: str | None = None
    # What each condition around it must match. Under any other, we can't tell whether it is reached.
    under: str = ""
    # A file of the job's own that matches this takes the place of `files`.
    replaced_by: str | None = None
    # Any one of the files may be the one that runs, so each that exists must show it.
    in_each: bool = False
    # The class that runs, where a fork may keep an old copy of its code in another class of the same file.
    within: str = ""

    def find(self, release: Release, own_code: Sequence[str] = ()) -> Evidence | bool:
        """Find the line that shows it. Where the version decides, say only whether the release has it."""
        own = [Path(file) for file in own_code if self.replaced_by and re.search(self.replaced_by, text_of(file))]
        if not (own or release.source):
            return release.since(self.since) and not (self.before and release.since(self.before))
        files = own or [file for pattern in self.files for file in sorted(Path(release.source or "").glob(pattern))]
        found = map(self._line_in, files)
        if self.in_each:
            lines = list(found)
            return (all(lines) and next(iter(lines), None)) or False
        return next(filter(None, found), False)

    def _line_in(self, file: Path) -> Evidence | None:
        for line, text, conditions in _statements(text_of(file), self.within):
            if re.search(self.statement, text) and all(re.search(self.under, one) for one in conditions):
                return Evidence(f"its own source has: {text[:120]}", shown(str(file)), line)
        return None


def text_of(file: str | Path) -> str:
    """Read a source file; empty if it can't be read."""
    try:
        return read_text_file(file).text
    except InputError:
        return ""


def mentions(word: str, folder: str | None, files: Iterable[str] = ()) -> bool:
    """Whether these files, or any Python file under the folder, hold the word."""
    under = (file for _, file in zip(range(_MOST_FILES), Path(folder).rglob("*.py"), strict=False)) if folder else ()
    pattern = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
    return any(word in text and pattern.search(text) for text in map(text_of, (*files, *under)))


@lru_cache(maxsize=32)
def _statements(text: str, within: str) -> list[tuple[int, str, tuple[str, ...]]]:
    """List each statement that can run, with its line and the conditions around it."""

    def walk(node: ast.AST, conditions: tuple[str, ...]) -> Iterator[tuple[int, str, tuple[str, ...]]]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.If):
                test = ast.unparse(child.test)
                if any(isinstance(inner, ast.Raise) for inner in child.body):
                    yield child.lineno, test, conditions
                if test not in ("False", "0"):
                    yield from walk(child, (*conditions, test))
            elif isinstance(child, ast.Assert):
                yield child.lineno, ast.unparse(child.test), conditions
            elif isinstance(child, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
                if not isinstance(child.value, ast.Constant):
                    yield child.lineno, ast.unparse(child), conditions
            elif within and isinstance(child, ast.ClassDef) and child.name != within:
                continue
            elif not (isinstance(child, ast.expr) or _is_switched_off(child, text)):
                yield from walk(child, conditions)

    try:
        return list(walk(parse_python(text, ""), ()))
    except (InputError, RecursionError):
        return []


def _is_switched_off(node: ast.AST, text: str) -> bool:
    """Whether it is a function that returns at once, or whose only calls are commented out."""
    if not isinstance(node, ast.FunctionDef):
        return False
    calls = re.findall(rf"^(?!\s*def )([^#\n]*#)?[^#\n]*\b{node.name}\(", text, re.M) if "valid" in node.name else []
    return any(isinstance(inner, ast.Return) for inner in node.body[:-1]) or (bool(calls) and all(calls))
