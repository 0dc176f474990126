"""Read one cause file, and refuse a broken one by its field."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ..core.text import listing
from ..core.textfile import read_text_file
from ..core.tomltable import Table
from .literals import MIN_LENGTH, required_literals, shortest
from .model import FRAMEWORKS, Cause, Fix, Phase, Signature, Strength, Variant
from .templates import names_in

_ALWAYS_KNOWN = frozenset({"process", "host", "phase"})


def read_cause(path: str, known: Mapping[str, Cause], *, verify: bool = True) -> Cause:
    """The file's cause, or the known cause that it extends. Raises InputError.

    `verify` also compiles patterns and templates, which is too slow to do for the whole catalogue at each start.
    """
    table = Table.parse(read_text_file(path).text, path)
    cause_id = table.text("id")
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", cause_id):
        table.refuse("id", "must be lower-case words joined by '-'")
    base = known.get(cause_id)
    cause = Cause(
        id=cause_id,
        title=table.text("title", base.title if base else None),
        group=table.text("group", base.group if base else None),
        explanation=table.text("explanation", base.explanation if base else None).strip(),
        fix=table.text("fix", base.fix if base else None).strip("\n"),
        checks=table.texts("checks", base.checks if base else ()),
        symptom_of=table.texts("symptom_of", base.symptom_of if base else ()),
        fixes=tuple(map(_fix, table.tables("fixes"))),
        variants=tuple(map(_variant, table.tables("variants"))),
    )
    table.finish()
    if verify:
        _verify(cause, table)
    if base:
        return replace(cause, fixes=cause.fixes + base.fixes, variants=cause.variants + base.variants)
    return cause


def _variant(table: Table) -> Variant:
    strength = table.choice("strength", Strength, Strength.CERTAIN)
    variant = Variant(
        name=table.text("name"),
        message=table.text("message").strip(),
        fix=table.text("fix", "").strip("\n"),
        fixes=tuple(map(_fix, table.tables("fixes"))),
        symptom_of=table.texts("symptom_of") if "symptom_of" in table else None,
        details=table.texts("details"),
        signatures=tuple(_signature(signature, strength) for signature in table.tables("signatures")),
    )
    if not variant.signatures:
        table.refuse("signatures", "is missing")
    return variant


def _signature(table: Table, strength: Strength) -> Signature:
    return Signature(
        pattern=table.text("pattern"),
        example=table.text("example").strip("\n"),
        strength=table.choice("strength", Strength, strength),
        near=table.text("near", ""),
        not_near=table.text("not_near", ""),
        cleared_by=table.text("cleared_by", ""),
        look_alikes=table.texts("look_alikes"),
    )


def _fix(table: Table) -> Fix:
    return Fix(
        text=table.text("text").strip("\n"),
        frameworks=table.texts("framework", among=FRAMEWORKS),
        phases=table.texts("phase", among=tuple(Phase)),
        near=table.text("near", ""),
    )


def _verify(cause: Cause, table: Table) -> None:
    anywhere = set(_ALWAYS_KNOWN)
    for number, variant in enumerate(cause.variants, 1):
        place = f"variants[{number}]."
        if any(other.name == variant.name for other in cause.variants[: number - 1]):
            table.refuse(place + "name", f"'{variant.name}' is used twice")
        captured = set(_ALWAYS_KNOWN)
        for pattern in variant.details:
            captured |= _groups(pattern, table, place + "details")
        for index, signature in enumerate(variant.signatures, 1):
            captured |= _verify_signature(signature, table, f"{place}signatures[{index}].")
        _verify_template(variant.message, captured, table, place + "message")
        _verify_template(variant.fix, captured, table, place + "fix")
        _verify_fixes(variant.fixes, captured, table, place)
        anywhere |= captured
    _verify_fixes(cause.fixes, anywhere, table, "")


def _verify_signature(signature: Signature, table: Table, place: str) -> set[str]:
    """The names that it captures."""
    captured = _groups(signature.pattern, table, place + "pattern") | _groups(signature.near, table, place + "near")
    _groups(signature.not_near, table, place + "not_near")
    _groups(signature.cleared_by, table, place + "cleared_by")
    for key, pattern in (("pattern", signature.pattern), ("cleared_by", signature.cleared_by)):
        if pattern and shortest(required_literals(pattern)) < MIN_LENGTH:
            table.refuse(place + key, f"needs a run of at least {MIN_LENGTH} plain characters in every alternative")
    return captured


def _verify_fixes(fixes: tuple[Fix, ...], captured: set[str], table: Table, place: str) -> None:
    for number, fix in enumerate(fixes, 1):
        own = _groups(fix.near, table, f"{place}fixes[{number}].near")
        _verify_template(fix.text, captured | own, table, f"{place}fixes[{number}].text")


def _verify_template(template: str, captured: set[str], table: Table, key: str) -> None:
    try:
        unknown = names_in(template) - captured
    except ValueError as error:
        table.refuse(key, str(error))
    if unknown:
        table.refuse(key, f"uses {listing(sorted(unknown))}, which no pattern captures")


def _groups(pattern: str, table: Table, key: str) -> set[str]:
    try:
        return set(re.compile(pattern).groupindex)
    except (re.error, OverflowError, RecursionError) as error:
        table.refuse(key, f"is not a valid regular expression: {error}")
