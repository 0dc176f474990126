"""Hide secrets in text, three ways: by the name beside them, by their shape, and by this environment's own values."""

import functools
import os
import re

MASK = "***"

# Repeats are bounded throughout, since log lines can be huge.
_QUOTE = r"""\\{0,3}['"]"""
_ENDS_A_NAME = r"key|token|secret|passw(?:or)?d|passphrase|credentials?|use_wandb|_pass|_pat|_pwd"
_NAME_END = re.compile(rf"(?:{_ENDS_A_NAME})s?(?:_?\d{{1,2}})?(?![\w-])", re.IGNORECASE)
_NAME_START = re.compile(r"[\w.-]{0,80}$")
# What stands between a name and its value. After `assigns` comes a value for sure; after the rest, maybe prose.
_LINK = re.compile(
    rf"(?:{_QUOTE})?\]?(?:"
    rf"(?P<assigns>(?:: ?str)? {{0,9}}=(?!=) ?|:[-=]|: {{0,3}}(?=\[?{_QUOTE}))"
    rf"|,?\s{{0,40}}(?:{_QUOTE})?value(?:{_QUOTE})?: ?"  # Kubernetes' `name:` and `value:`
    rf"|(?P<colon>: {{0,9}})| is |(?<=['\"]), ?(?={_QUOTE})|(?P<space>[ \t]{{1,40}}))"
)
# The value may be the first of a list, or the default of a shell variable.
_VALUE = re.compile(
    rf"\[?(?:(?:{_QUOTE})?\$\{{\w{{1,80}}:?[-=])?"
    rf"(?:(?P<quote>{_QUOTE})(?P<quoted>(?:(?!(?P=quote)).){{1,4000}})(?P=quote)"
    rf"|(?:{_QUOTE})?(?P<bare>[^\s'\",;&(){{}}\[\]\\]{{1,4000}})(?P<code>[(\[])?)"
)
# A variable, a placeholder, a flag, a path, a tokenizer's token, a figure, or code that fetches the secret.
_NO_SECRET = re.compile(
    r"[$<*{%?]|--|~?\.{0,2}/[a-z.]{2,20}/|(?:none|null|true|false|-?\d{1,9}(?:\.\d+)?(?:e-?\d+)?|\[\w+\]|\W+)$|(?:os|self|args|config)\.",
    re.IGNORECASE,
)
_WORDS = re.compile(r"(?:[A-Za-z][a-z]{0,11}|[A-Z]{1,12})(?:[-_.](?:[a-z]{1,15}|[A-Z]{1,12}))*[.:!?]?")

# The word before `key` that makes it a secret, and the word before `token` that makes it a tokenizer's.
_SECRET_KEYS = {"api", "access", "secret", "private", "account", "subscription", "license", "master", "auth", "wandb"}
_MODEL_TOKENS = {
    *("eos", "bos", "pad", "unk", "sep", "cls", "mask", "special", "image", "video", "audio", "start", "end", "stop"),
    *("eot", "per", "max", "min", "num", "first", "last", "next", "think", "step", "reward", "placeholder"),
}

# Each keeps its group "keep" and loses the rest of the match. It is tried only on text that has one of its hints.
_SHAPES = (
    # A password may hold `@` and `/`, but `host:8000/a@b` and `image:tag@sha256:` hold none.
    (("@",), r"(?P<keep>://(?!git@)[^\s/:\[]{0,200}:)(?!\d{1,5}[/,])[^\s'\"]{1,500}(?=@(?!sha256:)[\w\[])"),
    (("@",), r"(?P<keep>proxy(?: is |\W{1,6})(?:\w{1,9}://)?[^\s/:@=]{1,200}:)(?!//)[^\s'\"]{1,500}(?=@)"),
    (("@",), r"(?P<keep>://)[^\s/:@]{16,500}(?=@)"),
    (("curl",), r"(?P<keep>\bcurl\b.{0,200} (?:-u|--user|--proxy-user) ['\"]?[^\s:]{1,200}:)(?!\$)[^\s'\"]{1,500}"),
    (
        ("bearer", "authorization"),
        r"(?P<keep>\b(?:bearer|authorization['\"]?:\s{0,3}['\"]?(?:basic|token))\s{1,3})(?!token\b)[\w.~+/=-]{6,4000}",
    ),
    (
        ("login",),
        r"(?P<keep>\blogin(?:\(|['\", ]{1,6}(?:-[\w-]{1,20}(?:[= ]http\S{1,200})?['\", ]{1,6}){0,3})['\"]?)"
        r"(?=[\w-]{0,200}\d|\w{32})\w[\w-]{15,500}",
    ),
    (("sig",), r"(?P<keep>[?&](?:x-amz-signature|x-goog-signature|signature|sig)=)[\w%-]{16,2000}"),
    (("key=",), r"(?P<keep>[?&]key=|\blogin\([^()]{0,200}\bkey=['\"])(?!\$)[\w%.~+/=-]{1,2000}"),
    (("hf_", "gh", "_pat_", "wandb_v1_"), r"(?P<keep>\b(?:hf_|gh[pousr]_|github_pat_|wandb_v1_))[a-z0-9]{20}\w{0,200}"),
    (("sk-", "glpat-", "xox", "nvapi-"), r"(?P<keep>(?<![\w-])(?:sk-|glpat-|xox[abp]-|nvapi-))[\w-]{16,500}"),
    (("akia", "asia", "aiza"), r"(?-i:(?P<keep>\b(?:A[KS]IA|AIza))(?:[A-Z0-9]{16}\b|(?<=AIza)[\w-]{35}))"),
    (("eyj",), r"(?-i:(?P<keep>\beyJ))[\w-]{8,2000}\.[\w-]{8,4000}\.[\w-]{8,2000}"),
    (("hooks.slack",), r"(?P<keep>hooks\.slack\.com/services/)[\w/]{16,200}"),
    (("private key",), r"(?P<keep>-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:\\n|[\w\s+/=]){16,8000}"),
)


