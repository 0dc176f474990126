"""What a terminal shows while the checks run: a spinner for each, under the failures that are known so far."""

import sys
import threading

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..core.findings import Status
from ..core.results import CheckResult
from ..core.text import one_line
from ..report import check_text
from . import terminal


class LiveChecks:
    """The report takes its place at the end. A user who stops the run early keeps the failures."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = (SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._spinners = Progress(*columns, console=console)
        self._tasks: dict[str, TaskID] = {}
        self._failed: list[CheckResult] = []
        self._lock = threading.Lock()
        self._live = Live(console=console, get_renderable=self._draw, transient=True, refresh_per_second=10)

    def __enter__(self) -> "LiveChecks":
        self._live.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._live.stop()
        if error in (KeyboardInterrupt, SystemExit) and self._failed:
            terminal.show(self._failures(), sys.stderr)

    def progress(self, check_id: str, doing: str | None) -> None:
        with self._lock:
            if check_id not in self._tasks:
                self._tasks[check_id] = self._spinners.add_task("", visible=False)
            description = f"{check_id:12} {one_line(doing or '', 80)}"
            self._spinners.update(self._tasks[check_id], description=description, visible=doing is not None)

    def add_result(self, result: CheckResult) -> None:
        if result.status is Status.FAIL:
            self._failed.append(result)

    def _failures(self) -> str:
        return check_text.render_failures(self._failed, terminal.wants_colour(sys.stderr), terminal.width(sys.stderr))

    def _draw(self) -> RenderableType:
        return Group(Text.from_ansi(self._failures()), "", self._spinners) if self._failed else self._spinners
