"""Tell the user's own code from libraries and from the rehearsal."""

from __future__ import annotations

import functools
import inspect
import itertools
import linecache
import os
import sys
import traceback
from types import FrameType
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# The probes, and each framework's rehearsal.
our_paths = [os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep]


def is_ours(file: str) -> bool:
    return file.startswith(tuple(our_paths))


def is_users(file: str) -> bool:
    installed = "/site-packages/" in file or "/dist-packages/" in file or file.startswith(_STANDARD_LIBRARY)
    return file.endswith(".py") and not installed and not is_ours(file)


def caller() -> str:
    """The file of the nearest frame that is not the rehearsal's."""
    return _calling_frame().f_code.co_filename


def users_calling_line() -> str:
    """Empty where the caller is a library."""
    frame = _calling_frame()
    file = frame.f_code.co_filename
    return linecache.getline(file, frame.f_lineno).strip() if is_users(file) else ""


def users_last_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """The user's frames at the end of the traceback, with their lines. None of them if a library raised the error."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return list(itertools.takewhile(lambda frame: is_users(frame[0].f_code.co_filename), frames))


def _calling_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def place_of(function: Any) -> dict[str, Any] | None:
    """Where a function, a partial one or a callable object is defined."""
    while isinstance(function, functools.partial):
        function = function.func
    if callable(function) and not inspect.isroutine(function):
        function = type(function).__call__
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and {"file": os.path.abspath(code.co_filename), "line": code.co_firstlineno, "in": code.co_name}
