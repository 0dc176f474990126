"""A cause as a Markdown page, for `rldoctor describe` and docs/causes.md."""

import itertools
import re

from ..core.text import listing
from .model import Cause, Fix, Strength, Variant
from .templates import outline

_NOTES = {
    Strength.SYMPTOM: "a symptom",
    Strength.CLUE: "counts only if the job then fails",
    Strength.HARMLESS: "harmless",
}


def page(cause: Cause) -> str:
    parts = [f"## {cause.id}", f"**{cause.title}**", _prose(cause.explanation)]
    if cause.symptom_of:
        parts.append(f"Can follow from {listing((f'`{other}`' for other in cause.symptom_of), 'or')}.")
    if cause.checks:
        parts.append(f"Caught before the job starts by `rldoctor check --only {','.join(cause.checks)}`.")
    parts += ["### Fix", _advice(cause.fix), *map(_conditional_advice, cause.fixes)]
    if cause.variants:
        parts += ["### In a log", *map(_variant, cause.variants)]
    return "\n\n".join(parts) + "\n"


def _variant(variant: Variant) -> str:
    first = variant.signatures[0]
    note = f" ({_NOTES[first.strength]})" if first.strength in _NOTES else ""
    parts = [f"**{variant.name}**{note}: {_prose(outline(variant.message))}", _fenced(first.example)]
    if variant.fix:
        parts.append(_advice(outline(variant.fix)))
    return "\n\n".join([*parts, *map(_conditional_advice, variant.fixes)])


def _conditional_advice(fix: Fix) -> str:
    conditions = [fix.owner] if fix.owner else []
    conditions += [listing(names, "or") for names in (fix.frameworks, fix.phases, fix.variants) if names]
    conditions += [f"`{key}={value}`" for key, value in fix.settings.items()]
    return f"*{', '.join(conditions) or 'In some logs'}:*\n{_advice(outline(fix.text))}"


def _advice(fix: str) -> str:
    runs = itertools.groupby(fix.splitlines(), key=lambda line: line.startswith("  "))
    return "\n\n".join(
        _fenced("\n".join(line[2:] for line in lines)) if pasted else _prose("\n".join(lines)) for pasted, lines in runs
    )


def _prose(text: str) -> str:
    """Escape what is outside code spans, where `<port>` would vanish as a tag and `__init__` turn bold."""
    return re.sub(r"(`[^`]*`)|(<|\*|(?<![^\W_])_)", lambda found: found[1] or "\\" + found[2], text)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
