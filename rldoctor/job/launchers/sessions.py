"""`tmux` and `screen`, which scripts use to leave a server running."""

from dataclasses import replace

from ..command import Launch
from ..flags import word_value
from ..program import Argument
from .base import Context, detached, in_folder, starting, with_variables_in_doubt
from .wrappers import Wrapper

_TMUX_STARTS = ("new", "new-session", "new-window", "neww", "split-window", "splitw")
_TMUX_TYPES = ("send-keys", "send")


def tmux(launch: Launch, context: Context) -> Launch:
    action = launch.arguments[0].text if launch.arguments else ""
    if action not in (*_TMUX_STARTS, *_TMUX_TYPES):
        return launch
    options, words = Wrapper(("-s", "-n", "-t", "-c", "-e", "-x", "-y", "-ds")).split(launch.arguments[1:])
    if words and (len(words) == 1 or action in _TMUX_TYPES):
        words = [*(Argument(text, launch.target.file, launch.target.line) for text in ("bash", "-c")), words[0]]
    started = starting(launch, "tmux", words)
    for folder in (word_value(value, option) for option, value in options if option == "-c"):
        started = in_folder(started, folder)
    if action in _TMUX_TYPES:  # what was typed before may have changed it
        started = replace(started, command=replace(started.command, cwd=None))
    return detached(with_variables_in_doubt(started, "a tmux server that already runs has variables of its own"))


def screen(launch: Launch, context: Context) -> Launch:
    options, words = Wrapper(("-S", "-dmS", "-LdmS", "-dmLS", "-Logfile", "-t", "-p")).split(launch.arguments)
    return launch if any(option == "-X" for option, _ in options) else detached(starting(launch, "screen", words))
