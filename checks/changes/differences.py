"""A difference between two runs, and the finding that tells of several."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rldoctor.plugin import Evidence, Finding, Severity, one_line, to_paste
from rldoctor.plugin.machine import UNKNOWN

_MOST_NAMED = 8


class Difference(NamedTuple):
    """A value that has changed since the baseline. None means that it is absent."""

    name: str
    then: str | None
    now: str | None

    def __str__(self) -> str:
        then, now = (one_line(text or "empty", 80) for text in (self.then, self.now))
        if self.then is None:
            return f"{self.name} is new ({now})"
        return f"{self.name} is gone (was {then})" if self.now is None else f"{self.name} {then} -> {now}"


def differences(
    then: Mapping[str, str], now: Mapping[str, str], names: Iterable[str] | None = None
) -> list[Difference]:
    """List the known values that differ, among `names` or by default among all."""
    pairs = (Difference(name, then.get(name), now.get(name)) for name in ({**now, **then} if names is None else names))
    return [pair for pair in pairs if pair.then != pair.now and UNKNOWN not in pair]


def told(topic: str, items: Sequence[object], commands: Iterable[str] = ()) -> list[Finding]:
    """Make one finding that lists the changes, or none if there are none. `commands` undo them."""
    named = "; ".join(map(str, items[:_MOST_NAMED]))
    more = f"; and {len(items) - _MOST_NAMED} more" if items[_MOST_NAMED:] else ""
    undo = to_paste(*commands)
    fix = f"To go back:{undo}" if undo else "If the job has stopped working, try undoing these one at a time."
    evidence = [Evidence(str(item)) for item in items]
    return [Finding("changed", Severity.INFO, f"{topic}: {named}{more}.", evidence, fix)] if items else []
