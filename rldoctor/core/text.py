"""Make foreign text safe to show, and put numbers and lists into words."""

import re
from collections.abc import Iterable

from .masking import mask

_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)?|\x1b[@-_]?"
_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def plain(text: str) -> str:
    """Drop terminal escapes and control characters; line feeds and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, "", re.sub(_ESCAPES, "", text))


def safe(text: str) -> str:
    """What every report passes foreign text through."""
    return mask(plain(text))


def one_line(text: str, limit: int = 300) -> str:
    """Fit text on one short line. It is masked first, since a secret that is cut in two is no longer recognised."""
    text = " ".join(safe(text[: limit + 4000]).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], last: str = "and") -> str:
    """Join items as `a, b and c`."""
    words = [str(item) for item in items]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def size(number: float) -> str:
    """Bytes in binary units, as NVML and torch print them."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(number) < 1024:
            return f"{number:.1f} {unit}" if unit == "GiB" else f"{number:.0f} {unit}"
        number /= 1024
    return f"{number:.1f} TiB"


def duration(seconds: float) -> str:
    for limit, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * limit:
            return f"{seconds / limit:.0f} {unit}"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
