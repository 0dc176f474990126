"""Printing: colour, width, and a reader that has gone away."""

import os
import sys
from typing import TextIO

from ..core.errors import InputError
from ..report.markup import width

__all__ = ["is_terminal", "show", "wants_colour", "width"]


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO | None) -> bool:
    return not os.environ.get("NO_COLOR") and is_terminal(stream)


def show(text: str, stream: TextIO | None) -> None:
    """A closed pipe must not change the exit status, which is the verdict."""
    try:
        if stream:
            print(text, file=stream, flush=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        if stream is sys.stdout:
            raise InputError(f"the report could not be written: {error.strerror}") from None
