"""Experiment trackers that the job reports to, and has no login for."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from rldoctor.plugin import Evidence, InputError, Level, Role, read_text_file, to_paste
from rldoctor.plugin.inputs import Reading, Tracker, read_inputs
from rldoctor.plugin.rules import Faults, Rule, Subject

from .paths import is_judged_here

CAUSE = "tracker-auth"


@dataclass(frozen=True)
class _Service:
    title: str
    # Variables that hold a login, or with any value but a refusal make one needless.
    variables: tuple[str, ...]
    online_modes: tuple[str, ...]
    doubt: str = ""


# By package. wandb's rules are those of sdk/lib/wbauth and sdk/wandb_settings.py, 0.32.
_SERVICES = {
    "wandb": _Service(
        "Weights & Biases",
        ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_DISABLED", "WANDB_ANONYMOUS", "SM_TRAINING_ENV"),
        ("online", "run", "shared"),
    ),
    "swanlab": _Service("SwanLab", ("SWANLAB_API_KEY",), ("cloud", "online"), "SwanLab may keep its key elsewhere"),
}


def trackers_have_logins(subject: Subject) -> Faults:
    """A job that reports to Weights & Biases or SwanLab needs a login for it, unless it logs offline."""
    context, process = subject.context, subject.process
    if not (process.role is Role.TRAINER and context.reaches(Level.QUICK) and is_judged_here(process)):
        return
    reading = read_inputs(context, process)
    python = reading.trace.python
    started = [call for name in _SERVICES for call in reading.trace.calls(name, "init") if call.sure]
    own = [Tracker(call.package, call.call.place.evidence(f"it calls {call.package}.init")) for call in started]
    for tracker in {tracker.name: tracker for tracker in (*reading.inputs.trackers, *own)}.values():
        name, service = tracker.name, _SERVICES.get(tracker.name)
        if service and python and python.package(name) and not _may_log_in(reading, name, service):
            message = f"The job reports to {service.title}, and has no login for it. It stops as training begins."
            evidence = [tracker.at, Evidence(f"{service.variables[0]} is not set, and no saved key was found")]
            fix = "Log in, or log offline:" + to_paste(f"{name} login", f"export {name.upper()}_MODE=offline")
            fix += "\nOr report to no tracker:" + to_paste(tracker.without) if tracker.without else ""
            yield reading.fault(CAUSE, message, evidence, fix, tracker.doubt or service.doubt or _doubt(reading))


def _may_log_in(reading: Reading, name: str, service: _Service) -> bool:
    trace, environ = reading.trace, reading.trace.environ
    if any(str(environ.get(variable, "")).lower() not in ("", "0", "false", "never") for variable in service.variables):
        return True
    if str(environ.get(f"{name.upper()}_MODE", "")).lower() not in ("", *service.online_modes):
        return True
    calls = trace.calls(name, "login", "setup", "init")
    in_code = any(
        one.function.name != "init" or one.call.open or {"mode", "settings", "anonymous"} & {*one.call.kwargs}
        for one in calls
    )
    # The trace leaves out functions that only the framework calls.
    named = any(
        re.search(rf"{name}\.login|{name.upper()}_(API_KEY|MODE|DISABLED)['\"]\] *=", one.text)
        for one in trace.read_modules
    )
    return in_code or named or name in reading.process.files.logins or _has_saved_key(reading, name)


def _has_saved_key(reading: Reading, name: str) -> bool:
    trace = reading.trace

    def variable(key: str, default: str) -> str:
        return str(trace.environ.get(key) or default)

    def text(path: str) -> str:
        resolved = trace.resolve(path) or path
        try:
            return "api_key" if trace.files.content(resolved) else read_text_file(resolved).text
        except InputError:
            return ""

    home, prefix = variable("HOME", os.path.expanduser("~")), name.upper()
    folders = (
        variable(f"{prefix}_CONFIG_DIR", f"{home}/.config/{name}"),
        f"{variable(f'{prefix}_DIR', '.')}/{name}",
        f".{name}",
    )
    settings = "\n".join(text(f"{folder}/settings") for folder in folders)
    keys = "\n".join(map(text, (variable("NETRC", f"{home}/.netrc"), f"{home}/.{name}/.netrc", f".{name}/.netrc")))
    host = urlsplit(variable(f"{prefix}_BASE_URL", "")).hostname or name
    return bool(
        re.search(r"api_key|offline|disabled|base_url|anonymous", settings)
        or re.search(rf"{re.escape(host)}|^default|api_key", keys, re.M)
    )


def _doubt(reading: Reading) -> str:
    process, trace = reading.process, reading.trace
    if (
        trace.environ.open
        or trace.cut_short
        or process.files.ran_own_program
        or not isinstance(trace.environ.get("HOME", ""), str)
    ):
        return "the key may be set once the job runs"
    if process.uses_ray and (
        process.spans_nodes or process.launched_by("ray job submit") or "RAY_ADDRESS" in process.env
    ):
        return "Ray's workers may have a key that this shell lacks"
    return "at a terminal it asks for the key, and waits" if os.isatty(0) and not process.uses_ray else ""


RULES = (Rule(CAUSE, "the tracker's login", trackers_have_logins),)
