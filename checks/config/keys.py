"""Keys and words that the program's own parser refuses."""

from rldoctor.plugin import listing, shown, to_paste
from rldoctor.plugin.readers import Refusal, assignment
from rldoctor.plugin.rules import Faults, Rule, Subject, mention, one_of

_MOST_SINGLY = 3


def refused_keys(subject: Subject) -> Faults:
    """Every key is one that the release takes, and every config file parses."""
    for doubt in dict.fromkeys(refusal.doubt for refusal in subject.settings.refusals):
        refusals = [refusal for refusal in subject.settings.refusals if refusal.doubt == doubt]
        for group in [refusals] if len(refusals) > _MOST_SINGLY else [[refusal] for refusal in refusals]:
            names = [refusal.origin.setting for refusal in group]
            what = f"{names[0]} {group[0].reason}"
            if len(group) > 1:
                what = f"{subject.release} does not take {listing([*names[:2], f'{len(names) - 2} more'])}"
            evidence = [mention(refusal.origin, f"{refusal.origin.setting} {refusal.reason}") for refusal in group]
            outcome = f" ({doubt})" if doubt else f", so the {subject.process.name} will stop as it starts"
            yield subject.fault(f"{what}{outcome}.", _changes(group), evidence=evidence, certain=not doubt)


def _changes(group: list[Refusal]) -> str:
    renamed = {refusal.origin.setting: refusal.instead for refusal in group if refusal.instead}
    if len(renamed) < 2:
        return "\n".join(dict.fromkeys(map(_change, group)))
    width = max(map(len, renamed))
    table = "Rename:" + to_paste(*(f"{old:{width}}  to  {new}" for old, new in renamed.items()))
    return "\n".join(dict.fromkeys([table, *(_change(refusal) for refusal in group if not refusal.instead)]))


def _change(refusal: Refusal) -> str:
    name = refusal.origin.setting
    if refusal.instead:
        return f"In place of {name}, write:{to_paste(refusal.instead)}"
    return refusal.advice or f"Remove {name}."


def model_is_named(subject: Subject) -> Faults:
    """The model's name is not empty."""
    if (model := subject.process.model) and model.value == "" and not model.origin.default:
        message = f"{model.origin.setting} is empty, so the {subject.process.name} has no model to load."
        yield subject.fault(message, one_of(assignment(model.origin, "PATH_OR_NAME")), about=model)


def extras_are_defined(subject: Subject) -> Faults:
    """Each `--extra` of `uv run` is one that the project defines."""
    program = subject.process.program
    if not (program and (extras := program.extras)):
        return
    for extra in (name for name in extras.asked if name not in extras.defined):
        fix = f"Use one that it has: {listing(extras.defined, 'or')}." if extras.defined else f"Remove --extra {extra}."
        message = f"{shown(extras.file)} defines no extra {extra!r}, so uv will stop before the job starts."
        evidence = [mention(subject.process.origin, f"uv run has --extra {extra}")]
        yield subject.fault(message, fix, evidence=evidence, certain=not subject.process.remote)


RULES = (
    Rule("config-key", "the keys", refused_keys),
    Rule("config-key", "the model's name", model_is_named),
    Rule("config-key", "uv's extras", extras_are_defined, any_job=True),
)
