"""Shell patterns, matched without backtracking, so that no pattern can make it slow."""

import re
from collections.abc import Sequence

_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "space": r" \t\n\r\f\v",
    "blank": r" \t",
    "xdigit": "0-9a-fA-F",
}
_TOKEN = re.compile(r"\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|(?!\[:\w+:\])[^\]\\])*\]|.", re.DOTALL)
_EXTENDED = re.compile(r"(?<!\\)[?*+@!]\(")
_MAX_PATTERN, _MAX_SUBJECT = 300, 4096


class Unmatchable(Exception):
    """A pattern that we don't follow, or text that is too long."""


def escape(text: str) -> str:
    return re.sub(r"([^\w\s])", r"\\\1", text)


def translate_classes(pattern: str) -> str:
    """Rewrite `[:digit:]` and its kin as Python's regular expressions spell them."""
    try:
        return re.sub(r"\[:(\w+):\]", lambda match: _CLASSES[match[1]], pattern)
    except KeyError:
        raise Unmatchable from None


class Matcher:
    """Matches a shell pattern against a subject. Sets of positions in `subject` are the bits of an integer."""

    def __init__(self, pattern: str, subject: str) -> None:
        if len(pattern) > _MAX_PATTERN or len(subject) > _MAX_SUBJECT or _EXTENDED.search(pattern):
            raise Unmatchable
        self.subject = subject
        self._steps: Sequence[int | None] = [self._positions(token) for token in _TOKEN.findall(pattern)]

    def ends(self, start: int) -> int:
        """Where the matches that begin at `start` can end."""
        reached = 1 << start
        for positions in self._steps:
            if not reached:
                break
            if positions is None:
                reached = (2 << len(self.subject)) - (reached & -reached)
            else:
                reached = (reached & positions) << 1
        return reached

    def matches(self, start: int = 0) -> bool:
        """Whether the pattern matches from `start` to the end."""
        return bool(self.ends(start) >> len(self.subject))

    def remove(self, operator: str) -> str:
        """Remove a match from the subject, as `#`, `##`, `%` or `%%` does."""
        subject = self.subject
        if operator[0] == "#":
            ends = self.ends(0)
            return subject[max((ends if operator == "##" else ends & -ends).bit_length() - 1, 0) :]
        starts = range(len(subject) + 1)
        return subject[: next(filter(self.matches, starts if operator == "%%" else reversed(starts)), None)]

    def substitute(self, operator: str, replacement: str) -> str:
        """Replace matches in the subject, as `/`, `//`, `/#` or `/%` does."""
        subject = self.subject
        if operator == "/#":
            return replacement + self.remove("##") if self.ends(0) else subject
        if operator == "/%":
            found = any(map(self.matches, range(len(subject) + 1)))
            return self.remove("%%") + replacement if found else subject
        if not subject:
            return replacement if self._steps and self.matches() else ""
        kept, at = [], 0
        while at < len(subject):
            end = self.ends(at).bit_length() - 1
            kept.append(replacement if end > at else subject[at])
            if end > at and operator == "/":
                return "".join(kept) + subject[end:]
            at = max(end, at + 1)
        return "".join(kept)

    def _positions(self, token: str) -> int | None:
        """Where this one character of the pattern matches; None for `*`."""
        if token == "*":
            return None
        expression = "." if token == "?" else re.escape(token[-1])
        if token[0] == "[" and len(token) > 2:
            negated = token[1] in "!^"
            inside = re.sub(r"\\(\w)", r"\1", token[1 + negated : -1])
            inside = re.sub(r"\\.|[\[&|~]|-(?=-)", lambda match: "\\" + match[0][-1], translate_classes(inside))
            expression = f"[{'^' * negated}{inside}]"
        try:
            return sum(1 << match.start() for match in re.finditer(expression, self.subject, re.DOTALL))
        except re.error:
            raise Unmatchable from None
