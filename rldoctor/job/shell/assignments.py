"""Assignments, and the built-ins that declare variables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..pieces import HOLE, Extent, Piece, Text, as_bash_sees, cut, literal, unknown_text, with_holes
from ..values import Origin, Value
from .expansion import Expander, placed
from .fields import is_no_word
from .nodes import ArrayLiteral, Literal, Parameter, Part, Parts, Quoted, Word
from .parameters import key_of
from .state import ExitStatus, State, Variable

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)?(\[.*?\])?(\+?)=", re.ASCII | re.DOTALL)


class Assignment(NamedTuple):
    name: str
    subscript: Parts | None
    appends: bool
    value: Parts
    place: Piece


def as_assignment(word: Word, *, in_array: bool = False) -> Assignment | None:
    """Read a word as `name=value` or `name[key]+=value`, or within an array as `[key]=value`."""
    match = _ASSIGNMENT.match(word.raw)
    if not match or bool(match[1]) == in_array or (in_array and not match[2]):
        return None
    sign = f"{']' if match[2] else ''}{match[3]}="
    for index, part in enumerate(word.parts):
        if isinstance(part, Literal) and not part.quoted and (at := with_holes(part.text).find(sign)) >= 0:
            first, *others = (*word.parts[:index], Literal(cut(part.text, 0, at)))
            assert isinstance(first, Literal)
            subscript = (Literal(cut(first.text, match.start(2) + 1)), *others)
            rest = cut(part.text, at + len(sign))
            value = (*([Literal(rest)] if rest else []), *word.parts[index + 1 :])
            return Assignment(match[1] or "", subscript if match[2] else None, bool(match[3]), value, word.place)
    return None


def assigned_value(shell: Expander, assignment: Assignment) -> Text:
    """Expand the value of an assignment.

    `X=$X:more` counts on an unset X being empty, so that is no doubt about the value.
    """
    own = f"${assignment.name} is not set"
    parts = tuple(part for each in assignment.value for part in _homes_in_list(shell, each))
    text = shell.text(parts)
    inner = parts[0].parts if len(parts) == 1 and isinstance(parts[0], Quoted) else parts
    is_own = len(inner) == 1 and isinstance(inner[0], Parameter) and inner[0].name == assignment.name
    if is_own and not with_holes(text) and shell.state.look_up(assignment.name) is None:
        text = unknown_text(own, Extent.UNSET)  # `X=${X:-}` leaves it to the user, as `$X` does
    kept = tuple(piece for piece in text if not (piece.unknown and piece.unknown.why == own))
    return placed(kept or text, assignment.place)


def _homes_in_list(shell: Expander, part: Part) -> Parts:
    """Expand `~` after a colon, where in an assignment it also stands for the home folder."""
    if not isinstance(part, Literal) or part.quoted or (at := with_holes(part.text).find(":~/")) < 0:
        return (part,)
    return (Literal(cut(part.text, 0, at + 1)), *shell.with_home((Literal(cut(part.text, at + 1)),)))


def assign(shell: Expander, assignment: Assignment) -> None:
    name, value = assignment.name, assignment.value
    variable = shell.state.variables.get(name, Variable())
    if "r" in variable.attributes:
        return
    if "n" in variable.attributes:
        shell.state.forget_all(f"${name} refers to another variable")
    elif len(value) == 1 and isinstance(value[0], ArrayLiteral):
        _assign_array(shell, assignment, value[0].words)
    else:
        _assign_item(shell, assignment, assigned_value(shell, assignment))


def _assign_item(shell: Expander, assignment: Assignment, text: Text) -> None:
    state, name = shell.state, assignment.name
    variable = state.look_up(name) or Variable()
    key: int | str | None = 0
    if assignment.subscript is not None:
        key = key_of(shell, variable, shell.text((Quoted(assignment.subscript),)))
        state.variables[name] = replace(variable, attributes=variable.attributes | {"a"})
    if key is None:
        state.forget(name, f"which item of ${name} is set is unknown")
        return
    old = (variable.item(key) or ()) if assignment.appends else ()
    if "i" in variable.attributes:
        text = shell.calculate((*old, *literal("+("), *text, *literal(")")) if old else text)
    else:
        text = shell.bounded((*old, *text))
    if variable.attributes & {"l", "u"}:
        text = tuple(p._replace(text=p.text.lower() if "l" in variable.attributes else p.text.upper()) for p in text)
    shell.budget.spend(len(variable.items) / 100 + len(text) / 20)
    state.set(name, text, assignment.place, key)


def _assign_array(shell: Expander, assignment: Assignment, words: Sequence[Word]) -> None:
    name, place = assignment.name, assignment.place
    old = shell.state.variables.get(name, Variable())
    existing = shell.state.look_up(name) if assignment.appends else None
    items = dict(existing.items) if existing else {}
    shell.budget.spend(len(items) / 20)
    index = max((key for key in items if isinstance(key, int)), default=-1) + 1
    for word in words:
        keyed = as_assignment(word, in_array=True)
        key = keyed and key_of(shell, old, shell.text((Quoted(keyed.subscript or ()),)))
        if keyed and isinstance(key, int | str):
            items[key] = placed(shell.text(keyed.value), word.place)
            index = key + 1 if isinstance(key, int) else index
            continue
        doubtful = keyed or "A" in old.attributes
        for field in [unknown_text(f"a key of ${name} is unknown", Extent.WORDS)] if doubtful else shell.fields([word]):
            if not is_no_word(field, items.get(index - 1, ())):
                items[index] = field
                index += 1
    shell.state.variables[name] = Variable(
        items, Origin(name, place.file, place.line), old.exported, old.attributes | {"a"}
    )


def declare(shell: Expander, command: str, words: Sequence[Word], saved: dict[str, Variable | None] | None) -> None:
    """Run `export`, `local`, `declare` or `readonly`. `saved` takes what a function's locals hide."""
    options = "".join(word.raw[1:] for word in words if word.raw.startswith("-"))
    exported = _is_exported(command, options, words)
    attributes = set(options) & set("aAilu" if command == "export" else "aAilun")
    shell.state.status = ExitStatus.SUCCESS
    if set(options) & set("fFp"):
        shell.state.status = ExitStatus.EXPECTED if exported else ExitStatus.UNKNOWN
        if exported:
            _export_functions(shell.state, words)
        return
    is_local = saved is not None and command not in ("export", "readonly") and "g" not in options
    # All the words are expanded before any is assigned: `export A=1 B=$A` sees the old A.
    for name, assignment in [entry for word in words if word.raw[0] not in "-+" for entry in _declared(shell, word)]:
        state = shell.state
        if is_local and saved is not None and name not in saved:
            saved[name] = hidden = state.variables.get(name)
            state.variables[name] = Variable(exported=bool(hidden and hidden.exported))
        _mark(state, name, attributes - {"n"}, exported)
        if assignment:
            assign(shell, assignment)
        if "n" in attributes:
            state.forget(name, f"${name} refers to another variable")
        _mark(state, name, attributes | ({"r"} if command == "readonly" or "r" in options else set()), exported)


