"""`ray start`, `ray stop`, and `ray job submit` with its runtime environment."""

import json
import os
import re
import socket
from dataclasses import replace

from ...core.errors import InputError
from ...core.findings import Evidence, Finding, Severity
from ...host.proxies import is_proxy_variable
from ...host.visibility import VISIBLE_DEVICES
from ..command import Launch
from ..flags import Flags, as_integer
from ..model import Endpoint, IfBusy, Port, PortUse, Service
from ..pieces import HOLE, with_holes
from ..program import Argument
from ..shell.findings import missing_file
from ..values import Environment, Value, known
from ..yamlfile import YamlFile
from .base import (
    Context,
    after_assignments,
    default_origin,
    detached,
    in_folder,
    starting,
    with_variables_in_doubt,
    yaml_in_script,
)
from .interpreters import FIND_PYTHON

DASHBOARD_PORT = 8265
_URL = re.compile(r"https?://(?:[^/@]*@)?(\[[^\]]*\]|[^/:]*)(?::(\d{1,5}))?")
_CLUSTER_VARIABLES = "the job gets its variables from the Ray cluster, which this script does not start"


def peel(launch: Launch, context: Context) -> Launch:
    words = [word.text for word in launch.arguments[:2]]
    if words[:1] == ["start"]:
        return _start(launch)
    if words[:1] == ["stop"] and not launch.node:
        context.earlier[:] = [_stopped(each, launch) if _starts_ray(each) else each for each in context.earlier]
    return _submit(launch, context) if words in (["job", "submit"], ["jobs", "submit"]) else launch


def _start_flags(launch: Launch) -> Flags:
    return Flags(launch.arguments[1:], at=launch.target, switches=("head", "block", "disable-usage-stats"))


def _start(launch: Launch) -> Launch:
    flags = _start_flags(launch)

    def port(flag: str, default: int, if_busy: IfBusy) -> Port:
        number = as_integer(flags.text(flag) or Value(str(default), default_origin(launch, flag)))
        return Port(
            number, PortUse.RAY, f"{flag} {{port}}", if_busy=if_busy, agreed_by_nodes=flag == "--port" and several
        )

    several = launch.node is not None
    ports = []
    if flags.has("head"):
        dashboard = known(flags.boolean("include-dashboard"))
        ports = [port("--port", 6379, IfBusy.FAILS), port("--ray-client-server-port", 10001, IfBusy.MOVES)]
        if dashboard is not False:
            host = known(flags.text("dashboard-host")) or "127.0.0.1"
            ports.append(
                replace(
                    port("--dashboard-port", DASHBOARD_PORT, IfBusy.FAILS if dashboard else IfBusy.MOVES),
                    host=host,
                    is_dashboard=True,
                )
            )
    ports.append(port("--dashboard-agent-listen-port", 52365, IfBusy.MOVES))
    launch = replace(launch, ports=tuple(each for each in ports if each.number.value != 0))
    return launch if flags.has("block") else detached(launch)


def _starts_ray(launch: Launch) -> bool:
    return launch.target.basename == "ray" and bool(launch.ports) and launch.arguments[0].text == "start"


def _stopped(started: Launch, stop: Launch) -> Launch:
    """End Ray's lifetime at `ray stop`, on the first level where the two commands are not in the same job."""
    spans = list(started.command.spans)
    for level, (span, now) in enumerate(zip(spans, stop.command.spans, strict=False)):
        if span.ends is None and stop.command.branches <= started.command.branches:
            spans[level] = replace(span, ends=now.starts)
        elif span.may_end is None:
            spans[level] = replace(span, may_end=now.starts)
        if span.starts != now.starts:
            break
    return replace(started, command=replace(started.command, spans=tuple(spans)))


def _submit(launch: Launch, context: Context) -> Launch:
    flags = Flags(launch.arguments[2:], at=launch.target, switches=("no-wait", "v", "verbose"), stop_at_positional=True)
    if not flags.rest:
        return launch
    heads = [each for each in context.earlier if _starts_ray(each) and _start_flags(each).has("head")]
    head = heads[-1] if heads else None
    env = launch.command.env
    address = flags.text("address") or env.get("RAY_API_SERVER_ADDRESS") or env.get("RAY_ADDRESS")
    calls = _dashboard_call(launch, address, head)
    if head and any(call.started_by_job for call in calls):
        context.earlier[:] = [_needing_dashboard(each) if each is head else each for each in context.earlier]
    reserved = {kind: flags.text(f"entrypoint-num-{kind}") for kind in ("cpus", "gpus")}
    launch = replace(
        launch,
        calls=launch.calls + calls,
        entrypoint_resources={kind: value for kind, value in reserved.items() if value},
        remote=launch.remote or (head.remote if head else _is_elsewhere(address)),
        node=head.node if head else launch.node,
        container=head.container if head else launch.container,
    )
    launch, words = after_assignments(_in_runtime_environment(launch, flags, head, context), flags.rest)
    launch = starting(launch, "ray job submit", words)
    return detached(launch) if flags.has("no-wait") else launch


