"""Read the table of memory users that Ray prints when it kills a worker."""

import itertools
import re

from .events import Event

_USED = re.compile(r"was (\d+\.\d+)GB(?: used)? / [\d.]+GB")
_USER = re.compile(r"\d+\s+(\d+\.\d+)\s+(\S+)")
_WITHIN_LINES = 30
# Where the largest processes hold less than this share of what is in use, making them smaller will not help.
_SMALL_SHARE = 0.15


def memory_users(event: Event) -> dict[str, str]:
    """Return the values that the table gives to templates; none if there is no table."""
    after = [line.message for line in event.file.lines[event.line.index : event.line.index + _WITHIN_LINES]]
    used = _USED.search("\n".join(after))
    table = itertools.dropwhile(lambda text: not text.startswith("PID"), after)
    matches = map(_USER.match, itertools.islice(table, 1, None))
    users = [(float(user[1]), user[2].rpartition("/")[2]) for user in itertools.takewhile(bool, matches) if user]
    if not used or not users:
        return {}
    listed, (size, name) = sum(size for size, _ in users), max(users)
    values = {"listed_gb": f"{listed:.0f}", "largest_user": f"{name} ({size:.0f} GB)"}
    if listed < _SMALL_SHARE * float(used[1]):
        values["unlisted_gb"] = f"{float(used[1]) - listed:.0f}"
    return values
