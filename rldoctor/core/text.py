"""Make foreign text safe to show: no secrets, no terminal control."""

import re
from collections.abc import Iterable

MASK = "***"
_SECRET_NAME = r"(?:api[-_]?key|(?:access|secret|private|wandb)[-_.]?key|use_wandb|token|secret|password|passwd)"
# Each pattern keeps its group "keep", and loses the rest of the match. Repeats are bounded: log lines can be huge.
_SECRETS = (
    r"(?P<keep>://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)",
    r"(?P<keep>://)[^\s/:@]{16,500}(?=@)",
    r"(?P<keep>proxy(?:=| is )['\"]?[^\s/:@]{1,200}:)(?!//)[^\s/]{1,500}(?=@)",
    r"(?P<keep>\b(?:bearer|authorization['\"]?:\s{0,3}['\"]?(?:basic|token))\s{1,3})(?!token\b)[\w.~+/=-]{6,2000}",
    rf"(?P<keep>(?<![a-z])(?<!os_)(?<!pad_)(?<!unk_)(?<!per_){_SECRET_NAME}\\?['\"]?(?:\s?=\s?|:\s?(?=[\[\\'\"]))"
    r"\[?\\?['\"]?)(?![$<*]|(?:none|null|true|false)\b)[^\s'\",;&)}\[\]\\]{1,2000}",
    r"(?P<keep>(?:_token|password|passwd|secret|[-_]key|apikey):\s{1,3})(?=[a-z_-]{0,40}\d)[\w.~+/=-]{6,2000}",
    rf"(?P<keep>(?<![\w-])--[\w.-]{{0,40}}?(?<![a-z])(?<!os_)(?<!pad_){_SECRET_NAME}['\"]?,?\s{{1,3}}['\"]?)"
    r"(?![-$<*])[^\s'\",]{1,2000}",
    r"(?P<keep>(?-i:_(?:TOKEN|KEY|SECRET|PASSWORD)) is )(?!not |empty|set)[\w.~+/=-]{1,2000}",
    r"(?P<keep>wandb login (?:--relogin )?|[?&](?:x-amz-signature|signature|sig)=)[\w%-]{16,2000}",
    r"(?P<keep>\b(?:hf_|gh[pousr]_|github_pat_|wandb_v1_))[a-z0-9]{20,}\w{0,200}",
    r"(?P<keep>\b(?:sk-|glpat-|xox[abp]-))[\w-]{16,500}",
    r"(?P<keep>\b(?-i:AKIA))[a-z0-9]{16}\b",
)
# Every match above has one of these in it. Most text has none, and then no pattern need even be compiled.
_HINTS = (
    *("@", "key", "token", "secret", "passw", "bearer", "authorization", "wandb", "sig"),
    *("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "sk-", "glpat", "xox", "akia"),
)
_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)?|\x1b[@-_]?"
_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def mask(text: str) -> str:
    """Hide passwords in URLs, and tokens in variables, flags and headers."""
    lowered = text.lower()
    if not any(hint in lowered for hint in _HINTS):
        return text
    for pattern in _SECRETS:
        text = re.sub(pattern, rf"\g<keep>{MASK}", text, flags=re.IGNORECASE)
    return text


def plain(text: str) -> str:
    """Drop terminal escapes and control characters; line feeds and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, "", re.sub(_ESCAPES, "", text))


def safe(text: str) -> str:
    """What every report passes foreign text through."""
    return mask(plain(text))


def one_line(text: str, limit: int = 300) -> str:
    """Masked first, since a secret that is cut in two is no longer recognised."""
    text = " ".join(safe(text[: limit + 4000]).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], last: str = "and") -> str:
    """`a, b and c`."""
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
