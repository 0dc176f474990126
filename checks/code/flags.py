"""Command lines that the script's own parser refuses, and keys that it looks up in vain."""

import difflib
import re
from collections.abc import Iterator

from rldoctor.plugin import Evidence, Finding, listing, one_line, shown, to_paste
from rldoctor.plugin.inputs import Reading
from rldoctor.plugin.tracing import Refused

CAUSE = "config-key"


def flag_findings(reading: Reading) -> Iterator[Finding]:
    settings = reading.process.settings
    told = {refusal.origin.setting for refusal in settings.refusals} if settings else set()  # by `config`
    for refused in reading.trace.refusals[:1]:
        if not any(word.partition("=")[0] in told or word.isspace() for word in refused.words):
            yield _refused(reading, refused)
    for miss in [miss for miss in reading.trace.failed_lookups if miss.table and isinstance(miss.key, str)][:1]:
        keys = [str(key) for key in miss.table]
        message = f"{miss.place} looks up {miss.key!r} in a dict that has no such key, which raises KeyError."
        close = difflib.get_close_matches(miss.key, keys, 1)
        fix = f"Did you mean {close[0]!r}?" if close else "Use one of its keys, or add this one."
        evidence = [miss.place.evidence(one_line(f"its keys are {listing(keys)}", 200))]
        yield reading.fault(CAUSE, message, evidence, fix, "code that was not followed may add it")


def _refused(reading: Reading, refused: Refused) -> Finding:
    program = reading.process.program
    assert program
    named = [word.partition("=")[0] for word in refused.words] or re.findall(r"--?[\w.-]+", refused.reason)
    given = [word for word in program.arguments if word.text.partition("=")[0] in named]
    evidence = [Evidence(f"the command has {word.text.partition('=')[0]}", word.file, word.line) for word in given[:1]]
    evidence.append(refused.place.evidence("the script parses its flags here"))
    unknown = next((word for word in named if word.startswith("--") and refused.words), "")
    if close := difflib.get_close_matches(unknown, refused.flags, 1, 0.7):
        fix = f"In place of {unknown}, write:" + to_paste(close[0])
    else:
        fix = "Remove that from the command, or define it in the script." if refused.words else "Correct the command."
    reason = re.sub(r"^argument (\S+):", r"argument `\1`:", refused.reason)  # or it looks like a secret after its name
    message = f"{shown(refused.place.file)} will refuse its command line: {one_line(reason, 200)}."
    return reading.fault(CAUSE, message, evidence, fix)
