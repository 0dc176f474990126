"""The known bugs as `explain` uses them: their log lines, and as suspects for a run that went wrong in silence."""

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from packaging.version import InvalidVersion, Version

from ..bugs import Bug, bug_entries
from ..bugs.conditions import Unknown, holds
from ..bugs.pages import advice
from ..causes import Signature, Strength, Variant
from ..core.text import listing

_MOST_SUSPECTS = 3
_NOT_FIXED = Version("1!0")  # after every release


class Shown(Protocol):
    """What a log says of the job that wrote it. None is not shown."""

    @property
    def frameworks(self) -> Collection[str]: ...

    def setting(self, key: str) -> str | None: ...

    def version(self, package: str) -> str | None: ...


def bug_variants(cause_folders: Sequence[str] = ()) -> Iterator[tuple[str, Variant]]:
    """Each bug that has a log line, as a variant of its cause."""
    for entry in bug_entries(cause_folders):
        if "[[signatures]]" in entry.text:
            bug = entry.bug
            lines = tuple(Signature(one.pattern, one.example, Strength.CERTAIN, one.near) for one in bug.signatures)
            message = f"Known bug in {listing(bug.affects, 'with')}: {bug.explanation}"
            yield bug.cause, Variant(bug.id, message, lines, fix=f"{advice(bug)}\nThe report: {bug.report}".lstrip())


def suspects(cause: str, shown: Shown, cause_folders: Sequence[str] = ()) -> list[str]:
    """The bugs that lead to this cause and that nothing in the log rules out. Those it shows most of come first."""
    entries = (entry for entry in bug_entries(cause_folders) if cause in entry.text)
    bugs = [entry.bug for entry in entries if entry.bug.shows_as == cause and entry.bug.framework in shown.frameworks]
    ranks = {bug.id: rank for bug in bugs if (rank := _rank(bug, shown))}
    likeliest = sorted((bug for bug in bugs if bug.id in ranks), key=lambda bug: ranks[bug.id], reverse=True)
    return [
        f"A known bug of {listing(bug.affects, 'with')} does this: {bug.title}. See `rldoctor describe {bug.id}`."
        for bug in likeliest[:_MOST_SUSPECTS]
    ]


def _rank(bug: Bug, shown: Shown) -> tuple[int, bool, Version] | None:
    """By what the log confirms of it, then by how common it is. None where the log contradicts it."""
    versions = [(one, version) for one in bug.affects if (version := _version(shown.version(one.package)))]
    facts = _LogFacts(shown)
    if holds(bug.when, facts) is False or not all(one.holds(version) for one, version in versions):
        return None
    for_any_model = "model." not in bug.when.replace(".model.", "")
    return len(versions) + len(facts.confirmed), for_any_model, bug.affects[0].fixed or _NOT_FIXED


def _version(text: str | None) -> Version | None:
    try:
        return Version(str(text).partition("+")[0])
    except InvalidVersion:
        return None


class _LogFacts:
    def __init__(self, shown: Shown) -> None:
        self._shown = shown
        self.confirmed: set[str] = set()

    def value(self, name: str) -> object:
        if name.startswith(("job.", "model.", "env.")) or (text := self._shown.setting(name)) is None:
            raise Unknown
        self.confirmed.add(name)
        return text

    def answer(self, question: str, subject: str) -> bool:
        raise Unknown
