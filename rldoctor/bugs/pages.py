"""A bug in words: for `rldoctor describe`, docs/bugs.md and the fixes of `explain`."""

from collections.abc import Iterable

from ..core.text import listing
from .model import Bug, Effect, Mark, Range, copied_from

EFFECTS = {
    Effect.WRONG: "trains wrongly, in silence",
    Effect.CRASH: "crashes",
    Effect.HANG: "hangs",
    Effect.IGNORED: "ignores a setting",
    Effect.RISK: "risks memory or files",
}


def page(bug: Bug) -> str:
    facts = [f"Releases: {listing((f'`{one}`' for one in bug.affects), 'with')}"]
    facts += [f"When: `{bug.when}`"] if bug.when else []
    facts += [f"Seldom strikes, and is only `info`, unless: `{bug.likely}`"] if bug.likely else []
    facts += [f"The job {EFFECTS[bug.effect]}; `check` {'fails' if bug.certain else 'warns'} with `{bug.cause}`"]
    facts += [f"Report: <{bug.report}>"]
    facts += [f"In the source: {_shown(mark)}" for mark in bug.marks]
    facts += [bug.basis] if bug.basis else []
    facts += [f"In a log: `` {line.example.splitlines()[-1].strip()} ``" for line in bug.signatures]
    parts = [f"### {bug.id}", f"**{bug.title}**", bug.explanation, "\n".join(f"- {fact}" for fact in facts)]
    return "\n\n".join([*parts, advice(bug)]).rstrip() + "\n"


def advice(bug: Bug) -> str:
    """What to do, for a job whose own spelling and packages are not known."""
    edits = [_edit(name, value) for name, value in bug.sets.items()]
    edits += [f"leave out {_plain(name)}" for name in bug.unsets]
    ways = [*filter(None, [listing(edits)]), *(f"install `{one}`" for one in ways_out(bug.affects))]
    text = ", or ".join(ways)
    return " ".join(filter(None, [text and f"{text[0].upper()}{text[1:]}.", bug.workaround]))


def ways_out(ranges: Iterable[Range]) -> list[str]:
    """A requirement for each package that can be moved out of its range. Only a partner is ever moved back."""
    return [
        f"{one.package}>={one.fixed}" if one.fixed and not (index and one.first) else f"{one.package}<{one.first}"
        for index, one in enumerate(ranges)
        if one.fixed or (index and one.first)
    ]


def _edit(name: str, value: object) -> str:
    other = copied_from(value)
    return f"move `{other}` to {_plain(name)}" if other else f"set {_plain(name)} to `{value}`"


def _plain(name: str) -> str:
    if name.startswith("job."):
        return "the " + name.removeprefix("job.").replace(".", "'s ").replace("_", " ")
    return f"`{name.removeprefix('env.')}`"


def _shown(mark: Mark) -> str:
    clauses = [f"{verb} `{code}`" for verb, codes in (("has", mark.has), ("lacks", mark.lacks)) for code in codes]
    return f"{listing((f'`{file}`' for file in mark.files), 'or')} {listing(clauses)}"