def _is_elsewhere(address: Value[str] | None) -> bool:
    if url := _URL.match(known(address) or ""):
        return url[1] not in ("127.0.0.1", "localhost", "0.0.0.0", "[::1]", socket.gethostname())
    return address is not None and address.value is None


def _in_runtime_environment(launch: Launch, flags: Flags, head: Launch | None, context: Context) -> Launch:
    runtime, problem = _runtime_environment(launch, flags, context)
    names = runtime.get("env_vars")
    variables = {name: _variable(runtime, name) for name in names} if isinstance(names, dict) else {}
    folder = flags.text("working-dir") or runtime.text("working_dir")
    cwd = head.command.cwd if head and not folder else in_folder(launch, folder).command.cwd
    command = replace(
        launch.command,
        env={**_cluster_variables(launch.command.env, head), **variables},
        cwd=None if "://" in (known(folder) or "") else cwd,
        env_uncertain=head.command.env_uncertain if head else _CLUSTER_VARIABLES,
    )
    launch = replace(launch, command=command)
    if problem:
        launch = with_variables_in_doubt(launch, problem, but=[name for name in command.env if is_proxy_variable(name)])
        variables = {name: entry for name, entry in launch.command.env.items() if entry.why_unknown == problem}
    return replace(launch, runtime_env=variables)


def _dashboard_call(launch: Launch, address: Value[str] | None, head: Launch | None) -> tuple[Endpoint, ...]:
    """The dashboard that a command calls. Given no HTTP address, Ray asks the running cluster for its dashboard's."""
    listening = [port.number.value for port in head.ports if port.is_dashboard] if head else []
    if address is None:
        url = f"http://127.0.0.1:{listening[0] if listening and listening[0] else DASHBOARD_PORT}"
        return (
            Endpoint(
                Value(url, default_origin(launch, "--address")),
                Service.RAY_DASHBOARD,
                started_by_job=bool(head),
                guess=True,
            ),
        )
    found = _URL.match(address.value or "")
    if not found and address.value is not None:
        return ()
    called = int(found[2]) if found and found[2] else None
    started = any(called is None or number in (called, None) for number in listening)
    return (Endpoint(address, Service.RAY_DASHBOARD, started_by_job=started),)


def _needing_dashboard(head: Launch) -> Launch:
    """Make a busy dashboard port a failure: Ray starts without its dashboard, but then takes no jobs."""
    ports = (replace(port, if_busy=IfBusy.FAILS) if port.is_dashboard else port for port in head.ports)
    return replace(head, ports=tuple(ports))


def _runtime_environment(launch: Launch, flags: Flags, context: Context) -> tuple[YamlFile, str]:
    """Read a job's runtime environment, or say why it could not be read."""
    inline, path = flags.last("runtime-env-json"), flags.text("runtime-env")
    try:
        if inline and inline.values:
            context.report(_json_faults(launch, inline.values[0]))
            return yaml_in_script(inline.values[0].as_text()), ""
        return context.settings_file(launch.command, path) if path else YamlFile(None), ""
    except InputError as error:
        file = launch.command.resolve(path.value) if path and path.value and not launch.container else None
        if path and file and not (os.path.lexists(file) or launch.command.files.may_create(file)):
            word = Argument(str(path.value), path.origin.file, path.origin.line)
            context.report([missing_file("Ray's runtime environment", word)])
        return YamlFile(None), f"Ray's runtime environment can't be read: {error}"


def _json_faults(launch: Launch, word: Argument) -> list[Finding]:
    """Ray reads `--runtime-env-json` with `json.loads`. What is unknown can't mend it from inside a string."""
    text = with_holes(word.as_text())
    if not text or HOLE in re.sub(r'"(?:[^"\\]|\\.)*"', "", text) or (word.why_unknown and word.may_split):
        return []
    try:
        json.loads(text.replace(HOLE, "x"))
    except json.JSONDecodeError as error:
        near = " ".join(error.doc[max(error.pos - 30, 0) : error.pos + 30].split())
        message = f"--runtime-env-json is not valid JSON ({error.msg}), so Ray will refuse the job."
        severity = Severity.WARN if launch.command.conditional or word.why_unknown else Severity.FAIL
        evidence = [Evidence(f"it goes wrong in: {near}", word.file, word.line)]
        fix = "Give it as one word, with a comma between entries and none after the last."
        return [Finding("script-format", severity, message, evidence, fix)]
    except RecursionError:
        pass
    return []


def _variable(runtime: YamlFile, name: str) -> Value[str]:
    origin = replace(runtime.origin("env_vars", name), setting=name)
    return replace(runtime.text("env_vars", name) or Value("", origin), origin=origin)


def _cluster_variables(own: Environment, head: Launch | None) -> Environment:
    """The entry point inherits from `ray start`, not from `ray job submit`, which only obeys its own proxies."""
    inherited = (
        head.command.env
        if head
        else {
            name: entry
            for name, entry in own.items()
            if name in FIND_PYTHON or (not entry.origin.line and name != VISIBLE_DEVICES)
        }
    )
    kept = {name: entry for name, entry in inherited.items() if not is_proxy_variable(name)}
    return kept | {name: entry for name, entry in own.items() if is_proxy_variable(name)}
