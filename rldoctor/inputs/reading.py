"""Read a process's inputs once for all the checks that judge them, and give those checks their common parts."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.findings import Evidence, Finding, Severity, Status
from ..core.frameworks import frameworks
from ..core.options import Level
from ..job.model import Process, Role
from ..job.values import Origin, Value
from ..judging.check import Context, Outcome
from ..models.finder import find_folder
from ..models.hub import VOCABULARIES
from ..tracing import Import, Place, Trace
from ..tracing.library import path_text
from ..tracing.modules import Lack
from ..tracing.state import Unbound
from ..tracing.trace import ROOM
from .model import Inputs

_MOST_PROCESSES = 3  # of a sweep
# Calls that write a model, with the place and keyword of the argument that names the folder.
_SAVE_MODELS = {
    "save_pretrained": (0, "save_directory"),
    "save_model": (0, "output_dir"),
    "snapshot_download": (None, "local_dir"),
}


@dataclass(frozen=True)
class Reading:
    process: Process
    inputs: Inputs
    trace: Trace
    # Those of the trace, before a check went on to try the job's functions on rows.
    imports: tuple[Import, ...]
    lacks: tuple[Lack, ...]
    unbound: tuple[Unbound, ...]

    @property
    def model(self) -> Value[str] | None:
        stated = self.process.model
        return stated if stated and stated.origin == Origin("--model") else self.inputs.model or stated

    def fault(self, cause: str, message: str, evidence: Sequence[Evidence], fix: str, doubt: str = "") -> Finding:
        """A failure; or, with any doubt that it will hit the job, a warning that says so."""
        process = self.process
        if process.doubt:
            doubt = process.doubt
        elif process.container:
            doubt = f"it runs in the container {process.container}, whose files may be others"
        if doubt:
            return self.risk(cause, message, [*evidence, Evidence(doubt)], fix)
        return Finding(cause, Severity.FAIL, message, evidence, fix)

    def risk(self, cause: str, message: str, evidence: Sequence[Evidence], fix: str) -> Finding:
        return Finding(cause, Severity.WARN, message, evidence, fix)

    def may_change(self, path: Path) -> str:
        """Why a file or folder may be another by the time that the trainer reads it."""
        files = self.process.files
        if saves := None if path.is_file() else self.saves_model(path):
            return f"{saves} may write it first"
        is_changed = files.may_create(str(path)) or files.may_remove(str(path)) or files.ran_own_program
        return "an earlier step of the script may change it" if is_changed else ""

    def saves_model(self, folder: Path) -> Place | None:
        """Find where the program may save a model into that folder before it builds its last trainer."""
        results = self.trace.results
        trainers = [index for index, one in enumerate(results) if one.function.name.endswith("Trainer")]
        is_checkpoint = any(part.startswith("checkpoint-") for part in folder.parts)
        for one in results[: max(trainers, default=None)]:
            if one.function.name == "train" and is_checkpoint:
                return one.call.place
            if one.function.name in _SAVE_MODELS:
                named = path_text(one.call.argument(*_SAVE_MODELS[one.function.name]))
                if named is None or folder.is_relative_to(self.trace.resolve(named) or "/"):
                    return one.call.place
        return None


def read_inputs(context: Context, process: Process) -> Reading:
    def read() -> Reading:
        own = process.program.python if process.program and not context.options.python else None
        is_elsewhere = own and os.path.dirname(own) != os.path.dirname(context.job.python)
        python = None if process.has_own_packages or is_elsewhere else context.python
        trace = Trace(process, python, ROOM * (10 if context.reaches(Level.FULL) else 1))
        framework = frameworks().get(process.framework or "")
        is_read = process.role is Role.TRAINER and not (process.unread and process.settings is None)
        part = framework.part("inputs") if framework and is_read else None
        why = "rldoctor does not know what this program reads"
        inputs = part.read(process, trace) if part else Inputs(data_unread=why, own_models=why * (not framework))
        trace.run()
        return Reading(process, inputs, trace, tuple(trace.imports), tuple(trace.lacks), tuple(trace.unbound))

    return context.host.once(("inputs", id(process)), read)


def judge_each(context: Context, judge: Callable[[Context, Reading], Outcome], also: Sequence[Process] = ()) -> Outcome:
    """Judge the job's trainers, or else the program that no framework knows, and join the outcomes."""
    here = context.job.local_processes
    trainers = [process for process in here if process.role is Role.TRAINER][:_MOST_PROCESSES]
    unknown = [process for process in here if process.role is Role.OTHER and process.program][-1:]
    processes = {id(process): process for process in (*(trainers or unknown), *also[:_MOST_PROCESSES])}
    if not processes:
        given = context.options.script or context.options.command
        return Outcome.skip("the job starts no trainer here" if given else "no job was given; name it with --script")
    outcomes = [judge(context, read_inputs(context, process)) for process in processes.values()]
    judged = [outcome for outcome in outcomes if outcome.status is not Status.SKIP] or outcomes
    findings = {finding.message: finding for outcome in reversed(outcomes) for finding in reversed(outcome.findings)}
    summary = "; ".join(dict.fromkeys(outcome.summary for outcome in judged))
    return Outcome(summary, list(reversed(findings.values())), judged[0].data, judged[0].details, judged[0].baseline)


def model_folder(context: Context, reading: Reading, name: str, *, with_tokenizer: bool = False) -> Path | None:
    """Its folder or its place in the cache; where that lacks what is wanted, the hub's copy in scratch."""
    trace = reading.trace
    folder = find_folder(
        name, trace.cwd or "/", {key: one for key, one in trace.environ.items() if isinstance(one, str)}
    )
    wanted = VOCABULARIES if with_tokenizer else ("config.json",)
    if not reading.inputs.uses_hub or (folder and any((folder / file).exists() for file in wanted)):
        return folder
    copy = context.hub_copy(reading.process, name)
    return copy.folder if copy and (copy.complete or not with_tokenizer) else folder


def tokenizer_folder(context: Context, reading: Reading) -> Path | None:
    tokenizer = reading.inputs.tokenizer
    name = tokenizer.name.value if tokenizer else None
    return model_folder(context, reading, name, with_tokenizer=True) if name else None
