"""Read the JSON report of an earlier run."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rldoctor.plugin import InputError, read_text_file
from rldoctor.plugin.machine import Snapshot

_LIMIT = 256 << 20  # across a cluster, it holds a report for each node


class Baseline(NamedTuple):
    snapshot: Snapshot
    level: str
    # False for a report with no snapshot, as 0.1 wrote them. Then `snapshot` holds just the main packages.
    is_whole: bool
    rows: Sequence[Mapping[str, str]]
    # The known bugs that it met; None if they were not checked.
    bugs: Sequence[str] | None

    def shares_a_process(self, now: Snapshot) -> bool:
        return bool(self.snapshot["processes"].keys() & now["processes"].keys())


def read_baseline(path: str) -> Baseline:
    """Read an earlier run's JSON report. Raises InputError."""
    text = read_text_file(path, _LIMIT, allow_pipe=True).text
    try:
        report = json.loads(text)
        checks = {check["id"]: check for one in (report, *report.get("nodes", ())[:1]) for check in one["checks"]}
        versions = checks.get("packages", {}).get("versions")
        snapshot = _validated(report["snapshot"]) if "snapshot" in report else {"packages": _texts(versions or {})}
        bugs = checks.get("bugs", {}).get("bugs")
        rows = [_texts(row) for row in report.get("job", ())]
        return Baseline(snapshot, str(report.get("level")), "snapshot" in report, rows, bugs and list(map(str, bugs)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"--baseline {path}: not a report of `rldoctor check --format json`") from None


def _validated(snapshot: Mapping[str, Any]) -> Snapshot:
    """Copy a snapshot into the shape that the comparison relies on, without the parts that a later release adds."""
    parts = ("launch", "settings", "defaults", "variables", "files")
    return {
        **{key: _texts(snapshot[key]) for key in ("packages", "machine") if key in snapshot},
        "python": str(snapshot.get("python", "")),
        "checkouts": {name: _texts(source) for name, source in snapshot.get("checkouts", {}).items()},
        "processes": {
            name: {part: _texts(process.get(part, {})) for part in parts}
            for name, process in snapshot["processes"].items()
        },
    }


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {key: str(value) for key, value in values.items()}
