"""Printing: colour, width, live progress, and a reader that has gone away."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TextIO

from ..core.errors import InputError
from ..core.text import one_line


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO | None) -> bool:
    return not os.environ.get("NO_COLOR") and is_terminal(stream)


def width() -> int:
    return max(60, min(120, shutil.get_terminal_size((100, 24)).columns))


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


@contextlib.contextmanager
def live_progress() -> Iterator[Callable[[str, str | None], None] | None]:
    """A spinner for each running check, on a terminal. Meanwhile, whatever a plug-in prints goes to standard error."""
    with contextlib.redirect_stdout(sys.stderr):
        if not is_terminal(sys.stderr):
            yield None
            return
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

        columns = (SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        tasks: dict[str, TaskID] = {}
        lock = threading.Lock()
        with Progress(*columns, console=Console(stderr=True), transient=True) as display:

            def update(check_id: str, doing: str | None) -> None:
                with lock:
                    if check_id not in tasks:
                        tasks[check_id] = display.add_task("", visible=False)
                    description = f"{check_id:12} {one_line(doing or '', 80)}"
                    display.update(tasks[check_id], description=description, visible=doing is not None)

            yield update
