"""Find the plain text that every match of a pattern must contain.

The parser in `re` would do, but takes longer over the whole catalogue than reading a short log may.
"""

import re
from collections.abc import Iterator

MIN_LENGTH = 6

_REPEAT = r"(?:[*+?]|\{\d*,\d*\}|\{\d+\})[?+]?"
_PLAIN = r"(?:[^\\()\[|.^$*+?{]+|\\[^A-Za-z0-9])"
_TOKEN = re.compile(
    rf"(?P<text>{_PLAIN}+(?![*+?{{]))"
    r"|(?P<open>\((?:\?:|\?P<\w+>|(?!\?)))"
    r"|(?P<opaque>\()"
    rf"|(?P<close>\)(?:{_REPEAT})?)"
    r"|(?P<bar>\|)"
    rf"|(?:\[\^?\]?(?:\\.|[^\]\\])*\]|\\(?:x..|u.{{4}}|U.{{8}}|N\{{.*?\}}|\d+|.)|.)(?:{_REPEAT})?",
    re.DOTALL,
)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_FLAGS = re.compile(r"\(\?[a-zA-Z]*[ix][a-zA-Z]*\)")


def required_literals(pattern: str) -> tuple[str, ...]:
    """Return texts of which each match contains at least one; none if there is no such set."""
    if _FLAGS.match(pattern):
        return ()
    return _alternatives(_TOKEN.finditer(pattern))


def shortest(literals: tuple[str, ...]) -> int:
    return min(map(len, literals)) if literals else 0


def _alternatives(tokens: Iterator[re.Match[str]]) -> tuple[str, ...]:
    """Consume tokens up to the end of the group, and keep the best literals of each of its branches."""
    branches: list[tuple[str, ...]] = [()]
    for token in tokens:
        found: tuple[str, ...] = ()
        if token.lastgroup == "text":
            found = (_ESCAPED.sub(r"\1", token[0]) if "\\" in token[0] else token[0],)
        elif token.lastgroup == "open":
            found = _alternatives(tokens)
        elif token.lastgroup == "opaque":
            _alternatives(tokens)
        elif token.lastgroup == "bar":
            branches.append(())
        elif token.lastgroup == "close":
            if token[0].startswith((")?", ")*", "){0", "){,")):
                return ()
            break
        if found and shortest(found) > shortest(branches[-1]):
            branches[-1] = found
    return tuple(literal for branch in branches for literal in branch) if all(branches) else ()