def mask(text: str) -> str:
    """The text with `***` in place of each password, token and key."""
    lowered = text.lower()
    for hints, pattern in _SHAPES:
        if any(hint in lowered for hint in hints):
            text = re.sub(pattern, rf"\g<keep>{MASK}", text, flags=re.IGNORECASE)
    for secret in _own_secrets(tuple(os.environb.items())):
        text = text.replace(secret, MASK)
    return _mask_named(text)


def mask_value(name: str, value: str) -> str:
    """Mask a value that is shown apart from its name, as in a table of variables."""
    return MASK if _is_secret(name, value, may_be_prose=False) else mask(value)


def _mask_named(text: str) -> str:
    kept, done = [], 0
    for end in _NAME_END.finditer(text):
        if end.start() >= done and (span := _secret_after(text, end.end())):
            kept += [text[done : span[0]], MASK]
            done = span[1]
    return "".join([*kept, text[done:]])


def _secret_after(text: str, at: int) -> tuple[int, int] | None:
    """Where the secret stands that belongs to the name which ends at `at`."""
    link = _LINK.match(text, at)
    value = link and _VALUE.match(text, link.end())
    start = _NAME_START.search(text, max(0, at - 80), at) if value else None
    if not (link and value and start) or value["code"]:
        return None
    name, group = start[0], "quoted" if value["quoted"] else "bare"
    is_flag = name.startswith("--")
    if link["space"] and not (is_flag or (name.isupper() and link[0].isspace())):
        return None
    is_setting = link["colon"] and name.lower() != "token" and text[value.end() : value.end() + 1] in ("", "\n")
    may_be_prose = not (link["assigns"] or is_flag or is_setting)
    return value.span(group) if _is_secret(name, value[group], may_be_prose) else None


def _is_secret(name: str, value: str, may_be_prose: bool) -> bool:
    if not value or _NO_SECRET.match(value) or (may_be_prose and _WORDS.fullmatch(value)):
        return False
    before, last = ["", "", *map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))][-2:]
    if last in ("key", "keys"):
        # Most keys name a column or a tensor, so one that does not say what it opens must look the part.
        return before in _SECRET_KEYS or _looks_random(value) or (name.isupper() and not _WORDS.fullmatch(value))
    if last == "token":
        return before not in _MODEL_TOKENS
    if last in ("pass", "pat", "pwd"):
        return name.isupper() and bool(before) and not _WORDS.fullmatch(value)
    return (before, last) == ("use", "wandb") or last.endswith(
        ("apikey", "accesskey", "authtoken", "secret", "password", "passwd", "passphrase", "credential", "credentials")
    )


def _looks_random(value: str) -> bool:
    """Whether it has a long run of letters mixed with digits, which `model.layers.0.weight` has not."""
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[A-Za-z0-9]{12,}", value))


@functools.lru_cache(maxsize=1)
def _own_secrets(environ: tuple[tuple[bytes, bytes], ...]) -> list[str]:
    """The values of secret variables, and the passwords in URLs; the longest first, as one may hold another."""
    found = set()
    for name, value in ((os.fsdecode(name), os.fsdecode(value).strip()) for name, value in environ):
        if _NAME_END.search(name) and _is_secret(name, value, may_be_prose=False):
            found.add(value)
        elif "@" in value and (url := re.fullmatch(r"(?:\w+://)?[^\s/:]+:(?!//)(\S+)@[\w.:\[\]-]+/?", value)):
            found.add(url[1])
    # Masking a short or everyday word wherever it stands would garble the report, and give the word away.
    return sorted((one for one in found if len(one) >= 8 and not (one.isalpha() and len(one) < 12)), key=len)[::-1]
