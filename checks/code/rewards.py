"""Reward functions that are absent, or can't take the arguments that the framework passes."""

import ast
import difflib
from collections.abc import Iterator

from rldoctor.plugin import Context, Evidence, Finding, listing, one_line, shown, to_paste
from rldoctor.plugin.inputs import Reading, Reward, unfilled, unwelcome
from rldoctor.plugin.readers import assignment

CAUSE = "user-code"


def reward_findings(context: Context, reading: Reading) -> Iterator[Finding]:
    for reward in reading.inputs.rewards:
        if reward.ignored:
            message = f"The reward in {reward.name} is never loaded: the framework no longer reads that setting."
            if not context.options.selects("bugs"):  # that check says the same, and links the report
                yield reading.fault("config-key", message, [reward.at], reward.ignored, reward.doubt)
        elif finding := _signature(reading, reward) if reward.function else _absent(reading, reward):
            yield finding


def _absent(reading: Reading, reward: Reward) -> Finding:
    file = shown(reward.file)
    message = f"{file} has no function `{reward.name}`, which the job takes for its reward."
    likely = difflib.get_close_matches(reward.name, reward.others, 1, 0)
    fix = f"Define `{reward.name}` in {file}."
    if likely and reward.setting:
        fix = "Name a function that it has:" + to_paste(assignment(reward.setting, likely[0]))
    evidence = [reward.at, *([Evidence(f"its functions are {listing(reward.others)}", file)] if likely else [])]
    return reading.fault(CAUSE, message, evidence, fix, reward.doubt)


def _signature(reading: Reading, reward: Reward) -> Finding | None:
    function = reward.function
    assert function
    surplus = unwelcome(function, reward.positional, reward.keywords)
    wanting = [] if reward.gets_columns else unfilled(function, len(reward.positional), reward.keywords)
    if not (surplus or wanting):
        return None
    passed = [*reward.positional, *reward.keywords]
    flaws = [f"can't take {listing(surplus, 'or')}"] * bool(surplus)
    flaws += [f"needs {listing(wanting)}, which the trainer does not pass"] * bool(wanting)
    passes = (
        f" The trainer passes {listing(passed)}."
        if wanting
        else " The trainer passes all of them." * (len(surplus) > 1)
    )
    message = f"The reward function `{reward.name}` {', and '.join(flaws)}.{passes}"
    signature = ast.unparse(function.node.args)
    evidence = [function.place.evidence(one_line(f"def {reward.name}({signature})", 160)), reward.at]
    is_short = not (wanting or reward.positional or function.node.args.posonlyargs)
    mended = ", ".join(
        filter(None, [signature if is_short else ", ".join(["self"] * bool(function.args) + passed), "**kwargs"])
    )
    fix = "Have it take them:" + to_paste(f"def {reward.name}({mended}):")
    return reading.fault(CAUSE, message, evidence, fix, reward.doubt)
