"""Match lines against the catalogue: literals first, and a pattern only where its literal stands."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..causes import Catalogue, Cause, Code, Role, Signature, Strength, Variant
from ..causes.literals import required_literals
from . import metrics, milestones
from .lines import Line
from .scanner import Scanner
from .sieve import Sieve

# These make the surroundings of an error be kept even if no signature knows it.
_ANY_ERROR = ("Traceback (most", "Error", "ERROR", "Exception", "error: ", "FATAL", "Fatal ", "CRITICAL")
_ANY_CRASH = ("terminate called", "core dumped", "Check failed", "panicked at", "command not found", "Interrupt")
# The system's and the GPU libraries' own words, which programs also print without an exception's name.
_ANY_REFUSAL = (
    *("Errno ", "out of memory", "Cannot allocate", "No space left", "quota exceeded", "Too many open files"),
    *("already in use", "Connection refused", "Connection reset", "Connection closed", "NCCL WARN", "CUDA error"),
)
_ANY_TROUBLE = _ANY_ERROR + _ANY_CRASH + _ANY_REFUSAL
_QUIET = (Strength.CLUE, Strength.HARMLESS)
_ORDER = (Strength.HARMLESS, Strength.CERTAIN, Strength.LIKELY, Strength.GENERIC, Strength.SYMPTOM, Strength.CLUE)
# Patterns see only this much of a longer line, on either side of the literal.
_REACH = 2000


@dataclass(frozen=True, eq=False)
class Rule:
    cause: Cause
    variant: Variant
    signature: Signature
    literals: tuple[str, ...]

    @property
    def strength(self) -> Strength:
        return self.signature.strength

    @property
    def symptom_of(self) -> tuple[str, ...]:
        return self.cause.symptom_of if self.variant.symptom_of is None else self.variant.symptom_of

    @property
    def role(self) -> Role:
        return self.variant.role or self.cause.role

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.signature.pattern)


class Match(NamedTuple):
    rule: Rule
    line: Line
    values: dict[str, str]
    # The text that the pattern matched.
    matched: str


def rules_of(catalogue: Catalogue) -> list[Rule]:
    return [
        Rule(cause, variant, signature, required_literals(signature.pattern))
        for cause in catalogue.values()
        for variant in cause.variants
        for signature in variant.signatures
    ]


class Signatures:
    """A catalogue's rules, indexed by their literals."""

    def __init__(self, catalogue: Catalogue, rules: list[Rule]) -> None:
        self.catalogue = catalogue
        self.rules = rules
        by_literal: dict[str, list[Rule]] = {}
        for rule in rules:
            for literal in rule.literals:
                by_literal.setdefault(literal, []).append(rule)
        self._rules_of = list(by_literal.values())
        self._phrases = Scanner([literal.encode() for literal in by_literal], len(by_literal))
        self.words = frozenset(re.findall(r"[A-Za-z]{2,}", " ".join((*_ANY_TROUBLE, *by_literal))))

    @cached_property
    def sieve(self) -> Sieve:
        return _sieve(self.rules)

    def candidates(self, texts: Sequence[str]) -> dict[int, list[Rule]]:
        """Return the rules to try on each text that holds one of their literals, by the text's index."""
        data = "\n".join(texts).encode(errors="replace")
        found: defaultdict[int, dict[Rule, None]] = defaultdict(dict)
        index = counted = 0
        for end, literal in self._phrases.scan(data):
            index += data.count(b"\n", counted, end)
            counted = end
            found[index].update(dict.fromkeys(self._rules_of[literal]))
        return {index: list(rules) for index, rules in found.items()}


def _sieve(rules: list[Rule]) -> Sieve:
    def literals(chosen: Iterable[Rule]) -> list[str]:
        return list(dict.fromkeys(literal for rule in chosen for literal in rule.literals))

    endings = [
        text for rule in rules if rule.signature.cleared_by for text in required_literals(rule.signature.cleared_by)
    ]
    alarms = [*_ANY_TROUBLE, *literals(rule for rule in rules if rule.strength not in _QUIET)]
    quiet = literals(rule for rule in rules if rule.strength in _QUIET)
    return Sieve(alarms, marks=[*milestones.literals(), *metrics.anchors(), *endings, *quiet])


def best_match(rules: Iterable[Rule], line: Line, context: Callable[[], str], raised_in: Code) -> Match | None:
    """Match the line against each rule, and choose among them as docs/cause-files.md says."""
    fitting = (rule for rule in rules if rule.signature.raised_in in (Code.ANY, raised_in))
    matches = [match for rule in fitting if (match := _match(rule, line, context))]
    if len(matches) < 2:
        return matches[0] if matches else None
    strongest = min((match.rule.strength for match in matches), key=_ORDER.index)
    equals = [match for match in matches if match.rule.strength is strongest]
    causes = {match.rule.cause.id for match in equals}
    equals = [
        match for match in equals if not causes.intersection(match.rule.symptom_of) - {match.rule.cause.id}
    ] or equals
    equals = [match for match in equals if match.rule.signature.near] or equals
    cause = max(equals, key=_plain_length).rule.cause
    equals = [match for match in equals if match.rule.cause is cause]
    return min(equals, key=lambda match: (cause.variants.index(match.rule.variant), -_plain_length(match)))


def captures(found: re.Match[str]) -> dict[str, str]:
    return {name: value for name, value in found.groupdict().items() if value}


def _match(rule: Rule, line: Line, context: Callable[[], str]) -> Match | None:
    found = rule.pattern.search(_within_reach(line.message, rule))
    if not found and not any(literal in line.message for literal in rule.literals):
        # The pattern takes in a part of what was removed as a prefix.
        found = rule.pattern.search(_within_reach(line.text, rule))
    signature = rule.signature
    if not found or (signature.not_near and re.search(signature.not_near, context(), re.MULTILINE)):
        return None
    values = captures(found)
    if signature.near:
        near = re.search(signature.near, context(), re.MULTILINE)
        if not near:
            return None
        values = captures(near) | values
    return Match(rule, line, values, found[0])


def _within_reach(text: str, rule: Rule) -> str:
    if len(text) <= 2 * _REACH:
        return text
    position = max(text.find(literal) for literal in rule.literals)
    return text[max(position - _REACH, 0) : position + _REACH]


def _plain_length(match: Match) -> int:
    """Count the characters of the matched text that the pattern spells out."""
    runs = set(re.findall(r"(?<![\\<])\b[A-Za-z_ ]{3,}", match.rule.signature.pattern))
    return sum(len(run) for run in runs if run in match.matched)
