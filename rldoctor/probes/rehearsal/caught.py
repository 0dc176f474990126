"""Find the error behind a program's own ending, where it caught that error, told of it, and gave up later."""

from __future__ import annotations

import sys
import traceback
from types import SimpleNamespace
from typing import Any

from .frames import is_users
from .hooks import wrap

# The last error that the job's own code handled while it printed, and whether it has printed anything since.
_last = SimpleNamespace(error=None, is_last_word=False)


def watch() -> None:
    def write(original: Any, text: str) -> Any:
        error = sys.exc_info()[1]
        catcher = error.__traceback__ if isinstance(error, Exception) else None
        if catcher and is_users(catcher.tb_frame.f_code.co_filename):
            _last.error, _last.is_last_word = error, True
        elif text.strip():
            _last.is_last_word = False
        return original(text)

    for stream in (sys.stdout, sys.stderr):
        wrap(stream, "write")(write)


def last_word() -> Exception | None:
    """The error that the program told of last, if it has printed nothing since."""
    error: Exception | None = _last.error
    return error if _last.is_last_word else None


def behind(ending: BaseException) -> BaseException:
    """The error for which the program exits, or raises one of its own; otherwise `ending` itself."""
    is_exit, context = isinstance(ending, SystemExit), ending.__context__
    if context:
        is_told = type(context).__module__ == "argparse"  # it says more in print
        return context if is_exit and isinstance(context, Exception) and not is_told else ending
    frame = list(traceback.walk_tb(ending.__traceback__))[-1][0]
    if _last.error is None or not is_users(frame.f_code.co_filename):
        return ending
    gives_up = is_exit or (traceback.extract_tb(ending.__traceback__)[-1].line or "").startswith("raise ")
    was_caught_there = _last.error.__traceback__.tb_frame is frame and frame.f_code.co_name != "<module>"
    return _last.error if (gives_up and was_caught_there) or (is_exit and _last.is_last_word) else ending
