"""A command's `key=value` overrides, and laying them over a config."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ..command import Launch
from ..files import shown
from ..program import Argument
from ..settings import Refusal
from ..values import Origin, Value
from .hydra import Composition, parse_value
from .keys import Given, KeyFinder, stray_word
from .source import text_of

_HYDRA_OPTIONS = {
    **dict.fromkeys(("--config-path", "-cp"), "path"),
    **dict.fromkeys(("--config-name", "-cn"), "name"),
    **dict.fromkeys(("--config-dir", "-cd"), "dir"),
    **dict.fromkeys(("--cfg", "-c", "--package", "-p", "--info", "-i", "--experimental-rerun"), "other"),
}
_HYDRA_SWITCHES = ("--multirun", "-m", "--run", "-r", "--resolve", "--help", "-h", "--hydra-help", "--version")
_OVERRIDE = re.compile(r"(?P<mark>\+{0,2}|~)(?P<key>[\w.$/@:-]+)(?:=(?P<value>.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:self\.)?(?:config|cfg)\.([\w.]+) *[-+*/]*=(?!=)", re.M)
_BARE_LIST = re.compile(r"[\w./~-]+(,[\w./~-]+)+")


@dataclass(frozen=True)
class Override:
    mark: str
    key: str
    word: Argument
    text: str

    @property
    def origin(self) -> Origin:
        return Origin(self.key, self.word.file, self.word.line)


@dataclass(frozen=True)
class KeyCheck:
    """How to explain a key that the config lacks."""

    finder: KeyFinder
    # Why the program may have it after all.
    doubt: str = ""
    # The parser adds a key that starts with `+`, as Hydra does.
    adds_keys: bool = True
    # Keys for which no other name or release would help.
    hopeless: Collection[str] = ()

    def refuse(self, override: Override, given: Given, doubt: str) -> Refusal | None:
        if override.key in self.hopeless:
            return Refusal(override.origin, f"is not a setting of {self.finder.history[0].release}", doubt=doubt)
        refusal = self.finder.refuse(override.key, override.origin, given, str, doubt)
        if refusal is None or refusal.instead or not self.adds_keys:
            return refusal
        word = shlex.quote(override.word.text.lstrip("~"))
        return replace(refusal, advice=f"Remove it. If code of your own reads it, add it with a plus:\n  +{word}")


@dataclass
class Arguments:
    options: dict[str, Argument] = field(default_factory=dict)
    # A bare Argument is an unknown word, which may be any override.
    overrides: list[Override | Argument] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    # Why any key may be set, once `apply` has met such a word.
    unseen: str = ""

    @property
    def known(self) -> list[Override]:
        return [override for override in self.overrides if isinstance(override, Override)]

    def apply(self, config: Composition, check: KeyCheck | None) -> list[Refusal]:
        """Lay the overrides over the config, and list the refused ones. No `check` means that its keys are unknown."""
        refusals = []
        for one in self.overrides:
            if isinstance(one, Argument):
                self.unseen = f"another argument may set it ({one.why_unknown})"
                config.given = {key: Value(None, Origin(key, one.file, one.line), self.unseen) for key in config.given}
            elif refusal := self._apply(one, config, check):
                refusals.append(refusal)
        return refusals

    def _apply(self, override: Override, config: Composition, check: KeyCheck | None) -> Refusal | None:
        key, word = override.key, override.word
        if key.partition("@")[0] in config.groups and not override.text.startswith("{"):
            return None
        if key.startswith(("hydra.", "hydra/")) or "@" in key or "/" in key:
            return None
        previous = config.given.get(key) if key in config.given else config.defaults.get(key)
        exists = config.takes(key)
        value = None if override.mark == "~" else parse_value(override.text)
        for name in config.under(key) if override.mark == "~" or override.text.startswith("{") else ():
            config.given[name] = Value(None, override.origin, "it is set as part of a mapping")
        if word.why_unknown or value is not None:
            config.given[key] = Value(None if word.why_unknown else value, override.origin, word.why_unknown)
        else:
            config.given[key] = None
        if check is None:
            return None
        doubt = check.doubt or (self.unseen and "another argument may add it" if check.adds_keys else "")
        if not exists and override.mark in ("", "~"):
            return check.refuse(override, config.given, doubt)
        adds = check.adds_keys and not word.why_unknown and re.match(r"\{\s*\w", override.text)
        if adds and override.mark == "" and previous == {} and not config.under(key):
            return Refusal(override.origin, "is an empty mapping, to which only a `+` adds keys", f"+{key}", doubt)
        taken = previous.value if isinstance(previous, Value) else previous
        is_plain = not word.why_unknown and not override.text.startswith(("{", "["))
        is_taken = check.finder.history[0].release.installed and taken not in (None, "???") and "${" not in str(taken)
        if override.mark == "+" and is_taken and is_plain:
            origin = replace(override.origin, setting=f"+{key}")
            return Refusal(origin, "exists already and can't be added", key, doubt)
        return None


def hydra_arguments(launch: Launch) -> Arguments:
    """Sort a command's words as Hydra does."""
    found = Arguments()
    sweeps = any(word.text in ("-m", "--multirun") or "MULTIRUN" in word.text for word in launch.arguments)
    words = iter(launch.arguments)
    for word in words:
        option, equals, attached = word.text.partition("=")
        match = _OVERRIDE.fullmatch(word.text)
        if option in _HYDRA_OPTIONS:
            value = Argument(attached, word.file, word.line, word.why_unknown) if equals else next(words, word)
            found.options[_HYDRA_OPTIONS[option]] = value
        elif match and not option.startswith("-") and (equals or match["mark"] == "~"):
            found.overrides.append(Override(match["mark"], match["key"], word, attached))
            if not sweeps and not word.why_unknown and _BARE_LIST.fullmatch(attached):
                reason = "holds a comma, which Hydra takes only inside brackets or quotes"
                advice = f"For a list, write:\n  {shlex.quote(f'{option}=[{attached}]')}"
                found.refusals.append(Refusal(Origin(match["key"], word.file, word.line), reason, advice=advice))
        elif word.why_unknown:
            found.overrides += [] if word.unset and not word.may_split else [word]
        elif word.text.isspace():
            found.refusals.append(stray_word(word, ""))
            found.overrides.append(replace(word, why_unknown="the lines after the broken backslash were meant too"))
        elif word.text not in _HYDRA_SWITCHES:
            instead = word.text.lstrip("-") if equals and word.text.startswith("--") else ""
            found.refusals.append(stray_word(word, "is not a `key=value` override, which is all Hydra takes", instead))
    return found


def assigned_in(files: tuple[str, ...], config: Composition) -> Given:
    """Find the keys that the project's own code sets, whose values then only running could tell."""
    found: Given = {}
    for file in files:
        text = text_of(file)
        for match in _ASSIGNMENT.finditer(text):
            if config.has(key := match[1]):
                origin = Origin(key, shown(file), text.count("\n", 0, match.start()) + 1)
                found[key] = Value(None, origin, f"{origin.file} assigns to it")
    return found
