"""Put the events of several files into one order."""

from collections.abc import Iterable

from .events import Event, Grade
from .lines import Writer
from .logfile import LogFile

_YEAR_S = 366 * 86400
# A stamp this much earlier than the line before it is from a logger in another zone, so the lines' order holds.
_OTHER_ZONE_S = 50 * 60


def in_order(events: Iterable[Event]) -> list[Event]:
    """Sort by time where there are stamps. Files without any come first if they hold an error of their own."""
    events = list(events)
    times = _times(events)
    with_own_error = {event.file for event in events if event.is_own_error}
    # A hang comes before the deaths that end it.
    with_hang = {event.file for event in events if event.grade is Grade.SYMPTOM and event.cause == "collective-timeout"}

    def place(event: Event) -> tuple[float, bool, bool, str, int]:
        time, file = times[event], event.file
        if time is None:
            time = -1.0 if file in with_own_error else 3 * _YEAR_S
        return time, file not in with_own_error, file not in with_hang, file.name, event.line.index

    return sorted(events, key=place)


def _times(events: list[Event]) -> dict[Event, float | None]:
    """Give each event a time: that of its line, or else the first of its file."""
    first_stamps = {file: _first_stamp(file) for file in {event.file for event in events}}
    stamps = {event: first_stamps[event.file] if event.line.time is None else event.line.time for event in events}
    known = [time for time in stamps.values() if time is not None]
    spans_new_year = bool(known) and max(known) - min(known) > _YEAR_S * 0.9
    latest: dict[LogFile, float] = {}
    for event in sorted(events, key=lambda event: event.line.index):
        if (time := stamps[event]) is None:
            continue
        time += _YEAR_S if spans_new_year and time < _YEAR_S / 2 else 0
        if event.line.writer is not Writer.KERNEL:
            before = latest.get(event.file, time)
            # A launcher tells of what is above its line, whatever stamp buffered output has left there.
            is_behind = before - time > (0 if event.line.writer is Writer.LAUNCHER else _OTHER_ZONE_S)
            time = before if is_behind else time
            latest[event.file] = max(before, time)
        stamps[event] = time
    return stamps


def _first_stamp(file: LogFile) -> float | None:
    return next((line.time for line in file.lines if line.time is not None), None)
