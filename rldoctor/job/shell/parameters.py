"""Parameter expansion: `$x`, `${x:-y}`, `${x[@]}`, `${x%.*}` and the rest."""

import re
import shlex
from typing import TYPE_CHECKING

from ..pieces import Extent, Text, as_bash_sees, join, literal, unknown_text, why_unknown, with_holes, without_unset
from .fields import Quoting, Stretch
from .limits import MAX_TEXT
from .nodes import Literal, Parameter, Quoted
from .patterns import Unmatchable
from .state import ARGUMENTS, Variable

if TYPE_CHECKING:
    from .expansion import Expander

_GIVE_A_DEFAULT = ("-", "=", "+", "?")
_REFERENCE = re.compile(r"(\w+)(?:\[(.+)\])?", re.ASCII)


def expand_parameter(shell: "Expander", parameter: Parameter, quoted: bool) -> list[Stretch]:
    quoting = Quoting.QUOTED if quoted else Quoting.EXPANDED
    spread = _spread(parameter)
    if parameter.operator == "bad":
        return [Stretch(unknown_text("bash can't expand it"), quoting)]
    if parameter.prefix == "!" and parameter.operator == "@" and not parameter.operand:
        return [Stretch(unknown_text("it lists the names of variables", Extent.WORDS), quoting)]
    if parameter.prefix == "!" and not spread:
        target = _referred(shell, parameter)
        why = f"${{!{parameter.name}}} names a variable that is unknown"
        return expand_parameter(shell, target, quoted) if target else [Stretch(unknown_text(why), quoting)]
    if parameter.name == "#":
        parameter, spread = Parameter(ARGUMENTS, "#"), "@"
    items = _items(shell, parameter, spread)
    if parameter.prefix == "#":
        return [Stretch(_length(shell, parameter, spread, items), quoting)]
    if parameter.operator[-1:] in _GIVE_A_DEFAULT:
        if (alternative := _alternative(shell, parameter, items, quoted)) is not None:
            return alternative
    elif parameter.operator == ":" and spread:
        items = _some_items(shell, parameter, items)
    elif parameter.operator:
        items = [_edited(shell, parameter, item) for item in items]
    if not spread:
        return [Stretch(items[0] if items else _unset(parameter.name), quoting)]
    if spread == "*" and quoted:
        return [Stretch(shell.text((Literal(join(items, shell.separators()[:1]), quoted=True),)), quoting)]
    gap = Stretch(literal(" "), Quoting.BREAK)
    return [stretch for item in items for stretch in (gap, Stretch(item, quoting))][1:]


def key_of(shell: "Expander", variable: Variable, subscript: Text) -> int | str | None:
    if "A" in variable.attributes:
        return as_bash_sees(subscript)
    index = shell.integer(subscript)
    if index is not None and index < 0:
        return None if variable.doubt else index + max(map(int, variable.items), default=-1) + 1
    return index


def _unset(name: str) -> Text:
    return unknown_text(f"${name} is not set", Extent.UNSET)


def _spread(parameter: Parameter) -> str:
    """The `@` or `*` by which a parameter means all its items; else empty."""
    subscript = parameter.subscript
    only = (
        with_holes(subscript[0].text) if subscript and len(subscript) == 1 and isinstance(subscript[0], Literal) else ""
    )
    return next((symbol for symbol in (parameter.name, only) if symbol in ("@", "*")), "")


def _variable(shell: "Expander", name: str) -> Variable:
    return shell.state.look_up(ARGUMENTS if name == "*" else name) or Variable()


def _items(shell: "Expander", parameter: Parameter, spread: str) -> list[Text]:
    """The items that a parameter stands for; empty if it is not set."""
    name = parameter.name
    key: int | str | None = 0
    if name.isdigit() and name != "0":
        name, key = ARGUMENTS, int(name[:9])
    variable = _variable(shell, name)
    if not (variable.items or spread or parameter.operator[-1:] in _GIVE_A_DEFAULT):
        shell.reads_unset(name)
    if spread and parameter.prefix == "!":
        doubt = variable.doubt
        return (
            [unknown_text(doubt, Extent.WORDS)] if doubt else [literal(str(each)) for each in variable.ordered_keys()]
        )
    if spread:
        return variable.values()
    if parameter.subscript is not None:
        subscript = shell.text((Quoted(parameter.subscript),))
        key = key_of(shell, variable, subscript)
    if key is None:
        return [unknown_text(f"which item of ${name} is meant is unknown")]
    item = variable.item(key)
    return [] if item is None else [item]