def _is_exported(command: str, options: str, words: Sequence[Word]) -> bool | None:
    """Whether the command exports its variables or stops exporting them; None if it leaves that as it is."""
    if (command == "export" and "n" in options) or any(word.raw == "+x" for word in words):
        return False
    return True if command == "export" or "x" in options else None


def _export_functions(state: State, words: Sequence[Word]) -> None:
    for word in words:
        if word.raw in state.functions:
            name = f"BASH_FUNC_{word.raw}%%"
            state.export(name, Value("() { :; }", Origin(name, word.place.file, word.place.line)))


def _declared(shell: Expander, word: Word) -> list[tuple[str, Assignment | None]]:
    if assignment := as_assignment(word):
        if not any(isinstance(part, ArrayLiteral) for part in assignment.value):
            assignment = assignment._replace(value=(Literal(assigned_value(shell, assignment), quoted=True),))
        return [(assignment.name, assignment)]
    declared: list[tuple[str, Assignment | None]] = []
    for field in shell.fields([word]):
        name, equals, _ = with_holes(field).partition("=")
        if name.isidentifier():
            value = (Literal(cut(field, len(name) + 1), quoted=True),)
            declared.append((name, Assignment(name, None, False, value, word.place) if equals else None))
        elif HOLE in name and as_bash_sees(field) is None:
            shell.state.forget_all(f"line {word.place.line} sets variables whose names are unknown")
    return declared


def _mark(state: State, name: str, attributes: set[str], exported: bool | None) -> None:
    variable = state.look_up(name) or Variable()
    state.variables[name] = replace(
        variable,
        origin=variable.origin or Origin(name),
        attributes=variable.attributes | attributes,
        exported=variable.exported if exported is None else exported,
    )


def restore(state: State, saved: dict[str, Variable | None]) -> None:
    for name, variable in saved.items():
        if variable is None:
            state.variables.pop(name, None)
        else:
            state.variables[name] = variable
