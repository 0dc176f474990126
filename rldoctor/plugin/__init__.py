"""All that a check or a framework needs. The built-in ones use it like anyone else's; docs/plugins.md describes it."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..children.probe import Event, Probe, ProbeResult
    from ..core.deadline import Deadline, call_within
    from ..core.errors import InputError
    from ..core.findings import Evidence, Finding, Severity, Status, Word
    from ..core.frameworks import Framework, Pin, broken_frameworks, frameworks, installable, title_of
    from ..core.options import Level
    from ..core.text import count, duration, listing, one_line, safe, size
    from ..core.textfile import read_text_file
    from ..job.edits import edit, engine_edit, to_paste
    from ..job.files import Files, resolve, shown
    from ..job.model import (
        Endpoint,
        Engine,
        IfBusy,
        Job,
        JobPath,
        NoPipeline,
        PathUse,
        Port,
        PortUse,
        Process,
        Role,
        Service,
        SyncProtocol,
        WeightSync,
    )
    from ..job.program import Argument, Program
    from ..job.training import Logits, Offload, Padding, Pass, Sharding, Split, Training, Work
    from ..job.values import Environment, Origin, Value, known, known_variables
    from ..judging.check import Check, Context, Outcome
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "Argument",
    "Check",
    "Context",
    "Deadline",
    "Endpoint",
    "Engine",
    "Environment",
    "Event",
    "Evidence",
    "Files",
    "Finding",
    "Framework",
    "IfBusy",
    "InputError",
    "Job",
    "JobPath",
    "Level",
    "Logits",
    "NoPipeline",
    "Offload",
    "Origin",
    "Outcome",
    "Padding",
    "Pass",
    "PathUse",
    "Pin",
    "Port",
    "PortUse",
    "Probe",
    "ProbeResult",
    "Process",
    "Program",
    "Role",
    "Service",
    "Severity",
    "Sharding",
    "Split",
    "Status",
    "SyncProtocol",
    "Training",
    "Value",
    "WeightSync",
    "Word",
    "Work",
    "broken_frameworks",
    "call_within",
    "count",
    "duration",
    "edit",
    "engine_edit",
    "frameworks",
    "installable",
    "known",
    "known_variables",
    "listing",
    "one_line",
    "read_text_file",
    "resolve",
    "safe",
    "shown",
    "size",
    "title_of",
    "to_paste",
]
