"""Turn flags into a framework's keys, and find the right name for one that it doesn't have."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import InputError
from ..files import shown
from ..flags import Flag, Flags
from ..program import Argument
from ..settings import Refusal
from ..values import Origin, Value
from ..yamlfile import YamlFile, YamlSyntaxError
from .definitions import History

Given = dict[str, Value[Any] | None]
_MOST_SUGGESTIONS = 60  # each one searches every key


def flag_values(flags: Flags, keys: Collection[str]) -> Given:
    """`keys` tells `--no_x`, which turns `x` off, from a key whose name starts that way."""
    given: Given = {}
    for flag in flags:
        negated = flag.name.removeprefix("no_")
        if flag.name not in keys and negated in keys and negated != flag.name:
            given[negated] = flags.boolean(negated)
        else:
            given[flag.name] = flags.text(flag.name) if flag.values else flags.boolean(flag.name)
    return given


def yaml_values(file: YamlFile, rename: Callable[[str], str] = str) -> Given:
    return {rename(key): None if raw is None else Value(raw, file.origin(key)) for key, raw in file.data.items()}


def unseen_flags(flags: Flags) -> str:
    return f"another argument may set it ({flags.wildcard.why_unknown})" if flags.wildcard else ""


def is_abbreviation(flag: Flag, keys: Iterable[str]) -> bool:
    """argparse takes any prefix that only one flag has."""
    return flag.spelling.startswith("--") and sum(key.startswith(flag.name) for key in keys) == 1


def stray_word(word: Argument, reason: str, instead: str = "", doubt: str = "") -> Refusal:
    if not word.text.isspace():
        return Refusal(Origin(repr(word.text), word.file, word.line), reason, instead, doubt)
    origin = Origin("The space after a backslash", word.file, word.line)
    advice = "Make the backslash the last character of its line."
    return Refusal(origin, "becomes an argument and ends the command there", doubt=doubt, advice=advice)


def unparsable(error: InputError, doubt: str = "") -> list[Refusal]:
    """Turn an error in reading a config file into a refusal, where the program's own parser would stop at it too."""
    if not isinstance(error, YamlSyntaxError):
        return []
    origin = Origin(shown(error.file or "the config"), error.file and shown(error.file), error.line)
    reason = f"is not valid YAML on line {error.line}: {error.problem}"
    return [Refusal(origin, reason, doubt=doubt, advice="Mend the syntax on that line; YAML is indented with spaces.")]


@dataclass
class KeyFinder:
    """Explains keys that a release lacks. `history` starts with the framework's own."""

    keys: Collection[str]
    history: Sequence[History]
    # Between names of one setting, in whichever direction leads to a key of this release.
    renamed: Mapping[str, str] = field(default_factory=dict)
    _asked: int = 0

    def refuse(self, key: str, origin: Origin, given: Given, spell: Callable[[str], str], doubt: str) -> Refusal | None:
        """Explain why a key is refused. None where no release is in sight, unless the key looks misspelt.

        Also puts the value where the user meant it, so that no rule goes by the default of the right key.
        """
        if any(not history.release.installed and history.having(key) for history in self.history):
            return None
        story = self._story(key)
        other_names = [self.renamed.get(key), *(old for old, new in self.renamed.items() if new == key)]
        if right := next((name for name in other_names if name in self.keys), None):
            if not doubt:
                given.setdefault(right, given.get(key))
            return Refusal(origin, f"goes by another name in {self.history[0].release}", spell(right), doubt)
        if right := self._nearest(key, strict=bool(story)):
            given.setdefault(right, Value(None, origin, f"it may be meant as {spell(right)}"))
        elif doubt and not self.history[0].release.installed:
            return None  # it is no slip, and what will run may be a fork that has it
        reason = story or f"is not a setting of {self.history[0].release}"
        return Refusal(origin, reason, spell(right) if right else "", doubt)

    def _story(self, key: str) -> str:
        for history in self.history:
            release, having = history.release, history.having(key)
            if release.version in having:
                break  # it belongs to another of that release's configs
            if earlier := [version for version in having if version < release.version]:
                return f"was removed from {release.name} after {earlier[-1]}, and the job has {release.version}"
            if having and having[0] > release.version:
                return f"came with {release.name} {having[0]}, and the job has {release.version}"
        return ""

    def _nearest(self, key: str, strict: bool) -> str | None:
        """A key that has moved keeps its words; a misspelt one keeps its letters. `strict` rules out misspelling."""
        self._asked += 1
        if self._asked > _MOST_SUGGESTIONS or len(key) > 200:
            return None
        words, leaf = _words(key), key.rpartition(".")[2]
        section, _, _ = key.rpartition(".")
        moved = [name for name in self.keys if _words(name) == words]
        # The same name a level up or down.
        moved = moved or [
            name for name in self.keys if section and name.startswith(f"{section}.") and name.endswith(f".{leaf}")
        ]
        if not moved and not strict:
            siblings = [name for name in self.keys if name.rpartition(".")[0] == section]
            leaves = {name.rpartition(".")[2]: name for name in siblings}
            if close := difflib.get_close_matches(leaf, leaves, 1, 0.8):
                return leaves[close[0]]
        moved = moved or [name for name in self.keys if name.rpartition(".")[2] == leaf and _related(key, name)]
        if moved:
            return next(iter(difflib.get_close_matches(key, moved, 1, 0.4 if section else 0)), None)
        extended = [name for name in self.keys if words < _words(name) and (_words(name) - words).total() == 1]
        if len(extended) == 1 and not strict:
            return extended[0]
        return None if strict or section else next(iter(difflib.get_close_matches(key, list(self.keys), 1, 0.8)), None)


def _related(key: str, other: str) -> bool:
    """Not a namesake in a sibling section, as `ref.dtype` is of `rollout.dtype`, unless the section is misspelt."""
    sections = [name.rpartition(".")[0] for name in (key, other)]
    return sections[0].count(".") != sections[1].count(".") or not sections[0] or _is_near(*sections)


def _is_near(one: str, other: str) -> bool:
    pairs = zip(one.split("."), other.split("."), strict=False)
    return all(difflib.SequenceMatcher(None, *pair).ratio() > 0.7 for pair in pairs)


def _words(key: str) -> Counter[str]:
    return Counter(re.split(r"[._-]+", key.lower()))
