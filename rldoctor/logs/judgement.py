"""Judge parsed logs, in the steps that docs/explain.md lists."""

from collections.abc import Sequence
from dataclasses import replace

from .attempts import mark_earlier_attempts
from .bystanders import mark_bystanders
from .diagnosis import Diagnostician
from .ending import find_ending, settled
from .events import find_events
from .explanation import Explanation
from .facts import Facts
from .force import mark_force
from .logfile import LogFile
from .ordering import in_order
from .places import name_by_place
from .ranking import find_root
from .signatures import Signatures
from .silent_diagnosis import silent_failures
from .survival import mark_survivors


def judge(files: Sequence[LogFile], signatures: Signatures, cause_folders: Sequence[str]) -> Explanation:
    events_of = {file: list(find_events(file, signatures)) for file in files}
    for file, own in events_of.items():
        mark_force(file, own)
    mark_earlier_attempts(files, events_of)
    mark_survivors(files, events_of)
    events = in_order(event for own in events_of.values() for event in own)
    mark_bystanders(files, events)
    ending, death = find_ending(files, events)
    verdict = find_root(events, ending, death)
    ending = settled(ending, verdict.root if verdict else None)
    if verdict:
        name_by_place(verdict.root, signatures.rules)

    facts = Facts([line for file in files for line in file.lines])
    explanation = Diagnostician(files, signatures.catalogue, facts).explain(events, verdict, ending, death)
    named = verdict.root.cause if verdict else None
    silent = [each for each in silent_failures(files, ending, facts, cause_folders) if each.cause != named]
    root = explanation.root_cause or (silent.pop(0) if silent else None)
    return replace(explanation, root_cause=root, other=[*silent, *explanation.other])
