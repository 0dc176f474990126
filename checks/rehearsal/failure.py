"""Turn the error that ended a rehearsal into a finding that points at the user's own file and line."""

import linecache
import os
import re
from collections.abc import Mapping
from typing import Any

from rldoctor.plugin import Context, Evidence, Finding, Severity, one_line, shown
from rldoctor.plugin.causes import Diagnosis, explain_text, load_catalogue

from .casting import PLACEHOLDER, Cast
from .performance import Performance

# What `explain` may find that lies in this machine, or in how the rehearsal is run, and so need not hit the job.
_NOT_THE_JOBS = frozenset(
    {
        *("port-in-use", "proxy-intercept", "server-unreachable", "rendezvous-timeout", "hostname-resolution"),
        *("network-interface", "nccl-transport", "gpu-not-visible", "gpu-occupied", "gpu-hardware", "driver-mismatch"),
        *("gpu-arch-unsupported", "cuda-fork", "device-placement", "gpu-oom", "host-oom", "kv-cache-too-small"),
        *("shm-exhausted", "toolchain-missing", "ray-resources", "ray-cluster", "disk-full", "resource-limit"),
        *("peer-died", "collective-timeout", "scheduler-kill"),
    }
)
# For an error that `explain` does not know: patterns for it and for the file that raised it.
_BY_ERROR = ((r"ImportError|ModuleNotFoundError", "package-mismatch"), (r"FileNotFoundError", "path-missing"))
_BY_FILE = (
    (r"/(datasets|pyarrow|pandas)/", "dataset-format"),
    (r"/jinja2/|/tokenization_|/chat_template", "tokenizer-setup"),
    (r"/peft/|/torch/optim/|argparse|training_args|_config\.py$", "config-key"),
)
_OUTPUT_KEPT = 4000


class NotTheJobs(Exception):
    """Its text says what else may be behind the error."""


def judge(context: Context, job: Cast, performance: Performance) -> Finding:
    """Raises NotTheJobs."""
    if performance.doubt:
        raise NotTheJobs(performance.doubt)
    ending = performance.ending
    error, log = performance.as_the_job_sees(ending["error"]), performance.as_the_job_sees(ending["traceback"])
    if error.startswith("SystemExit"):
        # The program has said why, as argparse does.
        log = performance.result.output[-_OUTPUT_KEPT:] + error.removeprefix("SystemExit: ").lstrip("0123456789")
        error = log.strip().rpartition("\n")[2] or error
    root = explain_text(log, "rehearsal", cause_folders=context.options.cause_folders).root_cause
    known = root if root and not _is_vague(root) else None
    cause = known.cause if known else _guess(job, performance)
    if cause in _NOT_THE_JOBS:
        raise NotTheJobs("it needs what this machine lacks")
    _require_certainty(job, cause, error, ending)
    fix = known.fix if known else load_catalogue(context.options.cause_folders)[cause].fix
    message = " ".join(
        filter(None, (known.message if known else "The job's program raised an error.", ending["during"]))
    )
    places = list(dict.fromkeys(map(evidence_at, ending["places"])))[:3]  # a comprehension has a frame of its own
    return Finding(cause, Severity.FAIL, message, [*places[:1], Evidence(one_line(error)), *places[1:]], fix)


def evidence_at(place: Mapping[str, Any]) -> Evidence:
    return Evidence(linecache.getline(place["file"], place["line"]).strip(), shown(place["file"]), place["line"])


def _is_vague(root: Diagnosis) -> bool:
    return root.cause == "unknown" or (root.cause == "user-code" and root.variant is None)


def _guess(job: Cast, performance: Performance) -> str:
    """Raises NotTheJobs."""
    ending, hint = performance.ending, performance.events("stage")[-1].get("cause")
    by_error = (cause for pattern, cause in _BY_ERROR if re.match(pattern, ending["error"]))
    by_file = (cause for pattern, cause in _BY_FILE if re.search(pattern, ending["raised_in"]))
    # A project may carry its own copy of the framework.
    is_frameworks = f"/{job.process.framework}/" in ending["raised_in"]
    is_users = not is_frameworks and any(place["file"] == ending["raised_in"] for place in ending["places"])
    otherwise = "user-code" if is_users else next(by_file, hint)
    cause = next(by_error, ending["cause"] or otherwise)
    if cause is None and ending["is_stumble"] and "step" in performance.stages:
        raise NotTheJobs("the trainer broke in a way that its shrunken batch may explain")
    return str(cause or "user-code")


def _require_certainty(job: Cast, cause: str, error: str, ending: Mapping[str, Any]) -> None:
    process = job.process
    if job.doubt:
        raise NotTheJobs(job.doubt)
    if PLACEHOLDER in error:
        raise NotTheJobs("it needs a value that only the running job has")
    variable = re.fullmatch(r"KeyError: '([A-Z0-9_]+)'", error)
    if variable and (process.env_uncertain or variable[1] in process.env):
        raise NotTheJobs(f"it needs {variable[1]}, which may be set when the job runs")
    if process.env_uncertain and cause in ("model-access", "package-mismatch"):
        raise NotTheJobs(f"the job may run in another environment: {process.env_uncertain}")
    if error.startswith("ModuleNotFoundError") and (process.files.anywhere or process.files.installs):
        raise NotTheJobs("it needs a module that an earlier step of the script may bring")
    if process.remote and cause in ("path-missing", "model-access", "package-mismatch"):
        raise NotTheJobs("the job runs on other machines, which may have what this one lacks")
    if cause in ("path-missing", "model-access", "checkpoint-resume") or error.startswith("FileNotFoundError"):
        words = (
            [ending["missing"]] if ending["missing"] else re.findall(r"[\w.~-]*/[\w./-]*\w|(?<=')[\w.-]+(?=')", error)
        )
        paths = [os.path.join(process.cwd or "", str(word)) for word in words]
        if process.files.anywhere or process.files.ran_own_program or any(map(process.files.may_create, paths)):
            raise NotTheJobs("it needs a file that an earlier step of the script may make")
