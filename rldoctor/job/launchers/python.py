"""`python [options] script.py` and `python -m module`."""

import re
from dataclasses import replace

from ..command import Launch
from ..pieces import cut
from ..program import Argument
from ..values import Value
from .base import Context, starting


def peel(launch: Launch, context: Context) -> Launch:
    world = launch.command.env.get("WORLD_SIZE")
    if world and world.value != "1" and launch.ranks_per_node is None:
        launch = replace(launch, ranks_per_node=Value(None, world.origin, "its other ranks are started elsewhere"))
    words = list(launch.arguments)
    while words and words[0].text.startswith("-"):
        word = words.pop(0)
        valued = re.match(r"-[a-zA-Z]*?([cmWX])", word.text)
        if word.text == "-" or word.text.startswith("--") or (valued and valued[1] == "c"):
            return launch
        if valued and (word.text[valued.end() :] or word.why_unknown):
            words.insert(0, replace(Argument.of(cut(word.as_text(), valued.end())), file=word.file, line=word.line))
        if valued and valued[1] == "m":
            return starting(launch, "python", words, "module")
        del words[: bool(valued)]
    if words[1:] and words[0].unset and (words[1].text == "-m" or words[1].text.endswith(".py")):
        return peel(replace(launch, arguments=tuple(words[1:])), context)
    return starting(launch, "python", words, "script")
