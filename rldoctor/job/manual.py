"""The job as flags and the environment describe it, laid over whatever was read from a command or script."""

import os
import shutil
import sys
from dataclasses import replace
from typing import Any, TypeVar

from ..core.frameworks import frameworks
from ..core.options import Options
from .model import Endpoint, Engine, Job, JobPath, PathUse, Port, PortUse, Process, Role, Service
from .values import Environment, Origin, Value, known

T = TypeVar("T")

LAYOUT = "TP x PP"
_EXECUTORS_THAT_SPAN_NODES = ("ray", "external_launcher")


def default_python(env: Environment) -> str:
    return shutil.which("python", path=known(env.get("PATH"))) or sys.executable


def unread_job(env: Environment, python: str | None) -> Job:
    return Job((_stand_in(env),), python or default_python(env))


def _stand_in(env: Environment) -> Process:
    return Process("the job", Role.OTHER, Origin("flags", by_hand=True), env, os.getcwd())


def with_flags(job: Job, options: Options, env: Environment) -> Job:
    processes = list(job.processes) or [_stand_in(env)]
    main = min(processes, key=lambda process: (process.role is not Role.TRAINER, process.role is Role.RAY))
    generating = next((process for process in processes if process.engine), main)
    described = []
    for process in processes:
        is_main, generates = process is main, process is generating
        if options.model and (is_main or process.model):
            process = _with_model(process, Value(options.model, Origin("--model", by_hand=True)))
        if generates:
            process = _with_layout(process, options)
        if is_main:
            process = _with_addresses(process, options)
            process = replace(process, gpus=_flag("--gpus", options.gpus) or process.gpus)
            process = process if job.recognised else _with_guesses(process)
        described.append(process)
    return replace(job, processes=tuple(described))


def _flag(name: str, value: T | None) -> Value[T] | None:
    return None if value is None else Value(value, Origin(name, by_hand=True))


def _with_model(process: Process, model: Value[str]) -> Process:
    paths = [path for path in process.paths if path.use is not PathUse.MODEL]
    if str(model.value).startswith(("/", "./", "../")) or os.path.exists(str(model.value)):
        paths.append(JobPath(model, PathUse.MODEL))
    return replace(process, model=model, paths=tuple(paths))


def _with_layout(process: Process, options: Options) -> Process:
    if not (options.tp or options.pp or options.executor):
        return process
    engine = process.engine or Engine()
    engine = replace(
        engine,
        tp=_flag("--tp", options.tp) or engine.tp,
        pp=_flag("--pp", options.pp) or engine.pp,
        executor=_flag("--executor", options.executor) or engine.executor,
    )
    process = replace(process, engine=engine)
    if process.role is Role.TRAINER or not (options.tp or options.pp):
        return process
    workers = (known(engine.tp) or 1) * (known(engine.pp) or 1) * (known(engine.dp) or 1)
    if process.nodes is None and known(engine.executor) in _EXECUTORS_THAT_SPAN_NODES:
        process = replace(
            process, nodes=Value(None, Origin("--executor", by_hand=True), "this executor may use other nodes too")
        )
    return replace(process, gpus=Value(workers, Origin(LAYOUT, by_hand=True)))


def _with_addresses(process: Process, options: Options) -> Process:
    ports = [*process.ports, *(_stated_port(number, process.env) for number in options.ports)]
    calls = list(process.calls)
    if options.server:
        calls = [call for call in calls if call.service is not Service.ROLLOUT]
        calls.append(Endpoint(Value(options.server, Origin("--server", by_hand=True))))
    return replace(process, ports=tuple(ports), calls=tuple(calls))


def _stated_port(number: int, env: Environment) -> Port:
    """A number that is also a default keeps the setting that really moves it."""
    stated = Value(number, Origin("--port", by_hand=True))
    for default in default_ports(env):
        if default.number.value == number:
            return replace(default, number=stated, guess=False)
    return Port(stated, PortUse.OTHER, "--port {port}")


def default_ports(env: Environment) -> list[Port]:
    """List the ports that launchers and frameworks listen on unless told otherwise."""
    number = Value(29500, Origin("the launchers' master port", default=True))
    setting = env.get("MASTER_PORT")
    text = (known(setting) or "").strip()
    if setting and text.isdecimal() and len(text) < 6 and 0 < int(text) < 65536:
        number = Value(int(text), setting.origin)
    move = "--master-port {port}  # torchrun; accelerate: --main_process_port; deepspeed: --master_port"
    return [Port(number, PortUse.MASTER, move, "MASTER_PORT", guess=True), *_of_frameworks("PORTS")]


def _of_frameworks(name: str) -> list[Any]:
    return [item for framework in frameworks().values() for item in getattr(framework.part("defaults"), name, ())]


def _with_guesses(process: Process) -> Process:
    """What an unknown job is likely to use. A launcher that was recognised has already said which master port."""
    numbers = {known(port.number) for port in process.ports}
    has_master = any(port.use is PortUse.MASTER for port in process.ports)
    ports = [
        port
        for port in default_ports(process.env)
        if port.number.value not in numbers and not (has_master and port.use is PortUse.MASTER)
    ]
    called = {call.service for call in process.calls}
    calls = [call for call in _of_frameworks("CALLS") if call.service not in called]
    return replace(process, ports=(*process.ports, *ports), calls=(*process.calls, *calls))