def _referred(shell: "Expander", parameter: Parameter) -> Parameter | None:
    items = _items(shell, parameter._replace(prefix=""), "")
    reference = _REFERENCE.fullmatch(as_bash_sees(items[0]) or "") if items else None
    if not reference:
        return None
    subscript = (Literal(literal(reference[2])),) if reference[2] else None
    return parameter._replace(name=reference[1], prefix="", subscript=subscript)


def _length(shell: "Expander", parameter: Parameter, spread: str, items: list[Text]) -> Text:
    if spread:
        doubt = _variable(shell, parameter.name).doubt
        return unknown_text(doubt, Extent.WORD) if doubt else literal(str(len(items)))
    text = as_bash_sees(join(items))
    return unknown_text(why_unknown(items[0]), Extent.WORD) if text is None else literal(str(len(text)))


def _alternative(shell: "Expander", parameter: Parameter, items: list[Text], quoted: bool) -> list[Stretch] | None:
    """Apply an operator that chooses between the value and its word; None where the value stands."""
    action = parameter.operator[-1]
    quoting = Quoting.QUOTED if quoted else Quoting.EXPANDED
    value = without_unset(join(items))
    if value and all(piece.unknown or not piece.text for piece in value) and why_unknown(value):
        return [Stretch(unknown_text(why_unknown(value)), quoting)] if action == "+" else None
    present = bool(with_holes(value) if parameter.operator[0] == ":" else items)
    if action == "+" and not present:
        return [Stretch((), quoting)] if items or not _spread(parameter) else []
    if action != "+" and present:
        return None
    if action == "?":
        return [Stretch(unknown_text(f"the script demands ${parameter.name}, which is not set"), quoting)]
    if action == "=":
        text = shell.text((Quoted(parameter.operand),) if quoted else parameter.operand)
        shell.state.set(parameter.name, text, text[0] if text else None)
        return [Stretch(text, quoting)]
    stretches = shell.stretches(parameter.operand if quoted else shell.with_home(parameter.operand), quoted)
    return [Stretch(text, quoting if how is Quoting.BARE else how) for text, how in stretches] or [Stretch((), quoting)]


def _bounds(shell: "Expander", parameter: Parameter, size: int) -> slice | None:
    """The slice that `${x:offset:length}` takes."""
    text = with_holes(shell.text((Quoted(parameter.operand),)))
    first, colon, second = text.partition(":")
    offset, length = shell.integer(literal(first)), shell.integer(literal(second))
    if offset is None or length is None:
        return None
    if offset < -size:
        return slice(0, 0)
    start = offset + size if offset < 0 else offset
    return slice(start, None if not colon else length if length < 0 else start + length)


def _some_items(shell: "Expander", parameter: Parameter, items: list[Text]) -> list[Text]:
    variable = _variable(shell, parameter.name)
    if parameter.subscript is None:
        items = [*_variable(shell, "0").values(), *items]
    bounds = _bounds(shell, parameter, len(items))
    has_gaps = parameter.subscript is not None and variable.ordered_keys() != list(range(len(items)))
    if bounds is None or variable.doubt or has_gaps:
        return [unknown_text(variable.doubt or f"which items of ${parameter.name} are meant is unknown", Extent.WORDS)]
    return items[bounds]


def _edited(shell: "Expander", parameter: Parameter, item: Text) -> Text:
    if why := why_unknown(item):
        return item if as_bash_sees(item) == "" else unknown_text(why)
    try:
        edited = _edit(shell, parameter, with_holes(item))
    except Unmatchable:
        edited = None
    return unknown_text(f"we can't tell what is made of ${parameter.name}") if edited is None else literal(edited)


def _edit(shell: "Expander", parameter: Parameter, text: str) -> str | None:
    operator = parameter.operator
    if operator == ":":
        bounds = _bounds(shell, parameter, len(text))
        return None if bounds is None else text[bounds]
    pattern = shell.pattern(parameter.operand)
    if operator == "@":
        return {"Q": shlex.quote(text), "U": text.upper(), "L": text.lower()}.get(pattern or "")
    if operator[0] in "^,":
        changed = len(text) if len(operator) == 2 else 1
        convert = str.upper if operator[0] == "^" else str.lower
        return convert(text[:changed]) + text[changed:] if pattern == "" else None
    matcher = shell.matcher(pattern, text)
    if operator[0] != "/":
        return matcher.remove(operator)
    replacement = as_bash_sees(shell.text(parameter.replacement))
    # What `&` means in a replacement changed in bash 5.2.
    if replacement is None or "&" in replacement or len(replacement) * len(text) > MAX_TEXT:
        return None
    return matcher.substitute(operator, replacement)
