"""Read one cause, from its own file or from a framework's log data, and refuse a broken one by its field."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ..core.frameworks import frameworks
from ..core.text import listing
from ..core.tomltable import Table
from .log_data import load_log_data
from .model import TOOLS, Cause, Code, Fix, Phase, Role, Signature, Strength, Variant
from .tables import groups_of
from .templates import names_in

# The values that every template can use, where the log shows them.
_ALWAYS_KNOWN = frozenset(
    {"process", "host", "phase", "location", "raising_package", "calling_package"}
    | {"listed_gb", "unlisted_gb", "largest_user"}
)


def read_cause(table: Table, known: Mapping[str, Cause], *, built_in: bool = False, framework: str = "") -> Cause:
    """Return the table's cause, or the known cause that it extends. Raises InputError.

    The patterns and templates of a `built_in` cause are not compiled, which is too slow to do at each start.
    With a `framework`, the cause's own fixes apply only where that framework ran.
    """
    cause_id = table.text("id")
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", cause_id):
        table.refuse("id", "must be lower-case words joined by '-'")
    base = known.get(cause_id)
    role = table.choice("role", Role, base.role if base else Role.ORIGIN)
    cause = Cause(
        id=cause_id,
        title=table.text("title", base.title if base else None),
        group=table.text("group", base.group if base else None),
        explanation=table.text("explanation", base.explanation if base else None).strip(),
        fix=table.text("fix", base.fix if base else None).strip("\n"),
        checks=table.texts("checks", base.checks if base else ()),
        symptom_of=table.texts("symptom_of", base.symptom_of if base else ()),
        fixes=tuple(_fix(each, framework) for each in table.tables("fixes")),
        variants=tuple(_variant(each, built_in) for each in table.tables("variants")),
        role=role,
    )
    table.finish()
    if not built_in:
        _verify(cause, base, table)
    if base:
        return replace(cause, fixes=cause.fixes + base.fixes, variants=cause.variants + base.variants)
    return cause


def _variant(table: Table, built_in: bool) -> Variant:
    strength = table.choice("strength", Strength, Strength.CERTAIN)
    variant = Variant(
        name=table.text("name"),
        message=table.text("message").strip(),
        fix=table.text("fix", "").strip("\n"),
        fixes=tuple(map(_fix, table.tables("fixes"))),
        symptom_of=table.texts("symptom_of") if "symptom_of" in table else None,
        details=table.texts("details"),
        signatures=tuple(_signature(each, strength, built_in) for each in table.tables("signatures")),
        role=table.choice("role", Role, Role.ORIGIN) if "role" in table else None,
    )
    if not variant.signatures:
        table.refuse("signatures", "is missing")
    return variant


def _signature(table: Table, strength: Strength, built_in: bool) -> Signature:
    return Signature(
        pattern="" if "raised_at" in table else table.text("pattern"),
        raised_at=table.text("raised_at") if "raised_at" in table else "",
        example=table.text("example").strip("\n"),
        strength=table.choice("strength", Strength, strength),
        near=table.text("near", ""),
        not_near=table.text("not_near", ""),
        cleared_by=table.text("cleared_by", ""),
        look_alikes=table.texts("look_alikes"),
        any_level=table.switch("any_level") if built_in or "any_level" in table else None,
        raised_in=table.choice("raised_in", Code, Code.ANY),
    )


def _fix(table: Table, framework: str = "") -> Fix:
    return Fix(
        text=table.text("text").strip("\n"),
        frameworks=table.texts("framework", among=(*frameworks(), *TOOLS)),
        phases=table.texts("phase", among=tuple(Phase)),
        near=table.text("near", ""),
        variants=table.texts("variant"),
        owner=framework,
        settings=table.text_by_key("settings"),
    )


def _verify(cause: Cause, base: Cause | None, table: Table) -> None:
    always = {*_ALWAYS_KNOWN, *(name for data in load_log_data() for name in data.values)}
    anywhere = set(always)
    for number, variant in enumerate(cause.variants, 1):
        place = f"variants[{number}]."
        if any(other.name == variant.name for other in cause.variants[: number - 1]):
            table.refuse(place + "name", f"'{variant.name}' is used twice")
        captured = always | _captured_by(variant, table, place)
        _verify_template(variant.message, captured, table, place + "message")
        _verify_template(variant.fix, captured, table, place + "fix")
        _verify_fixes(variant.fixes, captured, table, place)
        anywhere |= captured
    for variant in base.variants if base and cause.fixes else ():
        anywhere |= _captured_by(variant, table, "")
    _verify_fixes(cause.fixes, anywhere, table, "")


def _captured_by(variant: Variant, table: Table, place: str) -> set[str]:
    """Verify the variant's patterns, and return the names that they capture."""
    captured = {name for pattern in variant.details for name in groups_of(table, place + "details", pattern)}
    for number, signature in enumerate(variant.signatures, 1):
        field = f"{place}signatures[{number}]."
        captured |= groups_of(table, field + "pattern", signature.pattern, needs_literal=True)
        captured |= groups_of(table, field + "near", signature.near)
        if signature.raised_at:
            captured |= {"problem", *groups_of(table, field + "raised_at", signature.raised_at)}
        groups_of(table, field + "not_near", signature.not_near)
        groups_of(table, field + "cleared_by", signature.cleared_by, needs_literal=True)
    return captured


def _verify_fixes(fixes: tuple[Fix, ...], captured: set[str], table: Table, place: str) -> None:
    for number, fix in enumerate(fixes, 1):
        own = groups_of(table, f"{place}fixes[{number}].near", fix.near)
        _verify_template(fix.text, captured | own, table, f"{place}fixes[{number}].text")


def _verify_template(template: str, captured: set[str], table: Table, key: str) -> None:
    try:
        unknown = names_in(template) - captured
    except ValueError as error:
        table.refuse(key, str(error))
    if unknown:
        table.refuse(key, f"uses {listing(sorted(unknown))}, which no pattern captures")
