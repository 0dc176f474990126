"""Name an exception that no pattern knows by the place where it was raised.

An error inside an image processor is about the data, whatever its words. This is a guess, so it is made only after the
ranking, and never makes a failure of anything.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from .events import UNKNOWN, USER_CODE, Event, Grade
from .origins import is_refused_call, is_users
from .signatures import Match, Rule, captures


def name_by_place(event: Event, rules: Sequence[Rule]) -> None:
    """Give an unknown exception the cause of its innermost known place, below the user's own code.

    With no such place, it is the user's if the very function that their code called has refused its arguments.
    """
    if event.cause != UNKNOWN or event.grade is not Grade.UNMATCHED or not event.raised:
        return
    placing = [rule for rule in rules if rule.signature.raised_at]
    for frame in takewhile(lambda frame: not is_users(frame), reversed(event.raised.frames)):
        for rule in placing:
            if found := re.search(rule.signature.raised_at, f"{frame.file}:{frame.function}"):
                values = {"problem": event.error_in_full, **captures(found)}
                event.cause, event.match = rule.cause.id, Match(rule, event.line, values, event.line.message)
                return
    if is_refused_call(event.raised):
        event.cause = USER_CODE
